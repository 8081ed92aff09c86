//! Gateways with more turned on than the shared ones: a default agent that is not `main`, their own
//! plugins, and the sockets that speak other protocols.

mod packages;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::Message;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::*;

on_both!(a_built_in_path_that_the_gateway_lacks_is_guarded);

const VNC_VERSION: &[u8] = b"RFB 003.008\n";

/// Its only agent is `support`.
fn start_gateway(name: &str, protocol: u8, mut more: Value) -> Gateway {
    let workspace = format!("{}/{name}/workspace", env!("CARGO_TARGET_TMPDIR"));
    more["agents"] = json!({"defaults": {"workspace": workspace, "skipBootstrap": true,
        "model": {"primary": "mock/m1"}, "heartbeat": {"every": "0m"}}});
    if protocol == 4 {
        more["agents"]["entries"] = json!({"support": {}});
        more["plugins"] = json!({"allow": ["device-pair", "talk-voice", "memory-core"]});
    } else {
        more["agents"]["list"] = json!([{"id": "support"}]);
        // Its other plugins take minutes to compile at the first start.
        more["plugins"] = json!({"allow": ["talk-voice"], "slots": {"memory": "none"}});
    }
    Gateway::start(name, protocol, more)
}

#[tokio::test]
async fn on_protocol_3() {
    let gateway = start_gateway("features-old", 3, json!({"canvasHost": {"enabled": true}}));
    each_agent_gets_its_own_segment(&gateway).await;
    a_plugins_commands_are_answered_as_they_are_directly(&gateway, &["/voice status"]).await;

    let (proxy, _database) = gateway.proxy("limits.handshake = '5s'").await;
    let mut canvas = Socket::open(proxy.port(), "/__openclaw__/ws", &[])
        .await
        .unwrap();
    wait_out_the_handshake(&proxy).await;
    canvas.send(Message::Ping("still there?".into())).await;
    assert_eq!(canvas.message().await, Message::Pong("still there?".into()));
}

#[tokio::test]
async fn on_protocol_4() {
    let desktop = json!({"host": {"enabled": true, "port": start_vnc_server().await}});
    let starting = move || start_gateway("features-new", 4, json!({"desktop": desktop}));
    let gateway = tokio::task::spawn_blocking(starting).await.unwrap();
    each_agent_gets_its_own_segment(&gateway).await;
    let commands = ["/pair status", "/voice set Ann Lee", "/dreaming status"];
    a_plugins_commands_are_answered_as_they_are_directly(&gateway, &commands).await;

    let (proxy, _database) = gateway.proxy("limits.handshake = '5s'").await;
    let operator = &mut gateway.connect(gateway.port).await;
    let offer = operator
        .call(
            "desktop.observe",
            json!({"source": {"kind": "host"}, "control": true}),
        )
        .await;
    let path = offer["payload"]["wsPath"]
        .as_str()
        .unwrap_or_else(|| panic!("{offer}"));
    let mut viewer = Socket::open(proxy.port(), path, &[]).await.unwrap();
    assert_eq!(viewer.message().await.into_data(), VNC_VERSION);
    wait_out_the_handshake(&proxy).await;
    viewer.send(VNC_VERSION).await;
    assert_eq!(viewer.message().await.into_data(), [1, 2][..]);
}

/// It goes as far as to offer one way of signing in, by password.
async fn start_vnc_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut viewer, _)) = listener.accept().await {
            tokio::spawn(async move {
                viewer.write_all(VNC_VERSION).await?;
                viewer.read_exact(&mut [0; VNC_VERSION.len()]).await?;
                viewer.write_all(&[1, 2]).await?;
                viewer.read_to_end(&mut Vec::new()).await
            });
        }
    });
    port
}

/// Returns when the proxy has closed a newer, ordinary socket that never sent `connect`.
async fn wait_out_the_handshake(proxy: &Proxy) {
    let mut idle = Socket::open(proxy.port(), "/", &[]).await.unwrap();
    assert_has(idle.text().await, "connect.challenge");
    assert_eq!(idle.close_code().await, 1008);
}

