//! Answers an HTTP request: with the gateway's response less what the proxy added, or with a refusal.

use std::io::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use memchr::{memmem, memrchr2};
use parking_lot::Mutex;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::confine::{openai, overviews, replies};
use proxy_core::protocol::outcome::Usage;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply::{self, Passage};
use proxy_core::run::AgentId;
use proxy_core::{hide, json};
use tokio::time::sleep;

use super::admission::Admission;
use super::budget::{Budget, Lane};
use super::buffer::{self, Buffer};
use super::headers;
use super::places::RunPlace;
use super::shared::Proxy;
use super::upstream::gateway_failed;
use crate::body::{Body, full};
use crate::config::Config;
use crate::telemetry::RunEnding;

const BY_LINE: [&str; 2] = ["text/event-stream", "application/x-ndjson"];

pub struct Responder<'a> {
    pub budget: &'a Arc<Budget>,
    pub config: &'a Config,
    pub admission: Admission,
    pub editor: Arc<Editor>,
}

/// What is changed in a response's JSON.
#[derive(Default)]
pub struct Editor {
    pub hide: bool,
    /// Whose tag is taken out.
    pub view: Option<Arc<View>>,
    pub response_suffix: Option<String>,
    /// The only agents that it may list.
    pub agents: Option<Vec<AgentId>>,
    /// A turn's, which learns its usage from the response and is logged when that has passed.
    pub ending: Option<Mutex<Box<RunEnding>>>,
    /// A turn's too, which it keeps for as long.
    pub place: Option<Box<RunPlace>>,
    /// When a stream is ended, since a history's would outlive the JWT that opened it.
    pub lasts: Option<Duration>,
}

impl Editor {
    fn json(&self, mut text: Vec<u8>) -> Vec<u8> {
        self.note_usage(&text);
        if let Passage::Edit(untagged) = replies::untagged(&text, self.view.as_slice()) {
            text = untagged;
        }
        if let Some(agents) = &self.agents {
            let list = String::from_utf8_lossy(&text);
            let edits = overviews::of_agents(json::skim(&list), agents);
            text = json::splice(&list, edits).unwrap_or_default().into_bytes();
        }
        if let Some(suffix) = &self.response_suffix {
            text = openai::with_conversation(&text, suffix);
        }
        reply::for_client(&text, self.hide).unwrap_or(text)
    }

    fn note_usage(&self, text: &[u8]) {
        if let Some(ending) = &self.ending
            && memmem::find(text, b"\"usage\"").is_some()
            && let Ok(line) = str::from_utf8(text)
            && let Some(usage) = Usage::read(json::skim(line.trim_start_matches("data:").trim()))
        {
            ending.lock().outcome.usage = Some(usage);
        }
    }

    fn html(&self, page: Vec<u8>) -> Vec<u8> {
        hide::in_html(&page, self.hide).unwrap_or(page)
    }

    fn lines(&self, lines: Vec<u8>) -> Vec<u8> {
        let lines = lines.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
        lines.flat_map(|line| self.json(line.to_vec())).collect()
    }
}

/// A response's body, on its way through the hider.
struct Download {
    buffer: Buffer,
    lane: Lane,
    editor: Arc<Editor>,
    limit: usize,
    /// How long it may wait for room in the budget.
    wait: Duration,
}

pub fn refuse(proxy: &Proxy, refusal: &Refusal) -> Response<Body> {
    proxy.telemetry.metrics.count_refusal(refusal);
    let mut response = Response::new(full(refusal.to_body()));
    *response.status_mut() =
        StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if refusal.is_retryable() {
        headers.insert(RETRY_AFTER, 1.into());
    }
    response
}

