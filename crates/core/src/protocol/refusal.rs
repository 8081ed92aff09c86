//! Why a request was not forwarded, and how that is said on each transport.
//!
//! No message repeats anything that the client sent, but for a plain name of a method or the like.

use serde_json::json;

use crate::json::escape;
use crate::scrub::ScrubError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the message is not valid JSON")]
    NotJson,
    #[error("`message` must be a string")]
    MessageNotText,
    #[error("`method` must be a string")]
    MethodNotText,
    #[error("`outboundHeaders` has more than 64 spellings of the headers that the proxy reads")]
    TooManySpellings,
    #[error("`outboundHeaders`, or the token in it, is repeated more than 64 times")]
    TooManyCopies,
    #[error("`params` must be an object")]
    ParamsNotObject,
    #[error("a WebSocket upgrade needs HTTP/1.1; in nginx, set `proxy_http_version 1.1`")]
    UpgradeOverHttp10,
    #[error("a header holds a reserved tag")]
    TagInHeader,
    #[error("a request must be a JSON object")]
    NotAnObject,
    #[error("a session key, agent, model, channel or idempotency key is over 4 KiB")]
    NameTooLong,
    #[error("a user message's `content` must be a string or a list of parts")]
    ContentNotText,
    #[error("the URL holds a reserved tag")]
    TagInUrl,
    #[error("the body did not arrive whole (limits.handshake)")]
    IncompleteBody,
    #[error("the body took too long to arrive (limits.upload)")]
    SlowBody,
    #[error("the command's text would form a reserved tag")]
    TagInCommand,
    #[error("the message holds the gateway's own \"Current message\" marker")]
    GatewayMarker,
    #[error("the path is not valid")]
    InvalidPath,
    #[error("the request has no path")]
    NoPath,
    #[error("the request has no user message")]
    NoUserMessage,
    #[error("the JSON nests deeper than {limit} levels (limits.nesting)")]
    TooDeep { limit: usize },
    #[error(transparent)]
    Unscrubbable(#[from] ScrubError),
    #[error("the message, with its context, is over the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error(
        "the text, with its context, is over the {limit} characters that the gateway takes here"
    )]
    TooLong { limit: usize },
    #[error("compressed request bodies are not accepted; send it without Content-Encoding")]
    Compressed,
    #[error("the first request on a socket must be `connect`")]
    NotConnected,
    #[error("the request names no account; send {expected}")]
    NoAccount { expected: String },
    #[error("the caller's token is refused: {0}")]
    BadToken(&'static str),
    #[error("the key of the caller's token is not known yet, and may be new; try again")]
    UnknownTokenKey,
    #[error("this page's origin is not in caller.jwt.origins")]
    OriginNotAllowed,
    #[error(
        "a client with only a JWT may use only /v1/chat/completions, /v1/responses, /v1/models and /sessions/KEY/history"
    )]
    RouteNotForBrowsers,
    #[error("a client with only a JWT is the user and not the app, and may not {0}")]
    ForTheApp(String),
    #[error("with enrich = false nobody is confined, so a client with only a JWT is not served")]
    Unconfined,
    #[error("the gateway answered 401; the operator must check gateway.token, and the model's key")]
    GatewayTokenRefused,
    #[error("one of the request's caller.values is over 256 bytes")]
    ValueTooLong,
    #[error(
        "the account id is malformed; it takes up to 128 letters, digits and `-_.:|`, and is never a wallet"
    )]
    MalformedAccount,
    #[error(
        "the request names two different accounts in its headers, token, `user` or session key"
    )]
    ConflictingAccounts,
    #[error("unknown account")]
    UnknownAccount,
    #[error("the message's ticket is not valid in this session; send the message again")]
    ForgedTicket,
    #[error("the message waited so long that its ticket has expired; send it again")]
    ExpiredTicket,
    #[error(
        "unknown account; its id came from a session key, which the gateway lower-cases. If ids have capitals, \
         send a header too, or see \"Session keys\" in docs/callers.md"
    )]
    UnknownInLowerCase,
    #[error("the account look-up failed: {0}")]
    LookupFailed(String),
    #[error("the session key or response id holds a character that no header can")]
    InvalidKey,
    #[error("a request has more than 256 members or keys")]
    TooManyKeys,
    #[error(
        "a user's client may not {0}; list the account in conversations.operators, or allow it in conversations.methods"
    )]
    NotAllowed(String),
    #[error(
        "a user's client may not use this route; list the account in conversations.operators, or the path in conversations.methods"
    )]
    RouteNotAllowed,
    #[error(
        "only the plugin can tell whose a reply's file is; add it, or set conversations.shared_tools"
    )]
    UncheckedFile,
    #[error(
        "the conversation is another account's; to let several use it, list it in conversations.shared"
    )]
    ForeignConversation,
    #[error(
        "this session key is already in use for another account; give each account keys of its own, or list it in conversations.shared"
    )]
    SessionKeyInUse,
    #[error("this idempotency key was just used for another account; give each turn a new one")]
    IdempotencyKeyInUse,
    #[error(
        "the {0} header is empty; name the caller in it, or leave it out if this is the backend"
    )]
    EmptyCaller(String),
    #[error("the message has more than {limit} words that start with a slash")]
    TooManySlashes { limit: usize },
    #[error("users may not run this agent; list it in conversations.agents")]
    AgentNotAllowed,
    #[error("a shared conversation cannot start from one that is not shared")]
    CopiesIntoRoom,
    #[error("a run in a shared conversation may be another account's, and cannot be steered")]
    SteersSharedRun,
    #[error("the gateway did not say whose the conversation is")]
    OwnerUnknown,
    #[error("the gateway would not say whose the conversation is: {0}")]
    OwnerWithheld(String),
    #[error("the required segment `{0}` could not be read")]
    SegmentFailed(String),
    #[error("the proxy is at its limit of connections (limits.connections)")]
    Busy,
    #[error("the proxy has no room for another large message now (limits.buffered_bytes)")]
    OutOfMemory,
    #[error("the gateway cannot be reached")]
    GatewayDown,
    #[error(
        "the gateway did not say which agent is its default; name an agent, or set gateway.default_agent"
    )]
    UnknownDefaultAgent,
    #[error(
        "the gateway has not loaded the plugin, or does not allow its hooks; the operator must run `context-proxy check`"
    )]
    PluginMissing,
    #[error(
        "this account has {limit} runs under way (limits.runs_per_account); try again when one has ended"
    )]
    TooManyRuns { limit: usize },
    #[error("the plugin's ledger cannot be used")]
    LedgerFailed,
    #[error("the day's turns are used up")]
    UsedUp,
    /// The plugin could not keep this turn apart from another user's.
    #[error("{0}")]
    Unguarded(&'static str),
}

