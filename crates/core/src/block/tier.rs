//! Sorts an account into a trust tier.

use std::collections::HashSet;

use super::label::{Label, Meaning};

/// A wallet address. It can be compared, without case, but never read or printed.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Hash)]
#[debug("Wallet(redacted)")]
pub struct Wallet(String);

impl Wallet {
    pub fn new(address: &str) -> Self {
        Self(address.trim().to_ascii_lowercase())
    }
}

#[derive(Clone, Debug)]
pub struct Tier {
    pub name: Label,
    /// An account must meet all of them.
    pub conditions: Vec<Condition>,
    pub meaning: Option<Meaning>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// The owner's wallet is a founder's.
    Founder,
    /// The column of this name is true.
    Flag(String),
    /// At least so many.
    Interactions(u32),
    /// The account is at least so old.
    Days(u32),
}

/// The facts that decide an account's tier.
#[derive(Debug, Default)]
pub struct Standing {
    pub is_founder: bool,
    /// The columns, of those that tiers name, that are true.
    pub flags: Vec<String>,
    pub interactions: Option<u64>,
    pub days: Option<u64>,
}

impl Standing {
    pub fn meets(&self, condition: &Condition) -> bool {
        match condition {
            Condition::Founder => self.is_founder,
            Condition::Flag(column) => self.flags.contains(column),
            Condition::Interactions(least) => self.interactions.unwrap_or(0) >= u64::from(*least),
            Condition::Days(least) => self.days.unwrap_or(0) >= u64::from(*least),
        }
    }
}

/// What an account needs for one of the built-in tiers. Both figures are inclusive.
#[derive(Clone, Copy, Debug)]
pub struct Minimum {
    pub interactions: u32,
    pub days: u32,
}

impl Minimum {
    pub const ACTIVE: Self = Self {
        interactions: 10,
        days: 7,
    };
    pub const ESTABLISHED: Self = Self {
        interactions: 100,
        days: 30,
    };

    fn conditions(self) -> Vec<Condition> {
        vec![
            Condition::Interactions(self.interactions),
            Condition::Days(self.days),
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Tiers {
    /// The first whose conditions an account meets is its tier.
    pub ranked: Vec<Tier>,
    /// The tier of every other account, and of an anonymous caller.
    pub last: Tier,
    pub founders: HashSet<Wallet>,
}

impl Default for Tiers {
    fn default() -> Self {
        Self::built_in(Minimum::ACTIVE, Minimum::ESTABLISHED)
    }
}

impl Tiers {
    /// More would make a tier a score.
    pub const MOST: usize = 8;

    pub fn built_in(active: Minimum, established: Minimum) -> Self {
        let tier = |name, conditions, meaning| Tier {
            name: Label::built_in(name),
            conditions,
            meaning: Some(Meaning::built_in(meaning)),
        };
        Self {
            ranked: vec![
                tier(
                    "founding_architect",
                    vec![Condition::Founder],
                    "they built this. Talk as a peer, with trade-offs and frank disagreement.",
                ),
                tier(
                    "established",
                    established.conditions(),
                    "be brief and technical, and assume they know their way around.",
                ),
                tier(
                    "active",
                    active.conditions(),
                    "skip the basics and explain what is unusual.",
                ),
            ],
            last: tier(
                "new_user",
                Vec::new(),
                "welcome them, explain terms, and suggest a next step.",
            ),
            founders: HashSet::new(),
        }
    }

    pub fn of(&self, standing: &Standing) -> &Tier {
        let is_met = |tier: &&Tier| tier.conditions.iter().all(|each| standing.meets(each));
        self.ranked.iter().find(is_met).unwrap_or(&self.last)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Tier> {
        self.ranked.iter().chain([&self.last])
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.ranked.iter().flat_map(|tier| &tier.conditions)
    }

    pub fn has_founder_tier(&self) -> bool {
        self.conditions().any(|each| *each == Condition::Founder)
    }

    /// Whether the settings list any founder's wallet.
    pub fn has_founders(&self) -> bool {
        !self.founders.is_empty()
    }

    pub fn flag_columns(&self) -> impl Iterator<Item = &str> {
        self.conditions().filter_map(|condition| match condition {
            Condition::Flag(column) => Some(column.as_str()),
            _ => None,
        })
    }

    /// Past this many interactions, counting on changes no tier.
    pub fn most_interactions(&self) -> u32 {
        let minimums = self.conditions().filter_map(|condition| match condition {
            Condition::Interactions(least) => Some(*least),
            _ => None,
        });
        minimums.max().unwrap_or(0)
    }

    pub fn needs_interactions(&self) -> bool {
        self.most_interactions() > 0
    }

    pub fn needs_age(&self) -> bool {
        self.conditions()
            .any(|condition| matches!(condition, Condition::Days(1..)))
    }
}
