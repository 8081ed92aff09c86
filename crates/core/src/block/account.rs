//! An account, as its source describes it.

use chrono::{DateTime, Utc};

use super::{BlockRules, Facts, Value, column};
use crate::block::AccountId;

/// Not `Debug`: its facts hold PII. Only [`BlockRules`] reads them.
pub struct Account {
    pub id: AccountId,
    pub(super) created_at: Option<DateTime<Utc>>,
    pub(super) interactions: Option<u64>,
    facts: Facts,
}

impl Account {
    /// Refuses facts from which `rules` could derive only a wrong tier. The error says which
    /// column is at fault, and never quotes its value.
    pub fn new(facts: Facts, rules: &BlockRules) -> Result<Self, String> {
        let text = |name| facts.get(name).and_then(Value::text);
        let id = text(column::ACCOUNT_ID).and_then(|id| AccountId::new(&id));
        let id = id.ok_or("`account_id` is not an opaque id")?;
        let created_at = facts.get(column::CREATED_AT).and_then(Value::time);
        if created_at.is_none() && rules.tiers.needs_age() {
            return Err("`created_at` is not a time".into());
        }
        let interactions = match facts.get(column::INTERACTIONS) {
            // This is what an outer join gives for an account with none.
            Some(Value::Null) => Some(0),
            _ => text(column::INTERACTIONS).and_then(|count| count.parse().ok()),
        };
        if interactions.is_none() && rules.tiers.needs_interactions() {
            return Err("`interactions` is not a count".into());
        }
        Ok(Self {
            id,
            created_at,
            interactions,
            facts,
        })
    }

    /// A column that is absent is null.
    pub(super) fn value(&self, column: &str) -> &Value {
        self.facts.get(column).unwrap_or(&Value::Null)
    }
}
