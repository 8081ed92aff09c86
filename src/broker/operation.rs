//! Everything that can be asked of the broker. What is not an [`Operation`] cannot happen.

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
    pub fn channel(&self) -> Option<u64> {
        match self {
            Self::Discord { channel, .. } => Some(*channel),
            _ => None,
        }
    }
}
