//! A stand-in for Telegram's Bot API.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use tokio::sync::watch;

use crate::support::*;

pub struct Telegram {
    pub port: u16,
    updates: watch::Sender<Vec<Value>>,
    /// What the bot has sent.
    replies: watch::Sender<Vec<Value>>,
}

pub static TELEGRAM: LazyLock<&Telegram> = LazyLock::new(Telegram::start);

pub fn person(first_digit: i64) -> Value {
    let id = first_digit * 1_000_000_000 + rand::random_range(0..1_000_000_000);
    json!({"id": id, "is_bot": false, "first_name": "Patrizia", "username": "patrizia_q"})
}

pub fn customer() -> Value {
    person(7)
}

pub fn newcomer() -> Value {
    person(6)
}

pub fn stranger() -> Value {
    person(8)
}

pub fn direct(from: &Value, text: &str) -> Value {
    json!({"from": from, "chat": {"id": from["id"], "type": "private"}, "text": text})
}

pub fn group() -> Value {
    let id = -1_000_000_000_000_i64 - rand::random_range(0..1_000_000_000);
    json!({"id": id, "type": "supergroup", "title": "A group"})
}

/// A message in a group that is addressed to the bot.
pub fn mention(chat: &Value, from: &Value, text: &str) -> Value {
    let entities = json!([{"type": "mention", "offset": 0, "length": 9}]);
    json!({"from": from, "chat": chat, "text": format!("@test_bot {text}"), "entities": entities})
}

/// A text file, whose content is `words`. Only the stand-in can make those from its id.
pub fn upload(from: &Value, caption: &str, words: &str) -> Value {
    let id = format!("{}-of-{}", &words[..1], &words[1..]);
    let file = json!({"file_id": id, "file_unique_id": id, "file_name": "notes.txt", "mime_type": "text/plain"});
    json!({"from": from, "chat": {"id": from["id"], "type": "private"}, "caption": caption, "document": file})
}

/// A file comes as a form, all of which then counts as its text.
fn parameters(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        let form = String::from_utf8_lossy(body);
        let chat = regex::Regex::new(r#"name="chat_id"\s+(\S+)"#)
            .unwrap()
            .captures(&form);
        json!({"chat_id": chat.map(|chat| chat[1].to_owned()), "text": form})
    })
}

fn is_in(reply: &Value, chat: &str) -> bool {
    reply["chat_id"].to_string().trim_matches('"') == chat
}

impl Telegram {
    /// It has a runtime of its own, since it outlives every test.
    pub fn start() -> &'static Self {
        let (started, telegram) = mpsc::channel();
        std::thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_all().build().unwrap().block_on(async {
                let mut server = StandIn::start().await;
                let telegram: &'static Self = Box::leak(Box::new(Self {
                    port: server.port,
                    updates: watch::Sender::default(),
                    replies: watch::Sender::default(),
                }));
                started.send(telegram).unwrap();
                while let Some(mut exchange) = server.requests.recv().await {
                    tokio::spawn(async move {
                        if exchange.head.uri.path().starts_with("/file/") {
                            let name = exchange
                                .head
                                .uri
                                .path()
                                .rsplit('/')
                                .next()
                                .unwrap()
                                .to_owned();
                            return exchange.reply(200, &[], name.replace("-of-", ""));
                        }
                        let parameters = parameters(&exchange.bytes().await);
                        let method = exchange.head.uri.path().rsplit('/').next().unwrap();
                        let result = telegram.answer(method, parameters).await;
                        exchange.reply_json(200, json!({"ok": true, "result": result}));
                    });
                }
            });
        });
        telegram.recv().unwrap()
    }

    /// What `openclaw.json` needs for a bot that anyone may write to.
    pub fn settings(&self) -> Value {
        json!({"channels": {"telegram": {
            "enabled": true, "botToken": "4242:x", "apiRoot": format!("http://127.0.0.1:{}", self.port),
            "dmPolicy": "open", "allowFrom": ["*"], "groupPolicy": "open",
            "groups": {"*": {"requireMention": true}}, "streaming": {"mode": "off"},
        }}})
    }

    async fn answer(&self, method: &str, parameters: Value) -> Value {
        match method {
            "getMe" => {
                json!({"id": 4242, "is_bot": true, "first_name": "Bot", "username": "test_bot"})
            }
            "getUpdates" => {
                let offset = parameters["offset"].as_u64().unwrap_or(0) as usize;
                let seen = offset.saturating_sub(1);
                let mut updates = self.updates.subscribe();
                let news = updates.wait_for(|updates| updates.len() > seen);
                // A long poll ends by itself.
                tokio::time::timeout(Duration::from_secs(5), news)
                    .await
                    .ok();
                json!(self.updates.borrow().get(seen..).unwrap_or_default())
            }
            "getFile" => {
                json!({"file_id": "f", "file_unique_id": "f", "file_path": parameters["file_id"]})
            }
            "sendMessage" | "sendDocument" | "sendPhoto" | "editMessageText" => {
                let chat = json!({"id": parameters["chat_id"], "type": "private"});
                self.replies.send_modify(|replies| replies.push(parameters));
                json!({"message_id": 1_000_000 + self.replies.borrow().len(), "date": 1, "chat": chat})
            }
            _ => json!(true),
        }
    }

    pub fn post(&self, mut message: Value) {
        self.updates.send_modify(|updates| {
            let id = updates.len() + 1;
            message["message_id"] = id.into();
            message["date"] = chrono::Utc::now().timestamp().into();
            updates.push(json!({"update_id": id, "message": message}));
        });
    }

    pub fn react(&self, from: &Value) {
        let chat = json!({"id": from["id"], "type": "private"});
        let emoji = json!([{"type": "emoji", "emoji": "👍"}]);
        let date = chrono::Utc::now().timestamp();
        let reaction = json!({"chat": chat, "message_id": 1, "user": from, "date": date, "old_reaction": [], "new_reaction": emoji});
        self.updates.send_modify(|updates| {
            updates.push(json!({"update_id": updates.len() + 1, "message_reaction": reaction}));
        });
    }

    /// All that the bot has sent to a chat.
    pub fn sent_to(&self, chat: &Value) -> String {
        let (replies, chat) = (self.replies.borrow(), chat["id"].to_string());
        let sent = replies.iter().filter(|reply| is_in(reply, &chat));
        sent.cloned().collect::<Value>().to_string()
    }

    /// Posts a message, and returns the bot's next one in that chat.
    pub async fn ask(&self, message: Value) -> String {
        let chat = message["chat"]["id"].to_string();
        let earlier = self.replies.borrow().len();
        let find = |replies: &Vec<Value>| {
            let mut later = replies[earlier..].iter();
            later.find(|reply| is_in(reply, &chat)).cloned()
        };
        self.post(message);
        let mut replies = self.replies.subscribe();
        let replies = soon(replies.wait_for(|replies| find(replies).is_some())).await;
        let reply = find(&replies.unwrap()).unwrap();
        reply["text"].as_str().unwrap().to_owned()
    }
}
