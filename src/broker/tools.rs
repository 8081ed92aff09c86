//! The one table of what the broker offers. Each row is a tool for a model, and an HTTP route.

use hyper::Method;
use proxy_core::run::token::{Scope, snowflake};
use serde_json::{Map, Value, json};

use super::answer::{BrokerAnswer, Denied};
use super::discord::Action;

pub const ACT: &str = "act";

/// Names and values, from a URL's query or a tool's arguments.
type Parameters = Vec<(String, String)>;

/// Everything that can be asked of the broker. What is not listed here cannot happen.
pub(super) enum Operation {
    Me,
    ListSegments,
    GetSegment {
        name: String,
        parameters: Parameters,
    },
    Act {
        name: String,
        parameters: Parameters,
    },
    Discord {
        channel: u64,
        action: Action,
    },
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// No token opens a tool that has none.
    pub scope: Option<Scope>,
    pub(super) method: Method,
    /// Each `{name}` in it is an argument that is a string, and must be given.
    pub(super) path: &'static str,
    /// Further arguments, with their JSON types.
    others: &'static [(&'static str, &'static str)],
    parse: fn(Arguments) -> Result<Operation, Denied>,
}

pub static TOOLS: &[Tool] = &[
    Tool {
        name: "me",
        description: "The caller's user-context block, freshly derived.",
        scope: Some(Scope::Me),
        method: Method::GET,
        path: "/v1/me",
        others: &[],
        parse: |arguments| arguments.finish(Operation::Me),
    },
    Tool {
        name: "list_segments",
        description: "The context segments that can be fetched, with their parameters.",
        scope: Some(Scope::Segments),
        method: Method::GET,
        path: "/v1/segments",
        others: &[],
        parse: |arguments| arguments.finish(Operation::ListSegments),
    },
    Tool {
        name: "get_segment",
        description: "One context segment by name, such as the message being replied to.",
        scope: Some(Scope::Segments),
        method: Method::GET,
        path: "/v1/segments/{name}",
        others: &[("parameters", "object")],
        parse: |mut arguments| {
            let name = arguments.take("name")?;
            let parameters = arguments.into_parameters();
            Ok(Operation::GetSegment { name, parameters })
        },
    },
    Tool {
        name: ACT,
        description: "Acts in the app for the user whom you are talking to. The app is told who that is.",
        scope: None,
        method: Method::POST,
        path: "/v1/actions/{name}",
        others: &[("parameters", "object")],
        parse: |mut arguments| {
            let name = arguments.take("name")?;
            let parameters = arguments.into_parameters();
            Ok(Operation::Act { name, parameters })
        },
    },
    Tool {
        name: "discord_get_message",
        description: "One Discord message.",
        scope: Some(Scope::DiscordRead),
        method: Method::GET,
        path: "/discord/api/v10/channels/{channel_id}/messages/{message_id}",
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
        scope: Some(Scope::DiscordRead),
        method: Method::GET,
        path: "/discord/api/v10/channels/{channel_id}/messages",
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
        scope: Some(Scope::DiscordSend),
        method: Method::POST,
        path: "/discord/api/v10/channels/{channel_id}/messages",
        others: &[("content", "string"), ("message_reference", "object")],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::send(channel, &arguments.into_object())?;
            Ok(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_retitle",
        description: "Gives a Discord thread a new `name`.",
        scope: Some(Scope::DiscordTitle),
        method: Method::PATCH,
        path: "/discord/api/v10/channels/{channel_id}",
        others: &[("name", "string")],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::retitle(&arguments.into_object())?;
            Ok(Operation::Discord { channel, action })
        },
    },
    Tool {
        name: "discord_react",
        description: "Reacts to a Discord message.",
        scope: Some(Scope::DiscordReact),
        method: Method::PUT,
        path: "/discord/api/v10/channels/{channel_id}/messages/{message_id}/reactions/{emoji}/@me",
        others: &[],
        parse: |mut arguments| {
            let channel = arguments.take_channel()?;
            let action = Action::react(&arguments.take("message_id")?, &arguments.take("emoji")?)?;
            arguments.finish(Operation::Discord { channel, action })
        },
    },
];

impl Tool {
    pub fn is_discord(&self) -> bool {
        self.scope.is_some_and(Scope::is_discord)
    }

