//! Detects row-level security that hides a table, which Postgres reports as no rows and no error.

use proxy_core::block::Facts;

use crate::sources::database::{DatabaseError, DatabaseResult, Inquiry};
use proxy_core::sql::Dialect;

/// Tables under row-level security with no policy that plainly shows their reader every row, and
/// views over such tables. A view reads as its owner, unless it is a `security_invoker`.
const RESTRICTED: &str = "
    WITH named AS (
        SELECT name, oid, relowner, reloptions::text ~ 'security_invoker=(t|on|1|y)' AS is_invoker
        FROM unnest(string_to_array($1, chr(10))) AS name JOIN pg_class ON oid = to_regclass(name)),
    reads AS (
        SELECT name, oid AS relation, current_user AS reader FROM named
        UNION
        SELECT name, refobjid, pg_get_userbyid(relowner)
        FROM named JOIN pg_rewrite ON ev_class = named.oid
                   JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
        WHERE is_invoker IS NOT TRUE AND refclassid = 'pg_class'::regclass)
    SELECT DISTINCT name
    FROM reads JOIN pg_class ON pg_class.oid = relation JOIN pg_roles ON rolname = reader,
    LATERAL (SELECT bool_or(polpermissive AND admits_all) AND bool_and(polpermissive OR admits_all) AS shows_all
             FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true' AS admits_all) AS qual
             WHERE polrelid = relation AND polcmd IN ('r', '*')
               AND EXISTS (SELECT FROM unnest(polroles) AS role
                           WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(reader, role, 'USAGE') END)) AS policies
    WHERE relrowsecurity AND NOT rolsuper AND NOT rolbypassrls
      AND (relforcerowsecurity OR NOT pg_has_role(reader, relowner, 'USAGE'))
      AND shows_all IS NOT TRUE";

/// The tables and views that a query reads, one name a line, quoted by the server.
pub struct Tables(String);

fn names(rows: &[Facts]) -> Vec<String> {
    rows.iter().filter_map(|row| row.first()?.text()).collect()
}

impl Tables {
    /// Preparing a query locks what it reads, so the server can say without the SQL being parsed here.
    pub async fn of(sql: &str, inquiry: Inquiry<'_>) -> DatabaseResult<Self> {
        if inquiry.database.dialect() != Dialect::Postgres {
            return Ok(Self(String::new()));
        }
        let script = format!(
            "PREPARE context_proxy_tables AS {sql}\n;
             SELECT DISTINCT relation::regclass::text FROM pg_locks JOIN pg_class ON pg_class.oid = relation
             WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p', 'v') AND relnamespace <> 'pg_catalog'::regnamespace
               AND has_any_column_privilege(relation, 'SELECT') ORDER BY 1;
             DEALLOCATE context_proxy_tables"
        );
        Ok(Self(names(&inquiry.script(&script).await?).join("\n")))
    }

    /// Those of which a policy may hide some rows, or all.
    pub async fn restricted(&self, inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        Ok(names(&inquiry.all(RESTRICTED, &[Some(&self.0)]).await?))
    }

    /// A policy with a condition may still be right, so a table counts as hidden only if no row shows.
    pub async fn ensure_visible(&self, inquiry: Inquiry<'_>) -> DatabaseResult<()> {
        let mut hidden = Vec::new();
        for table in self.restricted(inquiry).await? {
            let any_row = format!("SELECT 1 FROM {table} LIMIT 1");
            if inquiry.all(&any_row, &[]).await?.is_empty() {
                hidden.push(table);
            }
        }
        if hidden.is_empty() {
            Ok(())
        } else {
            Err(DatabaseError::Hidden(hidden))
        }
    }
}
