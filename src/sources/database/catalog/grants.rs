//! Writes the statements that would let the proxy's role run a query.

use itertools::Itertools;
use regex::regex;

use super::names::QueryNames;
use super::{flag, text};
use crate::sources::database::{DatabaseError, DatabaseResult, Inquiry, RefusalReason};
use proxy_core::sql::Dialect;

/// Empty where no grant would mend `error`.
pub async fn missing(
    sql: &str,
    error: &DatabaseError,
    inquiry: Inquiry<'_>,
) -> DatabaseResult<Vec<String>> {
    let is_denied = error.reason() == Some(RefusalReason::Privilege);
    match (inquiry.database.dialect(), error) {
        (Dialect::Postgres, DatabaseError::Hidden(tables)) => policies(tables, inquiry).await,
        // A table in a schema that the role may not use is said not to exist.
        (Dialect::Postgres, _) if error.is_about_schema() => in_postgres(sql, inquiry).await,
        (Dialect::Mysql, DatabaseError::Refused { message, .. }) if is_denied => {
            in_mysql(message, inquiry).await
        }
        _ => Ok(Vec::new()),
    }
}

pub fn policy(table: &str, role: &str) -> String {
    format!("CREATE POLICY context_proxy_reads ON {table} FOR SELECT TO {role} USING (true);")
}

async fn policies(tables: &[String], inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
    // A view takes no policy.
    const PROTECTED: &str = "
        SELECT quote_ident(current_user) AS role, format('%s.%I', relnamespace::regnamespace, relname) AS relation
        FROM pg_class WHERE oid = to_regclass($1) AND relrowsecurity";
    let mut statements = Vec::new();
    for table in tables {
        for row in inquiry.all(PROTECTED, &[Some(table)]).await? {
            statements.push(policy(&text(&row, "relation"), &text(&row, "role")));
        }
    }
    Ok(statements)
}

async fn in_postgres(sql: &str, inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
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
        let columns = inquiry.all(COLUMNS, &parameters).await?;
        let Some(first) = columns.first() else {
            continue;
        };
        let [role, schema, relation] = ["role", "schema", "relation"].map(|name| text(first, name));
        if !flag(first, "may_use_schema") {
            statements.push(format!("GRANT USAGE ON SCHEMA {schema} TO {role};"));
        }
        let denied = columns.iter().filter(|column| !flag(column, "may_read"));
        let needed = denied.filter(|column| names.reads(&table, &text(column, "name")));
        let needed = needed.map(|column| text(column, "quoted")).join(", ");
        if !needed.is_empty() {
            statements.push(format!(
                "GRANT SELECT ({needed}) ON {schema}.{relation} TO {role};"
            ));
        }
    }
    Ok(statements.into_iter().unique().collect())
}

/// MySQL shows a user nothing of what it may not read, so its refusal is all there is to go by.
async fn in_mysql(refusal: &str, inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
    let pattern =
        regex!(r"for (?:column '(?<column>[^']+)' in )?table (?:'(?<bare>[^']+)'|(?<quoted>`.+`))");
    let Some(denied) = pattern.captures(refusal) else {
        return Ok(Vec::new());
    };
    let part = |name| denied.name(name).map(|part| part.as_str());
    let columns = part("column").map_or_else(String::new, |column| format!(" (`{column}`)"));
    let table = match part("bare") {
        Some(bare) => format!("`{bare}`"),
        None => part("quoted").unwrap_or_default().to_owned(),
    };
    let rows = inquiry.all("SELECT CURRENT_USER() AS account", &[]).await?;
    let grant = |row| {
        let user = text(row, "account").replacen('@', "'@'", 1);
        format!("GRANT SELECT{columns} ON {table} TO '{user}';")
    };
    Ok(rows.iter().map(grant).collect())
}
