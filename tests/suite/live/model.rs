//! A mock model that streams OpenAI chat completions and records what it was asked.
//!
//! It says "mock reply", except to a message with `HOLD`, which it answers only after
//! another with `RELEASE WORD` has named a word of it, and to one with `PULL`, for which it calls the
//! broker's tool and repeats the result.
//!
//! A line that ends in `CALL TOOL {ARGUMENTS}` has it call that tool, and one that ends in `SAY "TEXT"` has it say that.
//! Further lines that start with `CALL` are called at the same time, and `ASIDE "TEXT"` is said beside them.
//! `FAIL STATUS CODE` gets that error, and `TOKENS N` a reply that has read so many. A request is
//! recorded with its `headers`, if it has any that start with `x-test` or `x-litellm`.

use std::sync::{LazyLock, mpsc};

use tokio::sync::watch;

use crate::support::*;

pub struct Model {
    pub port: u16,
    requests: watch::Receiver<Vec<Value>>,
}

/// It has a runtime of its own, since it outlives every test.
pub static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let (started, model) = mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (mut server, (record, requests), mut held) =
                (StandIn::start().await, watch::channel(Vec::new()), Vec::new());
            started.send(Model { port: server.port, requests }).unwrap();
            while let Some(mut exchange) = server.requests.recv().await {
                let mut request = exchange.json().await;
                // The gateway probes a provider with a bare GET before a hook's run.
                if request.is_null() {
                    exchange.reply_json(200, json!({"data": []}));
                    continue;
                }
                for (name, value) in &exchange.head.headers {
                    if ["x-test", "x-litellm"].iter().any(|start| name.as_str().starts_with(start)) {
                        request["headers"][name.as_str()] = String::from_utf8_lossy(value.as_bytes()).into();
                    }
                }
                record.send_modify(|requests| requests.push(request.clone()));
                if let Some((status, code)) = argument(&request, "FAIL ").as_deref().and_then(|it| it.split_once(' ')) {
                    exchange.reply_json(status.parse().unwrap(), json!({"error": {"message": code, "type": code}}));
                    continue;
                }
                let events = exchange.stream(200, &[("content-type", "text/event-stream")]);
                if latest(&request).contains("HOLD") {
                    held.push((latest(&request), events));
                    continue;
                }
                if let Some(word) = argument(&request, "RELEASE ") {
                    for (_, events) in held.extract_if(.., |(prompt, _)| prompt.contains(&word)) {
                        let choice = json!({"index": 0, "delta": {"content": "at last"}, "finish_reason": "stop"});
                        let chunk = json!({"id": "c", "object": "chat.completion.chunk", "choices": [choice]});
                        events.send(format!("data: {chunk}\n\ndata: [DONE]\n\n").into()).ok();
                    }
                }
                for (delta, finish) in script(&request) {
                    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
                    let chunk =
                        json!({"id": "c", "object": "chat.completion.chunk", "model": "m1", "choices": [choice]});
                    events.send(format!("data: {chunk}\n\n").into()).ok();
                }
                if let Some(tokens) = argument(&request, "TOKENS ") {
                    let usage = json!({"prompt_tokens": tokens.parse::<u64>().unwrap(), "completion_tokens": 2});
                    let chunk = json!({"id": "c", "object": "chat.completion.chunk", "choices": [], "usage": usage});
                    events.send(format!("data: {chunk}\n\n").into()).ok();
                }
                events.send("data: [DONE]\n\n".into()).ok();
            }
        });
    });
    model.recv().unwrap()
});

