//! What a source reports about itself to `check`, at start-up and on a reload.

use proxy_core::block::AccountId;

/// How closely a source is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only for what would fail every run. None of the app's URLs is asked, and no account is read.
    Quick,
    Thorough,
}

pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
}

pub enum Verdict {
    Passed(&'static str),
    Warning(String),
    /// The cause, and then the fix. It may pass by itself, as an outage does.
    Failed(String),
    /// A failure that only a change to `proxy.toml` can mend.
    Invalid(String),
}

impl Verdict {
    pub fn about(self, subject: &str) -> Finding {
        Finding {
            subject: subject.to_owned(),
            verdict: self,
        }
    }

    pub fn of<T>(result: anyhow::Result<T>, passed: &'static str) -> Self {
        match result {
            Ok(_) => Self::Passed(passed),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Invalid(_))
    }
}

/// The account with which a source is tried where no real one is at hand.
pub fn made_up_account() -> AccountId {
    AccountId::new("00000000-0000-0000-0000-000000000000").expect("a UUID is an account's id")
}
