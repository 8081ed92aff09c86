//! The relay between in-memory streams, on a clock that moves only when every task is waiting.

use std::task::Waker;

use proxy_core::protocol::headers::Headers;
use proxy_core::websocket::{self, Opcode, Reader, Sender};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::sleep;

use super::*;
use crate::config::tests::config;
use crate::enrich::Enricher;
use crate::proxy::Shutdown;
use crate::state::State;

const KIB: usize = 1024;

struct End {
    stream: DuplexStream,
    role: Sender,
    reader: Reader,
}

fn frame(role: Sender, opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    websocket::write(&mut wire, role, opcode, payload);
    wire
}

impl End {
    async fn send(&mut self, opcode: Opcode, payload: impl AsRef<[u8]>) {
        self.write(&frame(self.role, opcode, payload.as_ref()))
            .await;
    }

    async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    async fn receive(&mut self) -> String {
        loop {
            if let Some(message) = self.reader.next(usize::MAX).unwrap() {
                return String::from_utf8_lossy(&message.payload).into_owned();
            }
            let mut chunk = Vec::with_capacity(64 * KIB);
            assert_ne!(self.stream.read_buf(&mut chunk).await.unwrap(), 0);
            self.reader.feed(&chunk);
        }
    }
}

fn proxy(settings: &str) -> Arc<Proxy> {
    let config = Arc::new(config(settings).unwrap());
    let enricher = Enricher::new(config.clone(), Arc::default()).unwrap();
    let state = State::new(config, enricher).unwrap().into_live();
    Proxy::new(state, Arc::default(), Shutdown::default()).into()
}

/// A relay that has not been started, with the client's end and the gateway's.
fn relay(proxy: &Arc<Proxy>, capacity: usize) -> (Box<Relay<DuplexStream>>, End, End) {
    let (client, near_client) = duplex(capacity);
    let (gateway, near_gateway) = duplex(capacity);
    let relay = Relay::new(
        proxy.clone(),
        1,
        Side::new(near_client, Peer::Client, &[]),
        Side::new(near_gateway, Peer::Gateway, &[]),
        PathKind::Gateway(Headers::default()),
    );
    let end = |stream, role, other| End {
        stream,
        role,
        reader: Reader::new(other),
    };
    (
        relay,
        end(client, Sender::Client, Sender::Server),
        end(gateway, Sender::Server, Sender::Client),
    )
}

