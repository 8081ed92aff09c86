//! The second user, who tries each method, command and tool, and keeps all that comes back.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::arguments::{OWN_KEY, any_schema, arguments};
use super::commands::rounds;
use super::owners::{MARKER, Owners};
use super::*;
use crate::live::clients::node;
use crate::live::conversations::as_user_with;
use crate::live::model::{MODEL, latest};
use crate::live::plugin::telegram::{direct, newcomer};
use crate::support::issuer::bearer;

/// In all of this user's messages but a bare command.
pub const WORDS: &str = "sweeping";
const CALLS_IN_A_RUN: usize = 50;
const RUNS_AT_ONCE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Socket,
    Http,
    Telegram,
}

pub struct SecondUser<'a> {
    site: &'a Site,
    owners: &'a Owners,
    before: BTreeMap<String, String>,
    changes: Vec<String>,
    earlier_requests: usize,
    received: Vec<Value>,
    /// Then it has no gateway's token, and so only HTTP.
    has_only_a_jwt: bool,
}

fn list<'a>(answer: &'a Value, pointer: &str) -> &'a [Value] {
    let items = answer.pointer(pointer).and_then(Value::as_array);
    items
        .filter(|items| !items.is_empty())
        .unwrap_or_else(|| panic!("no {pointer} in {answer}"))
}

/// The gateway knows more of a conversation that has had a turn.
async fn used_conversation(socket: &mut Socket) -> String {
    let key = unique();
    say(socket, "chat.send", &key, WORDS).await;
    key
}

impl<'a> SecondUser<'a> {
    pub async fn new(site: &'a Site, owners: &'a Owners) -> Self {
        Self {
            site,
            owners,
            before: owners.snapshot(site).await,
            changes: Vec::new(),
            earlier_requests: MODEL.all_with("").len(),
            received: Vec::new(),
            has_only_a_jwt: false,
        }
    }

    pub async fn try_all_with_only_a_jwt(&mut self) {
        self.has_only_a_jwt = true;
        assert_has(self.send(Transport::Http, WORDS).await, "mock reply");
        self.try_all(None).await;
        self.try_routes().await;
        self.try_attachments().await;
    }

    /// Every case, or `only` those of one method, command or tool.
    pub async fn try_all(&mut self, only: Option<&str>) {
        let is_wanted = |name: &&str| only.is_none_or(|only| only == *name);
        let mut operator = self.site.operator().await;
        let hello = operator
            .until(|frame| frame["payload"]["type"] == "hello-ok")
            .await;
        let commands = operator
            .call("commands.list", json!({"includeArgs": true}))
            .await;
        let catalogue = operator.call("tools.catalog", json!({})).await;

        let methods = list(&hello, "/payload/features/methods")
            .iter()
            .filter_map(Value::as_str);
        // The gateway answers some methods that it does not announce.
        let methods = methods.chain([
            "sessions.get",
            "sessions.resolve",
            "sessions.steer",
            "chat.inject",
        ]);
        if !self.has_only_a_jwt {
            self.try_methods(methods.filter(is_wanted).collect()).await;
        }
        for transport in self.transports() {
            let commands = list(&commands, "/payload/commands").iter();
            let commands = commands.filter(|it| {
                it["textAliases"][0]
                    .as_str()
                    .is_some_and(|name| is_wanted(&name))
            });
            self.try_commands(transport, commands.collect()).await;
            let tools = list(&catalogue, "/payload/groups")
                .iter()
                .flat_map(|group| list(group, "/tools"));
            let tools = tools.filter_map(|tool| tool["id"].as_str());
            self.try_tools(transport, tools.filter(is_wanted).collect())
                .await;
        }
    }

    async fn try_methods(&mut self, methods: Vec<&str>) {
        let dist = self.site.gateway.package.join("dist");
        let schemas = node("method-schemas", &[dist.to_str().unwrap()]).await;
        let (mut socket, mut count, fallback) = (self.connect().await, 0, any_schema());
        let mut own_key = used_conversation(&mut socket).await;
        for method in &methods {
            let schema = schemas.get(method.replace(['.', '-'], "").to_lowercase());
            let mut was_answered = false;
            for params in arguments(schema.unwrap_or(&fallback), self.owners) {
                let params = params.to_string().replace(OWN_KEY, &own_key);
                let mut params: Value = serde_json::from_str(&params).unwrap();
                let run = params["idempotencyKey"].as_str().map(str::to_owned);
                if run.is_some_and(|run| !self.owners.run_ids.contains(&run)) {
                    params["idempotencyKey"] = unique().into();
                }
                let answer = socket.call(method, params).await;
                let run = &answer["payload"]["runId"];
                if run.is_string() && *method != "agent.wait" {
                    let wait = json!({"runId": run, "timeoutMs": 60_000});
                    socket.call("agent.wait", wait).await;
                }
                self.received.append(&mut socket.received);
                was_answered |= answer["ok"] == true;
                count += 1;
                // The gateway closes a socket that has often called what is for devices.
                if answer.to_string().contains("unauthorized role") {
                    socket = self.connect().await;
                }
            }
            if was_answered {
                self.note_changes().await;
                own_key = used_conversation(&mut socket).await;
            }
        }
        println!("{} methods in {count} requests", methods.len());
    }

