//! Tries the accounts' query: that it runs, uses an index, and finds a real account by an opaque id.

use std::sync::Arc;

use itertools::Itertools;
use proxy_core::block::{AccountId, Value, column, opacity};
use proxy_core::run::caller::Values;
use proxy_core::sql::Sample;

use super::sql::{AccountQuery, NO_STYLE, SqlAccounts};
use crate::config::Config;
use crate::sources::database::DatabaseError;
use crate::sources::finding::made_up_account;
use crate::sources::{Depth, Finding, Verdict};

const NAMES_PEOPLE: &str = "the values of `account_id` look like logins, email addresses or phone numbers, which would tell \
     the agent and the log who the user is; select an opaque column as `account_id`, and find it by the other with caller.resolve";
const NOT_TEXT: &str = "`account_id` is not an opaque id; a UUID that is kept as bytes must be selected as text, \
     and `context-proxy init` writes such a query";

impl SqlAccounts {
    pub async fn check(&self, config: &Config, depth: Depth) -> Vec<Finding> {
        let plan = match self.visible_plan().await {
            Ok(plan) => plan,
            Err(error) => return vec![self.failed(&error).await.about("database")],
        };
        let mut findings =
            vec![Verdict::Passed("the query runs, and no table is hidden").about("database")];
        if depth == Depth::Quick {
            return findings;
        }
        let has_founders = config.block.tiers.has_founders() || config.safe.is_some();
        for warning in self.warnings(&plan, has_founders).await {
            findings.push(Verdict::Warning(warning).about("database"));
        }

        let (found, samples) = match self.database.samples(&plan.query).await {
            Ok(samples) => (self.try_real_account(&samples).await, samples),
            Err(verdict) => (verdict, Vec::new()),
        };
        findings.push(found.about("account"));

        let (no_values, first) = (Values::new(), samples.first());
        let id = first.and_then(id_of).unwrap_or_else(made_up_account);
        let values = first.map_or(&no_values, |first| &first.values);
        let positional = [Some(id.as_str()), Some(&self.count_limit)];
        let parameters = plan.query.parameters(&positional, values);
        let indexed = self.database.check_indexes(&plan.query, &parameters).await;
        findings.push(indexed.about("index"));
        findings
    }

    async fn visible_plan(&self) -> Result<Arc<AccountQuery>, DatabaseError> {
        let plan = self.plan(self.database.inquiry()).await?;
        plan.tables.ensure_visible(self.database.inquiry()).await?;
        Ok(plan)
    }

    async fn failed(&self, error: &DatabaseError) -> Verdict {
        let written = self.database.settings.query.clone();
        let query = written.unwrap_or_else(|| self.built_in(""));
        self.database.verdict(error, &query, "database.query").await
    }

    async fn try_real_account(&self, samples: &[Sample]) -> Verdict {
        let stored_id = |sample: &Sample| sample.row.get(column::ACCOUNT_ID).cloned();
        let ids: Vec<Value> = samples.iter().filter_map(stored_id).collect();
        if !self.is_built_in() && opacity::may_name_people(&ids) {
            return Verdict::Failed(NAMES_PEOPLE.into());
        }
        // An account that is listed twice is the likeliest to give two rows.
        let rows_of = samples.iter().filter_map(id_of).counts();
        let account = |sample| Some((id_of(sample)?, sample));
        let accounts = samples.iter().filter_map(account);
        let Some((id, sample)) = accounts.max_by_key(|(id, _)| rows_of[id]) else {
            return Verdict::Failed(NOT_TEXT.into());
        };
        let key = sample.key.as_deref().and_then(AccountId::new);
        let finds = async |id: &AccountId| {
            let found = self.find(id, &sample.values).await;
            found.map(|found| found.is_some())
        };
        match (finds(&id).await, key) {
            (Err(error), _) => self.failed(&error).await,
            (Ok(true), _) => match usual_form(&id) {
                Some(uuid) if finds(&uuid).await != Ok(true) => Verdict::Warning(
                    "ids are kept as 32 digits, and a UUID with dashes finds nobody; compare with replace($1, '-', '')".into(),
                ),
                _ => Verdict::Passed("a real one is found by its id"),
            },
            (Ok(false), Some(key)) if finds(&key).await == Ok(true) => Verdict::Warning(
                "the query does not find an account by the `account_id` that it gives, as the plugin and the broker \
                 need; search by that column, and turn other keys into it with caller.resolve".into(),
            ),
            (Ok(false), _) => Verdict::Failed(
                "the query does not find a real account by its own `account_id`; check what it compares with $1".into(),
            ),
        }
    }

    async fn warnings(&self, plan: &AccountQuery, has_founders: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.lacks_style(plan) {
            warnings.push(NO_STYLE.to_owned());
        }
        let used = self.rules.columns();
        for (name, _) in &plan.columns.0 {
            let is_used = used.iter().any(|used| used.name.eq_ignore_ascii_case(name));
            if !is_used && !self.is_built_in() {
                warnings.push(format!(
                    "nothing uses the query's column `{name}`; show it with [[fields]], or leave it out of the query"
                ));
            }
        }
        if has_founders && plan.columns.get(column::WALLET).is_none() {
            warnings.push(
                "there are founders (trust.founders, trust.safe), but the query has no `wallet` column to match them with".into(),
            );
        }
        let restricted = plan.tables.restricted(self.database.inquiry()).await;
        for table in restricted.unwrap_or_default() {
            warnings.push(format!(
                "a row-level security policy may hide some rows of {table}"
            ));
        }
        warnings
    }
}

fn id_of(sample: &Sample) -> Option<AccountId> {
    // A query may give `$1` itself as the id.
    let id = sample.row.get(column::ACCOUNT_ID);
    let id = id.filter(|id| **id != Value::Null);
    AccountId::new(&id.map_or(sample.key.clone(), Value::text)?)
}

/// The form with dashes, for a UUID that is written as 32 digits.
fn usual_form(id: &AccountId) -> Option<AccountId> {
    let uuid = uuid::Uuid::try_parse(id.as_str()).ok();
    AccountId::new(&uuid.filter(|_| id.as_str().len() == 32)?.to_string())
}
