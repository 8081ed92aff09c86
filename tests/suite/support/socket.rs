//! WebSocket peers, on tungstenite, which shares no code with the proxy's frame layer.

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use super::{CALLER, Proxy, StandIn, Value, json, soon};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Socket {
    pub stream: WebSocketStream<Box<dyn Io>>,
    /// Every frame that `until` has read.
    pub received: Vec<Value>,
    requests: u32,
}

/// The parameters of a run, as the web app sends them.
pub fn agent(account: &str, message: &str) -> Value {
    json!({"message": message, "outboundHeaders": {CALLER: account}})
}

/// The same, in a conversation of the account's own.
pub fn in_thread(account: &str, message: &str) -> Value {
    let mut params = agent(account, message);
    params["sessionKey"] = format!("agent:main:{account}:t").into();
    params
}

impl Socket {
    pub fn new(stream: WebSocketStream<Box<dyn Io>>) -> Self {
        Self {
            stream,
            received: Vec::new(),
            requests: 0,
        }
    }

    pub async fn open(
        port: u16,
        path: &str,
        headers: &[(&'static str, &str)],
    ) -> tungstenite::Result<Self> {
        let tcp = TcpStream::connect(("127.0.0.1", port)).await?;
        tcp.set_nodelay(true)?;
        Self::over(tcp, &format!("ws://127.0.0.1:{port}{path}"), headers).await
    }

    pub async fn over(
        io: impl Io + 'static,
        url: &str,
        headers: &[(&'static str, &str)],
    ) -> tungstenite::Result<Self> {
        let mut request = url.into_client_request()?;
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        Ok(Self::new(
            soon(tokio_tungstenite::client_async(
                request,
                Box::new(io) as Box<dyn Io>,
            ))
            .await?
            .0,
        ))
    }

    pub async fn send(&mut self, message: impl Into<Message>) {
        self.stream.send(message.into()).await.unwrap();
    }

    /// Sends a request, and returns its id.
    pub async fn request(&mut self, method: &str, params: Value) -> String {
        self.requests += 1;
        let id = format!("r{}", self.requests);
        self.send(json!({"type": "req", "id": id, "method": method, "params": params}).to_string())
            .await;
        id
    }

    pub async fn answer(&mut self, id: &Value, payload: Value) {
        self.send(format!(
            r#"{{"type":"res","id":{id},"ok":true,"payload":{payload}}}"#
        ))
        .await;
    }

    pub async fn message(&mut self) -> Message {
        soon(self.stream.next())
            .await
            .expect("the socket is open")
            .unwrap()
    }

    pub async fn text(&mut self) -> String {
        self.message().await.to_text().unwrap().to_owned()
    }

    pub async fn json(&mut self) -> Value {
        serde_json::from_str(&self.text().await).unwrap_or_default()
    }

    /// The first frame that is wanted, whether it has come already or is still to come.
    pub async fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        while !self.received.iter().any(&is_wanted) {
            let message = self.message().await;
            assert!(
                !message.is_close(),
                "{message:?} after {:?}",
                self.received.last()
            );
            self.received
                .push(serde_json::from_str(message.to_text().unwrap()).unwrap_or_default());
        }
        self.received
            .iter()
            .find(|frame| is_wanted(frame))
            .unwrap()
            .clone()
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params).await;
        self.until(|frame| frame["id"] == id).await
    }

    /// The code of the close frame that must come next.
    pub async fn close_code(&mut self) -> u16 {
        match self.message().await {
            Message::Close(Some(frame)) => frame.code.into(),
            other => panic!("not a close frame: {other:?}"),
        }
    }
}

/// Both ends of one relayed socket.
pub struct Pair {
    pub client: Socket,
    pub gateway: Socket,
}

impl Pair {
    pub async fn open(proxy: &Proxy, gateway: &mut StandIn, path: &str) -> Self {
        let client = Socket::open(proxy.port(), path, &[]).await.unwrap();
        Self {
            client,
            gateway: gateway.socket().await.1,
        }
    }

    pub async fn connect(proxy: &Proxy, gateway: &mut StandIn) -> Self {
        Self::open(proxy, gateway, "/")
            .await
            .greet(json!({"protocol": 4}))
            .await
    }

    pub async fn greet(mut self, hello: Value) -> Self {
        let connect = self.forward("connect", json!({})).await.unwrap();
        self.answer(&connect, hello).await;
        self
    }

    /// The request as the gateway got it, or the error that the client got instead.
    pub async fn forward(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        let id = self.client.request(method, params).await;
        tokio::select! {
            request = self.gateway.json() => Ok(request),
            refusal = self.client.json() => {
                assert_eq!((&refusal["type"], &refusal["id"], &refusal["ok"]), (&json!("res"), &json!(id), &json!(false)));
                Err(refusal["error"].clone())
            }
        }
    }

    /// Answers a request, and returns the payload as the client got it.
    pub async fn answer(&mut self, request: &Value, payload: Value) -> Value {
        self.gateway.answer(&request["id"], payload).await;
        self.client.json().await["payload"].clone()
    }

    /// A whole `agent` run. Returns the message that the gateway got.
    pub async fn run(&mut self, params: Value) -> Result<String, Value> {
        let request = self.forward("agent", params).await?;
        self.answer(&request, json!({"status": "ok"})).await;
        Ok(request["params"]["message"].as_str().unwrap().to_owned())
    }

    pub async fn turn(&mut self, account: &str) -> Result<String, Value> {
        self.run(agent(account, "hi")).await
    }
}
