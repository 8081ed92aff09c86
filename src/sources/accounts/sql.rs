//! Accounts from the app's database, by the operator's query or the built-in one.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use proxy_core::block::account::Account;
use proxy_core::block::{AccountId, BlockRules, Facts, Value, column};
use tokio::sync::Mutex;
use tokio::time::timeout_at;

use super::LookupError;
use super::built_in::{self, OwnersColumns};
use crate::sources::database::catalog::indexes;
use crate::sources::database::catalog::row_security::Tables;
use crate::sources::database::{Access, Database, DatabaseError, RefusalReason, RowLimit};
use crate::sources::endpoint::made_up_account;
use crate::sources::{Finding, Verdict};

const NO_STYLE: &str = "users.communication_style is absent, or it or users.name is not granted, so blocks have no style; style.sql and role.sql in deploy/postgres mend that";

impl From<DatabaseError> for LookupError {
    fn from(error: DatabaseError) -> Self {
        Self {
            summary: error.summary(),
            detail: error.to_string(),
            needs_new_settings: error.is_querys_fault(),
        }
    }
}

/// The query, once it is known to run on this database.
struct Plan {
    sql: String,
    columns: Facts,
    tables: Tables,
}

pub struct SqlAccounts {
    database: Arc<Database>,
    rules: Arc<BlockRules>,
    /// The query's `$2`.
    count_limit: String,
    plan: ArcSwapOption<Plan>,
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