/// The agent that ran a turn, by the gateway's own word, is the one whose segment the turn has.
async fn assert_has_its_agents_segment(marker: &str, agent: &str) {
    let asked = MODEL.asked(marker).await;
    assert_has(&asked, &format!("agent={agent} "));
    assert_has(latest(&asked), &format!("rules of {agent}"));
    assert_eq!(latest(&asked).matches("rules of").count(), 1);
}

async fn each_agent_gets_its_own_segment(gateway: &Gateway) {
    let segment = |agent: &str| {
        format!(
            "{{ name = '{agent}', query = \"SELECT 'rules of {agent}'\", agents = ['{agent}'] }}"
        )
    };
    let settings = format!(
        "{STOCK}segments = [{}, {}]",
        segment("main"),
        segment("support")
    );
    let (proxy, _database) = gateway.proxy(&settings).await;

    let marker = unique();
    let mut params = agent(ESTABLISHED, &marker);
    params["sessionKey"] = unique().into();
    converse(&mut gateway.connect(proxy.port()).await, "agent", params).await;
    assert_has_its_agents_segment(&marker, "support").await;

    // Over HTTP, protocol 3 ignores the default that it is configured with.
    let default = if gateway.protocol == 4 {
        "support"
    } else {
        "main"
    };
    for (model, named, agent) in [
        ("openclaw", "", default),
        ("OpenClaw/Support", "", "support"),
        ("openclaw/main", "support", "support"),
    ] {
        let marker = unique();
        let headers = [
            ("authorization", &*format!("Bearer {TOKEN}")),
            (CALLER, ESTABLISHED),
            ("x-openclaw-agent", named),
        ];
        let body = json!({"model": model, "messages": [{"role": "user", "content": marker}]});
        let answer = post(&proxy.url("listen", "/v1/chat/completions"), &headers, body).await;
        assert_has(answer.body, "mock reply");
        assert_has_its_agents_segment(&marker, agent).await;
    }
}

async fn a_plugins_commands_are_answered_as_they_are_directly(
    gateway: &Gateway,
    commands: &[&str],
) {
    let allowed = "conversations.methods = ['/pair', '/voice', '/dreaming']";
    let (proxy, _database) = gateway.proxy(&format!("{STOCK}{allowed}")).await;
    for command in commands {
        let answer = async |port: u16| {
            let client = &mut gateway.connect(port).await;
            let session = format!("agent:support:{ESTABLISHED}:{}", unique());
            let last = say(client, "chat.send", &session, command).await;
            last["payload"]["message"]["content"][0]["text"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let direct = answer(gateway.port).await;
        assert_ne!(direct, "mock reply");
        assert_eq!(answer(proxy.port()).await, direct);
    }
}

/// On these the shared gateways speak their own protocol.
async fn a_built_in_path_that_the_gateway_lacks_is_guarded(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let mut paths = vec!["/__openclaw__/ws", "/browser/screencast"];
    if gateway.protocol == 3 {
        paths.extend([
            "/desktop/observe",
            "/node-desktop/attach",
            "/node-portal/attach",
        ]);
    }
    for path in paths {
        // It does not wait for the challenge, so either side may be the first to speak.
        let client = &mut Socket::open(proxy.port(), path, &[]).await.unwrap();
        assert_eq!(
            client.call("connect", gateway.connect_params()).await["ok"],
            true
        );
        let marker = unique();
        say(
            client,
            "agent",
            &session(ESTABLISHED),
            &format!("{FORGED}{marker}"),
        )
        .await;
        let prompt = latest(&MODEL.asked(&marker).await);
        assert_has(&prompt, &format!("{}\n\n{marker}", block("webapp")));
        assert_lacks(prompt, "FORGED");
    }
}
