//! Asks for the words behind the titles, previews and search results that the block has used up.

use proxy_core::json::{self, Edit, Node};
use proxy_core::protocol::confine::summaries::{self, spoiled};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply;
use proxy_core::summary::{Form, PREVIEW, SESSION_TITLE, TASK_TITLE};
use serde_json::{Value, json};

use super::ask::AskError;
use crate::gateway::pages::{self, CHARACTERS_IN_A_MESSAGE};
use crate::proxy::client::Client;
use crate::workers::REQUESTS;

/// Each may cost a question. Those further down a page stay as hiding leaves them.
const MAX_ROWS: usize = 100;
/// The most that the gateway's search gives, and what it gives by default.
pub const MAX_RESULTS: usize = 25;
const USUAL_RESULTS: u64 = 10;

pub struct Mender<'a>(pub Client<'a>);

impl Mender<'_> {
    pub async fn task_titles(&self, page: String) -> Result<String, AskError> {
        let mut edits = Vec::new();
        for task in rows(&page, "tasks") {
            let Some((title, id)) = spoiled(task, "title").zip(task.get("id")) else {
                continue;
            };
            // A whole task has its prompt, from which hiding makes the title again.
            let question = json!({"taskId": id.text()});
            let whole = self.0.find("tasks.get", question).await?;
            let hidden = reply::for_client(whole.as_bytes(), true).unwrap_or_default();
            let hidden = String::from_utf8_lossy(&hidden);
            let words = json::skim(&hidden)
                .get("task")
                .and_then(|task| task.text_of("title"));
            edits.extend(words.map(|words| TASK_TITLE.edit(title, &words)));
        }
        spliced(&page, edits)
    }

    pub async fn session_titles(&self, page: String) -> Result<String, AskError> {
        let mut edits = Vec::new();
        for row in rows(&page, "sessions") {
            edits.extend(self.row_edits(row).await?);
        }
        spliced(&page, edits)
    }

    pub async fn row_edits(&self, row: Node<'_>) -> Result<Vec<Edit>, AskError> {
        let mut edits = Vec::new();
        for title in summaries::spoiled_title(row)
            .into_iter()
            .chain(spoiled(row, "displayName"))
        {
            let words = self.first_words(row).await?;
            edits.extend(words.map(|words| SESSION_TITLE.edit(title, &words)));
        }
        if let Some(preview) = spoiled(row, "lastMessagePreview") {
            let words = self.users_words(row).await?.pop();
            edits.extend(words.map(|words| PREVIEW.edit(preview, &words)));
        }
        Ok(edits)
    }

    pub async fn previews(&self, params: Value) -> Result<String, AskError> {
        let length = params["maxChars"].as_u64();
        let length = length.map_or(PREVIEW.length, |length| length as usize);
        let page = self.0.call("sessions.preview", params).await?.text;
        let mut edits = Vec::new();
        for row in rows(&page, "previews") {
            let is_users = |item: &Node<'_>| item.get("role").is_some_and(|role| role.is("user"));
            let items = Vec::from_iter(row.items_of("items").filter(is_users));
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
    pub async fn search(&self, mut params: Value) -> Result<String, AskError> {
        let query = params["query"].as_str().unwrap_or_default().to_owned();
        let limit = params["limit"].as_u64().unwrap_or(USUAL_RESULTS) as usize;
        params["limit"] = MAX_RESULTS.max(limit).into();
        let page = self.0.call("sessions.search", params).await?.text;
        let mut kept = Vec::new();
        for result in rows(&page, "results") {
            if kept.len() < limit {
                kept.extend(self.own_result(result.raw(), query.clone()).await?);
            }
        }
        let results = json::skim(&page).get("results");
        let edit = results.map(|results| Edit::replace(results, json::array(kept)));
        spliced(&page, Vec::from_iter(edit))
    }

    /// `None` unless the user's words, or the agent's, made it a result.
    async fn own_result(&self, result: &str, query: String) -> Result<Option<String>, AskError> {
        let [role, key, id, snippet] =
            json::skim(result).pick(["role", "sessionKey", "messageId", "snippet"]);
        let Some(snippet) = snippet.filter(|_| role.is_some_and(|role| role.is("user"))) else {
            return Ok(Some(result.to_owned()));
        };
        let [key, id] = [key, id].map(|string| string.and_then(Node::text));
        let question =
            json!({"sessionKey": key, "messageId": id, "maxChars": CHARACTERS_IN_A_MESSAGE});
        let answer = self.0.find("chat.message.get", question).await?;
        let as_found = snippet.text().unwrap_or_default().into_owned();
        let reading = REQUESTS.run(answer.len(), move || {
            let message = json::skim(&answer).get("message")?;
            summaries::own_snippet(message.raw(), &as_found, &query)
        });
        let with_own =
            |own: String| spliced(result, vec![Edit::replace(snippet, json::string(&own))]);
        reading.await.map(with_own).transpose()
    }

    /// They stay the same until the conversation is reset, so its history is read once.
    async fn first_words(&self, row: Node<'_>) -> Result<Option<String>, AskError> {
        let known = &self.0.proxy.known;
        let id = row.pick(["key", "sessionId", "sessionStartedAt"]);
        let id = String::from_iter(id.into_iter().flatten().map(Node::raw));
        if let Some(title) = known.title(&id) {
            return Ok(Some(title));
        }
        let words = self.users_words(row).await?;
        let title = words.first().map(|words| SESSION_TITLE.of(words));
        Ok(title.inspect(|title| known.learn_title(&id, title.clone())))
    }

    async fn users_words(&self, row: Node<'_>) -> Result<Vec<String>, AskError> {
        let key = row.text_of("key").unwrap_or_default();
        match pages::history(&mut self.0.clone(), &key, summaries::add_users_words).await {
            // One row that cannot be read does not cost the client its list.
            Err(AskError::Gateway(_)) => Ok(Vec::new()),
            words => words,
        }
    }
}

fn rows<'a>(page: &'a str, name: &str) -> Vec<Node<'a>> {
    json::skim(page).items_of(name).take(MAX_ROWS).collect()
}

pub fn spliced(page: &str, edits: Vec<Edit>) -> Result<String, AskError> {
    Ok(json::splice(page, edits).map_err(|_| Refusal::OwnerUnknown)?)
}
