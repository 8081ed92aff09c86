//! Writes the statements that would let the proxy's role run a query.

use std::sync::LazyLock;

use proxy_core::fixed;
use regex::Regex;

use super::names::QueryNames;
use super::{ask, flag, text};
use crate::sources::database::{Access, Database, DatabaseError, RefusalReason};
use proxy_core::sql::Dialect;

/// Empty where no grant would mend `error`.
pub async fn missing(
    sql: &str,
    error: &DatabaseError,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    match (database.dialect(), error) {
        (Dialect::Postgres, DatabaseError::Hidden(tables)) => {
            policies(tables, database, access).await
        }
        // A table in a schema that the role may not use is said not to exist.
        (Dialect::Postgres, _) if error.is_about_schema() => {
            in_postgres(sql, database, access).await
        }
        (
            Dialect::Mysql,
            DatabaseError::Refused {
                reason: RefusalReason::Privilege,
                message,
                ..
            },
        ) => in_mysql(message, database, access).await,
        _ => Ok(Vec::new()),
    }
}

pub fn policy(table: &str, role: &str) -> String {
    format!("CREATE POLICY context_proxy_reads ON {table} FOR SELECT TO {role} USING (true);")
}

async fn policies(
    tables: &[String],
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    // A view takes no policy.
    const PROTECTED: &str = "
        SELECT quote_ident(current_user) AS role, format('%s.%I', relnamespace::regnamespace, relname) AS relation
        FROM pg_class WHERE oid = to_regclass($1) AND relrowsecurity";
    let mut statements = Vec::new();
    for table in tables {
        for row in ask(database, PROTECTED, &[Some(table)], access).await? {
            statements.push(policy(&text(&row, "relation"), &text(&row, "role")));
        }
    }
    Ok(statements)
}

async fn in_postgres(
    sql: &str,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    const COLUMNS: &str = "
        SELECT quote_ident(current_user) AS role, quote_ident(nspname) AS schema, quote_ident(relname) AS relation,
               attname AS name, quote_ident(attname) AS quoted,
               has_schema_privilege(relnamespace, 'USAGE') AS may_use_schema,
               has_column_privilege(attrelid, attnum, 'SELECT') AS may_read
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                      JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
        WHERE relname = $2::text
          AND coalesce(nspname = $1::text, pg_class.oid = to_regclass(quote_ident($2)),
                       strpos(current_setting('search_path'), nspname) > 0)
        ORDER BY attnum";
    let names = QueryNames::of(sql);
    let mut statements = Vec::new();
    for table in names.tables() {
        let parameters = [table.schema.as_deref(), Some(&table.name)];
        let columns = ask(database, COLUMNS, &parameters, access).await?;
        let Some(first) = columns.first() else {
            continue;
        };
        let [role, schema, relation] = ["role", "schema", "relation"].map(|name| text(first, name));
        let usage = format!("GRANT USAGE ON SCHEMA {schema} TO {role};");
        if !flag(first, "may_use_schema") && !statements.contains(&usage) {
            statements.push(usage);
        }
        let denied = columns.iter().filter(|column| !flag(column, "may_read"));
        let needed = denied.filter(|column| names.reads(&table, &text(column, "name")));
        let needed: Vec<_> = needed.map(|column| text(column, "quoted")).collect();
        let select = format!(
            "GRANT SELECT ({}) ON {schema}.{relation} TO {role};",
            needed.join(", ")
        );
        if !needed.is_empty() && !statements.contains(&select) {
            statements.push(select);
        }
    }
    Ok(statements)
}

/// MySQL shows a user nothing of what it may not read, so its refusal is all there is to go by.
async fn in_mysql(
    refusal: &str,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    static DENIED: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r"for (?:column '(?<column>[^']+)' in )?table (?:'(?<bare>[^']+)'|(?<quoted>`.+`))",
        ))
    });
    let Some(denied) = DENIED.captures(refusal) else {
        return Ok(Vec::new());
    };
    let part = |name| denied.name(name).map(|part| part.as_str());
    let columns = part("column").map_or_else(String::new, |column| format!(" (`{column}`)"));
    let table = match part("bare") {
        Some(bare) => format!("`{bare}`"),
        None => part("quoted").unwrap_or_default().to_owned(),
    };
    let rows = ask(database, "SELECT CURRENT_USER() AS account", &[], access).await?;
    let users = rows
        .iter()
        .map(|row| text(row, "account").replacen('@', "'@'", 1));
    Ok(users
        .map(|user| format!("GRANT SELECT{columns} ON {table} TO '{user}';"))
        .collect())
}
