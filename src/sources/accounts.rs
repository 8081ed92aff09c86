//! Looks an account up in the app's database. Nothing about an account is kept afterwards.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::database::{Database, Failure, Job};
use super::indexes;
use super::row_security::Tables;
use crate::context::account::Account;
use crate::context::block::AccountId;
use crate::context::column::Column;
use crate::context::{BlockRules, Facts, Value};
use crate::workers::Admission;

pub const NO_STYLE: &str = "users.communication_style is absent, or it or users.name is not granted, so blocks have no style; style.sql and role.sql in deploy/postgres mend that";

/// The query, as fitted to this database.
pub struct Plan {
    sql: String,
    tables: Tables,
    pub lacks_style_column: bool,
}

pub struct Accounts {
    database: Arc<Database>,
    rules: Arc<BlockRules>,
    /// Where counting may stop.
    enough: String,
    plan: ArcSwapOption<Plan>,
    planning: Mutex<()>,
}

/// `BETWEEN … ORDER BY` means `=` here, but keeps the planner on the index: with `=`, one huge
/// account in the statistics can make it scan the table for every other.
fn default_query(enough: &str, optional_columns: &str) -> String {
    format!(
        "SELECT a.id AS account_id, a.created_at, u.id AS owner, u.wallet_address AS wallet{optional_columns},
                (SELECT count(*) FROM (SELECT 1 FROM charge_receipts r
                                       WHERE r.billing_account_id BETWEEN a.id AND a.id
                                       ORDER BY r.billing_account_id LIMIT {enough}) AS counted) AS interactions
         FROM billing_accounts a LEFT JOIN users u ON u.id = a.owner_user_id
         WHERE a.id = $1"
    )
}

impl Accounts {
    pub fn new(database: Arc<Database>, rules: Arc<BlockRules>) -> Self {
        Self {
            database,
            enough: rules.count_limit().to_string(),
            rules,
            plan: ArcSwapOption::empty(),
            planning: Mutex::default(),
        }
    }

    pub async fn find(
        &self,
        claimed: &AccountId,
        _: Admission,
    ) -> Result<Option<Account>, Failure> {
        let deadline = self.database.deadline();
        let id = self.database.settings.stored_form(claimed);
        let id = Some(id.as_str());
        let mut plan = self.plan(deadline).await?;
        let mut rows = self.select(&plan.sql, id, deadline).await;
        if rows.as_ref().is_err_and(Failure::is_about_schema) {
            self.plan.store(None);
            plan = self.plan(deadline).await?;
            rows = self.select(&plan.sql, id, deadline).await;
        }
        let mut rows = rows?;
        let row = match rows.as_slice() {
            [] => None,
            [row] => Some(row),
            _ => {
                return Err(Failure::Shape(
                    "it returned more than one row for an account".into(),
                ));
            }
        };
        // Hidden rows look like no account, no owner or no receipts. Only then is it worth asking.
        let could_be_hidden = row.is_none_or(|row| {
            row.get("owner").or(row.get("wallet")) == Some(&Value::Null)
                || matches!(
                    row.get("interactions"),
                    Some(Value::Integer(0) | Value::Null)
                )
        });
        if could_be_hidden {
            Box::pin(plan.tables.ensure_visible(&self.database, deadline)).await?;
        }
        let account = rows.pop().map(|facts| Account::new(facts, &self.rules));
        account.transpose().map_err(Failure::Shape)
    }

    async fn select(
        &self,
        sql: &str,
        id: Option<&str>,
        deadline: Instant,
    ) -> Result<Vec<Facts>, Failure> {
        let parameters = &[id, Some(&self.enough)];
        self.database
            .run(
                Job::Query {
                    sql,
                    parameters,
                    most_rows: 2,
                },
                deadline,
            )
            .await
    }

    async fn plan(&self, deadline: Instant) -> Result<Arc<Plan>, Failure> {
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let _alone = timeout_at(deadline, self.planning.lock())
            .await
            .map_err(|_| Failure::TimedOut)?;
        if let Some(plan) = self.plan.load_full() {
            return Ok(plan);
        }
        let plan = Arc::new(Box::pin(self.fit(deadline)).await?);
        if plan.lacks_style_column {
            tracing::warn!("{NO_STYLE}");
        }
        self.plan.store(Some(plan.clone()));
        Ok(plan)
    }

    async fn fit(&self, deadline: Instant) -> Result<Plan, Failure> {
        let (sql, lacks_style_column) = match &self.database.settings.query {
            Some(sql) => {
                let described = self
                    .database
                    .run(
                        Job::Describe {
                            sql,
                            most_parameters: 2,
                        },
                        deadline,
                    )
                    .await?;
                described
                    .iter()
                    .try_for_each(|row| check_columns(row, &self.rules))?;
                self.select(sql, None, deadline).await?;
                (sql.clone(), false)
            }
            None => self.fit_default(deadline).await?,
        };
        Ok(Plan {
            tables: Tables::of(&sql, &self.database, deadline).await?,
            sql,
            lacks_style_column,
        })
    }

    /// The fullest form of the query that runs, and whether it lacks the style.
    async fn fit_default(&self, deadline: Instant) -> Result<(String, bool), Failure> {
        for columns in [
            ", u.communication_style AS style, u.name",
            ", u.communication_style AS style",
        ] {
            let sql = default_query(&self.enough, columns);
            match self.select(&sql, None, deadline).await {
                Ok(_) => return Ok((sql, false)),
                // If there are names that cannot be read, no style can be cleared of them.
                Err(failure) if failure.is_about_privilege() => break,
                Err(failure) if failure.is_about_schema() => {}
                Err(failure) => return Err(failure),
            }
        }
        let sql = default_query(&self.enough, "");
        self.select(&sql, None, deadline).await?;
        Ok((sql, true))
    }

    /// Finds the faults that would fail every look-up.
    pub async fn inspect(&self) -> Result<Arc<Plan>, Failure> {
        let plan = self.plan(self.database.deadline()).await?;
        plan.tables
            .ensure_visible(&self.database, self.database.deadline())
            .await?;
        Ok(plan)
    }

    /// Tables that show some rows, under a policy that may hide others.
    pub async fn partly_hidden(&self, plan: &Plan) -> Result<Vec<String>, Failure> {
        plan.tables
            .in_doubt(&self.database, self.database.deadline())
            .await
    }

    /// Tables that the query can only read from end to end, for want of an index.
    pub async fn scanned(&self, plan: &Plan) -> Result<Vec<String>, Failure> {
        indexes::full_scans(&plan.sql, &self.database).await
    }
}

fn check_columns(described: &Facts, rules: &BlockRules) -> Result<(), Failure> {
    let fault = |Column {
                     name,
                     required,
                     sort,
                 }| match described.get(name) {
        None if required => Some(format!("it has no column `{name}`")),
        Some(sample) if !sort.admits(sample) => {
            Some(format!("`{name}` must be {}", sort.expected()))
        }
        _ => None,
    };
    let faults: Vec<String> = rules.columns().into_iter().filter_map(fault).collect();
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Failure::Shape(faults.join("; ")))
    }
}
