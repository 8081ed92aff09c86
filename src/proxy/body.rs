//! HTTP bodies: reading those that must be edited, and streaming the rest.

use std::io::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use memchr::memrchr;
use tokio::time::timeout;

use crate::json;
use crate::protocol::refusal::Refusal;
use crate::protocol::reply;
use crate::scrub::hide;
use crate::workers::{Admission, Lane};

pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Error::other).boxed_unsync()
}

pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Body> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(Error::other).boxed_unsync()
}

pub enum Received {
    /// It may be JSON, and is all here.
    Whole(Vec<u8>),
    /// It cannot be JSON, and flows on.
    Other(Body),
}

/// The gateway parses a body as JSON whatever its `Content-Type`, so only its first character can
/// show that it is something else. `idle_timeout` bounds each wait for more of it.
pub async fn receive(
    mut body: Incoming,
    must_be_json: bool,
    limit: usize,
    idle_timeout: Duration,
) -> Result<Received, Refusal> {
    let (mut bytes, mut leading_space, mut is_json) = (Vec::new(), 0, must_be_json);
    loop {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if bytes
            .len()
            .saturating_add(if is_json { announced } else { 0 })
            > limit
        {
            return Err(Refusal::TooLarge { limit });
        }
        let frame = match timeout(idle_timeout, body.frame()).await {
            Ok(None) => return Ok(Received::Whole(bytes)),
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(_))) | Err(_) => {
                return Err(Refusal::Malformed(
                    "the body did not arrive whole (limits.handshake)",
                ));
            }
        };
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        if !is_json && let Some(chunk) = bytes[leading_space..].utf8_chunks().next() {
            let text = chunk.valid().trim_start_matches(json::is_space);
            leading_space += chunk.valid().len() - text.len();
            is_json = text.starts_with(['{', '[', '"']);
            // Fewer than four bytes may be the start of one more space.
            if !is_json && (!text.is_empty() || bytes.len() - leading_space >= 4) {
                let rest = body.into_data_stream().map_err(Error::other);
                let chunks = stream::iter([Ok(Bytes::from(bytes))]).chain(rest);
                return Ok(Received::Other(
                    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync(),
                ));
            }
        }
    }
}

/// A JSON response, without what the proxy added.
pub async fn hidden_whole(body: Incoming, hide: bool, limit: usize) -> Result<Vec<u8>, Error> {
    let bytes = http_body_util::Limited::new(body, limit)
        .collect()
        .await
        .map_err(Error::other)?
        .to_bytes();
    Ok(Lane::Replies(Admission::Admitted)
        .run(bytes.len(), move || {
            reply::for_client(&bytes, hide).unwrap_or_else(|| bytes.into())
        })
        .await)
}

/// Server-sent events or JSON lines, likewise. Each line goes on as soon as it is complete.
pub fn hidden_by_line(body: Incoming, hide: bool, limit: usize) -> Body {
    let lines = stream::try_unfold(
        (Some(body), Vec::new()),
        move |(body, mut unfinished)| async move {
            let Some(mut body) = body else {
                return Ok(None);
            };
            while let Some(frame) = body.frame().await {
                let chunk = frame.map_err(Error::other)?.into_data().unwrap_or_default();
                unfinished.extend_from_slice(&chunk);
                if let Some(newline) = memrchr(b'\n', &chunk) {
                    let rest = unfinished.split_off(unfinished.len() - chunk.len() + newline + 1);
                    return Ok(Some((
                        hidden_lines(unfinished, hide).await,
                        (Some(body), rest),
                    )));
                }
                if unfinished.len() > limit {
                    return Err(Error::other("a line of the gateway's response is too long"));
                }
            }
            Ok(Some((
                hidden_lines(unfinished, hide).await,
                (None, Vec::new()),
            )))
        },
    );
    StreamBody::new(lines).boxed_unsync()
}

async fn hidden_lines(lines: Vec<u8>, hide: bool) -> Frame<Bytes> {
    let hidden = Lane::Replies(Admission::Admitted).run(lines.len(), move || {
        if !hide::may_hold_ours(&lines) {
            return lines;
        }
        let each = lines.split_inclusive(|byte| *byte == b'\n');
        each.flat_map(|line| reply::for_client(line, hide).unwrap_or_else(|| line.into()))
            .collect()
    });
    Frame::data(hidden.await.into())
}
