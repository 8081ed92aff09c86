//! Runs a peer for as long as its handle lives, even if the test process is killed.

use std::ffi::OsStr;
use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub struct Daemon(Child);

/// A command that runs `program` and stops it, by its id, when standard input closes.
pub fn tethered(program: impl AsRef<OsStr>, signal: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!("\"$@\" & read -r _; kill -{signal} $!; wait"),
            "sh",
        ])
        .arg(program);
    command
}

impl Daemon {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    /// The program's own process id.
    pub fn pid(&self) -> u32 {
        let children = format!("/proc/{0}/task/{0}/children", self.0.id());
        std::fs::read_to_string(children)
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

/// From below the range that the kernel hands out, so that nothing takes it before its peer starts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        (20_000 + (std::process::id() * 97 + TAKEN.fetch_add(10, Ordering::Relaxed)) % 12_000)
            as u16
    };
    std::iter::repeat_with(next)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn wait_until(log: &Path, mut is_ready: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_ready() {
        let log = || std::fs::read_to_string(log).unwrap_or_default();
        assert!(
            started.elapsed() < Duration::from_secs(240),
            "a peer did not start:\n{}",
            log()
        );
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn wait_for_port(port: u16, log: &Path) {
    wait_until(log, || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; `scripts/peers` installs it"));
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{out}\n{err}");
    out
}
