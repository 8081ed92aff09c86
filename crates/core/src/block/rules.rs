//! The settings that shape the block, and how they reduce an account to what the agent may know.

use std::collections::HashSet;

use chrono::{DateTime, Utc};

use super::Value;
use super::account::Account;
use super::column::{self, Column, ColumnType};
use super::field::{Field, FieldKind, Month, OutsideKind};
use super::pii::Name;
use super::profile::Allowance;
use super::style::{LeftOut, StyleRules, Vocabulary};
use super::tier::{Standing, Tiers, Wallet};
use crate::block::Profile;
use crate::markup;
use crate::scrub::Scrubber;

#[derive(Debug)]
pub struct BlockRules {
    pub tiers: Tiers,
    pub fields: Vec<Field>,
    pub style: StyleRules,
    pub reads_allowance: bool,
}

/// A profile, and what its making left behind. Only the profile is for the agent.
pub struct Derived {
    pub profile: Profile,
    pub standing: Standing,
    pub style_left_out: Option<LeftOut>,
    /// The fields and tiers' flags whose stored value is outside their kind.
    pub outside_kind: Vec<String>,
}

impl Default for BlockRules {
    fn default() -> Self {
        Self::new(Tiers::default(), Vec::new(), None)
    }
}

impl BlockRules {
    pub fn new(tiers: Tiers, fields: Vec<Field>, style_words: Option<Vocabulary>) -> Self {
        Self {
            style: StyleRules::new(&field_names(&fields), style_words),
            tiers,
            fields,
            reads_allowance: false,
        }
    }

    /// A scrubber that knows an imitation of this block by its fields.
    pub fn scrubber(&self) -> Scrubber {
        Scrubber::new(&field_names(&self.fields))
    }

    /// Every column that these settings read. One that is read in two ways is listed twice.
    pub fn columns(&self) -> Vec<Column<'_>> {
        let column = |name, required, column_type| Column {
            name,
            required,
            column_type,
        };
        let tiers = &self.tiers;
        let mut columns = vec![
            column(column::ACCOUNT_ID, true, ColumnType::Id),
            column(column::CREATED_AT, tiers.needs_age(), ColumnType::Time),
            column(column::STYLE, false, ColumnType::Text),
            column(column::NAME, false, ColumnType::Text),
        ];
        if tiers.needs_interactions() {
            columns.push(column(column::INTERACTIONS, true, ColumnType::Count));
        }
        if tiers.has_founder_tier() {
            columns.push(column(column::WALLET, false, ColumnType::Text));
        }
        if self.reads_allowance {
            columns.push(column(column::TURNS_PER_DAY, false, ColumnType::Number));
            columns.push(column(column::MODEL, false, ColumnType::Text));
        }
        for name in tiers.flag_columns() {
            columns.push(column(name, true, ColumnType::Flag));
        }
        for field in &self.fields {
            columns.push(column(field.name.as_str(), true, field.kind.column_type()));
        }
        columns
    }

    /// Past this many interactions, counting on changes nothing in the block. It is a query's `$2`.
    pub fn count_limit(&self) -> u32 {
        let highest_buckets = self.fields.iter().filter_map(|field| match &field.kind {
            FieldKind::Buckets(buckets) if field.name.as_str() == column::INTERACTIONS => {
                buckets.last().map(|bucket| bucket.least)
            }
            _ => None,
        });
        highest_buckets.fold(self.tiers.most_interactions(), u32::max)
    }

    pub fn anonymous(&self) -> Profile {
        Profile {
            account: None,
            tier: self.tiers.last.name.clone(),
            since: None,
            style: None,
            fields: Vec::new(),
            name: Name::default(),
            allowance: Allowance::default(),
        }
    }

    /// `safe_owners` are founders too.
    pub fn derive(
        &self,
        account: &Account,
        safe_owners: &HashSet<Wallet>,
        now: DateTime<Utc>,
    ) -> Derived {
        let mut outside_kind = self.unreadable_built_ins(account, now);
        let mut fields = Vec::new();
        for field in &self.fields {
            let name = field.name.as_str();
            match field.line(account.value(name)) {
                Ok(line) => fields.extend(line),
                Err(OutsideKind) => outside_kind.push(name.to_owned()),
            }
        }
        let allowance = self.allowance(account, &mut outside_kind);
        outside_kind.sort();
        outside_kind.dedup();

        let text = |name| account.value(name).text().unwrap_or_default();
        let style = self.style.reduce(&text(column::STYLE));
        let standing = self.standing(account, safe_owners, now);
        Derived {
            profile: Profile {
                account: Some(account.id.clone()),
                tier: self.tiers.of(&standing).name.clone(),
                since: account.created_at(now).map(Month::from),
                style: style.shown,
                fields,
                name: Name::new(&text(column::NAME)),
                allowance,
            },
            standing,
            style_left_out: style.left_out,
            outside_kind,
        }
    }

    /// A number of turns that cannot be read is added to `unreadable`, and leaves the setting's.
    fn allowance(&self, account: &Account, unreadable: &mut Vec<String>) -> Allowance {
        if !self.reads_allowance {
            return Allowance::default();
        }
        let stored = account.value(column::TURNS_PER_DAY);
        let turns = stored.number().filter(|turns| *turns >= 0.0);
        if turns.is_none() && *stored != Value::Null {
            unreadable.push(column::TURNS_PER_DAY.into());
        }
        let model = account.value(column::MODEL).text().unwrap_or_default();
        Allowance {
            turns_per_day: turns.map(|turns| turns as u32),
            model: Some(model.trim().to_owned()).filter(|model| !model.is_empty()),
        }
    }

    fn standing(
        &self,
        account: &Account,
        safe_owners: &HashSet<Wallet>,
        now: DateTime<Utc>,
    ) -> Standing {
        let is_founder = account.value(column::WALLET).text().is_some_and(|address| {
            let wallet = Wallet::new(&address);
            self.tiers.founders.contains(&wallet) || safe_owners.contains(&wallet)
        });
        let is_set = |name: &&str| account.value(name).flag() == Some(true);
        let flags = self.tiers.flag_columns().filter(is_set);
        let age = account.created_at(now).map(|created_at| now - created_at);
        Standing {
            is_founder,
            flags: flags.map(str::to_owned).collect(),
            interactions: account.interactions(),
            // An account from the future is new.
            days: age.map(|age| age.num_days().try_into().unwrap_or(0)),
        }
    }

    /// A tier's flag that cannot be read counts as false, and such a creation time gives no line.
    fn unreadable_built_ins(&self, account: &Account, now: DateTime<Utc>) -> Vec<String> {
        let is_written = |name: &str| *account.value(name) != Value::Null;
        let is_no_flag = |name: &&str| is_written(name) && account.value(name).flag().is_none();
        let flags = self.tiers.flag_columns().filter(is_no_flag);
        let is_no_time = is_written(column::CREATED_AT) && account.created_at(now).is_none();
        let since = is_no_time.then_some(markup::MEMBER_SINCE);
        let is_no_count = is_written(column::INTERACTIONS) && account.interactions().is_none();
        let count = is_no_count.then_some(column::INTERACTIONS);
        flags.chain(since).chain(count).map(str::to_owned).collect()
    }
}

fn field_names(fields: &[Field]) -> Vec<&str> {
    fields.iter().map(|field| field.name.as_str()).collect()
}
