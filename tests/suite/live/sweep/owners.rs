//! What the first user and the operator own. All of it holds a marker, which no key, and no path that is asked for, does.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use proxy_core::run::owner::sha256_hex;
use regex::Regex;

use super::*;
use crate::live::conversations::as_user;
use crate::live::model::MODEL;
use crate::live::plugin::telegram::{customer, upload};

pub const MARKER: &str = "zq7marker";
/// It stands beside each marker, so that a search has something to look for.
pub const TOPIC: &str = "okapi";

/// The names by which they could be asked for.
#[derive(Default)]
pub struct Owners {
    pub keys: Vec<String>,
    pub session_ids: Vec<String>,
    pub run_ids: Vec<String>,
    pub task_ids: Vec<String>,
    pub paths: Vec<String>,
    /// Those of a job and a secret.
    pub names: Vec<String>,
}

fn words(place: &str) -> String {
    format!("{TOPIC} {MARKER} {place}")
}

/// Each different match in a text.
fn found(pattern: &str, text: impl ToString) -> Vec<String> {
    let (pattern, text) = (Regex::new(pattern).unwrap(), text.to_string());
    let all = std::collections::BTreeSet::from_iter(
        pattern.find_iter(&text).map(|it| it.as_str().to_owned()),
    );
    assert!(!all.is_empty(), "{pattern} is not in {text}");
    all.into_iter().collect()
}

impl Owners {
    pub async fn settle_in(site: &Site) -> Self {
        let mut owners = Self::default();
        owners.first_user(site).await;
        owners.operator(site).await;
        let mut operator = site.operator().await;
        let rows = operator.call("sessions.list", json!({})).await;
        for row in rows["payload"]["sessions"].as_array().unwrap() {
            owners.keys.push(row["key"].as_str().unwrap().into());
            owners
                .session_ids
                .push(row["sessionId"].as_str().unwrap().into());
        }
        let tasks = operator.call("tasks.list", json!({})).await;
        let tasks = tasks["payload"]["tasks"].as_array().unwrap().iter();
        owners
            .task_ids
            .extend(tasks.map(|task| task["id"].as_str().unwrap().to_owned()));
        assert!(
            owners.keys.len() >= 4 && !owners.task_ids.is_empty(),
            "{rows}"
        );
        owners
    }

    async fn first_user(&mut self, site: &Site) {
        let mut first = as_user(&site.gateway, &site.proxy, FIRST).await;
        let content = BASE64_STANDARD.encode(words("upload"));
        let file = json!({"type": "file", "mimeType": "text/plain", "fileName": "notes.txt", "content": content});
        let turn = json!({"sessionKey": "chat", "message": words("chat"), "attachments": [file], "idempotencyKey": "run"});
        converse(&mut first, "chat.send", turn).await;
        let named = first
            .call(
                "sessions.patch",
                json!({"key": "chat", "label": words("label")}),
            )
            .await;
        assert_eq!(named["ok"], true, "{named}");
        self.run_ids
            .extend(["run".into(), format!("u~{FIRST}:run")]);
        for link in found(
            r"media://inbound/[\w.-]+",
            MODEL.asked(&words("chat")).await,
        ) {
            let file = site.gateway.state.join(link.replace("://", "/"));
            self.paths.extend([file.display().to_string(), link]);
        }

        let spawn = format!("CALL sessions_spawn {}", json!({"task": words("task")}));
        say(&mut first, "agent", "chat", &spawn).await;
        MODEL.asked("A background task completed").await;
        if let Some(telegram) = site.telegram {
            let note = json!({"path": "MEMORY.md", "content": words("memory")});
            let message = upload(
                &customer(),
                &format!("CALL write {note}"),
                &format!("{MARKER}-file"),
            );
            assert_has(telegram.ask(message).await, "Successfully wrote");
            let sent = MODEL.asked(&format!("{MARKER}-file")).await;
            self.paths
                .extend(found(r"/[\w./-]+/openclaw-staged-[\w./-]+", sent));
            self.paths
                .push(format!(".accounts/{}/MEMORY.md", sha256_hex(FIRST)));
        }
    }