/// `name` in backticks, if it is plainly a method's, a parameter's or a command's.
fn quoted(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"./-_".contains(&byte);
    match (1..=64).contains(&name.len()) && name.bytes().all(is_plain) {
        true => format!("`{name}`"),
        false => "that".into(),
    }
}

impl Refusal {
    pub(super) fn not_allowed(verb: &str, name: &str) -> Self {
        Self::NotAllowed(format!("{verb} {}", quoted(name)))
    }

    pub(super) fn for_the_app(verb: &str, name: &str) -> Self {
        Self::ForTheApp(format!("{verb} {}", quoted(name)))
    }

    pub(super) fn parameter_not_allowed(name: &str, method: &str) -> Self {
        Self::NotAllowed(format!("send {} with `{method}`", quoted(name)))
    }

    /// The label in metrics and logs, and the HTTP status.
    fn class(&self) -> (&'static str, u16) {
        match self {
            Self::NotJson => ("not_json", 400),
            Self::TooDeep { .. } | Self::Unscrubbable(ScrubError::TooManyLayers) => {
                ("too_deep", 400)
            }
            Self::Unscrubbable(_)
            | Self::MessageNotText
            | Self::MethodNotText
            | Self::TooManySpellings
            | Self::TooManyCopies
            | Self::TooManyKeys
            | Self::InvalidKey
            | Self::ParamsNotObject
            | Self::UpgradeOverHttp10
            | Self::TagInHeader
            | Self::NotAnObject
            | Self::NameTooLong
            | Self::ValueTooLong
            | Self::ContentNotText
            | Self::TagInUrl
            | Self::IncompleteBody
            | Self::SlowBody
            | Self::TagInCommand
            | Self::GatewayMarker
            | Self::InvalidPath
            | Self::NoPath
            | Self::NoUserMessage => ("malformed_request", 400),
            Self::TooLarge { .. } | Self::TooLong { .. } | Self::TooManySlashes { .. } => {
                ("too_large", 413)
            }
            Self::Compressed => ("compressed", 415),
            Self::NotConnected => ("not_connected", 400),
            Self::NoAccount { .. } => ("no_account", 400),
            Self::MalformedAccount => ("malformed_account", 400),
            Self::ConflictingAccounts => ("conflicting_accounts", 400),
            Self::UnknownAccount | Self::UnknownInLowerCase => ("unknown_account", 400),
            Self::NotAllowed(_)
            | Self::RouteNotAllowed
            | Self::RouteNotForBrowsers
            | Self::UncheckedFile
            | Self::AgentNotAllowed
            | Self::CopiesIntoRoom
            | Self::SteersSharedRun => ("not_allowed", 403),
            Self::ForTheApp(_) => ("not_allowed", 400),
            Self::OriginNotAllowed => ("origin_not_allowed", 403),
            Self::Unconfined => ("unconfined", 503),
            Self::GatewayTokenRefused => ("gateway_token_refused", 502),
            Self::ForeignConversation => ("foreign_conversation", 403),
            Self::SessionKeyInUse => ("session_key_in_use", 409),
            Self::IdempotencyKeyInUse => ("idempotency_key_in_use", 409),
            Self::EmptyCaller(_) => ("empty_caller", 400),
            Self::OwnerUnknown => ("owner_unknown", 503),
            Self::OwnerWithheld(_) => ("owner_unknown", 403),
            Self::BadToken(_) => ("bad_token", 401),
            Self::UnknownTokenKey => ("bad_token", 503),
            Self::ForgedTicket | Self::ExpiredTicket => ("bad_ticket", 400),
            Self::LookupFailed(_) => ("lookup_failed", 503),
            Self::SegmentFailed(_) => ("segment_failed", 503),
            Self::PluginMissing => ("plugin_missing", 503),
            Self::TooManyRuns { .. } => ("too_many_runs", 429),
            Self::LedgerFailed => ("ledger_failed", 503),
            Self::UsedUp => ("used_up", 429),
            Self::Unguarded(_) => ("unguarded", 400),
            Self::Busy => ("too_many_connections", 503),
            Self::OutOfMemory => ("out_of_memory", 503),
            Self::GatewayDown | Self::UnknownDefaultAgent => ("gateway_down", 502),
        }
    }

