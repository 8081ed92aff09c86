//! Starts the proxy before a real gateway.

use std::path::Path;

use crate::common::PROXY;
use crate::support::daemon::{Daemon, free_port, tethered, wait_for_port};

/// Returns the proxy's port.
pub fn serve(folder: &Path, gateway: u16, settings: &str) -> (u16, Daemon) {
    let port = free_port();
    let (config, log) = (folder.join(format!("{port}.toml")), folder.join("log"));
    let addresses = format!(
        "listen = '127.0.0.1:{port}'\nadmin.listen = '127.0.0.1:0'\ngateway.url = 'ws://127.0.0.1:{gateway}'\n"
    );
    std::fs::write(&config, addresses + settings).unwrap();
    let daemon = Daemon::start(
        tethered(&*PROXY, "KILL")
            .args(["serve", "--config"])
            .arg(config),
        &log,
    );
    wait_for_port(port, &log);
    (port, daemon)
}
