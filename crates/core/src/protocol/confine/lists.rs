//! Makes a user's pages and answers out of the gateway's, which cover everyone.
//!
//! Rows stay as they were written, since one with half an emoji is not text that `serde_json` reads.

use serde_json::{Value, json};

use super::replies::array;
use crate::json::Node;

/// The newer gateway's page of tasks, where the client asks for no size.
const TASKS_IN_A_PAGE: usize = 100;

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
    let offset = params["cursor"]
        .as_str()
        .and_then(|cursor| cursor.parse().ok())
        .unwrap_or(0);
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

fn page(rows: &[String], offset: usize, limit: usize) -> Vec<&str> {
    rows.iter()
        .skip(offset)
        .take(limit)
        .map(String::as_str)
        .collect()
}
