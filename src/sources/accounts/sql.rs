//! Accounts from the app's database, by the operator's query or the built-in one.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use proxy_core::block::account::Account;
use proxy_core::block::{AccountId, BlockRules, Facts, Value, column};
use proxy_core::run::caller::Values;
use proxy_core::sql::Query;
use tokio::sync::Mutex;
use tokio::time::timeout_at;

use super::LookupError;
use super::built_in::{self, OPTIONAL_COLUMNS};
use crate::sources::database::catalog::row_security::Tables;
use crate::sources::database::{Database, DatabaseError, DatabaseResult, Inquiry, RefusalReason};
use crate::sources::finding::made_up_account;

pub(super) const NO_STYLE: &str = "users.communication_style is absent or not granted, so blocks have no style; style.sql and role.sql in deploy/postgres mend that";

impl From<DatabaseError> for LookupError {
    fn from(error: DatabaseError) -> Self {
        Self {
            summary: error.summary(),
            detail: error.to_string(),
        }
    }
}

/// The query, once it is known to run on this database.
pub(super) struct AccountQuery {
    pub query: Query,
    pub columns: Facts,
    pub tables: Tables,
}

pub struct SqlAccounts {
    pub(super) database: Arc<Database>,
    pub(super) rules: Arc<BlockRules>,
    /// The query's `$2`.
    pub(super) count_limit: String,
    plan: ArcSwapOption<AccountQuery>,
    planning: Mutex<()>,
}

impl SqlAccounts {
    pub fn new(database: Arc<Database>, rules: Arc<BlockRules>) -> Self {
        Self {
            database,
            count_limit: rules.count_limit().to_string(),
            rules,
            plan: ArcSwapOption::empty(),
            planning: Mutex::default(),
        }
    }

    pub async fn find(
        &self,
        claimed: &AccountId,
        values: &Values,
    ) -> DatabaseResult<Option<Account>> {
        let inquiry = self.database.inquiry();
        let id = self.database.settings.stored_form(claimed);
        let id = Some(id.as_str());
        let mut plan = self.plan(inquiry).await?;
        let mut found = self.select(&plan.query, id, values, inquiry).await;
        if found.as_ref().is_err_and(DatabaseError::is_about_schema) {
            self.plan.store(None);
            plan = self.plan(inquiry).await?;
            found = self.select(&plan.query, id, values, inquiry).await;
        }
        let row = found?;
        let could_be_hidden = |row| self.could_be_partly_hidden(row);
        if row.as_ref().is_none_or(could_be_hidden) {
            Box::pin(plan.tables.ensure_visible(inquiry)).await?;
        }
        let account = row.map(|row| Account::new(row, &self.rules.tiers));
        account.transpose().map_err(DatabaseError::Shape)
    }

    /// A hidden table looks like no owner or no receipts. Only then is it worth a second trip to ask.
    fn could_be_partly_hidden(&self, row: &Facts) -> bool {
        let has_no_owner = row.get("owner").or(row.get(column::WALLET)) == Some(&Value::Null);
        has_no_owner
            || match row.get(column::INTERACTIONS) {
                Some(Value::Null) => true,
                // The built-in query has seen for itself that the table shows.
                Some(Value::Integer(0)) => !self.is_built_in(),
                _ => false,
            }
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.database.settings.query.is_none()
    }

    async fn select(
        &self,
        query: &Query,
        id: Option<&str>,
        values: &Values,
        inquiry: Inquiry<'_>,
    ) -> DatabaseResult<Option<Facts>> {
        let parameters = query.parameters(&[id, Some(&self.count_limit)], values);
        let mut rows = inquiry.few(query.sql(), &parameters).await?;
        if rows.len() > 1 {
            return Err(DatabaseError::Shape(
                "it returned more than one row for an account; if users belong to several organisations, choose one with caller.values".into(),
            ));
        }
        Ok(rows.pop())
    }

    pub(super) async fn plan(&self, inquiry: Inquiry<'_>) -> DatabaseResult<Arc<AccountQuery>> {
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let locked = timeout_at(inquiry.access.deadline, self.planning.lock()).await;
        let _planning = locked.map_err(|_| DatabaseError::TimedOut)?;
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let plan = Arc::new(Box::pin(self.make_plan(inquiry)).await?);
        if self.lacks_style(&plan) {
            tracing::warn!("{NO_STYLE}");
        }
        self.plan.store(Some(plan.clone()));
        Ok(plan)
    }

    async fn make_plan(&self, inquiry: Inquiry<'_>) -> DatabaseResult<AccountQuery> {
        let query = match &self.database.settings.query {
            Some(query) => query.clone(),
            None => self.fullest_built_in(inquiry).await?,
        };
        let columns = inquiry.describe(&query).await?;
        self.check_columns(&columns)?;
        self.try_out(&query, inquiry).await?;
        let tables = Tables::of(query.sql(), inquiry).await?;
        Ok(AccountQuery {
            query,
            columns,
            tables,
        })
    }

    /// Postgres checks privileges only when a statement runs, and with a null it drops some subqueries
    /// first. An operator's query may fail for a made-up id, so only the built-in one is given any.
    async fn try_out(&self, query: &Query, inquiry: Inquiry<'_>) -> DatabaseResult<()> {
        let uuid = made_up_account();
        let ids: &[_] = match self.is_built_in() {
            true => &[Some(uuid.as_str()), Some("0")],
            false => &[None],
        };
        for id in ids {
            self.select(query, *id, &Values::new(), inquiry).await?;
        }
        Ok(())
    }

    pub(super) fn built_in(&self, columns: &'static str) -> Query {
        built_in::query(self.database.dialect(), columns, &self.count_limit)
    }

    async fn fullest_built_in(&self, inquiry: Inquiry<'_>) -> DatabaseResult<Query> {
        for columns in OPTIONAL_COLUMNS {
            let query = self.built_in(columns);
            match self.try_out(&query, inquiry).await {
                Ok(()) => return Ok(query),
                Err(error) if error.reason() == Some(RefusalReason::Privilege) => {}
                Err(error) if error.is_about_schema() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.built_in(""))
    }

    pub(super) fn lacks_style(&self, plan: &AccountQuery) -> bool {
        self.is_built_in() && plan.columns.get(column::STYLE).is_none()
    }

    fn check_columns(&self, described: &Facts) -> DatabaseResult<()> {
        let mut faults = Vec::new();
        for wanted in self.rules.columns() {
            let name = wanted.name;
            match described.get(name) {
                None if wanted.required => faults.push(format!("it has no column `{name}`")),
                // The built-in query is read as leniently as SQLite is.
                Some(sample) if !wanted.column_type.admits(sample) && !self.is_built_in() => {
                    let expected = wanted.column_type.expected();
                    faults.push(format!("`{name}` must be {expected}"));
                }
                _ => {}
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(DatabaseError::Shape(faults.join("; ")))
    }
}
