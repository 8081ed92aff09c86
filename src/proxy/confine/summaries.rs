//! Asks for the words behind the titles and previews that the block has used up.

use proxy_core::json::{self, Edit, Node};
use proxy_core::protocol::confine::stored;
use proxy_core::protocol::confine::summaries::{self, spoiled};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply;
use proxy_core::summary::{Form, PREVIEW, SESSION_TITLE, TASK_TITLE};
use serde_json::{Value, json};

use super::lists::{Failure, Lists};
use crate::workers::REQUESTS;

/// Each costs a question. Those further down a page stay as hiding leaves them.
const MAX_ROWS: usize = 100;

impl Lists<'_> {
    pub(super) async fn with_task_titles(&self, page: String) -> Result<String, Failure> {
        let mut edits = Vec::new();
        for task in rows(&page, "tasks") {
            let (Some(title), Some(id)) =
                (spoiled(task, "title"), task.get("id").and_then(Node::text))
            else {
                continue;
            };
            // A whole task has its prompt, from which hiding makes the title again.
            let whole = self.call("tasks.get", json!({"taskId": id})).await?;
            let hidden = reply::for_client(whole.as_bytes(), true).unwrap_or_default();
            let hidden = String::from_utf8_lossy(&hidden);
            let words = json::skim(&hidden)
                .get("task")
                .and_then(|task| task.get("title")?.text());
            edits.extend(words.map(|words| TASK_TITLE.edit(title, &words)));
        }
        spliced(&page, edits)
    }

    pub(super) async fn with_session_titles(&self, page: String) -> Result<String, Failure> {
        let mut edits = Vec::new();
        for row in rows(&page, "sessions") {
            let (title, preview) = (
                summaries::spoiled_title(row),
                spoiled(row, "lastMessagePreview"),
            );
            if title.or(preview).is_some() {
                let words = self.users_words(row).await?;
                edits.extend(
                    title
                        .zip(words.first())
                        .map(|(title, words)| SESSION_TITLE.edit(title, words)),
                );
                edits.extend(
                    preview
                        .zip(words.last())
                        .map(|(preview, words)| PREVIEW.edit(preview, words)),
                );
            }
        }
        spliced(&page, edits)
    }

    pub(super) async fn previews(&self, params: Value) -> Result<String, Failure> {
        let length = params["maxChars"]
            .as_u64()
            .map_or(PREVIEW.0, |length| length as usize);
        let page = self.call("sessions.preview", params).await?;
        let mut edits = Vec::new();
        for row in rows(&page, "previews") {
            let is_users = |item: &Node<'_>| item.get("role").is_some_and(|role| role.is("user"));
            let items = Vec::from_iter(
                row.get("items")
                    .into_iter()
                    .flat_map(Node::items)
                    .filter(is_users),
            );
            if items.iter().any(|item| spoiled(*item, "text").is_some()) {
                // A preview is the end of the history.
                let words = self.users_words(row).await?;
                let pairs = items.iter().rev().zip(words.iter().rev());
                edits.extend(pairs.filter_map(|(item, words)| {
                    Some(Form(length, PREVIEW.1).edit(spoiled(*item, "text")?, words))
                }));
            }
        }
        spliced(&page, edits)
    }

    async fn users_words(&self, row: Node<'_>) -> Result<Vec<String>, Failure> {
        let key = row.get("key").and_then(Node::text).unwrap_or_default();
        let question = stored::question(
            &key,
            self.socket.hello.is_newer(),
            stored::MESSAGES_IN_A_PAGE,
            &Value::Null,
        );
        let history = self.call("chat.history", question).await?;
        Ok(REQUESTS
            .run(history.len(), move || summaries::users_words(&history))
            .await)
    }
}

fn rows<'a>(page: &'a str, name: &str) -> Vec<Node<'a>> {
    let rows = json::skim(page).get(name).into_iter().flat_map(Node::items);
    rows.take(MAX_ROWS).collect()
}

fn spliced(page: &str, edits: Vec<Edit>) -> Result<String, Failure> {
    Ok(json::splice(page, edits).map_err(|_| Refusal::OwnerUnknown)?)
}
