//! Makes a user's pages and answers out of the gateway's, which cover everyone.
//!
//! Rows stay as they were written, since one with half an emoji is not text that `serde_json` reads.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::view::View;
use crate::hide;
use crate::json::{self, Node, array};
use crate::run::AgentId;

/// The newer gateway's page of tasks, where the client asks for no size.
const TASKS_IN_A_PAGE: usize = 100;

/// Where the gateway looks for a list's `search`.
const SEARCHED: &str = "key label subject sessionId category displayName model";

/// Keeps the rows that `params` asks for, in the gateway's order. The gateway cannot: its `search` is
/// taken up by finding the user's rows, and would match the owner's tag and the mark in a label.
pub fn select(rows: &mut Vec<String>, params: &Value, view: &View) {
    let text = |row: &str, name| {
        let text = json::skim(row).text_of(name).unwrap_or_default();
        let shown = hide::for_client(text.as_bytes(), false);
        String::from_utf8_lossy(shown.as_deref().unwrap_or(text.as_bytes()))
            .replacen(&view.tag, "", 1)
    };
    if let Some(label) = params["label"].as_str() {
        rows.retain(|row| text(row, "label") == label.replace(&view.label_mark(), ""));
    }
    if let Some(search) = params["search"].as_str() {
        let search = search.trim().to_lowercase();
        rows.retain(|row| {
            SEARCHED
                .split(' ')
                .any(|name| text(row, name).to_lowercase().contains(&search))
        });
    }
    rows.sort_by_cached_key(|row| {
        let times = json::skim(row).pick([
            "pinnedAt",
            "updatedAt",
            "lastInteractionAt",
            "lastActivityAt",
        ]);
        let [pinned, updated, interaction, activity] =
            times.map(|time| time.and_then(Node::number));
        Reverse(match params["sortBy"].as_str() {
            Some("lastInteractionAt") => (None, interaction),
            Some("activity") => (None, activity.max(interaction).or(updated)),
            _ => (pinned, updated),
        })
    });
}

/// Whether a list with these `filters`, made at the time `now`, has a `row` that was fetched by its
/// key. `None` if only a list can say, or has all that there is to say of it.
pub fn admits(filters: &Value, row: Node<'_>, now: usize) -> Option<bool> {
    let [agent, parent, archived, updated, status] =
        row.pick(["agentId", "spawnedBy", "archived", "updatedAt", "status"]);
    let is_archived = archived.is_some_and(Node::is_true);
    let mut is_in = filters["archived"] == "all" || (filters["archived"] == true) == is_archived;
    for (name, value) in filters.as_object()? {
        is_in &= match name.as_str() {
            "agentId" => AgentId::parse(&agent?.text()?) == AgentId::parse(value.as_str()?),
            "activeMinutes" => {
                now.saturating_sub(updated?.number()?) / 60_000 < value.as_u64()? as usize
            }
            "excludeSubagents" => *value != true || parent.is_none(),
            "archived" | "configuredAgentsOnly" | "excludeCron" | "excludeSystem" => true,
            _ if name.starts_with("include") => true,
            _ => return None,
        };
    }
    // Only a list tells of the runs that are under way.
    status
        .is_none_or(|status| !status.is("running"))
        .then_some(is_in)
}

/// The page that `params` asks for. Of the gateway's own `list` it keeps what tells of nobody.
pub fn sessions(rows: &[String], params: &Value, list: Node<'_>) -> String {
    let number = |name: &str| params[name].as_u64().map(|number| number as usize);
    let (offset, limit) = (number("offset").unwrap_or(0), number("limit"));
    let page = page(rows, offset, limit.unwrap_or(usize::MAX));
    let end = offset.saturating_add(page.len());
    let next = (end < rows.len()).then_some(end);

    let mut members = vec![format!(r#""count":{}"#, page.len())];
    let mut add =
        |name: &str, value: &dyn std::fmt::Display| members.push(format!(r#""{name}":{value}"#));
    for name in ["ts", "path", "defaults"] {
        list.get(name).inspect(|value| add(name, &value.raw()));
    }
    // The older gateway has no pages.
    if list.get("hasMore").is_some() {
        add("totalCount", &rows.len());
        add("nextOffset", &json!(next));
        add("hasMore", &next.is_some());
        limit.inspect(|limit| add("limitApplied", limit));
        (offset > 0).then(|| add("offset", &offset));
    }
    add("sessions", &array(page));
    format!("{{{}}}", members.join(","))
}

/// The cursor is the number of rows before the page.
pub fn tasks(rows: &[String], params: &Value) -> String {
    let cursor = params["cursor"].as_str().unwrap_or_default();
    let offset = cursor.parse().unwrap_or(0);
    let limit = params["limit"]
        .as_u64()
        .map_or(TASKS_IN_A_PAGE, |limit| limit as usize);
    let page = page(rows, offset, limit);
    let end = offset.saturating_add(page.len());
    let next = (end < rows.len()).then(|| format!(r#","nextCursor":"{end}""#));
    format!(r#"{{"tasks":{}{}}}"#, array(page), next.unwrap_or_default())
}

/// The answer to `sessions.resolve`, from those of its matches that are the user's own.
pub fn resolution(matches: &[Node<'_>]) -> Option<String> {
    match matches {
        [] => None,
        [only] if only.get("ok").is_some() => Some(only.raw().to_owned()),
        [only] => Some(only.raw().replacen('{', r#"{"ok":true,"#, 1)),
        several => Some(format!(
            r#"{{"ok":false,"candidates":{}}}"#,
            array(several.iter().map(|row| row.raw()))
        )),
    }
}

pub fn without(mut params: Value, names: &[&str]) -> Value {
    if let Some(members) = params.as_object_mut() {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
    params
}

fn page(rows: &[String], offset: usize, limit: usize) -> Vec<&str> {
    let page = rows.iter().skip(offset).take(limit);
    page.map(String::as_str).collect()
}
