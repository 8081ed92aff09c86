//! The binary, in a folder of its own.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{Value, get, soon};

#[derive(Clone)]
pub struct Folder {
    folder: Arc<TempDir>,
    gateway: u16,
}

impl Folder {
    pub async fn new(gateway: u16, settings: &str) -> Self {
        let folder = Self {
            folder: TempDir::new().unwrap().into(),
            gateway,
        };
        folder
            .sql(include_str!("../../../src/cli/demo/accounts.sql"))
            .await;
        folder.configure(settings);
        folder
    }

    /// Writes `proxy.toml`, with defaults for what `settings` leaves out.
    pub fn configure(&self, settings: &str) {
        let defaults = [
            ("listen", "127.0.0.1:0".into()),
            ("admin.listen", "127.0.0.1:0".into()),
            ("gateway.url", format!("ws://127.0.0.1:{}", self.gateway)),
            ("database.url", "sqlite:app.db".into()),
        ];
        let unset = defaults.iter().filter(|(key, _)| {
            !settings
                .lines()
                .any(|line| line.trim().starts_with(&format!("{key} =")))
        });
        self.write(
            "proxy.toml",
            unset
                .map(|(key, value)| format!("{key} = '{value}'\n"))
                .collect::<String>()
                + settings,
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub async fn sql(&self, sql: &str) {
        let options = SqliteConnectOptions::new()
            .filename(self.path("app.db"))
            .create_if_missing(true);
        let mut connection = options.connect().await.unwrap();
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        connection.close().await.unwrap();
    }

    /// `wrapper` is a command that runs the rest of its arguments.
    fn command(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut command = Command::new("env");
        command
            .args(wrapper)
            .arg(env!("CARGO_BIN_EXE_context-proxy"))
            .args(arguments);
        command
            .arg("--config")
            .arg(self.path("proxy.toml"))
            .kill_on_drop(true);
        command
    }

    /// Whether the command succeeded, and all that it printed.
    pub async fn run(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = self.command(&[], arguments);
        let output = soon(command.current_dir(self.folder.path()).output())
            .await
            .unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    pub async fn serve(&self) -> Proxy {
        self.serve_under(&[]).await
    }

    pub async fn serve_under(&self, wrapper: &[&str]) -> Proxy {
        self.serve_with(wrapper, &["serve"]).await
    }

    pub async fn serve_with(&self, wrapper: &[&str], arguments: &[&str]) -> Proxy {
        let mut child = self
            .command(wrapper, arguments)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut lines, (writer, log)) = (
            BufReader::new(child.stderr.take().unwrap()).lines(),
            watch::channel(Vec::new()),
        );
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.send_modify(|log| log.push(line));
            }
        });
        let mut proxy = Proxy {
            folder: self.clone(),
            child,
            log,
            seen: 0,
            addresses: Value::Null,
        };
        proxy.addresses = proxy.logs(r#""message":"listening""#).await;
        proxy.seen = 0;
        proxy
    }
}

pub struct Proxy {
    pub folder: Folder,
    child: Child,
    log: watch::Receiver<Vec<String>>,
    seen: usize,
    addresses: Value,
}

impl Proxy {
    /// `listener` is `listen`, `admin` or `broker`.
    pub fn address(&self, listener: &str) -> &str {
        self.addresses[listener].as_str().unwrap()
    }

    pub fn url(&self, listener: &str, path: &str) -> String {
        format!("http://{}{path}", self.address(listener))
    }

    pub fn port(&self) -> u16 {
        self.address("listen")
            .rsplit_once(':')
            .unwrap()
            .1
            .parse()
            .unwrap()
    }

    /// Waits for the next log line that holds `text`.
    pub async fn logs(&mut self, text: &str) -> Value {
        let seen = self.seen;
        let position = |log: &Vec<String>| log[seen..].iter().position(|line| line.contains(text));
        let found = soon(self.log.wait_for(|log| position(log).is_some()))
            .await
            .map(|log| log.clone());
        let log = found.unwrap_or_else(|_| {
            panic!("the proxy ended without logging {text:?}:\n{}", self.log())
        });
        self.seen += position(&log).unwrap() + 1;
        serde_json::from_str(&log[self.seen - 1]).unwrap()
    }

    pub fn log(&self) -> String {
        self.log.borrow().join("\n")
    }

    pub async fn metrics(&self) -> String {
        get(&self.url("admin", "/metrics"), &[]).await.body
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(
            Pid::from_raw(self.child.id().unwrap() as i32).unwrap(),
            signal,
        )
        .unwrap();
    }

    /// Returns the log line that says how it went.
    pub async fn reload(&mut self, settings: &str) -> Value {
        self.folder.configure(settings);
        self.signal(Signal::HUP);
        self.logs("reload").await
    }

    pub async fn exit(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }
}
