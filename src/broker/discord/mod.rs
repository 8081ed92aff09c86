//! Calls Discord for a token's holder. Each request is built afresh from an [`Action`], so nothing of
//! the agent's own request is passed on, and the bot's token never leaves.

mod action;
mod redact;

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Response, StatusCode};
use serde_json::{Value, json};

use super::{Answer, Denied, Holder};
use crate::config;
use crate::context::segment::Text;
use crate::web;
pub use action::Action;
use redact::Redactor;

const AGENT: &str = concat!(
    "DiscordBot (",
    env!("CARGO_PKG_NAME"),
    ", ",
    env!("CARGO_PKG_VERSION"),
    ")"
);
/// Announcement, public and private threads.
const THREAD_TYPES: [u64; 3] = [10, 11, 12];
const LONGEST_WAIT: f64 = 86_400.0;

pub(super) async fn act(
    holder: &Holder<'_>,
    channel: u64,
    action: Action,
) -> Result<Answer, Denied> {
    let settings = holder
        .settings
        .discord
        .as_ref()
        .ok_or(Denied::forbidden("Discord is not configured"))?;
    if !holder.grant.channels.contains(&channel) {
        return Err(Denied::forbidden(format!(
            "the token opens only these channels: {:?}",
            holder.grant.channels
        )));
    }
    let discord = Channel {
        holder,
        settings,
        id: channel,
        operation: action.name(),
    };
    let scrubber = &holder.setup.config.requests.scrubber;
    let redacted = |found: Value| {
        Answer::Json(
            Redactor::new(
                holder.settings.signing_secret(),
                &settings.mentionable_bots,
                scrubber,
                &found,
            )
            .messages(&found),
        )
    };
    match action {
        Action::Message(id) => discord
            .send(Method::GET, &["messages", &id.to_string()], &[], None)
            .await
            .map(redacted),
        Action::History(query) => discord
            .send(Method::GET, &["messages"], &query, None)
            .await
            .map(redacted),
        Action::Send { content, reference } => {
            let is_mentioned = |bot: &&u64| {
                content.contains(&format!("<@{bot}>")) || content.contains(&format!("<@!{bot}>"))
            };
            let users: Vec<_> = settings
                .mentionable_bots
                .iter()
                .filter(is_mentioned)
                .map(u64::to_string)
                .take(100)
                .collect();
            let mut body = json!({"content": content, "allowed_mentions": {"parse": [], "users": users, "replied_user": false}});
            if let Some(reference) = reference {
                body["message_reference"] = reference;
            }
            discord
                .send(Method::POST, &["messages"], &[], Some(body))
                .await
                .map(redacted)
        }
        Action::Retitle(name) => {
            // The same route renames ordinary channels, and only Discord knows which this is.
            let kind = discord.send(Method::GET, &[], &[], None).await?["type"].as_u64();
            if !kind.is_some_and(|kind| THREAD_TYPES.contains(&kind)) {
                return Err(Denied::forbidden(
                    "only a thread can be retitled, and this channel is not one",
                ));
            }
            discord
                .send(Method::PATCH, &[], &[], Some(json!({"name": name})))
                .await?;
            Ok(Answer::Json(
                json!({"id": channel.to_string(), "type": kind, "name": Text::masked(&name, scrubber).into_string()}),
            ))
        }
        Action::React { message, emoji } => {
            discord
                .send(
                    Method::PUT,
                    &["messages", &message.to_string(), "reactions", &emoji, "@me"],
                    &[],
                    None,
                )
                .await?;
            Ok(Answer::Nothing)
        }
    }
}

struct Channel<'a> {
    holder: &'a Holder<'a>,
    settings: &'a config::DiscordSettings,
    id: u64,
    operation: &'static str,
}

impl Channel<'_> {
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, u64)],
        body: Option<Value>,
    ) -> Result<Value, Denied> {
        self.holder
            .setup
            .limits
            .admit_to_discord(Some((self.operation, self.id)))?;
        let mut url = self.settings.url.clone();
        if let Ok(mut steps) = url.path_segments_mut() {
            steps
                .pop_if_empty()
                .extend(["channels", &self.id.to_string()])
                .extend(path);
        }
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        let mut request = web::request(method.clone(), &url).header(USER_AGENT, AGENT);
        request = request.header(
            AUTHORIZATION,
            format!("Bot {}", self.settings.token.expose()),
        );
        let request = match body {
            Some(body) => request.json(&body),
            None if method == Method::PUT => request.header(hyper::header::CONTENT_LENGTH, 0),
            None => request,
        };
        let sent = web::send(request, Duration::from_secs(10)).await;
        self.read(&sent.map_err(|error| {
            Denied::new(
                StatusCode::BAD_GATEWAY,
                format!("Discord cannot be reached: {error:#}"),
            )
        })?)
    }

    fn read(&self, response: &Response<Bytes>) -> Result<Value, Denied> {
        let body: Option<Value> = serde_json::from_slice(response.body()).ok();
        let failed = |reason: String| Err(Denied::new(StatusCode::BAD_GATEWAY, reason));
        match (response.status(), body) {
            (StatusCode::NO_CONTENT, _) => Ok(Value::Null),
            (status, Some(body)) if status.is_success() => Ok(body),
            (StatusCode::TOO_MANY_REQUESTS, body) => {
                let body = body.unwrap_or_default();
                let header = || {
                    response
                        .headers()
                        .get(RETRY_AFTER)?
                        .to_str()
                        .ok()?
                        .parse()
                        .ok()
                };
                let seconds = body["retry_after"].as_f64().or_else(header).unwrap_or(1.0);
                let wait =
                    Duration::try_from_secs_f64(seconds.min(LONGEST_WAIT)).unwrap_or_default();
                self.holder.setup.limits.hold_back(
                    (body["global"] != true).then_some((self.operation, self.id)),
                    wait,
                );
                Err(Denied::wait(wait, "Discord has asked for a wait"))
            }
            // Passed on as it is, a 401 would look like a fault of the agent's own token.
            (StatusCode::UNAUTHORIZED, _) => {
                failed("Discord rejects the bot's token (broker.discord.token)".into())
            }
            (status, body) if status.is_client_error() => {
                let code = body.and_then(|body| body["code"].as_u64()).unwrap_or(0);
                Err(Denied {
                    code,
                    ..Denied::new(
                        status,
                        format!("Discord answered {status}, with error code {code}"),
                    )
                })
            }
            (status, _) => failed(format!("Discord answered {status} with nothing usable")),
        }
    }
}
