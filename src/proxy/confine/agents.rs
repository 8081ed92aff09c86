//! Which agents users may see and run.

use proxy_core::protocol::headers::AGENT_HEADER;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::Request;
use proxy_core::run::AgentId;

use super::ask;
use crate::proxy::client::{Client, Via};
use crate::proxy::role::Role;
use crate::proxy::upstream;

/// Refuses a user's request for any other agent. A written list binds the backend's named callers too.
pub async fn check(client: Client<'_>, role: Role, request: &mut Request) -> Result<(), Refusal> {
    let is_written = client.state.config.conversations.agents.is_some();
    let runs = request.turn().is_some() || request.effect().restarts;
    let is_bound = match role {
        Role::User => runs || request.subject().is_some() || request.asked_agent.is_some(),
        _ => runs && is_written && request.is_disarmed,
    };
    let is_for_default = request.agent.is_none() && !is_written;
    if !is_bound || is_for_default || request.service.is_for_any_agent {
        return Ok(());
    }
    let agent = match &request.agent {
        Some(agent) => agent.clone(),
        None => default_agent(client).await?,
    };
    let allowed = allowed(client).await?;
    let mut named = request.asked_agent.iter().chain([&agent]);
    if !named.all(|agent| allowed.contains(agent)) {
        return Err(Refusal::AgentNotAllowed);
    }
    // The gateway gives a `model` that it cannot read to its default agent.
    if let Some(naming) = request.naming.as_mut().filter(|_| is_written) {
        naming.set_header(AGENT_HEADER, agent.as_str());
    }
    Ok(())
}

/// `conversations.agents`, or else the gateway's default agent, or else `main`.
pub async fn allowed(client: Client<'_>) -> Result<Vec<AgentId>, Refusal> {
    let config = &client.state.config;
    if let Some(agents) = &config.conversations.agents {
        return Ok(agents.clone());
    }
    let agent = match (client.via, &config.gateway.default_agent) {
        (Via::Socket(socket, _), _) => socket.hello.agent_for_users.clone(),
        (Via::Http(_), Some(agent)) => agent.clone(),
        (Via::Http(head), None) => match &*Box::pin(upstream::agents(client.state, head)).await? {
            [first, others @ ..] if others.is_empty() || *first == AgentId::default() => {
                first.clone()
            }
            // That list does not say whether its first agent is the default, but a greeting does.
            _ => {
                let connected = Box::pin(ask::connect_like(client.state, head)).await;
                let gateway = connected.map_err(|_| Refusal::UnknownDefaultAgent)?;
                gateway.hello.agent_for_users
            }
        },
    };
    Ok(vec![agent])
}

/// The agent that runs a turn which names none, where a socket's greeting has not said.
pub async fn default_agent(client: Client<'_>) -> Result<AgentId, Refusal> {
    let written = &client.state.config.gateway.default_agent;
    let (Via::Http(head), None) = (client.via, written) else {
        return Ok(written.clone().unwrap_or_default());
    };
    let agents = Box::pin(upstream::agents(client.state, head)).await?;
    Ok(agents.into_iter().next().unwrap_or_default())
}
