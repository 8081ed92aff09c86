//! Asks the planner which tables a query can only read from end to end.

use proxy_core::block::Facts;
use regex::regex;

use super::text;
use crate::sources::database::{DatabaseResult, Inquiry};
use proxy_core::sql::Dialect;

pub async fn full_scans(
    sql: &str,
    parameters: &[Option<&str>],
    inquiry: Inquiry<'_>,
) -> DatabaseResult<Vec<String>> {
    match inquiry.database.dialect() {
        Dialect::Postgres => in_postgres(sql, parameters.len(), inquiry).await,
        Dialect::Mysql => in_mysql(sql, parameters, inquiry).await,
        Dialect::Sqlite => in_sqlite(sql, inquiry).await,
    }
}

async fn explain(script: &str, column: &str, inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
    let steps = inquiry.script(script).await?;
    Ok(steps.iter().map(|step| text(step, column)).collect())
}

/// MySQL plans for the values that it is given, and may stop at a table where they match nothing.
async fn in_mysql(
    sql: &str,
    parameters: &[Option<&str>],
    inquiry: Inquiry<'_>,
) -> DatabaseResult<Vec<String>> {
    // By default MySQL 9 prints a tree, which has none of these columns.
    let explain = format!("EXPLAIN FORMAT=TRADITIONAL {sql}");
    let steps = inquiry.all(&explain, parameters).await?;
    let must_read_all = |step: &&Facts| {
        matches!(&*text(step, "type"), "ALL" | "index") && text(step, "possible_keys").is_empty()
    };
    let scans = steps.iter().filter(must_read_all);
    let tables = scans.map(|step| text(step, "table"));
    // A subquery's own result is written as <derived2>.
    Ok(tables.filter(|table| !table.starts_with('<')).collect())
}

/// The word after `marker`, in each step that has it.
fn tables_after(marker: &str, steps: &[String]) -> Vec<String> {
    let table = |step: &String| Some(step.split_once(marker)?.1.split(' ').next()?.to_owned());
    steps.iter().filter_map(table).collect()
}

async fn in_sqlite(sql: &str, inquiry: Inquiry<'_>) -> DatabaseResult<Vec<String>> {
    let steps = explain(&format!("EXPLAIN QUERY PLAN {sql}"), "detail", inquiry).await?;
    let mut scanned = tables_after("SCAN ", &steps);
    // SQLite also "scans" its own subqueries.
    scanned.retain(|name| name != "CONSTANT" && !steps.contains(&format!("CO-ROUTINE {name}")));
    Ok(scanned)
}

/// Told to avoid table scans, Postgres will read the whole of any index instead. So an index counts
/// only if it is searched by its first column.
async fn in_postgres(
    sql: &str,
    parameters: usize,
    inquiry: Inquiry<'_>,
) -> DatabaseResult<Vec<String>> {
    let index_scan = regex!(
        r#"(?:Scan(?: Backward)? using|Bitmap Index Scan on) ("[^"]+"|\S+).*(?:\n\s*Index Cond: (.*))?"#
    );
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
    let steps = explain(&script, "QUERY PLAN", inquiry).await?;
    let mut scanned = tables_after("Seq Scan on ", &steps);
    for scan in index_scan.captures_iter(&steps.join("\n")) {
        let indexes = inquiry.all(FIRST_COLUMN, &[Some(&scan[1])]).await?;
        let text = |column| indexes.first()?.get(column)?.text();
        let condition = scan.get(2).map_or("", |condition| condition.as_str());
        let is_searched_by = |column: &String| {
            condition.contains(&format!("({column}"))
                || condition.contains(&format!("(\"{column}\""))
        };
        if text("attname").is_some_and(|first| !is_searched_by(&first)) {
            scanned.extend(text("owner"));
        }
    }
    Ok(scanned)
}
