//! The broker as MCP tools, over streamable HTTP. Each tool is one of the HTTP routes.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Request, Response};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::Broker;
use super::{Answer, Call, Denied, http, perform};

struct Route {
    tool: &'static str,
    description: &'static str,
    method: Method,
    /// A step in braces is a required argument.
    path: &'static str,
    /// Further arguments with their JSON types: the query of a GET, and otherwise the body.
    others: &'static [(&'static str, &'static str)],
}

const CHANNELS: &str = "discord/api/v10/channels";

#[rustfmt::skip]
const ROUTES: [Route; 8] = [
    Route { tool: "me", description: "The caller's user-context block, freshly derived.",
        method: Method::GET, path: "v1/me", others: &[] },
    Route { tool: "list_segments", description: "The context segments that can be fetched, with their parameters.",
        method: Method::GET, path: "v1/segments", others: &[] },
    Route { tool: "get_segment", description: "One context segment by name, such as the message being replied to.",
        method: Method::GET, path: "v1/segments/{name}", others: &[("parameters", "object")] },
    Route { tool: "discord_get_message", description: "One Discord message.",
        method: Method::GET, path: "{channel_id}/messages/{message_id}", others: &[] },
    Route { tool: "discord_get_history", description: "A Discord channel's messages, newest first.",
        method: Method::GET, path: "{channel_id}/messages",
        others: &[("limit", "integer"), ("before", "string"), ("after", "string"), ("around", "string")] },
    Route { tool: "discord_send", description: "Sends `content` to a Discord channel. Only allowed bots are pinged.",
        method: Method::POST, path: "{channel_id}/messages", others: &[("content", "string"), ("message_reference", "object")] },
    Route { tool: "discord_retitle", description: "Gives a Discord thread a new `name`.",
        method: Method::PATCH, path: "{channel_id}", others: &[("name", "string")] },
    Route { tool: "discord_react", description: "Reacts to a Discord message.",
        method: Method::PUT, path: "{channel_id}/messages/{message_id}/reactions/{emoji}/@me", others: &[] },
];

fn argument_in(step: &str) -> Option<&str> {
    step.strip_prefix('{')?.strip_suffix('}')
}

fn plain(value: Value) -> String {
    if let Value::String(text) = value {
        text
    } else {
        value.to_string()
    }
}

impl Route {
    fn is_discord(&self) -> bool {
        self.tool.starts_with("discord")
    }

    fn tool(&self) -> Tool {
        let required: Vec<_> = ["token"]
            .into_iter()
            .chain(self.path.split('/').filter_map(argument_in))
            .collect();
        let all = required
            .iter()
            .map(|name| (*name, "string"))
            .chain(self.others.iter().copied());
        let mut properties: JsonObject = all
            .map(|(name, kind)| (name.into(), json!({"type": kind})))
            .collect();
        properties["token"]["description"] = "From the broker segment of the latest message".into();
        let schema = [
            ("type", json!("object")),
            ("properties", properties.into()),
            ("required", json!(required)),
        ];
        Tool::new(
            self.tool,
            self.description,
            schema
                .into_iter()
                .map(|(key, value)| (key.into(), value))
                .collect::<JsonObject>(),
        )
    }

    fn call(&self, mut arguments: JsonObject) -> Result<Call, Denied> {
        arguments.retain(|_, value| !value.is_null());
        let prefix = self.is_discord().then_some(CHANNELS).into_iter();
        let steps = prefix
            .chain([self.path])
            .flat_map(|path| path.split('/'))
            .map(|step| match argument_in(step) {
                Some(name) => arguments
                    .remove(name)
                    .map(plain)
                    .ok_or(Denied::forbidden(format!("`{name}` is required"))),
                None => Ok(step.to_owned()),
            });
        let steps: Vec<String> = steps.collect::<Result<_, _>>()?;
        let steps: Vec<&str> = steps.iter().map(String::as_str).collect();
        if self.method != Method::GET {
            return Call::parse(&self.method, &steps, Vec::new(), &arguments.into());
        }
        let query = arguments.into_iter().flat_map(|argument| match argument {
            (name, Value::Object(parameters)) if name == "parameters" => {
                parameters.into_iter().collect()
            }
            other => vec![other],
        });
        let query = query
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, plain(value)));
        Call::parse(&self.method, &steps, query.collect(), &Value::Null)
    }
}

#[derive(Clone)]
struct Tools {
    broker: Arc<Broker>,
    /// From the request's own header, for an agent whose MCP client is given a fixed token.
    fallback_token: Option<String>,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build()).with_server_info(
            Implementation::new("context-proxy", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let has_discord = self
            .broker
            .setup
            .load()
            .config
            .broker
            .as_ref()
            .is_some_and(|broker| broker.discord.is_some());
        let routes = ROUTES
            .iter()
            .filter(|route| has_discord || !route.is_discord());
        Ok(ListToolsResult::with_all_items(
            routes.map(Route::tool).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut arguments = request.arguments.unwrap_or_default();
        let token = arguments
            .remove("token")
            .map(plain)
            .or(self.fallback_token.clone());
        let route = ROUTES.into_iter().find(|route| route.tool == request.name);
        let call = route
            .ok_or(Denied::forbidden("there is no such tool"))
            .and_then(|route| route.call(arguments));
        let text = |text: String| vec![ContentBlock::text(text)];
        let result = match perform(&self.broker, "mcp", token.as_deref().map(str::trim), call).await
        {
            Ok(Answer::Text(answer)) => CallToolResult::success(text(answer)),
            Ok(Answer::Json(answer)) => CallToolResult::success(text(answer.to_string())),
            Ok(Answer::Nothing) => CallToolResult::success(text("done".into())),
            Err(denied) => {
                CallToolResult::error(text(format!("{} {}", denied.status, denied.to_json())))
            }
        };
        Ok(result.into())
    }
}

/// Stateless, so that any replica can answer. `Host` is not checked: without a token, a page that
/// rebinds its name to this address can only list the tools.
pub async fn handle(broker: Arc<Broker>, request: Request<Bytes>) -> Response<Body> {
    // The MCP library refuses a tool call of the wrong shape by itself, which would leave no audit line.
    let mut message: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    if message["method"] == "tools/call"
        && serde_json::from_value::<CallToolRequestParams>(message["params"].take()).is_err()
    {
        perform(
            &broker,
            "mcp",
            http::token(request.headers()),
            Err(Denied::forbidden("the tool call is malformed")),
        )
        .await
        .ok();
    }
    let tools = Tools {
        broker,
        fallback_token: http::token(request.headers()).map(str::to_owned),
    };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(tools.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request.map(Full::new)).await.map(Body::new)
}
