//! Asks the planner which tables a query can only read from end to end.

use std::sync::LazyLock;

use proxy_core::fixed;
use regex::Regex;

use super::{ask, text};
use crate::sources::database::{Access, Database, DatabaseError};
use proxy_core::sql::Dialect;

pub async fn full_scans(
    sql: &str,
    parameters: &[Option<&str>],
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    match database.dialect() {
        Dialect::Postgres => in_postgres(sql, parameters.len(), database, access).await,
        Dialect::Mysql => in_mysql(sql, parameters, database, access).await,
        Dialect::Sqlite => in_sqlite(sql, database, access).await,
    }
}

async fn explain(
    script: &str,
    column: &str,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    let steps = database.script(script, access).await?;
    Ok(steps.iter().map(|step| text(step, column)).collect())
}

/// MySQL plans for the values that it is given, and may stop at a table where they match nothing.
async fn in_mysql(
    sql: &str,
    parameters: &[Option<&str>],
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    // By default MySQL 9 prints a tree, which has none of these columns.
    let explain = format!("EXPLAIN FORMAT=TRADITIONAL {sql}");
    let steps = ask(database, &explain, parameters, access).await?;
    let reads_all = steps
        .iter()
        .filter(|step| matches!(&*text(step, "type"), "ALL" | "index"));
    let must = reads_all.filter(|step| text(step, "possible_keys").is_empty());
    // A subquery's own result is written as <derived2>.
    Ok(must
        .map(|step| text(step, "table"))
        .filter(|table| !table.starts_with('<'))
        .collect())
}

fn table_after(marker: &str, step: &str) -> Option<String> {
    step.split_once(marker)?
        .1
        .split(' ')
        .next()
        .map(str::to_owned)
}

async fn in_sqlite(
    sql: &str,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    let steps = explain(
        &format!("EXPLAIN QUERY PLAN {sql}"),
        "detail",
        database,
        access,
    )
    .await?;
    // SQLite also "scans" its own subqueries.
    let is_table =
        |name: &String| name != "CONSTANT" && !steps.contains(&format!("CO-ROUTINE {name}"));
    Ok(steps
        .iter()
        .filter_map(|step| table_after("SCAN ", step))
        .filter(is_table)
        .collect())
}

/// Told to avoid table scans, Postgres will read the whole of any index instead. So an index counts
/// only if it is searched by its first column.
async fn in_postgres(
    sql: &str,
    parameters: usize,
    database: &Database,
    access: Access,
) -> Result<Vec<String>, DatabaseError> {
    static INDEX_SCAN: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r#"(?:Scan(?: Backward)? using|Bitmap Index Scan on) ("[^"]+"|\S+).*(?:\n\s*Index Cond: (.*))?"#,
        ))
    });
    const FIRST_COLUMN: &str = "
        SELECT indrelid::regclass::text AS owner, attname::text
        FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
                      JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        WHERE quote_ident(relname) = $1";
    let arguments = vec!["NULL"; parameters].join(", ");
    let script = format!(
        "SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL jit = off;
         PREPARE context_proxy_plan AS {sql}\n; EXPLAIN EXECUTE context_proxy_plan({arguments});
         DEALLOCATE context_proxy_plan"
    );
    let steps = explain(&script, "QUERY PLAN", database, access).await?;
    let mut scanned: Vec<_> = steps
        .iter()
        .filter_map(|step| table_after("Seq Scan on ", step))
        .collect();
    for scan in INDEX_SCAN.captures_iter(&steps.join("\n")) {
        let indexes = ask(database, FIRST_COLUMN, &[Some(&scan[1])], access).await?;
        let text = |column| indexes.first()?.get(column)?.text();
        let condition = scan.get(2).map_or("", |condition| condition.as_str());
        let is_searched_by = |column: &String| {
            ["", "\""]
                .iter()
                .any(|quote| condition.contains(&format!("({quote}{column}{quote}")))
        };
        if text("attname").is_some_and(|first| !is_searched_by(&first)) {
            scanned.extend(text("owner"));
        }
    }
    Ok(scanned)
}
