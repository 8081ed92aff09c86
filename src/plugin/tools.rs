//! The broker's operations as the plugin's tools. The run's owner stands in for a token.

use chrono::Utc;
use proxy_core::markup::{BLOCK, PROVENANCE, SEGMENT};
use proxy_core::run::Claims;
use proxy_core::run::token::{Grant, Scope, fingerprint, snowflake};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::PluginApi;
use super::facts::caller_account;
use super::record::RunHandle;
use crate::broker::tools::{TOOLS, Tool, ToolResult};
use crate::config::{BrokerSettings, Config};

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

/// The names of the tools that `broker.scopes` opens.
pub fn offered(config: &Config) -> Vec<String> {
    let scopes = config.broker.as_ref().map(|broker| &broker.scopes);
    let is_open = |tool: &&Tool| scopes.is_some_and(|scopes| scopes.contains(&tool.scope));
    TOOLS.iter().filter(is_open).map(name).collect()
}

impl PluginApi {
    pub(super) async fn call_tool(&self, name: &str, mut call: ToolCall) -> ToolResult {
        let config = self.state.load().config.clone();
        let Some((settings, plugin)) = config.broker.as_ref().zip(config.plugin.as_ref()) else {
            return ToolResult {
                text: "context-proxy: the broker has been turned off".into(),
                is_error: true,
            };
        };
        let name = name.trim_start_matches(PREFIX);
        let claims = call.owner.claims(&call.agent, plugin.secret.expose());
        let is_discord = |tool: &Tool| tool.name == name && tool.scope.is_discord();
        if TOOLS.iter().any(is_discord) {
            let channel = call.parameters.entry(CHANNEL).or_insert(Value::Null);
            if channel.is_null() {
                *channel = json!(claims.origin.channel);
            }
        }
        let grant = grant(settings, &claims, call.owner.serial);
        let rate_key = format!("{} {:?}", call.owner.serial, grant.account);
        let result = self
            .broker
            .call_tool(grant, claims.origin, rate_key, name, call.parameters.into())
            .await;
        ToolResult {
            text: without_tags(&result.text),
            ..result
        }
    }
}

fn grant(settings: &BrokerSettings, Claims { caller, origin }: &Claims, serial: u16) -> Grant {
    let account = caller_account(caller).cloned();
    // Without an account, only the Discord channel that the sender wrote in is open.
    let is_open = |scope: &Scope| account.is_some() || scope.is_discord();
    let channel = origin.channel.as_deref().and_then(snowflake);
    Grant {
        serial,
        expires: Utc::now() + settings.token_ttl,
        scopes: settings.scopes.iter().copied().filter(is_open).collect(),
        medium: origin.medium,
        agent: Some(fingerprint(settings.signing_secret(), &origin.agent)),
        channels: channel.into_iter().collect(),
        account,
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
