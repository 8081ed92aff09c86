//! Everything that can be asked of the broker. What does not parse into a [`Call`] cannot happen.

use hyper::Method;
use serde_json::Value;

use super::Denied;
use super::discord::Action;
use crate::context::token::{Scope, snowflake};

pub type Query = Vec<(String, String)>;

pub enum Call {
    Me,
    Segments,
    Segment { name: String, arguments: Query },
    Discord { channel: u64, action: Action },
}

impl Call {
    /// `path` is the decoded steps of the path.
    pub fn parse(
        method: &Method,
        path: &[&str],
        query: Query,
        body: &Value,
    ) -> Result<Self, Denied> {
        match (method, path) {
            (&Method::GET, ["v1", "me"]) if query.is_empty() => Ok(Self::Me),
            (&Method::GET, ["v1", "segments"]) if query.is_empty() => Ok(Self::Segments),
            (&Method::GET, ["v1", "segments", name]) => Ok(Self::Segment {
                name: (*name).into(),
                arguments: query,
            }),
            (_, ["discord", "api", "v10", "channels", channel, rest @ ..]) => {
                let channel =
                    snowflake(channel).ok_or(Denied::forbidden("a channel id is a number"))?;
                Ok(Self::Discord {
                    channel,
                    action: Action::parse(method, channel, rest, &query, body)?,
                })
            }
            _ => Err(Denied::forbidden(
                "not allowed; there are GET /v1/me, GET /v1/segments, GET /v1/segments/NAME and /discord/api/v10/channels/ID",
            )),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Me => "me",
            Self::Segments => "list_segments",
            Self::Segment { .. } => "get_segment",
            Self::Discord { action, .. } => action.name(),
        }
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::Me => Scope::Me,
            Self::Segments | Self::Segment { .. } => Scope::Segments,
            Self::Discord { action, .. } => action.scope(),
        }
    }

    pub fn channel(&self) -> Option<u64> {
        if let Self::Discord { channel, .. } = self {
            Some(*channel)
        } else {
            None
        }
    }
}
