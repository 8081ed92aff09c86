//! Judges an operator's query: says how to mend one that fails, and finds real rows to try it with.

use proxy_core::sql::{Query, Sample};

use super::catalog::{grants, indexes};
use super::{Database, DatabaseError, RefusalReason};
use crate::sources::Verdict;

impl Database {
    /// `setting` is where the operator wrote `query`.
    pub async fn verdict(&self, error: &DatabaseError, query: &Query, setting: &str) -> Verdict {
        let explained = self.explain_failure(error, query.sql(), setting).await;
        match error.is_querys_fault() {
            true => Verdict::Invalid(explained),
            false => Verdict::Failed(explained),
        }
    }

    /// Some of the rows that `query` can find. The error is the verdict on a query that gives none.
    pub async fn samples(&self, query: &Query) -> Result<Vec<Sample>, Verdict> {
        let untried = |reason: &str| {
            Verdict::Warning(format!(
                "no real one was tried, since {reason}; try one with `preview`"
            ))
        };
        let sampling = query.sampling();
        let sampling =
            sampling.ok_or_else(|| untried("the outermost SELECT has no `column = $1`"))?;
        let listed = self.inquiry().few(&sampling.sql, &[]).await;
        let rows = listed
            .map_err(|error| untried(&format!("none could be listed: {}", error.summary())))?;
        if !rows.is_empty() {
            return Ok(rows.into_iter().map(|row| query.sample(row)).collect());
        }
        let Some(table) = sampling.first_table else {
            return Err(untried("none was found"));
        };
        let any_row = format!("SELECT 1 FROM {table} LIMIT 1");
        Err(match self.inquiry().few(&any_row, &[]).await {
            Ok(rows) if !rows.is_empty() => Verdict::Failed(format!(
                "{table} has rows, but the query can find none of them; check its joins and conditions"
            )),
            _ => untried(&format!("{table} is empty")),
        })
    }

    pub async fn check_indexes(&self, query: &Query, parameters: &[Option<&str>]) -> Verdict {
        match indexes::full_scans(query.sql(), parameters, self.inquiry()).await {
            Ok(scanned) if scanned.is_empty() => Verdict::Passed("the query needs no full scan"),
            Ok(scanned) => Verdict::Failed(format!(
                "every look-up would read all of {}; index the column that it is searched by, \
                 as in CREATE INDEX index_name ON table_name (column_name)",
                scanned.join(", ")
            )),
            Err(error) => Verdict::Failed(error.to_string()),
        }
    }

    /// `error` followed by its fix.
    pub async fn explain_failure(&self, error: &DatabaseError, sql: &str, setting: &str) -> String {
        let grants = grants::missing(sql, error, self.inquiry()).await;
        let grants = grants.iter().flatten();
        let grants: String = grants.map(|grant| format!("\n        {grant}")).collect();
        let fix = match error {
            DatabaseError::Hidden(_) | DatabaseError::Overloaded => return format!("{error}{grants}"),
            DatabaseError::Unreachable(why) if why.contains("CaUsedAsEndEntity") => {
                "the server's certificate is marked as a CA; issue one with basicConstraints=CA:FALSE".into()
            }
            DatabaseError::Unreachable(why) if why.contains("not valid for name") => {
                "write a name that the certificate bears as the URL's host; on Postgres, hostaddr can give its address".into()
            }
            DatabaseError::Unreachable(_) | DatabaseError::TimedOut => {
                "check database.url, its TLS parameters, and that the server is up".into()
            }
            _ if !grants.is_empty() || error.reason() == Some(RefusalReason::Privilege) => {
                format!("grant the role SELECT on what the query reads{grants}")
            }
            _ if error.reason() == Some(RefusalReason::Write) => "queries run read-only".into(),
            _ => format!("fit {setting} to the app's tables; `context-proxy init` writes a first query, and docs/database.md has the rules"),
        };
        format!("{error}; {fix}")
    }
}
