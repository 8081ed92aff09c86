//! Finds out which agent will run a turn, as the gateway does.

use super::session_key;
use crate::json;

/// The default agent of a gateway that has no other.
pub const MAIN: &str = "main";
const LONGEST_ID: usize = 64;

/// A session key that names an agent decides, then the request, and then the gateway's default.
pub(super) fn choose(
    session_key: Option<&str>,
    asked_for: Option<&str>,
    default: Option<&str>,
) -> Option<String> {
    let candidates = [session_key.and_then(session_key::agent), asked_for, default];
    let mut names = candidates.into_iter().flatten().map(json::trim);
    names.find(|name| !name.is_empty()).map(normalize)
}

/// The answer to `GET /v1/models` has a model for each agent, and the default agent's comes first.
pub fn default_in_model_list(list: &str) -> Option<String> {
    let models = json::parse(list)?.get("data")?.items();
    let mut ids = models.filter_map(|model| model.get("id")?.text());
    ids.find_map(|id| in_model(&id).map(normalize))
}

/// The agent in an OpenAI request's `model`, such as `openclaw/support`.
pub(super) fn in_model(model: &str) -> Option<&str> {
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
pub fn normalize(name: &str) -> String {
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
