//! Starts each of the programs that are compared. Each has one thread for its sockets.

use std::path::Path;

use crate::common::daemon::{Daemon, free_port, tethered, wait_for_port};
use crate::common::{PROXY, usage};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Proxy,
    Nginx,
    Haproxy,
    Node,
}

pub const KINDS: [Kind; 4] = [Kind::Proxy, Kind::Nginx, Kind::Haproxy, Kind::Node];

impl Kind {
    pub fn name(self) -> &'static str {
        ["context-proxy", "nginx", "HAProxy", "Node"][self as usize]
    }

    pub fn enriches(self) -> bool {
        matches!(self, Self::Proxy | Self::Node)
    }
}

pub struct Stage<'a> {
    /// Holds `tls.pem`, a certificate with its key.
    pub folder: &'a Path,
    pub gateway: u16,
    pub database: &'a str,
}

pub struct Contender {
    pub port: u16,
    daemon: Daemon,
}

impl Contender {
    pub fn start(kind: Kind, stage: &Stage<'_>, is_tls: bool) -> Self {
        let Stage {
            folder,
            gateway,
            database,
        } = *stage;
        let (port, config, log) = (free_port(), folder.join("config"), folder.join("log"));
        let tls = |settings: &str| {
            if is_tls {
                settings.replace("PEM", folder.join("tls.pem").to_str().unwrap())
            } else {
                String::new()
            }
        };
        let (program, flags, settings): (_, &[&str], _) = match kind {
            Kind::Proxy => (
                PROXY.as_str(),
                &["serve", "--config"],
                format!(
                    "listen = '127.0.0.1:{port}'\nadmin.listen = '127.0.0.1:0'\ngateway.url = 'ws://127.0.0.1:{gateway}'\n\
                     database.url = '{database}'\n{}",
                    tls("tls = { cert = 'PEM', key = 'PEM' }")
                ),
            ),
            Kind::Nginx => (
                "nginx",
                &["-e", "stderr", "-p", ".", "-c"],
                format!(
                    "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 19000; }}
                     http {{ access_log off; client_body_temp_path .; proxy_temp_path .;
                       server {{ listen 127.0.0.1:{port} backlog=4096 {};
                         location / {{ proxy_pass http://127.0.0.1:{gateway}; proxy_http_version 1.1; proxy_read_timeout 1h;
                           proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }} }} }}",
                    tls("ssl; ssl_protocols TLSv1.3; ssl_certificate PEM; ssl_certificate_key PEM")
                ),
            ),
            Kind::Haproxy => (
                "haproxy",
                &["-db", "-f"],
                format!(
                    "global\n maxconn 9000\n nbthread 1\ndefaults\n mode http\n timeout connect 5s\n timeout client 1h\n \
                     timeout server 1h\nlisten relay\n bind 127.0.0.1:{port} {}\n server gateway 127.0.0.1:{gateway}\n",
                    tls("ssl crt PEM")
                ),
            ),
            Kind::Node => ("node", &[concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers/clients/baseline.mjs")], String::new()),
        };
        std::fs::write(&config, settings).unwrap();
        let mut command = tethered(program, "KILL");
        command.args(flags).current_dir(folder);
        match kind {
            Kind::Node => command.args([&port.to_string(), &gateway.to_string(), database]),
            _ => command.arg(&config),
        };
        let daemon = Daemon::start(&mut command, &log);
        wait_for_port(port, &log);
        Self { port, daemon }
    }

    pub fn cpu_micros(&self) -> f64 {
        usage::cpu_micros(self.daemon.pid())
    }

    pub fn peak_resident_kib(&self) -> f64 {
        usage::peak_resident_kib(self.daemon.pid())
    }

    pub fn resident_kib(&self) -> f64 {
        usage::resident_kib(self.daemon.pid())
    }
}
