//! Detects row-level security that hides a table, which Postgres reports as no rows and no error.

use tokio::time::Instant;

use super::database::{Database, Failure, Job, Row};

/// Tables under row-level security with no policy that plainly shows this role every row.
const IN_DOUBT: &str = "
    WITH mine AS (
        SELECT polrelid, polpermissive, pg_get_expr(polqual, polrelid) = 'true' AS admits_all
        FROM pg_policy
        WHERE polcmd IN ('r', '*')
          AND EXISTS (SELECT FROM unnest(polroles) AS role
                      WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END))
    SELECT name
    FROM unnest(string_to_array($1, chr(10))) AS name, to_regclass(name) AS relation
    WHERE row_security_active(relation)
      AND (NOT EXISTS (SELECT FROM mine WHERE polrelid = relation AND polpermissive AND admits_all)
           OR EXISTS (SELECT FROM mine WHERE polrelid = relation AND NOT polpermissive AND NOT admits_all))";

/// The tables that a query reads, one name a line, quoted by the server.
pub struct Tables(String);

fn names(rows: &[Row]) -> Vec<String> {
    rows.iter().filter_map(|row| row.first()?.text()).collect()
}

impl Tables {
    /// Preparing a query locks what it reads, so the server can say without the SQL being parsed here.
    pub async fn of(sql: &str, database: &Database, deadline: Instant) -> Result<Self, Failure> {
        if !database.is_postgres() {
            return Ok(Self(String::new()));
        }
        let script = format!(
            "PREPARE context_proxy_tables AS {sql}\n;
             SELECT DISTINCT relation::regclass::text FROM pg_locks JOIN pg_class ON pg_class.oid = relation
             WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p') AND relnamespace <> 'pg_catalog'::regnamespace
               AND has_any_column_privilege(relation, 'SELECT') ORDER BY 1;
             DEALLOCATE context_proxy_tables"
        );
        Ok(Self(names(&database.run(Job::Script(&script), deadline).await?).join("\n")))
    }

    pub async fn in_doubt(&self, database: &Database, deadline: Instant) -> Result<Vec<String>, Failure> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let job = Job::Query { sql: IN_DOUBT, parameters: &[Some(&self.0)], most_rows: usize::MAX };
        Ok(names(&database.run(job, deadline).await?))
    }

    /// A policy with a condition may still be right, so a table counts as hidden only if no row shows.
    pub async fn ensure_visible(&self, database: &Database, deadline: Instant) -> Result<(), Failure> {
        let mut hidden = Vec::new();
        for table in self.in_doubt(database, deadline).await? {
            let any_row = format!("SELECT 'visible'::text FROM {table} LIMIT 1");
            if database.run(Job::Script(&any_row), deadline).await?.is_empty() {
                hidden.push(table);
            }
        }
        if hidden.is_empty() { Ok(()) } else { Err(Failure::Hidden(hidden.join(", "))) }
    }
}
