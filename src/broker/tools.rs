//! The operations as tools for a model. MCP and the plugin both offer them.

use proxy_core::run::token::Scope;
use serde_json::{Map, Value, json};

use super::discord::Action;
use super::operation::{Operation, Parameters, channel_id};
use super::{BrokerAnswer, Denied};

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub scope: Scope,
    /// Arguments that are strings, and must be given.
    required: &'static [&'static str],
    /// Further arguments, with their JSON types.
    others: &'static [(&'static str, &'static str)],
    parse: fn(Arguments) -> Result<Operation, Denied>,
}

pub const TOOLS: &[Tool] = &[
    Tool {
        name: "me",
        description: "The caller's user-context block, freshly derived.",
        scope: Scope::Me,
        required: &[],
        others: &[],
        parse: |arguments| arguments.finish(Operation::Me),
    },
    Tool {
        name: "list_segments",
        description: "The context segments that can be fetched, with their parameters.",
        scope: Scope::Segments,
        required: &[],
        others: &[],
        parse: |arguments| arguments.finish(Operation::ListSegments),
    },
    Tool {
        name: "get_segment",
        description: "One context segment by name, such as the message being replied to.",
        scope: Scope::Segments,
        required: &["name"],
        others: &[("parameters", "object")],
        parse: |mut arguments| {
            let name = arguments.take("name")?;
            let parameters = arguments.into_parameters();
            Ok(Operation::GetSegment { name, parameters })
        },
    },
    Tool {
        name: "discord_get_message",
        description: "One Discord message.",
        scope: Scope::DiscordRead,
        required: &["channel_id", "message_id"],
        others: &[],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::message(&arguments.take("message_id")?)?;
            arguments.finish(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_get_history",
        description: "A Discord channel's messages, newest first.",
        scope: Scope::DiscordRead,
        required: &["channel_id"],
        others: &[
            ("limit", "integer"),
            ("before", "string"),
            ("after", "string"),
            ("around", "string"),
        ],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::history(&arguments.into_parameters())?;
            Ok(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_send",
        description: "Sends `content` to a Discord channel. Only allowed bots are pinged.",
        scope: Scope::DiscordSend,
        required: &["channel_id"],
        others: &[("content", "string"), ("message_reference", "object")],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::send(channel, &arguments.0.into())?;
            Ok(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_retitle",
        description: "Gives a Discord thread a new `name`.",
        scope: Scope::DiscordTitle,
        required: &["channel_id"],
        others: &[("name", "string")],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::retitle(&arguments.0.into())?;
            Ok(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_react",
        description: "Reacts to a Discord message.",
        scope: Scope::DiscordReact,
        required: &["channel_id", "message_id", "emoji"],
        others: &[],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::react(&arguments.take("message_id")?, &arguments.take("emoji")?)?;
            arguments.finish(Operation::Discord { channel, action })
        },
    },
];

impl Tool {
    /// The JSON Schema of the tool's arguments.
    pub fn schema(&self) -> Value {
        let required = self.required.iter().map(|name| (*name, "string"));
        let properties: Map<_, _> = required
            .chain(self.others.iter().copied())
            .map(|(name, kind)| (name.to_owned(), json!({"type": kind})))
            .collect();
        json!({"type": "object", "properties": properties, "required": self.required})
    }
}

/// The operation that a call to the tool `name` asks for.
pub fn operation(name: &str, arguments: Value) -> Result<Operation, Denied> {
    let tool = TOOLS.iter().find(|tool| tool.name == name);
    let tool = tool.ok_or(Denied::forbidden("there is no such tool"))?;
    let mut arguments = match arguments {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        _ => return Err(Denied::forbidden("the tool call is malformed")),
    };
    // Models write null for an argument that they mean to leave out.
    arguments.retain(|_, value| !value.is_null());
    (tool.parse)(Arguments(arguments))
}

/// What the model is told.
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

impl From<Result<BrokerAnswer, Denied>> for ToolResult {
    fn from(result: Result<BrokerAnswer, Denied>) -> Self {
        let is_error = result.is_err();
        let text = match result {
            Ok(BrokerAnswer::Text(text)) => text,
            Ok(BrokerAnswer::Json(value)) => value.to_string(),
            Ok(BrokerAnswer::Nothing) => "done".into(),
            Err(denied) => format!("{} {}", denied.status, denied.to_json()),
        };
        Self { text, is_error }
    }
}

/// The arguments that have not been taken yet.
struct Arguments(Map<String, Value>);

impl Arguments {
    fn take(&mut self, name: &str) -> Result<String, Denied> {
        let value = self.0.remove(name).map(into_text);
        value.ok_or_else(|| Denied::forbidden(format!("`{name}` is required")))
    }

    fn take_channel(&mut self) -> Result<u64, Denied> {
        channel_id(&self.take("channel_id")?)
    }

    /// What is left, whether the model put it in `parameters` or beside it.
    fn into_parameters(self) -> Parameters {
        let mut parameters = Vec::new();
        for (name, value) in self.0 {
            match value {
                Value::Object(nested) if name == "parameters" => parameters.extend(nested),
                value => parameters.push((name, value)),
            }
        }
        parameters
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, into_text(value)))
            .collect()
    }

    fn finish(self, operation: Operation) -> Result<Operation, Denied> {
        if self.into_parameters().is_empty() {
            Ok(operation)
        } else {
            Err(Denied::forbidden("the tool takes no such argument"))
        }
    }
}

fn into_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_schema_describes_a_call_to_the_operation_of_its_name() {
        for tool in TOOLS {
            let arguments = json!({
                "name": "a", "channel_id": 1, "message_id": "2", "emoji": "👍", "content": "b", "limit": 3,
            });
            let mut arguments = arguments.as_object().unwrap().clone();
            arguments.retain(|name, _| tool.schema()["properties"].get(name).is_some());
            let parsed = operation(tool.name, arguments.clone().into()).unwrap();
            assert_eq!((parsed.name(), parsed.scope()), (tool.name, tool.scope));
            for name in tool.required {
                let mut arguments = arguments.clone();
                arguments.remove(*name);
                let denied = operation(tool.name, arguments.into()).err().unwrap();
                assert_eq!(denied.reason, format!("`{name}` is required"));
            }
        }
    }
}