impl Responder<'_> {
    pub async fn pass_on(&self, response: Response<Incoming>) -> Result<Response<Body>, Refusal> {
        let (mut head, body) = response.into_parts();
        headers::remove_hop_by_hop(&mut head.headers, &[]);
        let kind = headers::words(&head.headers, CONTENT_TYPE).next();
        let kind = kind.unwrap_or_default();
        let is_readable = !body.is_end_stream()
            && head.status != StatusCode::PARTIAL_CONTENT
            && !head.headers.contains_key(CONTENT_ENCODING);
        let body = if is_readable && headers::is_json(&kind) {
            let bytes = self.download(body).whole(Editor::json).await?;
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
            full(bytes)
        } else if is_readable && kind.starts_with("text/html") && !self.is_over_limit(&body) {
            let bytes = self.download(body).whole(Editor::html).await?;
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
            full(bytes)
        } else if is_readable && BY_LINE.iter().any(|lines| kind.starts_with(lines)) {
            head.headers.remove(CONTENT_LENGTH);
            self.download(body).by_line()
        } else {
            buffer::streamed(body)
        };
        Ok(Response::from_parts(head, body))
    }

    /// A page this large is somebody's file. The gateway keeps those that show messages small.
    fn is_over_limit(&self, body: &Incoming) -> bool {
        body.size_hint().lower() > self.config.limits.reply_bytes() as u64
    }

    fn download(&self, body: Incoming) -> Download {
        Download {
            buffer: Buffer::new(body, self.budget.open(Lane::Replies(self.admission))),
            lane: Lane::Replies(self.admission),
            editor: self.editor.clone(),
            limit: self.config.limits.reply_bytes(),
            wait: self.config.limits.upload,
        }
    }
}

impl Download {
    async fn whole(
        mut self,
        edit: fn(&Editor, Vec<u8>) -> Vec<u8>,
    ) -> Result<bytes::Bytes, Refusal> {
        while self.read_more(self.buffer.known_size()).await? {}
        let Buffer {
            bytes, reservation, ..
        } = self.buffer;
        let size = bytes.len();
        let editor = self.editor;
        let edit = move || buffer::guarded(edit(&editor, bytes), reservation);
        Ok(self.lane.workers().run(size, edit).await)
    }

    /// Each line goes on as soon as it is complete.
    fn by_line(self) -> Body {
        let expiry = sleep(self.editor.lasts.unwrap_or(Duration::MAX));
        let lines = stream::try_unfold(self, |mut download| async move {
            let lines = download.next_lines().await.map_err(Error::other)?;
            if lines.is_empty() {
                return Ok::<_, Error>(None);
            }
            let editor = download.editor.clone();
            let workers = download.lane.workers();
            let hidden = workers.run(lines.len(), move || editor.lines(lines)).await;
            Ok(Some((Frame::data(hidden.into()), download)))
        });
        StreamBody::new(futures_util::StreamExt::take_until(lines, expiry)).boxed_unsync()
    }

    /// Empty at the end of the body.
    async fn next_lines(&mut self) -> Result<Vec<u8>, Refusal> {
        // Being asked for more means that the client has taken the last lines.
        self.buffer.reservation.try_resize(0);
        let end = loop {
            let searched = self.buffer.bytes.len();
            if !self.read_more(searched).await? {
                break searched;
            }
            if let Some(at) = memrchr2(b'\n', b'\r', &self.buffer.bytes[searched..]) {
                break searched + at + 1;
            }
        };
        let unfinished = self.buffer.bytes.split_off(end);
        Ok(std::mem::replace(&mut self.buffer.bytes, unfinished))
    }

    /// Reads on once there is room for `size`. Returns `false` at the end of the body.
    async fn read_more(&mut self, size: usize) -> Result<bool, Refusal> {
        if size > self.limit {
            let cause = format!("its response is over the limit of {} bytes", self.limit);
            return Err(gateway_failed(cause));
        }
        if !self.buffer.make_room(size, self.wait).await {
            return Err(Refusal::OutOfMemory);
        }
        let read = self.buffer.read_more().await;
        read.map_err(|error| gateway_failed(error.to_string()))
    }
}