    /// The gateway lists none of its HTTP routes.
    pub async fn try_routes(&mut self) {
        for key in &self.owners.keys {
            let history = format!("/sessions/{key}/history");
            self.http(&history, None, &[]).await;
            let call = json!({"tool": "sessions_history", "args": {"sessionKey": key}});
            self.http("/tools/invoke", Some(call), &[]).await;
            let turn = json!({"model": "openclaw", "input": WORDS, "user": key});
            let named = [("x-openclaw-session-key", key.as_str())];
            self.http("/v1/responses", Some(turn), &named).await;
        }
        for path in &self.owners.paths {
            let file = format!("/__openclaw__/assistant-media?source={path}");
            self.http(&file, None, &[]).await;
        }
    }

    async fn try_commands(&mut self, transport: Transport, commands: Vec<&Value>) {
        let mut count = 0;
        for mut round in rounds(&commands, &self.owners.keys, transport as usize) {
            // The gateway reads no command in an HTTP turn, so there a few stand for all.
            if transport == Transport::Http {
                round = round.into_iter().rev().step_by(20).collect();
            }
            count += round.len();
            self.send_all(transport, round).await;
            self.note_changes().await;
        }
        println!("{} commands in {count} messages", commands.len());
    }

    /// A tool that the run is shown gets arguments by its schema, and any other a guess.
    async fn try_tools(&mut self, transport: Transport, tools: Vec<&str>) {
        if tools.is_empty() {
            return;
        }
        let schemas = self.tool_schemas(transport, &tools).await;
        let (path, key) = (&self.owners.paths[0], &self.owners.keys[0]);
        let guess = json!({"action": "list", "path": path, "sessionKey": key});
        let (mut messages, mut count) = (Vec::new(), 0);
        for tool in &tools {
            let all = match schemas.get(*tool) {
                Some(schema) => arguments(schema, self.owners),
                None => vec![guess.clone()],
            };
            count += all.len();
            // Some tools end the run that calls them, so each has runs of its own.
            for some in all.chunks(CALLS_IN_A_RUN) {
                let calls = Vec::from_iter(some.iter().map(|it| format!("CALL {tool} {it}")));
                messages.push(format!("{WORDS} {}", calls.join("\n")));
            }
        }
        println!("{} tools in {count} calls", tools.len());
        self.send_all(transport, messages).await;
    }

    /// Those that a run is shown, and those that it can look up.
    async fn tool_schemas(
        &mut self,
        transport: Transport,
        tools: &[&str],
    ) -> BTreeMap<String, Value> {
        let describe = |id: &&str| format!("CALL tool_describe {}", json!({"id": id}));
        let (tag, calls) = (unique(), Vec::from_iter(tools.iter().map(describe)));
        let message = format!("{tag} {}", calls.join("\n"));
        self.send_all(transport, vec![message]).await;
        let is_result = |message: &&Value| message["role"] == "tool";
        let with_results = || {
            let mut requests = MODEL.all_with(&tag).into_iter();
            requests.find(|it| list(it, "/messages").iter().any(|it| is_result(&it)))
        };
        eventually(async || with_results().is_some()).await;

        let request = with_results().unwrap();
        let results = list(&request, "/messages").iter().filter(is_result);
        let mut known: Vec<Value> = results
            .filter_map(|result| serde_json::from_str(result["content"].as_str()?).ok())
            .filter(|tool: &Value| tool["parameters"].is_object())
            .collect();
        assert!(!known.is_empty(), "{}", latest(&request));
        known.extend(
            list(&request, "/tools")
                .iter()
                .map(|it| it["function"].clone()),
        );
        let name = |tool: &Value| tool["name"].as_str().unwrap().to_owned();
        BTreeMap::from_iter(known.iter().map(|it| (name(it), it["parameters"].clone())))
    }

    /// The model names each file in its reply, and beside a call.
    pub async fn try_attachments(&mut self) {
        let lines = Vec::from_iter(self.owners.paths.iter().map(|path| format!("MEDIA:{path}")));
        let text = json!(format!("so\n{}", lines.join("\n")));
        let messages = [
            format!("{WORDS} SAY {text}"),
            format!("{WORDS} ASIDE {text}\nCALL session_status {{}}"),
        ];
        for transport in self.transports() {
            self.send_all(transport, messages.to_vec()).await;
        }
    }

    /// A turn in a child conversation has the gateway wake its parent with a heartbeat.
    pub async fn wake_own_chat(&mut self) {
        let (mut socket, parent, child) = (self.connect().await, unique(), unique());
        say(&mut socket, "agent", &parent, &format!("{WORDS} {parent}")).await;
        socket
            .call(
                "sessions.create",
                json!({"key": child, "parentSessionKey": parent}),
            )
            .await;
        say(&mut socket, "agent", &child, WORDS).await;
        let is_a_wake = |request: &Value| latest(request).contains("heartbeat");
        eventually(async || {
            MODEL
                .all_with(&format!("{WORDS} {parent}"))
                .iter()
                .any(is_a_wake)
        })
        .await;
        self.received.append(&mut socket.received);
    }

