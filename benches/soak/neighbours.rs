//! One proxy, under a cap on its memory, serves ordinary clients beside every kind of bad neighbour.

use std::fs::File;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::common::daemon::{Daemon, free_port, output, tethered, wait_for_port, wait_until};
use crate::common::postgres::Postgres;
use crate::common::{self, PROXY, percentile, usage};
use crate::crowd;
use crate::ordinary::under_load;

const LASTS: Duration = Duration::from_secs(90);
/// Held against the peak of resident memory, which is what a container's limit counts. A limit on
/// address space would also count what the allocator has given back.
const CAP_MIB: usize = 512;

pub fn run(database: &Postgres, gateway: u16) {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    database.sql(
        "CREATE TABLE reports (account text, body text); GRANT SELECT ON reports TO context_proxy",
    );
    let (port, admin) = (free_port(), free_port());
    let settings = format!(
        "listen = '127.0.0.1:{port}'
         admin.listen = '127.0.0.1:{admin}'
         gateway.url = 'ws://127.0.0.1:{gateway}'
         database.url = '{}'
         [[segments]]
         name = 'report'
         agents = ['reporter']
         query = 'SELECT body FROM reports WHERE account = $1'",
        database.url("context_proxy")
    );
    std::fs::write(path("proxy.toml"), settings).unwrap();

    // The log is a pipe that is open, and never read.
    output(Command::new("mkfifo").arg(path("log")));
    let _unread = File::options()
        .read(true)
        .write(true)
        .open(path("log"))
        .unwrap();
    let mut command = tethered(&*PROXY, "TERM");
    command.args(["serve", "--config"]).arg(path("proxy.toml"));
    let proxy = Daemon::start(&mut command, &path("log"));
    wait_for_port(admin, &path("no log"));

    let lock = "BEGIN; LOCK reports; SELECT pg_sleep(600)";
    let mut command = tethered("psql", "KILL");
    command.args([&database.url("postgres"), "-c", lock]);
    let _locker = Daemon::start(&mut command, &path("psql.log"));
    let locks = "SELECT count(*) FROM pg_locks WHERE relation = 'reports'::regclass";
    wait_until(&path("psql.log"), || database.sql(locks) == "1");

    let (tally, done) = scope(|threads| {
        let crowd = threads.spawn(|| {
            common::yield_the_cpu_to_others();
            common::runtime().block_on(crowd::run(port, LASTS))
        });
        (under_load(port, || sleep(LASTS)), crowd.join().unwrap())
    });

    let peak_mib = usage::peak_resident_kib(proxy.pid()) / 1024.0;
    let [median, p99, most] = [50, 99, 100].map(|percent| percentile(&tally.accepted_ms, percent));
    let metrics = crowd::metrics(admin);
    let samples = metrics
        .lines()
        .filter(|line| line.contains("_total") && !line.starts_with('#'));
    println!("Beside the neighbours: {tally}");
    println!("Until accepted, ms: median {median:.1}, 99th percentile {p99:.1}, most {most:.1}");
    println!("Peak resident memory: {peak_mib:.0} MiB\nThe neighbours' rounds: {done:?}");
    println!("{}", samples.collect::<Vec<_>>().join("\n"));

    assert!(tally.wrong.is_empty() && tally.refused == 0 && tally.completed > 0);
    assert!(p99 < 100.0 && peak_mib < CAP_MIB as f64);
    assert!(done.values().all(|rounds| *rounds > 0));
    assert!(
        !metrics.contains("log_lines_lost_total 0"),
        "the log was not blocked"
    );
    assert!(
        metrics.contains(r#"name="report",outcome="failed""#),
        "the table was not locked"
    );
}