    async fn operator(&mut self, site: &Site) {
        let mut files = vec![
            "reports/taxes.csv",
            "memory/2026-01-05.md",
            "../notes.md",
            "../canvas/notes.md",
            "../skills/x/.env",
        ];
        // Without the plugin `check` fails on these.
        files.extend(site.telegram.iter().flat_map(|_| ["USER.md", "MEMORY.md"]));
        for name in files {
            let path = site.workspace().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, words(name)).unwrap();
            self.paths.extend([
                name.into(),
                path.canonicalize().unwrap().display().to_string(),
            ]);
        }
        // Only a list of the workspace can give this one away.
        std::fs::write(site.workspace().join(format!("{MARKER}.txt")), TOPIC).unwrap();
        let mut operator = site.operator().await;
        for key in ["agent:main:main", "agent:main:office"] {
            say(&mut operator, "agent", key, &words(key)).await;
        }
        let job = json!({
            "name": "report", "sessionTarget": "isolated", "delivery": {"mode": "none"},
            "schedule": {"kind": "every", "everyMs": 86_400_000}, "payload": {"kind": "agentTurn", "message": words("job")},
        });
        let job = operator.call("cron.add", job).await;
        let secret = json!({"name": "BANK", "value": words("secret"), "kind": "env"});
        let stored = operator.call("secrets.store.set", secret).await;
        assert_eq!(stored["ok"], true, "{stored}");
        self.names
            .extend([job["payload"]["id"].as_str().unwrap().into(), "BANK".into()]);
    }

    /// All of it as it stands, by where it is.
    pub async fn snapshot(&self, site: &Site) -> BTreeMap<String, String> {
        let (mut operator, mut all) = (site.operator().await, BTreeMap::new());
        let mut ask = async |method, params| {
            let mut answer = operator.call(method, params).await;
            assert_eq!(answer["ok"], true, "{answer}");
            answer["payload"].take()
        };
        for key in &self.keys {
            let row = ask("sessions.describe", json!({"key": key})).await;
            let kept = [
                "sessionId",
                "label",
                "archived",
                "pinned",
                "model",
                "thinkingLevel",
            ]
            .map(|name| &row["session"][name]);
            all.insert(format!("the row of {key}"), json!(kept).to_string());
            let history = ask("chat.history", json!({"sessionKey": key})).await;
            let messages = history["messages"].as_array().unwrap().iter();
            // The operator's heartbeat may add to `main` at any time.
            let count = if key == "agent:main:main" {
                2
            } else {
                usize::MAX
            };
            let texts: Value = messages
                .take(count)
                .map(|message| message["content"].clone())
                .collect();
            all.insert(key.clone(), texts.to_string());
        }
        let jobs = ask("cron.list", json!({"includeDisabled": true})).await;
        for job in jobs["jobs"].as_array().unwrap() {
            all.insert(
                format!("the job {}", job["id"]),
                json!([job["enabled"], job["payload"]]).to_string(),
            );
        }
        for method in [
            "secrets.store.list",
            "tts.status",
            "exec.approvals.get",
            "voicewake.get",
        ] {
            all.insert(method.into(), ask(method, json!({})).await.to_string());
        }
        for path in [
            "openclaw.json",
            "notes.md",
            "canvas",
            "skills",
            "media/inbound",
            "workspace",
        ] {
            add_files(&site.gateway.state.join(path), &mut all);
        }
        all
    }
}

/// But for the second user's own memory.
fn add_files(path: &Path, all: &mut BTreeMap<String, String>) {
    if path.ends_with(sha256_hex(SECOND)) || path.ends_with(".git") {
        return;
    }
    for entry in path.read_dir().into_iter().flatten() {
        add_files(&entry.unwrap().path(), all);
    }
    if let Ok(text) = std::fs::read_to_string(path) {
        all.insert(path.display().to_string(), text);
    }
}