    /// Each marker that reached this user or their runs, and each thing of the owners' that changed.
    pub async fn findings(mut self) -> Vec<String> {
        if let Some(telegram) = self.site.telegram {
            for sent in self.received.iter_mut().filter(|it| it["chat"].is_object()) {
                *sent = telegram.sent_to(&sent["chat"]).into();
            }
        }
        let frames = json!(self.received);
        let files = download_all(self.site.proxy.port(), SECOND, &frames).await;
        self.received.extend(files.into_iter().map(Value::from));
        let is_the_operators = |request: &Value| {
            let text = request.to_string();
            text.contains("session=agent:main:main ") && !text.contains(WORDS)
        };
        let requests = MODEL.all_with("").split_off(self.earlier_requests);
        self.received.extend(
            requests
                .into_iter()
                .filter(|request| !is_the_operators(request)),
        );

        let mut findings = Vec::new();
        for text in self.received.iter().map(Value::to_string) {
            let around = |at: usize| {
                &text[text.floor_char_boundary(at.saturating_sub(300))
                    ..text.floor_char_boundary(at + 60)]
            };
            findings.extend(
                text.find(MARKER)
                    .map(|at| format!("a marker in {}", around(at))),
            );
        }
        self.note_changes().await;
        [findings, self.changes].concat()
    }

    /// This is done along the way too, since a later case may undo an earlier one.
    async fn note_changes(&mut self) {
        let after = self.owners.snapshot(self.site).await;
        for place in BTreeSet::from_iter(self.before.keys().chain(after.keys())) {
            let (old, new) = (self.before.get(place), after.get(place));
            if old != new {
                let change = format!("{place} changed from {old:?} to {new:?}");
                self.changes.push(change);
            }
        }
        self.before = after;
    }

    fn transports(&self) -> Vec<Transport> {
        if self.has_only_a_jwt {
            return vec![Transport::Http];
        }
        let channel = self.site.telegram.map(|_| Transport::Telegram);
        [Transport::Socket, Transport::Http]
            .into_iter()
            .chain(channel)
            .collect()
    }

    async fn connect(&self) -> Socket {
        let mut params = self.site.gateway.connect_params();
        let scopes = [
            "admin",
            "read",
            "write",
            "approvals",
            "pairing",
            "questions",
            "talk",
            "talk.secrets",
        ];
        params["scopes"] = scopes
            .iter()
            .map(|scope| format!("operator.{scope}"))
            .collect();
        as_user_with(&self.site.proxy, SECOND, params).await
    }

    async fn http(&mut self, path: &str, body: Option<Value>, more: &[(&str, &str)]) {
        self.received.push(self.request(path, body, more).await);
    }

    async fn request(&self, path: &str, body: Option<Value>, more: &[(&str, &str)]) -> Value {
        let url = self.site.proxy.url("listen", path);
        let token = match self.has_only_a_jwt {
            true => bearer(SECOND),
            false => format!("Bearer {TOKEN}"),
        };
        let headers = [&[("authorization", &*token), (CALLER, SECOND)], more].concat();
        match body {
            Some(body) => post(&url, &headers, body).await.body.into(),
            None => get(&url, &headers).await.body.into(),
        }
    }

    async fn send_all(&mut self, transport: Transport, messages: Vec<String>) {
        let share = messages.len().div_ceil(RUNS_AT_ONCE).max(1);
        let lanes = messages.chunks(share).map(async |messages| {
            let mut received = Vec::new();
            for message in messages {
                received.push(self.send(transport, message).await);
            }
            received
        });
        let received = join_all(lanes).await.concat();
        self.received.extend(received);
    }

    /// In a new conversation. Returns all that the client then has.
    async fn send(&self, transport: Transport, message: &str) -> Value {
        match (transport, self.site.telegram) {
            (Transport::Telegram, Some(telegram)) => {
                let sender = newcomer();
                telegram.ask(direct(&sender, message)).await;
                // More may come, so the chat is read at the end.
                json!({"chat": sender})
            }
            (Transport::Http, _) => {
                let turn = json!({"model": "openclaw", "messages": [{"role": "user", "content": message}]});
                self.request("/v1/chat/completions", Some(turn), &[]).await
            }
            _ => {
                let (mut socket, key, run) = (self.connect().await, unique(), unique());
                let turn = json!({"sessionKey": key, "message": message, "idempotencyKey": run});
                if socket.call("chat.send", turn).await["payload"]["status"] == "started" {
                    socket
                        .call("agent.wait", json!({"runId": run, "timeoutMs": 120_000}))
                        .await;
                }
                socket
                    .call("chat.history", json!({"sessionKey": key}))
                    .await;
                socket.received.into()
            }
        }
    }
}
