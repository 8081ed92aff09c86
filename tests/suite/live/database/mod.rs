//! Any app's database or API as the source of accounts, on real Postgres, PgBouncer, MariaDB and MySQL.

mod apps;
mod connections;
mod frameworks;
mod mariadb;
mod pooler;

use crate::support::*;

async fn serve(url: &str, settings: &str) -> (Proxy, StandIn, Pair) {
    let (proxy, mut gateway) = start(&format!("database.url = '{url}'\n{settings}")).await;
    let pair = Pair::connect(&proxy, &mut gateway).await;
    (proxy, gateway, pair)
}

/// The SQL that a command printed, each statement on an indented line of its own.
fn statements(printed: &str) -> String {
    let indented = printed
        .lines()
        .filter(|line| line.starts_with("    ") && line.ends_with(';'));
    indented.map(str::trim).collect::<Vec<_>>().join("\n")
}
