//! A server that does only what the test tells it to, and an HTTP client.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::socket::Io;
use super::{Socket, Value, json, soon};

type Chunks = mpsc::UnboundedReceiver<Bytes>;

pub struct StandIn {
    pub port: u16,
    sockets: mpsc::UnboundedReceiver<(Parts, Socket)>,
    pub requests: mpsc::UnboundedReceiver<Exchange>,
}

/// An HTTP request that waits for its response.
pub struct Exchange {
    pub head: Parts,
    pub body: Incoming,
    response: oneshot::Sender<Response<Chunks>>,
}

impl Exchange {
    fn is_probe(&self) -> bool {
        let length = self.head.headers.get("content-length");
        let path = self.head.uri.path();
        (path.starts_with("/v1/") || path == "/tools/invoke")
            && length.is_some_and(|length| length == "2")
    }

    /// Whether the proxy asks whose a stored conversation is.
    fn asks_for_owner(&self) -> bool {
        let query = self.head.uri.query().unwrap_or_default();
        self.head.uri.path().ends_with("/history") && ["limit=1", "limit=1000"].contains(&query)
    }

    pub async fn bytes(&mut self) -> Bytes {
        (&mut self.body).collect().await.unwrap().to_bytes()
    }

    pub async fn json(&mut self) -> Value {
        serde_json::from_slice(&self.bytes().await).unwrap_or_default()
    }

    /// The body ends when the sender is dropped.
    pub fn stream(self, status: u16, headers: &[(&str, &str)]) -> mpsc::UnboundedSender<Bytes> {
        let (sender, chunks) = mpsc::unbounded_channel();
        let response = headers
            .iter()
            .fold(Response::builder().status(status), |head, (name, value)| {
                head.header(*name, *value)
            });
        self.response.send(response.body(chunks).unwrap()).ok();
        sender
    }

    pub fn reply(self, status: u16, headers: &[(&str, &str)], body: impl ToString) {
        self.stream(status, headers)
            .send(body.to_string().into())
            .ok();
    }

    pub fn reply_json(self, status: u16, body: Value) {
        self.reply(status, &[("content-type", "application/json")], body);
    }
}

impl StandIn {
    pub async fn start() -> Self {
        Self::start_on(0, None).await
    }

    /// Upgrades are accepted, except on `/refused`, where the test answers.
    pub async fn start_on(port: u16, tls: Option<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let ((new_socket, sockets), (new_request, requests)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let stand_in = Self {
            port: listener.local_addr().unwrap().port(),
            sockets,
            requests,
        };
        let service =
            service_fn(move |request| handle(request, new_socket.clone(), new_request.clone()));
        let tls = tls.map(|tls| TlsAcceptor::from(Arc::new(tls)));
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                tcp.set_nodelay(true).ok();
                let (tls, service) = (tls.clone(), service.clone());
                tokio::spawn(async move {
                    let io: Box<dyn Io> = match tls {
                        Some(tls) => Box::new(tls.accept(tcp).await.ok()?),
                        None => Box::new(tcp),
                    };
                    hyper::server::conn::http1::Builder::new()
                        .max_headers(2000)
                        .serve_connection(TokioIo::new(io), service)
                        .with_upgrades()
                        .await
                        .ok()
                });
            }
        });
        stand_in
    }

    pub async fn socket(&mut self) -> (Parts, Socket) {
        soon(self.sockets.recv()).await.unwrap()
    }

    /// The next request but the proxy's own: each credential is admitted, and no conversation is stored.
    pub async fn request(&mut self) -> Exchange {
        loop {
            let exchange = self.any_request().await;
            if exchange.is_probe() {
                exchange.reply_json(400, "no message".into());
            } else if exchange.asks_for_owner() {
                exchange.reply_json(404, json!({"ok": false}));
            } else {
                return exchange;
            }
        }
    }

    pub async fn any_request(&mut self) -> Exchange {
        soon(self.requests.recv()).await.unwrap()
    }

    /// Runs `client`, which must cause no request but probes.
    pub async fn admitting<T>(&mut self, client: impl Future<Output = T>) -> T {
        tokio::select! {
            result = client => result,
            request = self.request() => panic!("the gateway was sent {}", request.head.uri),
        }
    }

    /// Runs `client` while refusing the credential of one probe, whose head is returned too.
    pub async fn refusing<T>(&mut self, client: impl Future<Output = T>) -> (T, Parts) {
        let server = async {
            let mut probe = self.any_request().await;
            assert_eq!(probe.bytes().await, "{}");
            let head = probe.head.clone();
            probe.reply_json(401, "the gateway's own".into());
            head
        };
        tokio::join!(client, server)
    }

    /// Runs `client` while answering one request with JSON. Returns its result, and that request.
    pub async fn during<T>(
        &mut self,
        client: impl Future<Output = T>,
        status: u16,
        reply: Value,
    ) -> (T, Parts, Value) {
        let server = async {
            let mut exchange = self.request().await;
            let (head, body) = (exchange.head.clone(), exchange.json().await);
            exchange.reply_json(status, reply);
            (head, body)
        };
        let (result, (head, body)) = tokio::join!(client, server);
        (result, head, body)
    }
}

async fn handle(
    mut request: Request<Incoming>,
    sockets: mpsc::UnboundedSender<(Parts, Socket)>,
    requests: mpsc::UnboundedSender<Exchange>,
) -> Result<
    Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>,
    oneshot::error::RecvError,
> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let response = match head
        .headers
        .get("sec-websocket-key")
        .filter(|_| head.uri.path() != "/refused")
    {
        Some(key) => {
            let accepted = Response::builder()
                .status(101)
                .header("connection", "upgrade")
                .header("upgrade", "websocket");
            let accepted =
                accepted.header("sec-websocket-accept", derive_accept_key(key.as_bytes()));
            tokio::spawn(async move {
                let io: Box<dyn Io> = Box::new(TokioIo::new(upgrade.await.ok()?));
                let config = WebSocketConfig::default().max_frame_size(None);
                sockets
                    .send((
                        head,
                        Socket::new(
                            WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await,
                        ),
                    ))
                    .ok()
            });
            accepted.body(mpsc::unbounded_channel().1).unwrap()
        }
        None if head.uri.path() == "/context-proxy/ready" => {
            let ready = Response::builder().header("x-context-proxy-ready", "true");
            ready.body(mpsc::unbounded_channel().1).unwrap()
        }
        None => {
            let (response, answered) = oneshot::channel();
            requests
                .send(Exchange {
                    head,
                    body,
                    response,
                })
                .ok();
            answered.await?
        }
    };
    let frames = |mut chunks: Chunks| {
        futures_util::stream::poll_fn(move |cx| {
            chunks
                .poll_recv(cx)
                .map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
        })
    };
    Ok(response.map(|chunks| StreamBody::new(frames(chunks))))
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body =
            String::from_utf8_lossy(&soon(body.collect()).await.unwrap().to_bytes()).into_owned();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        }
    }
}

pub async fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Response<Incoming> {
    let request = headers.iter().fold(
        Request::builder().method(method).uri(url),
        |head, (name, value)| head.header(*name, *value),
    );
    let client = Client::builder(TokioExecutor::new()).build_http();
    soon(client.request(request.body(Full::new(body.into())).unwrap()))
        .await
        .unwrap()
}

pub async fn get(url: &str, headers: &[(&str, &str)]) -> Answer {
    Answer::of(request("GET", url, headers, "").await).await
}

pub async fn post(url: &str, headers: &[(&str, &str)], body: impl ToString) -> Answer {
    Answer::of(request("POST", url, headers, body.to_string()).await).await
}
