//! An account, as read from its facts.

use super::block::AccountId;
use super::tier::{Standing, Wallet};
use super::{Facts, Value};

/// Not `Debug`: it holds the owner's name.
pub struct Account {
    pub id: AccountId,
    pub standing: Standing,
    pub style: Option<String>,
    /// Read only so that a style which gives it away can be left out.
    pub owners_name: Option<String>,
}

impl Account {
    /// The error says which column is wrong, and never quotes its value.
    pub fn new(row: &Facts) -> Result<Self, String> {
        let text = |column| row.get(column).and_then(Value::text);

        let id = text("account_id").as_deref().and_then(AccountId::new);
        let interactions = match row.get("interactions") {
            Some(Value::Null) => 0,
            _ => text("interactions")
                .and_then(|count| count.parse().ok())
                .ok_or("`interactions` is not a count")?,
        };
        Ok(Self {
            id: id.ok_or("`account_id` is not an opaque id")?,
            standing: Standing {
                wallet: text("wallet").as_deref().map(Wallet::new),
                created_at: row
                    .get("created_at")
                    .and_then(Value::time)
                    .ok_or("`created_at` is not a time")?,
                interactions,
            },
            style: text("style"),
            owners_name: text("name"),
        })
    }
}
