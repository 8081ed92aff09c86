//! Two replicas behind HAProxy serve the ordinary clients for five minutes, through reloads, a rolling
//! restart and a database restart. It fails if any run is wrong, cut or hung.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::daemon::{Daemon, free_port, tethered, wait_for_port};
use crate::common::postgres::Postgres;
use crate::common::{PROXY, usage};
use crate::ordinary::under_load;

/// The schedule has 60 steps.
const STEP: Duration = Duration::from_secs(5);

struct Replica {
    port: u16,
    admin: u16,
    daemon: Option<Daemon>,
}

impl Replica {
    fn start(&mut self, folder: &Path, shared: &str) {
        let (config, log) = (
            folder.join(format!("{}.toml", self.port)),
            folder.join("proxy.log"),
        );
        std::fs::write(
            &config,
            format!(
                "listen = '127.0.0.1:{}'\nadmin.listen = '127.0.0.1:{}'\n{shared}",
                self.port, self.admin
            ),
        )
        .unwrap();
        self.daemon = Some(Daemon::start(
            tethered(&*PROXY, "TERM")
                .args(["serve", "--replace", "--config"])
                .arg(config),
            &log,
        ));
        wait_for_port(self.admin, &log);
    }

    fn pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().pid()
    }
}

pub fn run(database: &mut Postgres, gateway: u16) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let shared = format!(
        "gateway.url = 'ws://127.0.0.1:{gateway}'\ndatabase.url = '{}'",
        database.url("context_proxy")
    );
    let mut replicas = [(); 2].map(|()| Replica {
        port: free_port(),
        admin: free_port(),
        daemon: None,
    });
    replicas
        .iter_mut()
        .for_each(|replica| replica.start(folder, &shared));

    let port = free_port();
    let servers = replicas.each_ref().map(|Replica { port, admin, .. }| {
        format!(" server r{port} 127.0.0.1:{port} check port {admin} inter 500ms fall 1 rise 1\n")
    });
    let settings = format!(
        "defaults\n mode http\n timeout connect 5s\n timeout client 11m\n timeout server 11m\n retries 3\n option redispatch 1\n\
         listen proxies\n bind 127.0.0.1:{port}\n option httpchk GET /readyz\n{}",
        servers.concat()
    );
    std::fs::write(folder.join("haproxy.cfg"), settings).unwrap();
    let _haproxy = Daemon::start(
        tethered("haproxy", "KILL")
            .args(["-db", "-f", "haproxy.cfg"])
            .current_dir(folder),
        &folder.join("haproxy.log"),
    );
    wait_for_port(port, &folder.join("haproxy.log"));

    let at_rest = |replicas: &[Replica; 2]| {
        sleep(STEP);
        replicas.each_ref().map(|replica| {
            (
                usage::resident_kib(replica.pid()).round(),
                usage::descriptors(replica.pid()),
            )
        })
    };
    let reload = |replica: &Replica| {
        kill_process(Pid::from_raw(replica.pid() as i32).unwrap(), Signal::HUP).unwrap()
    };
    under_load(port, || {
        for step in 0..4 {
            sleep(STEP);
            reload(&replicas[step % 2]);
        }
    });
    let before = at_rest(&replicas);
    let tally = under_load(port, || {
        let started = Instant::now();
        for step in 1..=60 {
            sleep((STEP * step).saturating_sub(started.elapsed()));
            let replica = &mut replicas[step as usize % 2];
            match step {
                10 | 15 => {
                    replica.daemon = None;
                    replica.start(folder, &shared);
                }
                35 => database.stop(),
                36 => database.start(),
                _ => reload(replica),
            }
        }
    });
    let after = at_rest(&replicas);

    println!(
        "Through restarts: {tally}\nKiB and descriptors of each replica at rest: before {before:?}, after {after:?}"
    );
    assert!(tally.wrong.is_empty() && tally.completed > 0 && tally.refused > 0);
    assert_eq!(
        std::fs::read_to_string(folder.join("proxy.log"))
            .unwrap()
            .matches(r#""message":"stopped""#)
            .count(),
        2
    );
    for ((kib_before, open_before), (kib_after, open_after)) in before.into_iter().zip(after) {
        // The database pool may hold up to eight connections more or fewer.
        assert!(kib_after < kib_before * 1.25 && open_after <= open_before + 8);
    }
}
