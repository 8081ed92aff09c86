//! The names in what the proxy writes. Whatever writes, finds or hides them takes them from here.

/// The reserved tags: only the proxy writes them.
pub const BLOCK: &str = "user-context";
pub const SEGMENT: &str = "context-segment";
pub const PROVENANCE: &str = "ctx:provenance";

pub const USER_ID: &str = "user_id";
pub const TRUST_TIER: &str = "trust_tier";
pub const MEMBER_SINCE: &str = "member_since";
pub const COMMUNICATION_STYLE: &str = "communication_style";
pub const MEDIUM: &str = "medium";

/// The block's built-in fields, in order.
pub const FIELDS: [&str; 5] = [
    USER_ID,
    TRUST_TIER,
    MEMBER_SINCE,
    COMMUNICATION_STYLE,
    MEDIUM,
];

/// The attributes of a provenance comment.
pub const PROVENANCE_ATTRIBUTES: [&str; 4] = ["source", "injected_at", "volatile", "last_modified"];

/// Stands before a word that the gateway must not obey, and before the owner's mark in a label.
pub const WORD_JOINER: &str = "\u{2060}";

/// What every broker token starts with, so that it can be masked without being verified.
pub const TOKEN_PREFIX: &str = "ctxp_";

/// What stands before and after a ticket's own characters.
pub const TICKET_OPENING: &str = "<user-context ticket=ctxt_";
pub const TICKET_CLOSING: &str = "/>";
