//! Ordinary clients under sustained load, through restarts, beside bad neighbours, and beside a
//! user's burst of turns. Run it with `scripts/soak`, or one part with `scripts/soak restarts`.

mod burst;
#[path = "../common/mod.rs"]
mod common;
mod crowd;
#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the tests use the rest"
)]
#[path = "../../tests/suite/live"]
mod live {
    pub mod gateway;
    pub mod model;
}
mod neighbours;
mod ordinary;
mod restarts;
#[path = "../common/serve.rs"]
mod serve;
#[allow(
    dead_code,
    unused_imports,
    clippy::duplicate_mod,
    reason = "the tests use the rest"
)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use common::postgres::Postgres;

fn main() {
    let mut database = Postgres::new();
    for number in (0..ordinary::CLIENTS).chain([crowd::NEIGHBOUR]) {
        database.add_account(&common::account(number), 150, 300);
    }
    let gateway = common::gateway::start();
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_asked = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if is_asked("restarts") {
        restarts::run(&mut database, gateway);
    }
    if is_asked("neighbours") {
        neighbours::run(&database, gateway);
    }
    if is_asked("burst") {
        burst::run(&database);
    }
}
