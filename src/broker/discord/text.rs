//! Finds a message's text, which Discord keeps in a different field for each kind of message.

use serde_json::Value;

use crate::value::items;

/// Not yet masked. A forward's text follows whatever its sender added.
pub fn of(message: &Value) -> String {
    let mut lines = own_lines(message);
    for snapshot in items(&message["message_snapshots"]) {
        lines.extend(own_lines(&snapshot["message"]));
    }
    lines.join("\n")
}

/// The names that head the embeds whose text is returned. They are often people's.
pub fn embed_authors(message: &Value) -> impl Iterator<Item = &str> {
    let embeds = items(&message["embeds"]).filter(|_| filled(&message["content"]).is_none());
    embeds.filter_map(|embed| filled(&embed["author"]["name"]))
}

fn own_lines(message: &Value) -> Vec<&str> {
    // Beside a person's words, an embed is only the preview of a link.
    if let Some(content) = filled(&message["content"]) {
        return vec![content];
    }
    let mut parts = Vec::new();
    // An embed's author, footer and links are left out, since they identify people.
    for embed in items(&message["embeds"]) {
        parts.extend([&embed["title"], &embed["description"]]);
        for field in items(&embed["fields"]) {
            parts.extend([&field["name"], &field["value"]]);
        }
    }
    let poll = &message["poll"];
    parts.push(&poll["question"]["text"]);
    parts.extend(items(&poll["answers"]).map(|answer| &answer["poll_media"]["text"]));
    add_components(message, &mut parts);
    parts.extend(items(&message["sticker_items"]).map(|sticker| &sticker["name"]));
    parts.into_iter().filter_map(filled).collect()
}

/// Text displays, which may stand inside sections and containers.
fn add_components<'a>(parent: &'a Value, parts: &mut Vec<&'a Value>) {
    for component in items(&parent["components"]) {
        parts.push(&component["content"]);
        add_components(component, parts);
    }
}

fn filled(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}
