//! The `<user-context>` block. Its type cannot hold a wallet, a count or a day.

use std::fmt;

use chrono::{DateTime, Utc};

use super::account_id::AccountId;
use super::field::{FieldLine, Month};
use super::label::Label;
use super::medium::Medium;
use super::pii::Name;
use super::segment::Provenance;
use super::style::Style;
use crate::markup::{BLOCK, COMMUNICATION_STYLE, MEDIUM, MEMBER_SINCE, TRUST_TIER, USER_ID};

/// All that the agent is told about a caller.
#[derive(Clone, Debug)]
pub struct Profile {
    /// `None` is an anonymous caller.
    pub account: Option<AccountId>,
    pub tier: Label,
    pub since: Option<Month>,
    pub style: Option<Style>,
    pub fields: Vec<FieldLine>,
    /// Only for masking it in the caller's segments.
    pub name: Name,
    pub allowance: Allowance,
}

/// What an account's own columns grant it. The agent is never told.
#[derive(Clone, Debug, Default)]
pub struct Allowance {
    pub turns_per_day: Option<u32>,
    pub model: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub profile: Profile,
    pub medium: Medium,
    /// Set when the operator wants the provenance comment on the block too.
    pub injected_at: Option<DateTime<Utc>>,
}

impl Block {
    pub fn account(&self) -> Option<&AccountId> {
        self.profile.account.as_ref()
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "<{BLOCK}>")?;
        if let Some(injected_at) = self.injected_at {
            let provenance = Provenance {
                source: BLOCK,
                injected_at: Some(injected_at),
                volatile: true,
                last_modified: None,
            };
            writeln!(f, "{provenance}")?;
        }
        let profile = &self.profile;
        let id = self.account().map_or("anonymous", AccountId::as_str);
        writeln!(f, "  {USER_ID}: {id}")?;
        writeln!(f, "  {TRUST_TIER}: {}", profile.tier)?;
        if let Some(since) = profile.since {
            writeln!(f, "  {MEMBER_SINCE}: {since}")?;
        }
        if let Some(style) = &profile.style {
            writeln!(f, "  {COMMUNICATION_STYLE}: {}", style.as_str())?;
        }
        writeln!(f, "  {MEDIUM}: {}", self.medium.name())?;
        for line in &profile.fields {
            writeln!(f, "  {line}")?;
        }
        write!(f, "</{BLOCK}>")
    }
}