    pub async fn find(&self, claimed: &AccountId) -> Result<Option<Account>, DatabaseError> {
        let access = self.database.access();
        let id = self.database.settings.stored_form(claimed);
        let id = Some(id.as_str());
        let mut plan = self.plan(access).await?;
        let mut found = self.select(&plan.sql, id, access).await;
        if found.as_ref().is_err_and(DatabaseError::is_about_schema) {
            self.plan.store(None);
            plan = self.plan(access).await?;
            found = self.select(&plan.sql, id, access).await;
        }
        let row = found?;
        if row
            .as_ref()
            .is_none_or(|row| self.could_be_partly_hidden(row))
        {
            Box::pin(plan.tables.ensure_visible(&self.database, access)).await?;
        }
        let account = row.map(|row| Account::new(row, &self.rules));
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

    fn is_built_in(&self) -> bool {
        self.database.settings.query.is_none()
    }

    async fn select(
        &self,
        sql: &str,
        id: Option<&str>,
        access: Access,
    ) -> Result<Option<Facts>, DatabaseError> {
        let parameters = [id, Some(&self.count_limit)];
        let mut rows = self
            .database
            .query(sql, &parameters, RowLimit::FEW, access)
            .await?
            .list;
        if rows.len() > 1 {
            return Err(DatabaseError::Shape(
                "it returned more than one row for an account".into(),
            ));
        }
        Ok(rows.pop())
    }

    async fn plan(&self, access: Access) -> Result<Arc<Plan>, DatabaseError> {
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let locked = timeout_at(access.deadline, self.planning.lock()).await;
        let _planning = locked.map_err(|_| DatabaseError::TimedOut)?;
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let plan = Arc::new(Box::pin(self.make_plan(access)).await?);
        if self.lacks_style(&plan) {
            tracing::warn!("{NO_STYLE}");
        }
        self.plan.store(Some(plan.clone()));
        Ok(plan)
    }

    async fn make_plan(&self, access: Access) -> Result<Plan, DatabaseError> {
        let sql = match &self.database.settings.query {
            Some(sql) => sql.clone(),
            None => self.fullest_built_in(access).await?,
        };
        let columns = self.database.describe(&sql, 2, access).await?;
        self.check_columns(&columns)?;
        self.try_out(&sql, access).await?;
        let tables = Tables::of(&sql, &self.database, access).await?;
        Ok(Plan {
            sql,
            columns,
            tables,
        })
    }

    /// Postgres checks privileges only when a statement runs, and with a null it drops some subqueries
    /// first. An operator's query may fail for a made-up id, so only the built-in one is given any.
    async fn try_out(&self, sql: &str, access: Access) -> Result<(), DatabaseError> {
        let uuid = made_up_account();
        let ids: &[_] = match self.is_built_in() {
            true => &[Some(uuid.as_str()), Some("0")],
            false => &[None],
        };
        for id in ids {
            self.select(sql, *id, access).await?;
        }
        Ok(())
    }

    fn built_in(&self, columns: OwnersColumns) -> String {
        built_in::query(self.database.dialect(), columns, &self.count_limit)
    }

    async fn fullest_built_in(&self, access: Access) -> Result<String, DatabaseError> {
        for columns in [OwnersColumns::StyleAndName, OwnersColumns::Style] {
            let sql = self.built_in(columns);
            match self.try_out(&sql, access).await {
                Ok(()) => return Ok(sql),
                // If there are names that cannot be read, no style can be cleared of them.
                Err(error) if error.reason() == Some(RefusalReason::Privilege) => break,
                Err(error) if error.is_about_schema() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.built_in(OwnersColumns::Neither))
    }

    fn lacks_style(&self, plan: &Plan) -> bool {
        self.is_built_in() && plan.columns.get(column::STYLE).is_none()
    }

    fn check_columns(&self, described: &Facts) -> Result<(), DatabaseError> {
        let mut faults = Vec::new();
        for wanted in self.rules.columns() {
            let name = wanted.name;
            match described.get(name) {
                None if wanted.required => faults.push(format!("it has no column `{name}`")),
                // The built-in query is read as leniently as SQLite is.
                Some(sample) if !wanted.column_type.admits(sample) && !self.is_built_in() => {
                    faults.push(format!(
                        "`{name}` must be {}",
                        wanted.column_type.expected()
                    ));
                }
                _ => {}
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(DatabaseError::Shape(faults.join("; ")))
    }

    pub async fn inspect(&self) -> Result<(), DatabaseError> {
        self.visible_plan().await.map(drop)
    }

    async fn visible_plan(&self) -> Result<Arc<Plan>, DatabaseError> {
        let plan = self.plan(self.access()).await?;
        plan.tables
            .ensure_visible(&self.database, self.access())
            .await?;
        Ok(plan)
    }

    fn access(&self) -> Access {
        self.database.access()
    }

    pub async fn diagnose(&self, has_founders: bool) -> Vec<Finding> {
        let plan = match self.visible_plan().await {
            Ok(plan) => plan,
            Err(error) => return vec![self.failed(&error).await.about("database")],
        };
        let mut findings =
            vec![Verdict::Passed("the query runs, and no table is hidden").about("database")];
        for warning in self.warnings(&plan, has_founders).await {
            findings.push(Verdict::Warning(warning).about("database"));
        }
        let indexed = match indexes::full_scans(&plan.sql, &self.database, self.access()).await {
            Ok(scanned) if scanned.is_empty() => Verdict::Passed("the query needs no full scan"),
            Ok(scanned) => Verdict::Failed(format!(
                "every look-up would read all of {}; index the column that it is searched by, \
                 as in CREATE INDEX index_name ON table_name (column_name)",
                scanned.join(", ")
            )),
            Err(error) => self.failed(&error).await,
        };
        findings.push(indexed.about("index"));
        findings
    }

    async fn failed(&self, error: &DatabaseError) -> Verdict {
        let written = self.database.settings.query.clone();
        let sql = written.unwrap_or_else(|| self.built_in(OwnersColumns::Neither));
        Verdict::Failed(
            self.database
                .explain_failure(error, &sql, "database.query")
                .await,
        )
    }

    async fn warnings(&self, plan: &Plan, has_founders: bool) -> Vec<String> {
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
        let restricted = plan.tables.restricted(&self.database, self.access()).await;
        for table in restricted.unwrap_or_default() {
            warnings.push(format!(
                "a row-level security policy may hide some rows of {table}"
            ));
        }
        warnings
    }
}
