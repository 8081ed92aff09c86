//! What holds of the hider.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::BLOCK;
use crate::protocol::reply::{self, Interest};
use crate::scrub::Scrubber;
use crate::{cost, hide, json};

/// How many times over the hider may look at a message.
const WORK: usize = 24;

/// Hiding takes linear time, keeps JSON whole, and gives back exactly what the user typed.
pub fn hiding(bytes: &[u8]) {
    let is_json = |bytes: &[u8]| str::from_utf8(bytes).ok().and_then(json::parse).is_some();
    reply::read(
        bytes,
        &Interest {
            run_endings: true,
            compactions: true,
        },
    );
    if let Some(hidden) = for_client(bytes) {
        assert!(!is_json(bytes) || is_json(&hidden));
    }
    let text = String::from_utf8_lossy(bytes);
    for_client(json!([text]).to_string().as_bytes());
    for page in [bytes, escaped(&text).as_bytes()] {
        cost::assert_linear(page.len(), WORK, || hide::in_html(page, true));
    }
    // What the scrubber refuses is never stored.
    if let Ok(typed) = Scrubber::default().text(&text) {
        let stored = json!({"role": "user", "content": format!("{BLOCK}\n\n{}", typed.text)});
        let shown = for_client(stored.to_string().as_bytes()).unwrap();
        let shown: Value = serde_json::from_slice(&shown).unwrap();
        assert_eq!(shown["content"], masked(&typed.text));
    }
}

fn for_client(payload: &[u8]) -> Option<Vec<u8>> {
    cost::assert_linear(payload.len(), WORK, || hide::for_client(payload, true))
}

fn escaped(text: &str) -> String {
    text.replace('<', "&lt;").replace('>', "&gt;")
}

/// A broker token is masked whoever typed it.
fn masked(text: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("ctxp_[A-Za-z0-9_-]{24,}").unwrap());
    TOKEN.replace_all(text, "ctxp_masked").into_owned()
}
