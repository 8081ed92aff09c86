//! Finds out which agent will run a turn, as the gateway does.

use super::session_key;
use crate::json;

/// The agent of a gateway that names no other.
const MAIN: &str = "main";
const LONGEST_ID: usize = 64;

/// A session key that names an agent decides, then the request, and then the gateway's default.
pub fn choose(session_key: Option<&str>, asked_for: Option<&str>, default: Option<&str>) -> String {
    let candidates = [session_key.and_then(session_key::agent), asked_for, default];
    let mut names = candidates.into_iter().flatten().map(json::trim);
    normalize(names.find(|name| !name.is_empty()).unwrap_or(MAIN))
}

/// The agent in an OpenAI request's `model`, such as `openclaw/support`.
pub fn in_model(model: &str) -> Option<&str> {
    let model = json::trim(model);
    if model.eq_ignore_ascii_case("openclaw/default") {
        return None;
    }
    ["openclaw/", "openclaw:", "agent:"]
        .into_iter()
        .find_map(|prefix| strip_prefix_in_any_case(model, prefix))
}

pub(super) fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The gateway reads `Help Desk` as `help-desk`.
fn normalize(name: &str) -> String {
    let is_foreign = |letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter);
    let name = name.to_lowercase();
    let words: Vec<_> = name
        .split(is_foreign)
        .filter(|word| !word.is_empty())
        .collect();
    let mut id = words.join("-");
    id.truncate(LONGEST_ID);
    id
}