fn text(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// All that followed the model's own last reply.
pub fn latest(request: &Value) -> String {
    let messages = request["messages"].as_array().unwrap().iter().rev();
    let mut texts: Vec<_> = messages
        .take_while(|message| message["role"] == "user" || message["role"] == "tool")
        .map(text)
        .collect();
    texts.reverse();
    texts.join("\n")
}

/// The rest of the line after `word`, in the first message of the latest turn.
fn argument(request: &Value, word: &str) -> Option<String> {
    let prompt = latest(request);
    let (_, rest) = prompt.split("<<<BEGIN_").next()?.split_once(word)?;
    rest.lines().next().map(str::to_owned)
}

fn script(request: &Value) -> Vec<(Value, Option<&'static str>)> {
    let (prompt, messages) = (latest(request), request["messages"].as_array().unwrap());
    let say = |first: &str, second: &str| {
        vec![
            (json!({"role": "assistant", "content": first}), None),
            (json!({"content": second}), None),
            (json!({}), Some("stop")),
        ]
    };
    if let Some(result) = messages.iter().rfind(|message| message["role"] == "tool") {
        return say("pulled: ", &text(result));
    }
    if let Some((_, rest)) = prompt.split_once("CALL ") {
        let mut lines = rest.lines();
        let first = lines.next();
        let lines = first
            .into_iter()
            .chain(lines.map_while(|line| line.strip_prefix("CALL ")));
        let calls = lines.map(|line| {
            let (tool, arguments) = line.split_once(' ').unwrap();
            // The gateway quotes an event's text inside JSON.
            let arguments = match arguments.starts_with("{\\\"") {
                true => arguments.replace("\\\"", "\""),
                false => arguments.to_owned(),
            };
            let mut values = serde_json::Deserializer::from_str(&arguments).into_iter();
            let arguments: Value = values.next().unwrap().unwrap();
            let mut listed = request["tools"].as_array().into_iter().flatten();
            match listed.any(|listed| listed["function"]["name"] == tool) {
                true => (tool, arguments),
                false => ("tool_call", json!({"id": tool, "args": arguments})),
            }
        });
        let mut deltas = call_all(calls);
        if let Some(quoted) = argument(request, "ASIDE ") {
            deltas[0].0["content"] = serde_json::from_str(&quoted).unwrap();
        }
        return deltas;
    }
    if let Some(quoted) = argument(request, "SAY ") {
        return say("", &serde_json::from_str::<String>(&quoted).unwrap());
    }
    if let Some(path) = argument(request, "memory flush. Store durable memories only in ") {
        return call(
            "write",
            json!({"path": path.split(' ').next(), "content": "a flushed fact"}),
        );
    }
    let mut tools = request["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|tool| tool["function"]["name"].as_str());
    let Some(tool) = tools
        .find(|name| name.ends_with("get_segment"))
        .filter(|_| prompt.contains("PULL"))
    else {
        return say("mock", " reply");
    };
    let reply_to = prompt
        .split_once("reply_to: ")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    let arguments = json!({"token": token_in(&prompt), "name": "replied-to", "parameters": {"message_id": reply_to}});
    call(tool, arguments)
}

fn call(tool: &str, arguments: Value) -> Vec<(Value, Option<&'static str>)> {
    call_all([(tool, arguments)].into_iter())
}

fn call_all<'a>(
    calls: impl Iterator<Item = (&'a str, Value)>,
) -> Vec<(Value, Option<&'static str>)> {
    let calls = calls.enumerate().map(|(index, (tool, arguments))| {
        let function = json!({"name": tool, "arguments": arguments.to_string()});
        json!({"index": index, "id": format!("call_{}", index + 1), "type": "function", "function": function})
    });
    vec![
        (
            json!({"role": "assistant", "tool_calls": calls.collect::<Value>()}),
            None,
        ),
        (json!({}), Some("tool_calls")),
    ]
}

impl Model {
    /// Waits for a request whose latest turn holds `marker`.
    pub async fn asked(&self, marker: &str) -> Value {
        let is_it = |request: &&Value| latest(request).contains(marker);
        let mut requests = self.requests.clone();
        println!("waiting for the model to be asked {marker}");
        let seen = soon(requests.wait_for(|seen| seen.iter().any(|request| is_it(&request))))
            .await
            .unwrap();
        seen.iter().find(is_it).unwrap().clone()
    }

    #[allow(dead_code, reason = "a benchmark uses it")]
    pub fn last(&self) -> Value {
        self.requests.borrow().last().unwrap().clone()
    }

    /// Every request so far that holds `marker` anywhere.
    pub fn all_with(&self, marker: &str) -> Vec<Value> {
        self.requests
            .borrow()
            .iter()
            .filter(|request| request["messages"].to_string().contains(marker))
            .cloned()
            .collect()
    }
}
