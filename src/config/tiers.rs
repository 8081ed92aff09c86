//! Reads `[[tiers]]`, and the parts of `[trust]` that tune the built-in tiers and list the founders.

use std::collections::HashSet;

use proxy_core::block::label::{Label, Meaning};
use proxy_core::block::tier::{Condition, Minimum, Tier, Tiers};

use super::reader::{Table, filled};
use super::values;

const MAX_INTERACTIONS: u32 = 1_000_000_000;
const MAX_DAYS: u32 = 36_500;

pub fn read(root: &mut Table<'_>, trust: &mut Table<'_>) -> Tiers {
    let active = minimum(trust.table("active"), Minimum::ACTIVE);
    let established = minimum(trust.table("established"), Minimum::ESTABLISHED);
    for key in ["active", "established"] {
        if trust.has(key) && root.has("tiers") {
            trust.fault(key, "tunes a built-in tier, and [[tiers]] replaces those");
        }
    }
    let founders = trust.list("founders", values::wallet);
    Tiers {
        founders: founders.into_iter().flatten().collect(),
        ..written(root).unwrap_or_else(|| Tiers::built_in(active, established))
    }
}

fn minimum(mut table: Table<'_>, default: Minimum) -> Minimum {
    Minimum {
        interactions: interactions(&mut table).unwrap_or(default.interactions),
        days: days(&mut table).unwrap_or(default.days),
    }
}

fn interactions(table: &mut Table<'_>) -> Option<u32> {
    table.number("interactions", 0, MAX_INTERACTIONS)
}

fn days(table: &mut Table<'_>) -> Option<u32> {
    table.number("days", 0, MAX_DAYS)
}

/// The tiers of `[[tiers]]`, with no founders yet.
pub fn written(root: &mut Table<'_>) -> Option<Tiers> {
    let tables = root.tables("tiers");
    let count = tables.len();
    if root.has("tiers") && !(1..=Tiers::MOST).contains(&count) {
        root.fault("tiers", format!("there must be 1 to {}", Tiers::MOST));
    }
    let mut tiers: Vec<Tier> = Vec::new();
    for (index, mut table) in tables.into_iter().enumerate() {
        let Some(tier) = tier(&mut table) else {
            continue;
        };
        let name = tier.name.as_str();
        if tiers.iter().any(|earlier| earlier.name.matches(name)) {
            table.fault("name", "is used by an earlier tier");
        }
        let is_last = index + 1 == count;
        if is_last && !tier.conditions.is_empty() {
            table.fault(
                "name",
                "the last tier is for everyone else, so it must have no condition; add a tier after this one",
            );
        }
        if !is_last && tier.conditions.is_empty() {
            table.fault(
                "name",
                "needs `flag`, `founder`, `interactions` or `days`, or no account reaches the tiers after it",
            );
        }
        tiers.push(tier);
    }
    Some(Tiers {
        last: tiers.pop()?,
        ranked: tiers,
        founders: HashSet::new(),
    })
}

fn tier(table: &mut Table<'_>) -> Option<Tier> {
    let name = table.required("name", Label::new);
    let is_for_founders = table.flag("founder").unwrap_or(false);
    let conditions = [
        is_for_founders.then_some(Condition::Founder),
        table.text("flag", filled).map(Condition::Flag),
        interactions(table).map(Condition::Interactions),
        days(table).map(Condition::Days),
    ];
    // Every account meets a minimum of zero.
    let is_real =
        |each: &Condition| !matches!(each, Condition::Interactions(0) | Condition::Days(0));
    Some(Tier {
        conditions: conditions.into_iter().flatten().filter(is_real).collect(),
        meaning: table.text("meaning", Meaning::new),
        name: name?,
    })
}
