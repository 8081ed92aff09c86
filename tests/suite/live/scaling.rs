//! Real gateways, each with its proxy, behind real HAProxy with the shipped settings.

use std::collections::HashSet;
use std::net::UdpSocket;

use regex::Regex;
use rustix::process::Signal;

use super::gateway::*;
use super::model::MODEL;
use crate::support::daemon::{Daemon, free_port, tethered, wait_for_port};
use crate::support::*;

const FIRST_WORDS: &str = "before the third gateway";

struct Balancer {
    port: u16,
    admin: u16,
    _daemon: Daemon,
}

impl Balancer {
    /// `map` is `accounts.map`. With a `name_server`, the second gateway is found through it.
    fn start(proxies: &[Proxy], map: &str, name_server: Option<&UdpSocket>) -> Self {
        let (port, admin) = (free_port(), free_port());
        let mut settings = include_str!("../../../deploy/scaled/haproxy.cfg").to_owned();
        if proxies.len() == 3 {
            let second =
                Regex::new(r"(?m)^    server openclaw-1 .*\n|^listen openclaw-1\n.*\n.*\n")
                    .unwrap();
            let with_third = |found: &regex::Captures<'_>| {
                let third = found[0]
                    .replace("openclaw-1", "openclaw-2")
                    .replace("id 2", "id 3");
                format!("{}{third}", &found[0])
            };
            settings = second.replace_all(&settings, with_third).into_owned();
        }
        let unasked = UdpSocket::bind("127.0.0.1:0").unwrap();
        let resolver = name_server.unwrap_or(&unasked).local_addr().unwrap();
        settings = settings
            .replace("bind :18700", &format!("bind 127.0.0.1:{port}"))
            .replace("bind :18701", &format!("bind 127.0.0.1:{admin}"))
            .replace("abns@", &format!("abns@{port}-"))
            .replace("parse-resolv-conf", &format!("nameserver own {resolver}"))
            .replace("init-addr libc,none", "init-addr none")
            .replace("maxconn 20000", "maxconn 100");
        for (number, proxy) in proxies.iter().enumerate() {
            let name = format!("openclaw-{number}.context-proxy.openclaw.svc.cluster.local");
            let host = if name_server.is_some() && number == 1 {
                &name
            } else {
                "127.0.0.1"
            };
            assert_has(&settings, &format!("{name}:18700"));
            settings = settings.replace(
                &format!("{name}:18700"),
                &format!("{host}:{}", proxy.port()),
            );
        }
        let folder = &proxies[0].folder;
        folder.write("haproxy.cfg", settings);
        folder.write(
            "accounts.map",
            include_str!("../../../deploy/scaled/accounts.map").to_owned() + map,
        );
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

    /// One turn over HTTP, which returns its status.
    async fn say(&self, account: &str, text: &str) -> u16 {
        let bearer = format!("Bearer {TOKEN}");
        let headers = [
            ("authorization", &*bearer),
            (CALLER, account),
            ("x-openclaw-session-key", "agent:main:chat"),
        ];
        let body = json!({"model": "openclaw", "messages": [{"role": "user", "content": text}]});
        let url = format!("http://127.0.0.1:{}/v1/chat/completions", self.port);
        post(&url, &headers, body).await.status
    }

    async fn remembers(&self, account: &str) -> bool {
        let marker = unique();
        assert_eq!(self.say(account, &marker).await, 200);
        MODEL.asked(&marker).await.to_string().contains(FIRST_WORDS)
    }

    async fn retries(&self) -> u32 {
        let metrics = get(&format!("http://127.0.0.1:{}/metrics", self.admin), &[])
            .await
            .body;
        let counter =
            Regex::new(r#"backend_retry_warnings_total\{proxy="openclaw-\d"\} (\d+)"#).unwrap();
        counter
            .captures_iter(&metrics)
            .map(|found| found[1].parse::<u32>().unwrap())
            .sum()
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
    let balancer = Balancer::start(&proxies, "", None);
    let unnamed = get(&format!("http://127.0.0.1:{}/", balancer.port), &[]).await;
    assert_eq!(unnamed.status, 400);
    let url = format!("http://127.0.0.1:{}/tools/invoke", balancer.port);
    let preflight = Answer::of(request("OPTIONS", &url, &[], "").await).await;
    assert_eq!(preflight.status, 405, "it reaches a gateway");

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

/// Answers every DNS question for an IPv4 address with 127.0.0.1, and any other with no record.
fn resolve_to_loopback(name_server: &UdpSocket) {
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
    let mut packet = [0; 512];
    while let Ok((_, asker)) = name_server.recv_from(&mut packet) {
        let end = 12 + packet[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
        let is_for_ipv4 = packet[end - 3] == 1;
        let counts = [0x81, 0x80, 0, 1, 0, is_for_ipv4.into(), 0, 0, 0, 0];
        let answer: &[u8] = if is_for_ipv4 { &ANSWER } else { &[] };
        let reply = [&packet[..2], &counts, &packet[12..end], answer].concat();
        name_server.send_to(&reply, asker).unwrap();
    }
}

#[tokio::test]
async fn no_account_moves_while_a_name_does_not_resolve_or_when_a_third_gateway_is_added() {
    let gateways =
        [0, 1, 2].map(|number| Gateway::start(&format!("scaled-{number}"), 3, json!({})));
    let accounts: Vec<_> = (0..20).map(|number| format!("Customer-{number}")).collect();
    let lookup = "database.query = 'SELECT $1 AS account_id'\ntiers = [{ name = 'customer' }]";
    let mut proxies = Vec::new();
    for gateway in &gateways {
        proxies.push(Folder::new(gateway.port, lookup).await.serve().await);
    }

    let name_server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let balancer = Balancer::start(&proxies[..2], "", Some(&name_server));
    let mut waiting = Vec::new();
    for account in &accounts {
        match balancer.say(account, FIRST_WORDS).await {
            503 => waiting.push(account),
            status => assert_eq!(status, 200),
        }
    }
    assert!((1..accounts.len()).contains(&waiting.len()), "{waiting:?}");
    std::thread::spawn(move || resolve_to_loopback(&name_server));
    for account in waiting {
        eventually(async || balancer.say(account, FIRST_WORDS).await == 200).await;
    }

    let mut map = String::new();
    for (number, proxy) in proxies[..2].iter().enumerate() {
        let (is_ok, listed) = proxy
            .folder
            .run(&["accounts", "--gateway-token", TOKEN])
            .await;
        assert!(is_ok, "{listed}");
        map.extend(
            listed
                .lines()
                .map(|account| format!("{} openclaw-{number}\n", account.to_lowercase())),
        );
    }
    assert_eq!(map.lines().count(), accounts.len(), "{map}");
    let with_map = Balancer::start(&proxies, &map, None);
    let without_map = Balancer::start(&proxies, "", None);
    let mut would_have_moved = 0;
    for account in &accounts {
        assert!(with_map.remembers(account).await, "{account}");
        would_have_moved += usize::from(!without_map.remembers(account).await);
    }
    assert!(would_have_moved > 0);
}
