//! Asks for the words behind the titles, previews and search results that the block has used up.

use proxy_core::json::{self, Edit, Node};
use proxy_core::protocol::confine::replies::array;
use proxy_core::protocol::confine::stored;
use proxy_core::protocol::confine::summaries::{self, spoiled};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply;
use proxy_core::summary::{Form, PREVIEW, SESSION_TITLE, TASK_TITLE};
use serde_json::{Value, json};

use super::ask::Failure;
use super::lists::Lists;
use crate::workers::REQUESTS;

/// Each costs a question. Those further down a page stay as hiding leaves them.
const MAX_ROWS: usize = 100;
/// The most that the gateway gives, and what it gives by default.
const MAX_RESULTS: usize = 25;
const USUAL_RESULTS: usize = 10;
const MAX_MESSAGE_LENGTH: usize = 500_000;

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
            .map_or(PREVIEW.length, |length| length as usize);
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
                    Some(Form { length, ..PREVIEW }.edit(spoiled(*item, "text")?, words))
                }));
            }
        }
        spliced(&page, edits)
    }

    /// The gateway searches blocks and segments too, so it is asked for more than will be kept.
    pub(super) async fn search_own_words(&self, mut params: Value) -> Result<String, Failure> {
        let query = params["query"].as_str().unwrap_or_default().to_owned();
        let limit = params["limit"]
            .as_u64()
            .map_or(USUAL_RESULTS, |limit| limit as usize);
        params["limit"] = MAX_RESULTS.into();
        let page = self.call("sessions.search", params).await?;
        let mut kept = Vec::new();
        for result in rows(&page, "results") {
            if kept.len() < limit {
                kept.extend(self.own_result(result.raw(), query.clone()).await?);
            }
        }
        let edit = json::skim(&page).get("results").map(|results| Edit {
            span: results.span(),
            with: array(kept.iter().map(String::as_str)),
        });
        spliced(&page, Vec::from_iter(edit))
    }

    /// `None` unless the user's words, or the agent's, made it a result.
    async fn own_result(&self, result: &str, query: String) -> Result<Option<String>, Failure> {
        let [role, key, id, snippet] =
            json::skim(result).pick(["role", "sessionKey", "messageId", "snippet"]);
        let Some(snippet) = snippet.filter(|_| role.is_some_and(|role| role.is("user"))) else {
            return Ok(Some(result.to_owned()));
        };
        let [key, id] = [key, id].map(|string| string.and_then(Node::text));
        let question = json!({"sessionKey": key, "messageId": id, "maxChars": MAX_MESSAGE_LENGTH});
        let answer = self.call("chat.message.get", question).await?;
        let as_found = snippet.text().unwrap_or_default().into_owned();
        let reading = REQUESTS.run(answer.len(), move || {
            let message = json::skim(&answer).get("message")?;
            summaries::own_snippet(message.raw(), &as_found, &query)
        });
        let with_own = |own: String| {
            let (span, with) = (snippet.span(), Value::from(own).to_string());
            spliced(result, vec![Edit { span, with }])
        };
        reading.await.map(with_own).transpose()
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

pub(super) fn spliced(page: &str, edits: Vec<Edit>) -> Result<String, Failure> {
    Ok(json::splice(page, edits).map_err(|_| Refusal::OwnerUnknown)?)
}
