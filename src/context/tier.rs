//! Sorts an account into one of four trust tiers.

use std::collections::HashSet;
use std::fmt;

use chrono::{DateTime, Utc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    NewUser,
    Active,
    Established,
    FoundingArchitect,
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::NewUser => "new_user",
            Self::Active => "active",
            Self::Established => "established",
            Self::FoundingArchitect => "founding_architect",
        }
    }
}

/// A wallet address. It can be compared, without case, but never read or printed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wallet(String);

impl Wallet {
    pub fn new(address: &str) -> Self {
        Self(address.trim().to_ascii_lowercase())
    }
}

impl fmt::Debug for Wallet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Wallet(redacted)")
    }
}

/// What an account needs for a tier. Both figures are inclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Minimum {
    pub interactions: u32,
    pub days: u32,
}

/// The facts that decide a tier.
#[derive(Debug)]
pub struct Standing {
    pub wallet: Option<Wallet>,
    pub created_at: DateTime<Utc>,
    pub interactions: u64,
}

impl Standing {
    pub fn days(&self, now: DateTime<Utc>) -> i64 {
        (now - self.created_at).num_days().max(0)
    }

    fn meets(&self, minimum: Minimum, now: DateTime<Utc>) -> bool {
        self.interactions >= minimum.interactions.into() && self.days(now) >= minimum.days.into()
    }
}

#[derive(Clone, Debug)]
pub struct TierRules {
    pub active: Minimum,
    pub established: Minimum,
    pub founders: HashSet<Wallet>,
}

impl Default for TierRules {
    fn default() -> Self {
        Self {
            active: Minimum {
                interactions: 10,
                days: 7,
            },
            established: Minimum {
                interactions: 100,
                days: 30,
            },
            founders: HashSet::new(),
        }
    }
}

impl TierRules {
    /// `safe_owners` are founders too.
    pub fn tier(
        &self,
        standing: &Standing,
        safe_owners: &HashSet<Wallet>,
        now: DateTime<Utc>,
    ) -> Tier {
        let is_founder = |wallet| self.founders.contains(wallet) || safe_owners.contains(wallet);
        if standing.wallet.as_ref().is_some_and(is_founder) {
            Tier::FoundingArchitect
        } else if standing.meets(self.established, now) {
            Tier::Established
        } else if standing.meets(self.active, now) {
            Tier::Active
        } else {
            Tier::NewUser
        }
    }

    /// Past this many interactions, counting on changes no tier.
    pub fn enough_interactions(&self) -> u32 {
        self.active.interactions.max(self.established.interactions)
    }
}
