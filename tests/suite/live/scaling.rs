//! Two real gateways, each with its proxy, behind real HAProxy with the shipped settings.

use std::collections::HashSet;

use regex::Regex;
use rustix::process::Signal;

use super::gateway::*;
use super::model::MODEL;
use crate::support::daemon::{Daemon, free_port, tethered, wait_for_port};
use crate::support::*;

struct Balancer {
    port: u16,
    admin: u16,
    _daemon: Daemon,
}

impl Balancer {
    fn start(proxies: &[Proxy]) -> Self {
        let (port, admin) = (free_port(), free_port());
        let mut settings = include_str!("../../../deploy/scaled/haproxy.cfg")
            .replace("bind :18700", &format!("bind 127.0.0.1:{port}"))
            .replace("bind :18701", &format!("bind 127.0.0.1:{admin}"))
            .replace("parse-resolv-conf", "nameserver unused 127.0.0.1:1")
            .replace("maxconn 10000", "maxconn 100");
        for (number, proxy) in proxies.iter().enumerate() {
            let pod = format!("openclaw-{number}.context-proxy.openclaw.svc.cluster.local:18700");
            assert_has(&settings, &pod);
            settings = settings.replace(&pod, proxy.address("listen"));
        }
        let folder = &proxies[0].folder;
        folder.write("haproxy.cfg", settings);
        let mut command = tethered("haproxy", "KILL");
        command.args(["-db", "-f"]).arg(folder.path("haproxy.cfg"));
        let log = folder.path("haproxy.log");
        let daemon = Daemon::start(&mut command, &log);
        wait_for_port(admin, &log);
        Self {
            port,
            admin,
            _daemon: daemon,
        }
    }

    async fn retries(&self) -> u32 {
        let metrics = get(&format!("http://127.0.0.1:{}/metrics", self.admin), &[])
            .await
            .body;
        let counter =
            Regex::new(r#"backend_retry_warnings_total\{proxy="gateways"\} (\d+)"#).unwrap();
        counter.captures(&metrics).unwrap()[1].parse().unwrap()
    }
}

struct User {
    account: &'static str,
    session: String,
    said: Vec<String>,
    /// The two gateways are of different releases, so a socket's protocol tells which it reached.
    protocols: HashSet<u64>,
}

impl User {
    async fn talk_on_both_transports(&mut self, port: u16) {
        let marker = unique();
        let bearer = format!("Bearer {TOKEN}");
        let headers = [
            ("authorization", &*bearer),
            (CALLER, self.account),
            ("x-openclaw-session-key", &self.session),
        ];
        let body = json!({"model": "openclaw", "messages": [{"role": "user", "content": marker}]});
        let url = format!("http://127.0.0.1:{port}/v1/chat/completions");
        assert_has(post(&url, &headers, body).await.body, "mock reply");
        self.assert_remembered(marker).await;

        let mut socket = Socket::open(port, "/", &[(CALLER, self.account)])
            .await
            .unwrap();
        socket
            .until(|frame| frame["event"] == "connect.challenge")
            .await;
        let mut connect = NEWER.connect_params();
        connect["minProtocol"] = 3.into();
        let hello = socket.call("connect", connect).await;
        self.protocols
            .insert(hello["payload"]["protocol"].as_u64().unwrap());
        let marker = unique();
        say(&mut socket, "agent", &self.session, &marker).await;
        self.assert_remembered(marker).await;
    }

    async fn assert_remembered(&mut self, marker: String) {
        let asked = MODEL.asked(&marker).await["messages"].to_string();
        assert_has(&asked, &format!("user_id: {}", self.account));
        self.said
            .iter()
            .for_each(|earlier| assert_has(&asked, earlier));
        self.said.push(marker);
    }
}

#[tokio::test]
async fn each_account_keeps_its_history_on_both_transports_and_while_proxies_are_replaced() {
    let mut proxies = Vec::new();
    for gateway in [&*NEWER, &*OLDER] {
        let settings = format!("listen = '127.0.0.1:{}'\n{STOCK}", free_port());
        proxies.push(Folder::new(gateway.port, &settings).await.serve().await);
    }
    let balancer = Balancer::start(&proxies);
    let unnamed = get(&format!("http://127.0.0.1:{}/", balancer.port), &[]).await;
    assert_eq!(unnamed.status, 400);

    let mut users = [NEW, ACTIVE, ESTABLISHED, FOUNDER].map(|account| User {
        account,
        session: session(account),
        said: Vec::new(),
        protocols: HashSet::new(),
    });
    let mut everyone_talks = async || {
        for user in &mut users {
            user.talk_on_both_transports(balancer.port).await;
        }
    };
    everyone_talks().await;
    for proxy in &mut proxies {
        proxy.signal(Signal::TERM);
        assert!(proxy.exit().await.success());
        let before = balancer.retries().await;
        // The new process starts only once somebody has found the old one gone.
        let replacing = async {
            eventually(async || balancer.retries().await > before).await;
            proxy.folder.serve().await
        };
        *proxy = tokio::join!(everyone_talks(), replacing).1;
    }

    assert!(users.iter().all(|user| user.protocols.len() == 1));
    let used: HashSet<_> = users.iter().flat_map(|user| &user.protocols).collect();
    assert_eq!(used.len(), 2);
}
