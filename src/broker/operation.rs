//! Everything that can be asked of the broker. What is not an [`Operation`] cannot happen.

use proxy_core::run::token::{Scope, snowflake};

use super::Denied;
use super::discord::Action;

/// Names and values, from a URL's query or a tool's arguments.
pub type Parameters = Vec<(String, String)>;

pub enum Operation {
    Me,
    ListSegments,
    GetSegment {
        name: String,
        parameters: Parameters,
    },
    Discord {
        channel: u64,
        action: Action,
    },
}

impl Operation {
    /// Also the name of its tool.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Me => "me",
            Self::ListSegments => "list_segments",
            Self::GetSegment { .. } => "get_segment",
            Self::Discord { action, .. } => action.name(),
        }
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::Me => Scope::Me,
            Self::ListSegments | Self::GetSegment { .. } => Scope::Segments,
            Self::Discord { action, .. } => action.scope(),
        }
    }

    pub fn channel(&self) -> Option<u64> {
        match self {
            Self::Discord { channel, .. } => Some(*channel),
            _ => None,
        }
    }
}

pub fn channel_id(text: &str) -> Result<u64, Denied> {
    snowflake(text).ok_or(Denied::forbidden("a channel id is a number"))
}
