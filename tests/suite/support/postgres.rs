//! A throwaway Postgres cluster with the web app's schema and the shipped role.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::daemon::{Daemon, free_port, output, tethered, wait_for_port, wait_until};

pub const STYLE: &str = include_str!("../../../deploy/postgres/style.sql");
pub const ROLE: &str = include_str!("../../../deploy/postgres/role.sql");

pub struct Postgres {
    pub port: u16,
    pub server: Option<Daemon>,
    folder: TempDir,
}

impl Postgres {
    /// With the schema, but no style column, role or accounts.
    pub fn bare() -> Self {
        let mut cluster = Self {
            port: free_port(),
            server: None,
            folder: TempDir::new().unwrap(),
        };
        std::fs::set_permissions(&cluster.folder, Permissions::from_mode(0o777)).unwrap();
        output(cluster.unprivileged(&mut Command::new("initdb")).args([
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--locale=C",
            "data",
        ]));
        cluster.start();
        cluster.sql(include_str!("../../data/app-schema.sql"));
        cluster
    }

    pub fn new() -> Self {
        let cluster = Self::bare();
        cluster.sql(STYLE);
        cluster.sql(ROLE);
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Neither Postgres nor PgBouncer runs as root.
    pub fn unprivileged<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        const NOBODY: u32 = 65534;
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.folder)
    }

    pub fn start(&mut self) {
        let (port, log) = (self.port.to_string(), self.path("postgres.log"));
        let mut command = tethered("postgres", "INT");
        command.args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", &port]);
        self.server = Some(Daemon::start(self.unprivileged(&mut command), &log));
        wait_until(&log, || {
            Command::new("pg_isready")
                .args(["-q", "-h", "127.0.0.1", "-p", &port])
                .status()
                .unwrap()
                .success()
        });
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn url(&self, role: &str) -> String {
        format!("postgresql://{role}@127.0.0.1:{}/postgres", self.port)
    }

    pub fn sql(&self, sql: &str) -> String {
        output(Command::new("psql").args([&self.url("postgres"), "-XqAt", "-c", sql]))
            .trim()
            .to_owned()
    }

    pub fn add_account(&self, id: &str, receipts: u32, days: u32) {
        self.sql(&format!(
            "INSERT INTO users (id, name, email, wallet_address)
             VALUES ('owner-{id}', 'Pat Example', 'pat@example.com', '0x52908400' || upper(md5('{id}')));
             INSERT INTO billing_accounts VALUES ('{id}', 'owner-{id}', false, now() - interval '{days} days');
             INSERT INTO charge_receipts (billing_account_id, run_id) SELECT '{id}', n / 2 FROM generate_series(1, {receipts}) n"
        ));
    }

    /// PgBouncer in transaction mode, with fewer servers than the proxy has connections.
    pub fn pgbouncer(&self) -> (Daemon, u16) {
        self.pgbouncer_with(2, "")
    }

    /// `more` are lines for its own section of its settings.
    pub fn pgbouncer_with(&self, servers: u32, more: &str) -> (Daemon, u16) {
        let (port, log) = (free_port(), self.path("pgbouncer.log"));
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=context_proxy\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = {servers}\n{more}\n",
            self.port
        );
        std::fs::write(self.path("pgbouncer.ini"), settings).unwrap();
        let daemon = Daemon::start(
            self.unprivileged(tethered("pgbouncer", "KILL").arg("pgbouncer.ini")),
            &log,
        );
        wait_for_port(port, &log);
        (daemon, port)
    }
}
