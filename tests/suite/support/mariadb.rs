//! A throwaway MariaDB or MySQL server with an empty database, `app`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::daemon::{Daemon, free_port, output, tethered, wait_for_port};

const MYSQL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers/mysql/bin/mysql");

pub struct Mariadb {
    pub port: u16,
    client: &'static str,
    _server: Daemon,
    _folder: TempDir,
}

impl Mariadb {
    /// `more` are the server's own options.
    pub fn start(more: &[String]) -> Self {
        let install = [
            "mariadb-install-db",
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ];
        let more = [more, &["--skip-name-resolve".into()]].concat();
        Self::start_program("mariadb", install, "--innodb-log-file-size=4M", &more)
    }

    /// MySQL itself.
    pub fn mysql() -> Self {
        let install = [
            &format!("{MYSQL}d"),
            "--initialize-insecure",
            "--skip-log-bin",
        ];
        Self::start_program(
            MYSQL,
            install,
            "--innodb-redo-log-capacity=8M",
            &["--mysqlx=0".into()],
        )
    }

    /// The server has the client's name with a `d`. `install` is the command that makes its files.
    fn start_program(
        client: &'static str,
        install: [&str; 3],
        small_log: &str,
        more: &[String],
    ) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let path = |name: &str| folder.path().join(name);
        let mut common = vec![
            "--no-defaults".to_owned(),
            format!("--datadir={}", path("data").display()),
            format!("--tmpdir={}", folder.path().display()),
            small_log.into(),
        ];
        if rustix::process::geteuid().is_root() {
            common.push("--user=nobody".into());
        }
        output(Command::new(install[0]).args(&common).args(&install[1..]));

        let mut command = tethered(format!("{client}d"), "KILL");
        command.args(&common).args(more).args([
            "--bind-address=127.0.0.1".into(),
            format!("--port={port}"),
            format!("--socket={}", path("socket").display()),
        ]);
        let server = Daemon::start(&mut command, &path("log"));
        wait_for_port(port, &path("log"));
        let started = Self {
            port,
            client,
            _server: server,
            _folder: folder,
        };
        output(
            started
                .client()
                .args(["-e", "CREATE DATABASE app CHARACTER SET utf8mb4"]),
        );
        started
    }

    fn client(&self) -> Command {
        let mut command = Command::new(self.client);
        command.args([
            "--no-defaults",
            "-BN",
            "-uroot",
            "-h127.0.0.1",
            "--default-character-set=utf8mb4",
        ]);
        command.arg(format!("--port={}", self.port));
        command
    }

    pub fn url(&self, user: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}/app", self.port)
    }

    pub fn sql(&self, sql: &str) -> String {
        output(self.client().args(["app", "-e", sql]))
            .trim()
            .to_owned()
    }
}
