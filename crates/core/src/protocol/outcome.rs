//! How a run ended and what it used, as far as the gateway's answer says.

use itertools::Itertools;
use regex::regex;

use crate::json::Node;

/// The gateway's messages may quote a key or a user's words, so only these are ever logged.
const REASONS: [&str; 8] = [
    "missing scope",
    "unexpected property",
    "invalid",
    "unknown",
    "conflict",
    "rate limit",
    "billing",
    "timed out",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// `ok`, `error`, `aborted` or the like, or an HTTP status.
    pub status: String,
    /// The error's code and kind.
    pub reason: Option<String>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub model: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: Option<f64>,
}

impl Outcome {
    /// From an answer, or from the payload of a chat's last event.
    pub(super) fn read(is_ok: bool, payload: Node<'_>, error: Node<'_>) -> Self {
        let [status, state, result, message, kind, words] = payload.pick([
            "status",
            "state",
            "result",
            "message",
            "errorKind",
            "errorMessage",
        ]);
        let status = word(status.or(state)).filter(|status| status != "final");
        let words = error.get("message").or(words).and_then(Node::text);
        let known = words.and_then(|words| known_reason(&words));
        let reasons = [word(error.get("code")), word(kind), known];
        let reason = reasons.into_iter().flatten().join(": ");
        let run = result.and_then(|result| result.get("meta")?.get("agentMeta"));
        let mut holders = [run, Some(payload), message].into_iter().flatten();
        Self {
            status: status.unwrap_or(if is_ok { "ok" } else { "error" }.into()),
            reason: Some(reason).filter(|reason| !reason.is_empty()),
            usage: holders.find_map(Usage::read),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status == "error"
    }
}

impl Usage {
    /// From whatever has a `usage`, in the gateway's own form or one of OpenAI's two.
    pub fn read(holder: Node<'_>) -> Option<Self> {
        let [usage, model, provider, response] =
            holder.pick(["usage", "model", "provider", "response"]);
        let Some(usage) = usage.filter(|usage| usage.is_object()) else {
            return response
                .filter(|response| response.get("response").is_none())
                .and_then(Self::read);
        };
        let sum = |counts: &[Option<Node<'_>>]| {
            let counts = counts.iter().flatten().filter_map(|count| count.number());
            counts.fold(0, usize::saturating_add) as u64
        };
        let names = [provider, model].into_iter().flatten();
        let usage = Self {
            model: names.filter_map(Node::text).join("/"),
            input_tokens: sum(&usage.pick([
                "input",
                "cacheRead",
                "cacheWrite",
                "prompt_tokens",
                "input_tokens",
            ])),
            output_tokens: sum(&usage.pick(["output", "completion_tokens", "output_tokens"])),
            cost: usage
                .get("cost")
                .and_then(|cost| cost.get("total")?.raw().parse().ok()),
        };
        (usage.input_tokens > 0 || usage.output_tokens > 0).then_some(usage)
    }
}

fn known_reason(message: &str) -> Option<String> {
    let message = message.to_lowercase();
    let known = REASONS.into_iter().find(|reason| message.contains(reason));
    known.map(Into::into)
}

/// One of the gateway's own labels.
fn word(node: Option<Node<'_>>) -> Option<String> {
    let label = node?.text()?;
    regex!("^[A-Za-z_]{0,32}$")
        .is_match(&label)
        .then(|| label.into())
}
