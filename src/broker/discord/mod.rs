//! Acts in a Discord channel for a grant's holder. Each request is built afresh from an [`Action`], so
//! nothing of the agent's own request is passed on, and the bot's token never leaves.

mod action;
mod client;
mod limits;
mod redact;
mod text;

pub use action::Action;
use client::ChannelClient;
use hyper::Method;
pub use limits::DiscordLimits;
use proxy_core::block::segment::Text;
use redact::Redactor;
use serde_json::{Value, json};

use super::answer::{BrokerAnswer, Denied};
use super::permitted::Permitted;

/// Announcement, public and private threads.
const THREAD_TYPES: [u64; 3] = [10, 11, 12];
/// Discord's limit on `allowed_mentions.users`.
const MAX_MENTIONS: usize = 100;

pub(super) async fn act(
    access: &Permitted<'_>,
    limits: &DiscordLimits,
    operation: &'static str,
    channel: u64,
    action: Action,
) -> Result<BrokerAnswer, Denied> {
    let settings = access.settings.discord.as_ref();
    let settings = settings.ok_or(Denied::forbidden("Discord is not configured"))?;
    let channels = &access.grant.channels;
    if !channels.contains(&channel) {
        let reason = format!("the token opens only these channels: {channels:?}");
        return Err(Denied::forbidden(reason));
    }
    let client = ChannelClient {
        settings,
        limits,
        channel,
        operation,
    };
    let bots = &settings.mentionable_bots;
    let scrubber = &access.state.config.requests.scrubber;
    let messages = match action {
        Action::Message(id) => {
            let path = ["messages", &id.to_string()];
            client.send(client.request(Method::GET, &path, &[])).await?
        }
        Action::History(query) => {
            let request = client.request(Method::GET, &["messages"], &query);
            client.send(request).await?
        }
        Action::Send { content, reference } => {
            let request = client.request(Method::POST, &["messages"], &[]);
            let body = new_message(&content, reference, bots);
            client.send(request.json(&body)).await?
        }
        Action::Retitle(name) => {
            let kind = retitle(&client, &name).await?;
            let name = Text::masked(&name, scrubber).into_string();
            let thread = json!({"id": channel.to_string(), "type": kind, "name": name});
            return Ok(BrokerAnswer::Json(thread));
        }
        Action::React { message, emoji } => {
            let path = ["messages", &message.to_string(), "reactions", &emoji, "@me"];
            let request = client.request(Method::PUT, &path, &[]);
            client.send(request.header("content-length", 0)).await?;
            return Ok(BrokerAnswer::Nothing);
        }
    };
    let redactor = Redactor::new(access.settings.signing_secret(), bots, scrubber, &messages);
    Ok(BrokerAnswer::Json(redactor.messages(&messages)))
}

/// Of all that the text mentions, only the allowed bots are pinged.
fn new_message(content: &str, reference: Option<Value>, bots: &[u64]) -> Value {
    let is_mentioned = |bot: &&u64| {
        content.contains(&format!("<@{bot}>")) || content.contains(&format!("<@!{bot}>"))
    };
    let mentioned = bots.iter().filter(is_mentioned).take(MAX_MENTIONS);
    let users: Vec<_> = mentioned.map(u64::to_string).collect();
    let mut body = json!({
        "content": content,
        "allowed_mentions": {"parse": [], "users": users, "replied_user": false},
    });
    if let Some(reference) = reference {
        body["message_reference"] = reference;
    }
    body
}

/// Returns the thread's type.
async fn retitle(client: &ChannelClient<'_>, name: &str) -> Result<u64, Denied> {
    // The same route renames ordinary channels, and only Discord knows which this is.
    let channel = client.send(client.request(Method::GET, &[], &[])).await?;
    let kind = channel["type"].as_u64();
    let kind = kind.filter(|kind| THREAD_TYPES.contains(kind));
    let kind = kind.ok_or(Denied::forbidden(
        "only a thread can be retitled, and this channel is not one",
    ))?;
    let request = client.request(Method::PATCH, &[], &[]);
    client.send(request.json(&json!({"name": name}))).await?;
    Ok(kind)
}
