//! The HTTP routes that a user's client may use.

use percent_encoding::percent_decode_str;
use regex::regex;

use super::table;
use crate::protocol::openai::agent_in_model;
use crate::run::AgentId;

/// They belong to no conversation, or have a credential of their own.
const OPEN: &str = "/v1/embeddings /hooks /health /healthz /ready /readyz /startupz /share /assets /avatar \
    /__openclaw/control-ui-config.json /control-ui-config.json /api/nodes/watch";
/// The gateway's own credential opens these, and a gateway may need none.
const CLOSED: &str = "/v1 /tools /sessions /mcp /api/v1 /api/chat /api/channels /api/users /api/artifacts \
    /__openclaw__/assistant-media /__openclaw__/canvas /__openclaw__/board";
const MODELS: &str = "/v1/models";

#[derive(Debug, PartialEq)]
pub enum Route {
    Open,
    /// The gateway's agents as OpenAI's models, or the one that the path names.
    Models(Option<AgentId>),
    /// A conversation's messages, by its key as the client wrote it.
    History(String),
    /// A file in a reply, by its conversation's key as the gateway has it.
    Media(String),
    Closed,
    /// A page of the UI, a webhook or a plugin's route. Without the gateway's credential it gives
    /// nothing that a stranger could not have.
    Other,
}

impl Route {
    /// `allowed` is `conversations.methods`.
    pub fn of(path: &str, allowed: &[String]) -> Self {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        if let Some(history) = regex!("^/sessions/([^/]*)/history$").captures(path) {
            return Self::History(decoded(&history[1]));
        }
        if let Some(media) = regex!("^/api/chat/media/outgoing/([^/]*)/").captures(path) {
            return Self::Media(decoded(&media[1]));
        }
        let is_under = |path: &str, prefix: &str| {
            let rest = path.strip_prefix(prefix);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // A plugin's routes are found after decoding, so every reading of the path must agree.
        let loose = decoded(&decoded(path)).to_lowercase().replace('\\', "/");
        let is_roundabout = loose.split('/').any(|step| step == "..");
        let steps: Vec<&str> = loose.split('/').filter(|step| !step.is_empty()).collect();
        let loose = format!("/{}/", steps.join("/"));
        if !is_roundabout && is_under(path, MODELS) {
            let model = decoded(&path[MODELS.len()..]);
            return Self::Models(agent_in_model(model.trim_start_matches('/')));
        }
        let mut open = OPEN
            .split_ascii_whitespace()
            .chain(allowed.iter().map(String::as_str));
        if !is_roundabout && open.any(|prefix| prefix.starts_with('/') && is_under(path, prefix)) {
            return Self::Open;
        }
        // The UI may have a base path before its own.
        let is_closed = |prefix: &str| {
            is_under(&loose, prefix) || (prefix.starts_with("/__") && loose.contains(prefix))
        };
        match is_roundabout || CLOSED.split_ascii_whitespace().any(is_closed) {
            true => Self::Closed,
            false => Self::Other,
        }
    }
}

/// Whether a file of the UI has this path. Such a file holds nothing of ours.
pub fn is_static_file(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    table::lists("js mjs css svg wasm html", extension)
}
