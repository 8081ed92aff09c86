//! The broker's operations as the plugin's tools. The run's owner stands in for a token.

use proxy_core::markup::{BLOCK, PROVENANCE, SEGMENT};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::PluginApi;
use super::record::RunHandle;
use crate::broker::KnownRun;
use crate::broker::tools::{ACT, TOOLS, Tool, ToolResult};
use crate::config::{AppAction, Config};

/// Keeps the names apart from those of the gateway's other tools.
const PREFIX: &str = "context_";
/// The argument that defaults to the run's own channel.
const CHANNEL: &str = "channel_id";

#[derive(Deserialize)]
pub struct ToolCall {
    owner: RunHandle,
    #[serde(default)]
    agent: String,
    #[serde(default)]
    earlier_actions: Vec<Value>,
    #[serde(default)]
    parameters: Map<String, Value>,
}

pub fn name(tool: &Tool) -> String {
    format!("{PREFIX}{}", tool.name)
}

/// A tool as the gateway registers it.
pub fn definition(tool: &Tool) -> Value {
    let mut schema = tool.schema();
    if let Some(required) = schema["required"].as_array_mut() {
        required.retain(|argument| argument != CHANNEL);
    }
    if let Some(channel) = schema["properties"].get_mut(CHANNEL) {
        channel["description"] = "Leave it out for this conversation's channel".into();
    }
    json!({"name": name(tool), "description": tool.description, "parameters": schema})
}

/// The names of the tools that `broker.scopes` and `[[actions]]` open.
pub fn offered(config: &Config) -> Vec<String> {
    let is_open = |tool: &&Tool| match tool.scope {
        Some(scope) => config.broker.iter().any(|it| it.scopes.contains(&scope)),
        None => !config.actions.is_empty(),
    };
    TOOLS.iter().filter(is_open).map(name).collect()
}

pub fn act_name() -> String {
    format!("{PREFIX}{ACT}")
}

/// By a tool's name, what the settings put over its definition.
pub fn overrides(config: &Config) -> Value {
    let acting = TOOLS.iter().filter(|tool| tool.name == ACT);
    acting
        .map(|tool| (name(tool), with_actions(tool, &config.actions)))
        .collect()
}

fn with_actions(tool: &Tool, actions: &[AppAction]) -> Value {
    let (mut lines, mut schema) = (vec![tool.description.to_owned()], tool.schema());
    schema["properties"]["name"]["enum"] = actions.iter().map(|it| &*it.name).collect();
    for action in actions {
        lines.push(format!("- {}: {}", action.name, action.description));
        for (name, description) in &action.parameters {
            lines.push(format!("  - parameters.{name} (required): {description}"));
            schema["properties"]["parameters"]["properties"][name] = json!({"type": "string"});
        }
    }
    // Other tools stay behind the gateway's search. A run's actions have an order.
    json!({"description": lines.join("\n"), "parameters": schema, "catalogMode": "direct-only", "executionMode": "sequential"})
}

impl PluginApi {
    pub(super) async fn call_tool(
        &self,
        name: &str,
        mut call: ToolCall,
        secret: &str,
    ) -> ToolResult {
        let name = name.trim_start_matches(PREFIX);
        let run = KnownRun {
            claims: call.owner.claims(&call.agent, secret),
            serial: call.owner.serial,
            earlier_actions: call.earlier_actions,
        };
        if TOOLS
            .iter()
            .any(|tool| tool.name == name && tool.is_discord())
        {
            let channel = call.parameters.entry(CHANNEL).or_insert(Value::Null);
            if channel.is_null() {
                *channel = json!(run.claims.origin.channel);
            }
        }
        let result = self
            .broker
            .call_tool(run, name, call.parameters.into())
            .await;
        ToolResult {
            text: without_tags(&result.text),
            ..result
        }
    }
}

/// The plugin removes reserved elements from every tool's result, so these must do without the tags.
fn without_tags(answer: &str) -> String {
    let is_tag = |line: &&str| {
        let name = line.strip_prefix('<').and_then(|tag| tag.strip_suffix('>'));
        name.is_some_and(|name| [BLOCK, SEGMENT].contains(&name.trim_start_matches('/')))
    };
    let comment = format!("<!-- {PROVENANCE} ");
    let lines = answer.lines().filter(|line| !is_tag(line));
    let lines = lines.map(|line| match line.strip_prefix(&comment) {
        Some(attributes) => attributes.trim_end_matches(" -->"),
        None => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}