    pub fn cause(&self) -> &'static str {
        self.class().0
    }

    pub fn status(&self) -> u16 {
        self.class().1
    }

    /// Whether the caller has no account, as far as can be told.
    pub fn is_unknown_caller(&self) -> bool {
        ["no_account", "malformed_account", "unknown_account"].contains(&self.cause())
    }

    pub fn is_retryable(&self) -> bool {
        self.status() >= 500 || self.status() == 429
    }

    /// A gateway error for the request whose id is written `raw_id`.
    pub fn to_frame(&self, raw_id: &str) -> String {
        let message = escape(&self.to_string());
        let (code, retryable) = if self.is_retryable() {
            ("UNAVAILABLE", r#","retryable":true"#)
        } else {
            ("INVALID_REQUEST", "")
        };
        format!(
            r#"{{"type":"res","id":{raw_id},"ok":false,"error":{{"code":"{code}","message":"context-proxy: {message}"{retryable}}}}}"#
        )
    }

    /// An error in OpenAI's shape.
    pub fn to_body(&self) -> String {
        let kind = if self.is_retryable() {
            "api_error"
        } else {
            "invalid_request_error"
        };
        json!({"error": {"message": format!("context-proxy: {self}"), "type": kind, "code": self.cause()}}).to_string()
    }
}
