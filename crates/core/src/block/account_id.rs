//! The one identifier of a user that the agent may see.

use super::pii;

/// The id of an account: the only identifier that the proxy adds, logs or signs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccountId(String);

impl AccountId {
    pub const MAX_LENGTH: usize = 128;

    /// `None` for what could break out of a line, and for an email or a wallet.
    pub fn new(text: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:|".contains(&byte);
        let is_opaque = (1..=Self::MAX_LENGTH).contains(&text.len()) && text.bytes().all(is_plain);
        (is_opaque && !pii::is_hex_wallet(text)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
