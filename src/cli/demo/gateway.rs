//! A stand-in gateway whose agent replies with the message that it was given.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

pub async fn serve(listener: TcpListener) {
    while let Ok((tcp, _)) = listener.accept().await {
        tokio::spawn(converse(tcp));
    }
}

async fn converse(tcp: TcpStream) -> anyhow::Result<()> {
    let mut socket = tokio_tungstenite::accept_async(tcp).await?;
    let challenge =
        json!({"type": "event", "event": "connect.challenge", "payload": {"nonce": "demo"}});
    socket.send(challenge.to_string().into()).await?;
    while let Some(message) = socket.next().await {
        let Ok(request) = serde_json::from_slice::<Value>(&message?.into_data()) else {
            continue;
        };
        let payload = match request["method"].as_str() {
            Some("connect") => json!({"type": "hello-ok", "protocol": 4}),
            _ => {
                json!({"status": "ok", "result": {"payloads": [{"text": request["params"]["message"]}]}})
            }
        };
        let answer = json!({"type": "res", "id": request["id"], "ok": true, "payload": payload});
        socket.send(answer.to_string().into()).await?;
    }
    Ok(())
}
