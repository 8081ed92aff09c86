//! HTTP bodies: making one, and reading one up to a limit.

use std::io::Error;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Error::other).boxed_unsync()
}

/// The start of a body.
pub struct Prefix {
    pub bytes: Bytes,
    /// Whether the body went on.
    pub is_cut: bool,
}

/// Reads at most `max_bytes`, and leaves the rest unread.
pub async fn read<B>(mut body: B, max_bytes: usize) -> Result<Prefix, B::Error>
where
    B: hyper::body::Body<Data = Bytes> + Unpin,
{
    let mut bytes = Vec::new();
    while bytes.len() <= max_bytes
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    let is_cut = bytes.len() > max_bytes;
    bytes.truncate(max_bytes);
    let bytes = bytes.into();
    Ok(Prefix { bytes, is_cut })
}