async fn connected(proxy: &Arc<Proxy>) -> (End, End) {
    let (relay, mut client, mut gateway) = relay(proxy, 64 * KIB);
    tokio::spawn(relay.run());
    client
        .send(Opcode::Text, r#"{"id":"1","method":"connect"}"#)
        .await;
    gateway.receive().await;
    gateway
        .send(Opcode::Text, r#"{"type":"res","id":"1","ok":true}"#)
        .await;
    client.receive().await;
    (client, gateway)
}

fn request(size: usize) -> String {
    format!(r#"{{"method":"x","params":"{}"}}"#, "a".repeat(size))
}

/// Lets everything happen that can happen within a second.
async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

#[track_caller]
fn assert_ended(proxy: &Proxy, side: &str, reason: &str) {
    let metrics = proxy.telemetry.metrics.render();
    let sample = format!(r#"sockets_ended_total{{side="{side}",reason="{reason}"}} 1"#);
    assert!(metrics.contains(&sample), "{sample} is not in {metrics}");
}

#[tokio::test(start_paused = true)]
async fn each_way_of_ending_is_counted_with_its_side() {
    let proxy = proxy("");
    let (mut client, mut gateway) = connected(&proxy).await;
    client.send(Opcode::Close, []).await;
    gateway.receive().await;
    gateway.send(Opcode::Close, []).await;
    client.receive().await;
    assert_ended(&proxy, "client", "closed");

    let (mut client, _gateway) = connected(&proxy).await;
    client.send(Opcode::Close, []).await;
    assert!(
        client
            .receive()
            .await
            .contains("did not answer a close frame")
    );
    assert_ended(&proxy, "gateway", "close_unanswered");

    let (mut client, gateway) = connected(&proxy).await;
    drop(gateway);
    assert!(client.receive().await.contains("dropped the connection"));
    assert_ended(&proxy, "gateway", "dropped");

    let (mut client, _gateway) = connected(&proxy).await;
    client.send(Opcode::Text, [0xff]).await;
    assert!(client.receive().await.contains("not UTF-8"));
    assert_ended(&proxy, "client", "violation");

    let (relay, mut client, _gateway) = relay(&proxy, KIB);
    tokio::spawn(relay.run());
    assert!(client.receive().await.contains("limits.handshake"));
    assert_ended(&proxy, "client", "slow_handshake");
}

#[derive(Default)]
struct Woken(tokio::sync::Notify);

impl std::task::Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[tokio::test(start_paused = true)]
async fn a_socket_with_a_thousand_messages_waiting_gives_way_after_a_few() {
    let proxy = proxy("");
    let (mut relay, mut client, mut gateway) = relay(&proxy, 32 * KIB * KIB);
    let (session, state) = (&mut relay.link.session, relay.proxy.state.load());
    let connect = r#"{"id":"0","method":"connect"}"#.into();
    let (call, _) =
        proxy_core::protocol::socket::read(connect, session.socket(), &state.config.requests, 0);
    session.note_request();
    session.note_processed(call, Some(Default::default()));
    assert!(
        session.note_reply(
            &proxy_core::protocol::reply::read(
                br#"{"type":"res","id":"0","ok":true}"#,
                &Default::default()
            )
            .unwrap(),
            &proxy,
            &state
        )
    );
    client
        .write(&frame(Sender::Client, Opcode::Text, request(10 * KIB).as_bytes()).repeat(1000))
        .await;
    gateway
        .write(&frame(Sender::Server, Opcode::Text, b"{}").repeat(100_000))
        .await;

    let woken = Arc::new(Woken::default());
    let polled = relay.poll(&mut Context::from_waker(&Waker::from(woken.clone())));
    assert!(polled.is_pending());
    timeout(DRAIN_TICK, woken.0.notified()).await.unwrap();
    let mut passed = vec![0; KIB * KIB];
    assert!((1..=64 * KIB).contains(&gateway.stream.read(&mut passed).await.unwrap()));
    assert!((1..=KIB).contains(&client.stream.read(&mut passed).await.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn past_the_budget_a_large_message_waits_and_small_ones_carry_on() {
    let proxy = proxy("limits.buffered_bytes = 1048576");
    let large = request(600 * KIB);
    let wire = frame(Sender::Client, Opcode::Text, large.as_bytes());
    let (mut slow, _slows_gateway) = connected(&proxy).await;
    slow.write(&wire[..100]).await;
    settle().await;

    let (mut waiting, mut gateway) = connected(&proxy).await;
    let sending = tokio::spawn(async move {
        waiting.write(&wire).await;
        waiting
    });
    let (mut small, mut smalls_gateway) = connected(&proxy).await;
    small.send(Opcode::Text, request(KIB)).await;
    assert_eq!(smalls_gateway.receive().await, request(KIB));
    settle().await;
    assert!(!sending.is_finished());

    assert!(slow.receive().await.contains("limits.upload"));
    assert_eq!(gateway.receive().await, large);
    settle().await;
    assert_eq!(proxy.telemetry.metrics.buffered_bytes.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_no_refusal_is_not_read_either() {
    let proxy = proxy("");
    let (mut client, _gateway) = connected(&proxy).await;
    let refused = format!(r#"{{"id":"{}","method":1}}"#, "i".repeat(256 * KIB));
    client.send(Opcode::Text, &refused).await;
    let second = timeout(Duration::from_secs(60), client.send(Opcode::Text, &refused));
    assert!(second.await.is_err());
    assert_eq!(
        proxy.telemetry.metrics.buffered_bytes.get(),
        refused.len() as i64
    );
}

/// A relay on the path of a built-in socket, before either side has spoken.
fn undecided(proxy: &Arc<Proxy>) -> (End, End) {
    let (mut relay, client, gateway) = relay(proxy, 64 * KIB);
    relay.link.session = Session::new(
        1,
        PathKind::BuiltIn(Headers::default()),
        &config("").unwrap(),
    );
    tokio::spawn(relay.run());
    (client, gateway)
}

#[tokio::test(start_paused = true)]
async fn a_built_in_socket_outlasts_the_handshake_whoever_speaks_first() {
    let proxy = proxy("");
    let (mut client, mut gateway) = undecided(&proxy);
    sleep(Duration::from_secs(60)).await;
    client.send(Opcode::Binary, r#"{"ok":true}"#).await;
    assert_eq!(gateway.receive().await, r#"{"ok":true}"#);
    gateway.send(Opcode::Binary, "RFB 003.008\n").await;
    assert_eq!(client.receive().await, "RFB 003.008\n");

    sleep(Duration::from_secs(60)).await;
    let tunnelled = r#"{"method":"agent","params":"<user-context>"}"#;
    client.send(Opcode::Binary, tunnelled).await;
    assert_eq!(gateway.receive().await, tunnelled);
}

#[tokio::test(start_paused = true)]
async fn a_built_in_path_is_guarded_once_either_side_speaks_the_gateways_protocol() {
    let proxy = proxy("");
    let forged = r#"{"id":"1","m\u0065thod":"connect","params":"a<user-context/>"}"#;
    let (mut client, mut gateway) = undecided(&proxy);
    client.send(Opcode::Binary, forged).await;
    assert_eq!(
        gateway.receive().await,
        forged.replace("<user-context/>", "")
    );

    let (mut client, mut gateway) = undecided(&proxy);
    gateway
        .send(
            Opcode::Text,
            r#"{"type":"event","event":"connect.challenge"}"#,
        )
        .await;
    client.receive().await;
    client.send(Opcode::Text, "not JSON").await;
    assert!(client.receive().await.contains("not valid JSON"));
    assert!(client.receive().await.contains("limits.handshake"));
}

#[tokio::test(start_paused = true)]
async fn a_message_in_fragments_takes_room_for_the_largest_only_once_it_is_huge() {
    let proxy = proxy("");
    let (mut client, mut gateway) = connected(&proxy).await;
    let message = request(2000 * KIB);
    let pieces = [
        (0x01, &message[..128 * KIB], KIB * KIB),
        (0x00, &message[128 * KIB..1500 * KIB], 25 * KIB * KIB),
        (0x80, &message[1500 * KIB..], message.len()),
    ];
    for (first_byte, piece, held) in pieces {
        let mut wire = frame(Sender::Client, Opcode::Text, piece.as_bytes());
        wire[0] = first_byte;
        client.write(&wire).await;
        let gauge = &proxy.telemetry.metrics.buffered_bytes;
        while gauge.get() != held as i64 {
            yield_now().await;
        }
    }
    assert_eq!(gateway.receive().await, message);
}

/// Past either, the allocator's next size costs each idle socket 64 or 128 bytes more.
#[tokio::test]
async fn a_relay_and_its_task_stay_small() {
    assert!(size_of::<Relay<crate::stream::Stream>>() <= 448);
    let (relay, ..) = relay(&proxy(""), KIB);
    assert!(size_of_val(&relay.run()) <= 144);
}
