//! An account, as its source describes it.

use chrono::{DateTime, Datelike, TimeDelta, Utc};

use super::tier::Tiers;
use super::{AccountId, Facts, Value, column};

/// Not `Debug`: its facts hold PII. Only the block's rules read them.
pub struct Account {
    pub id: AccountId,
    facts: Facts,
}

impl Account {
    /// Refuses only facts of the wrong shape, since an odd value must not lock its user out. The
    /// error says which column is at fault, and never quotes its value.
    pub fn new(facts: Facts, tiers: &Tiers) -> Result<Self, String> {
        let id = facts.get(column::ACCOUNT_ID).and_then(Value::text);
        let id = id.and_then(|id| AccountId::new(&id));
        let id = id.ok_or("`account_id` is not an opaque id")?;
        if tiers.needs_interactions() && facts.get(column::INTERACTIONS).is_none() {
            return Err("it has no `interactions`".into());
        }
        Ok(Self { id, facts })
    }

    /// A column that is absent is null.
    pub(super) fn value(&self, column: &str) -> &Value {
        self.facts.get(column).unwrap_or(&Value::Null)
    }

    pub(super) fn created_at(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        creation_time(self.value(column::CREATED_AT), now)
    }

    pub(super) fn interactions(&self) -> Option<u64> {
        match self.facts.get(column::INTERACTIONS)? {
            // This is what an outer join gives for an account with none.
            Value::Null => Some(0),
            count => {
                let count = count.number()?;
                (count >= 0.0).then_some(count as u64)
            }
        }
    }
}

/// `None` for a time at which no account can have been made.
pub fn creation_time(stored: &Value, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    // A local time that is stored with no zone may be hours ahead.
    let latest = now + TimeDelta::days(1);
    let time = stored.time()?;
    (time.year() > 1970 && time <= latest).then_some(time)
}