    /// The JSON Schema of the tool's arguments.
    pub fn schema(&self) -> Value {
        let required = self.required().map(|name| (name, "string"));
        let properties: Map<_, _> = required
            .chain(self.others.iter().copied())
            .map(|(name, kind)| (name.to_owned(), json!({"type": kind})))
            .collect();
        let required: Vec<_> = self.required().collect();
        json!({"type": "object", "properties": properties, "required": required})
    }

    fn required(&self) -> impl Iterator<Item = &'static str> {
        self.path.split('/').filter_map(placeholder)
    }

    pub(super) fn call(
        &'static self,
        mut arguments: Vec<(String, Value)>,
    ) -> Result<BrokerCall, Denied> {
        // Models write null for an argument that they mean to leave out.
        arguments.retain(|(_, value)| !value.is_null());
        let operation = (self.parse)(Arguments(arguments))?;
        Ok(BrokerCall {
            tool: self,
            operation,
        })
    }
}

/// The name in a path's step such as `{name}`.
pub(super) fn placeholder(step: &str) -> Option<&str> {
    step.strip_prefix('{')?.strip_suffix('}')
}

/// A tool, and what its arguments ask for.
pub(super) struct BrokerCall {
    pub tool: &'static Tool,
    pub operation: Operation,
}

impl BrokerCall {
    pub fn by_name(name: &str, arguments: Value) -> Result<Self, Denied> {
        let tool = TOOLS.iter().find(|tool| tool.name == name);
        let tool = tool.ok_or(Denied::forbidden("there is no such tool"))?;
        match arguments {
            Value::Object(arguments) => tool.call(arguments.into_iter().collect()),
            Value::Null => tool.call(Vec::new()),
            _ => Err(Denied::forbidden("the tool call is malformed")),
        }
    }
}

/// What the model is told.
#[derive(serde::Serialize)]
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
    /// Whether an action counts as one of its run's.
    pub was_sent: bool,
}

impl From<Result<BrokerAnswer, Denied>> for ToolResult {
    fn from(result: Result<BrokerAnswer, Denied>) -> Self {
        let is_error = result.is_err();
        let was_sent = !result.as_ref().is_err_and(|it| it.apps_answer.is_none());
        let text = match result {
            Ok(BrokerAnswer::Text(text)) => text,
            Ok(BrokerAnswer::Json(value)) => value.to_string(),
            Ok(BrokerAnswer::Nothing) => "done".into(),
            Err(denied) => format!("{} {}", denied.status, denied.to_json()),
        };
        Self {
            text,
            is_error,
            was_sent,
        }
    }
}

/// The arguments that have not been taken yet.
struct Arguments(Vec<(String, Value)>);

impl Arguments {
    fn take(&mut self, name: &str) -> Result<String, Denied> {
        let position = self.0.iter().position(|(given, _)| given == name);
        let position =
            position.ok_or_else(|| Denied::forbidden(format!("`{name}` is required")))?;
        Ok(into_text(self.0.remove(position).1))
    }

    fn take_channel(&mut self) -> Result<u64, Denied> {
        snowflake(&self.take("channel_id")?).ok_or(Denied::forbidden("a channel id is a number"))
    }

    fn into_object(self) -> Value {
        self.0.into_iter().collect()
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
        parameters.retain(|(_, value)| !value.is_null());
        let as_text = |(name, value)| (name, into_text(value));
        parameters.into_iter().map(as_text).collect()
    }

    fn finish(self, operation: Operation) -> Result<Operation, Denied> {
        let is_complete = self.into_parameters().is_empty();
        let too_many = || Denied::forbidden("this takes no query and no further argument");
        is_complete.then_some(operation).ok_or_else(too_many)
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
    fn each_tools_schema_describes_a_call_that_it_takes() {
        for tool in TOOLS {
            let arguments = json!({
                "name": "a", "channel_id": 1, "message_id": "2", "emoji": "👍", "content": "b", "limit": 3,
            });
            let mut arguments = arguments.as_object().unwrap().clone();
            arguments.retain(|name, _| tool.schema()["properties"].get(name).is_some());
            BrokerCall::by_name(tool.name, arguments.clone().into()).unwrap();
            for name in tool.required() {
                let mut arguments = arguments.clone();
                arguments.remove(name);
                let denied = BrokerCall::by_name(tool.name, arguments.into())
                    .err()
                    .unwrap();
                assert_eq!(denied.reason, format!("`{name}` is required"));
            }
        }
    }
}
