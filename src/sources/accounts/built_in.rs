//! The query for the built-in schema: billing accounts, their owners and their receipts.

use proxy_core::sql::{Dialect, Query};

/// The owner's columns that are read where they exist and are granted, the fullest choice first.
pub const OPTIONAL_COLUMNS: [&str; 3] = [
    ", u.communication_style AS style, u.name",
    ", u.communication_style AS style",
    ", u.name",
];

/// `optional` is one of [`OPTIONAL_COLUMNS`], or empty. Counting stops at `count_limit`.
pub fn query(dialect: Dialect, optional: &'static str, count_limit: &str) -> Query {
    let owner = format!("u.id AS owner, u.wallet_address AS wallet{optional}");
    let sql = match dialect {
        Dialect::Postgres => for_postgres(&owner, count_limit),
        Dialect::Mysql | Dialect::Sqlite => format!(
            "SELECT a.id AS account_id, a.created_at, {owner},
                    (SELECT count(*) FROM (SELECT 1 FROM charge_receipts
                                           WHERE billing_account_id = $1 LIMIT {count_limit}) AS counted) AS interactions
             FROM billing_accounts a LEFT JOIN users u ON u.id = a.owner_user_id
             WHERE a.id = $1"
        ),
    };
    Query::new(&sql, dialect, 1, &[]).expect("it has no placeholder but $1")
}

/// Written so that the tables' sizes do not change how they are joined or counted:
///
/// - `BETWEEN … ORDER BY` means `=` here, but keeps the planner on the index. With `=`, one huge
///   account in the statistics can make it scan the table for every other.
/// - `LATERAL … LIMIT 1` fetches the one owner. A plain join of small tables builds a hash table.
///
/// `interactions` is 0 only if the role can see somebody's receipt, and is otherwise null, which
/// sends the look-up to ask whether the table is hidden. `query_to_xml` runs that test as a statement
/// of its own. A subquery would be set up on every look-up, needed or not.
fn for_postgres(owner: &str, count_limit: &str) -> String {
    format!(
        "SELECT a.id AS account_id, a.created_at, o.*,
                coalesce(
                    (SELECT nullif(count(*), 0)
                     FROM (SELECT FROM charge_receipts r WHERE r.billing_account_id BETWEEN a.id AND a.id
                           ORDER BY r.billing_account_id LIMIT {count_limit}) AS counted),
                    CASE WHEN query_to_xml('SELECT FROM charge_receipts LIMIT 1', false, true, '')::text <> '' THEN 0 END
                ) AS interactions
         FROM billing_accounts a
              LEFT JOIN LATERAL (SELECT {owner} FROM users u WHERE u.id = a.owner_user_id LIMIT 1) AS o ON true
         WHERE a.id = $1"
    )
}
