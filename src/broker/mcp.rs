//! The tools over MCP's streamable HTTP. A call says nothing of its run, so each takes the token.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::answer::Denied;
use super::service::{self, Broker, Proof};
use super::tools::{BrokerCall, TOOLS, Tool, ToolResult};

/// A browser's request from any other origin is refused, as MCP requires. Agents send no `Origin`.
const LOCAL_ORIGINS: [&str; 3] = ["http://localhost:*", "http://127.0.0.1:*", "http://[::1]:*"];

#[derive(Clone)]
struct McpServer {
    broker: Arc<Broker>,
    /// For an agent whose MCP client is given a fixed token.
    header_token: Option<String>,
}

/// Stateless, so that any replica can answer. `Host` is not checked, since the agent may know the
/// broker by any name.
pub async fn handle(broker: Arc<Broker>, request: Request<Bytes>) -> Response {
    let header_token = service::token(request.headers());
    // The library refuses such a call by itself, which would leave no audit line.
    if is_malformed_call(request.body()) {
        let credential = Proof::Token(header_token.clone());
        let malformed = Err(Denied::forbidden("the tool call is malformed"));
        broker.perform("mcp", credential, malformed).await.ok();
    }
    let server = McpServer {
        broker,
        header_token,
    };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_allowed_origins(LOCAL_ORIGINS)
        .disable_allowed_hosts();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    service.handle(request.map(Full::new)).await.map(Body::new)
}

fn is_malformed_call(body: &[u8]) -> bool {
    let mut message: Value = serde_json::from_slice(body).unwrap_or_default();
    message["method"] == "tools/call"
        && serde_json::from_value::<CallToolRequestParams>(message["params"].take()).is_err()
}

fn with_token_argument(tool: &Tool) -> model::Tool {
    let mut schema = tool.schema();
    let description = "From the broker segment of the latest message";
    schema["properties"]["token"] = json!({"type": "string", "description": description});
    if let Some(required) = schema["required"].as_array_mut() {
        required.insert(0, "token".into());
    }
    model::Tool::new(tool.name, tool.description, model::object(schema))
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().build();
        let program = Implementation::new("context-proxy", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(capabilities).with_server_info(program)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let config = self.broker.config();
        let settings = config.broker.as_ref();
        let has_discord = settings.is_some_and(|broker| broker.discord.is_some());
        let offered = TOOLS
            .iter()
            .filter(|tool| tool.scope.is_some() && (has_discord || !tool.is_discord()))
            .map(with_token_argument);
        Ok(ListToolsResult::with_all_items(offered.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut arguments = request.arguments.unwrap_or_default();
        // A model that has no token still has to fill the required argument with something.
        let token = match arguments.remove("token") {
            Some(Value::String(token)) if !token.trim().is_empty() => Some(token.trim().to_owned()),
            _ => self.header_token.clone(),
        };
        let call = BrokerCall::by_name(&request.name, arguments.into());
        let performed = self.broker.perform("mcp", Proof::Token(token), call);
        let result = ToolResult::from(performed.await);
        let content = vec![ContentBlock::text(result.text)];
        Ok(if result.is_error {
            CallToolResult::error(content).into()
        } else {
            CallToolResult::success(content).into()
        })
    }
}
