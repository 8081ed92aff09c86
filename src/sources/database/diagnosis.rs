//! Says how to mend a query that fails.

use super::catalog::grants;
use super::{Database, DatabaseError, RefusalReason};

impl Database {
    /// `error` followed by its fix. `setting` is where the operator wrote `sql`.
    pub async fn explain_failure(&self, error: &DatabaseError, sql: &str, setting: &str) -> String {
        let access = self.access();
        let grants = grants::missing(sql, error, self, access)
            .await
            .unwrap_or_default();
        let grants: String = grants
            .iter()
            .map(|grant| format!("\n        {grant}"))
            .collect();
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
