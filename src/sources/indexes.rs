//! Asks the planner which tables a query can only read from end to end.

use std::sync::LazyLock;

use regex::Regex;

use super::database::{Database, Failure, Job};
use crate::pattern::fixed;

pub async fn full_scans(sql: &str, database: &Database) -> Result<Vec<String>, Failure> {
    if database.is_postgres() {
        in_postgres(sql, database).await
    } else {
        in_sqlite(sql, database).await
    }
}

async fn explain(script: &str, column: &str, database: &Database) -> Result<Vec<String>, Failure> {
    let steps = database
        .run(Job::Script(script), database.deadline())
        .await?;
    Ok(steps
        .iter()
        .filter_map(|step| step.get(column)?.text())
        .collect())
}

fn table_after(marker: &str, step: &str) -> Option<String> {
    step.split_once(marker)?
        .1
        .split(' ')
        .next()
        .map(str::to_owned)
}

async fn in_sqlite(sql: &str, database: &Database) -> Result<Vec<String>, Failure> {
    let steps = explain(&format!("EXPLAIN QUERY PLAN {sql}"), "detail", database).await?;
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
async fn in_postgres(sql: &str, database: &Database) -> Result<Vec<String>, Failure> {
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
    let arguments = if sql.contains("$2") {
        "NULL, NULL"
    } else {
        "NULL"
    };
    let script = format!(
        "SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL jit = off;
         PREPARE context_proxy_plan AS {sql}\n; EXPLAIN EXECUTE context_proxy_plan({arguments});
         DEALLOCATE context_proxy_plan"
    );
    let steps = explain(&script, "QUERY PLAN", database).await?;
    let mut scanned: Vec<_> = steps
        .iter()
        .filter_map(|step| table_after("Seq Scan on ", step))
        .collect();
    for scan in INDEX_SCAN.captures_iter(&steps.join("\n")) {
        let job = Job::Query {
            sql: FIRST_COLUMN,
            parameters: &[Some(&scan[1])],
            most_rows: usize::MAX,
        };
        let indexes = database.run(job, database.deadline()).await?;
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
