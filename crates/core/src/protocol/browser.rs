//! All that a *browser* may send: any client that has only its user's JWT, and no credential of the
//! gateway's. It is the user and not the app, so nothing listed here gives the agent orders.

use std::borrow::Cow;

use super::confine::routes::Route;
use super::confine::table::lists;
use super::headers::SESSION_HEADER;
use super::members::Members;
use super::openai::Endpoint;
use super::refusal::Refusal;
use crate::json::{self, Node};

pub const HEADERS: [&str; 4] = ["accept", "content-length", "content-type", SESSION_HEADER];
/// Besides the endpoint's list of messages.
const MEMBERS: &str = "model user previous_response_id stream stream_options max_tokens max_completion_tokens \
    max_output_tokens temperature top_p frequency_penalty presence_penalty seed stop store metadata";
const ROLES: &str = "user assistant";
/// The gateway puts a file, and its name, in the system prompt.
const PARTS: &str = "text input_text output_text image_url input_image";

/// The method with which it may ask for `path`. Only a route's one plain spelling counts, since the
/// gateway may give any other to a plugin.
pub fn method_for(path: &str) -> Option<&'static str> {
    match Route::of(path, &[]) {
        Route::History(key) if !key.contains(['/', '\\', '%']) => Some("GET"),
        _ if path == "/v1/models" => Some("GET"),
        _ => Endpoint::at(path)
            .filter(|endpoint| endpoint.path == path)
            .map(|_| "POST"),
    }
}

/// Whether `path` is that of a hook or a plugin, whose own credential may be a JWT too.
pub fn may_have_own_tokens(path: &str) -> bool {
    !path.starts_with("/v1/") && matches!(Route::of(path, &[]), Route::Open | Route::Other)
}

pub fn check_turn(body: &str, endpoint: &Endpoint) -> Result<(), Refusal> {
    let body = Members::of(Some(json::skim(body)))?;
    for (name, value) in body.iter().filter(|(_, value)| !is_unset(*value)) {
        if name == endpoint.list {
            value.items().try_for_each(check_message)?;
        } else if !lists(MEMBERS, name) {
            return Err(Refusal::for_the_app("send", name));
        }
    }
    Ok(())
}

/// Some clients write out the members that they do not use.
fn is_unset(value: Node<'_>) -> bool {
    value.raw() == "null" || (value.is_array() && value.items().next().is_none())
}

fn check_message(message: Node<'_>) -> Result<(), Refusal> {
    let require = |listed: &str, name: Option<Cow<'_, str>>, verb: &str| {
        let name = name.unwrap_or_default();
        match lists(listed, &name) {
            true => Ok(()),
            false => Err(Refusal::for_the_app(verb, &name)),
        }
    };
    let role = message.text_of("role").or(message.text_of("type"));
    require(ROLES, role, "send a message as")?;
    let mut parts = message.items_of("content");
    parts.try_for_each(|part| require(PARTS, part.text_of("type"), "send a part such as"))
}
