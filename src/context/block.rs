//! The `<user-context>` block. Its type cannot hold a wallet, a count or a day.

use std::fmt;

use chrono::{DateTime, Datelike, Utc};

pub use super::medium::Medium;
use super::pii;
use super::segment::Provenance;
use super::style::Style;
use super::tier::Tier;
use crate::markup::BLOCK;

/// The id of a billing account: the only identifier that the proxy adds, logs or signs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccountId(String);

impl AccountId {
    pub const LONGEST: usize = 128;

    /// `None` for what could break out of a line, and for an email or a wallet.
    pub fn new(text: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:|".contains(&byte);
        let fits = (1..=Self::LONGEST).contains(&text.len()) && text.bytes().all(is_plain);
        (fits && !pii::is_hex_wallet(text)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Month {
    year: i32,
    month: u32,
}

impl From<DateTime<Utc>> for Month {
    fn from(time: DateTime<Utc>) -> Self {
        Self {
            year: time.year(),
            month: time.month(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub account: AccountId,
    pub tier: Tier,
    pub since: Month,
    pub style: Option<Style>,
}

#[derive(Clone, Debug)]
pub struct Block {
    /// `None` is an anonymous caller.
    pub member: Option<Member>,
    pub medium: Medium,
    /// Set when the operator wants the provenance comment on the block too.
    pub injected_at: Option<DateTime<Utc>>,
}

impl Block {
    pub fn account(&self) -> Option<&AccountId> {
        self.member.as_ref().map(|member| &member.account)
    }

    pub fn tier(&self) -> Tier {
        self.member
            .as_ref()
            .map_or(Tier::NewUser, |member| member.tier)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "<{BLOCK}>")?;
        if let Some(injected_at) = self.injected_at {
            let provenance = Provenance {
                source: BLOCK,
                injected_at,
                volatile: true,
                last_modified: None,
            };
            writeln!(f, "{provenance}")?;
        }
        writeln!(
            f,
            "  user_id: {}",
            self.account().map_or("anonymous", AccountId::as_str)
        )?;
        writeln!(f, "  trust_tier: {}", self.tier().name())?;
        if let Some(Member { since, style, .. }) = &self.member {
            writeln!(f, "  member_since: {:04}-{:02}", since.year, since.month)?;
            if let Some(style) = style {
                writeln!(f, "  communication_style: {}", style.as_str())?;
            }
        }
        writeln!(f, "  medium: {}", self.medium.name())?;
        write!(f, "</{BLOCK}>")
    }
}
