//! A throwaway MariaDB server with an empty database, `app`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::daemon::{Daemon, free_port, output, tethered, wait_for_port};

pub struct Mariadb {
    pub port: u16,
    _server: Daemon,
    _folder: TempDir,
}

impl Mariadb {
    /// `more` are the server's own options.
    pub fn start(more: &[String]) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let path = |name: &str| folder.path().join(name);
        let mut common = vec![
            "--no-defaults".to_owned(),
            format!("--datadir={}", path("data").display()),
            format!("--tmpdir={}", folder.path().display()),
            "--innodb-log-file-size=4M".into(),
            "--skip-name-resolve".into(),
        ];
        if rustix::process::geteuid().is_root() {
            common.push("--user=nobody".into());
        }
        let install = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        output(
            Command::new("mariadb-install-db")
                .args(&common)
                .args(install),
        );

        let mut command = tethered("mariadbd", "KILL");
        command.args(&common).args(more).args([
            "--bind-address=127.0.0.1".into(),
            format!("--port={port}"),
            format!("--socket={}", path("socket").display()),
        ]);
        let server = Daemon::start(&mut command, &path("log"));
        wait_for_port(port, &path("log"));
        let started = Self {
            port,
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
        let mut command = Command::new("mariadb");
        command.args(["--no-defaults", "-BN", "-uroot", "-h127.0.0.1"]);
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
