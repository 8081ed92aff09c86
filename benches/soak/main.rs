//! Ordinary clients under sustained load, first through restarts and then beside bad neighbours.
//! Run it with `scripts/soak`, or one half with `scripts/soak restarts` or `scripts/soak neighbours`.

#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod neighbours;
mod ordinary;
mod restarts;

use common::postgres::Postgres;

fn main() {
    let mut database = Postgres::new();
    for number in (0..ordinary::CLIENTS).chain([crowd::NEIGHBOUR]) {
        database.add_account(&common::account(number), 150, 300);
    }
    let gateway = common::gateway::start();
    let is_asked = |half: &str| std::env::args().any(|argument| argument == half);
    if !is_asked("neighbours") {
        restarts::run(&mut database, gateway);
    }
    if !is_asked("restarts") {
        neighbours::run(&database, gateway);
    }
}
