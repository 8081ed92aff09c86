//! Hands the code of `/link CODE` to the app, which stores the link between a sender and an account.

use std::num::NonZeroU32;

use anyhow::{Context, ensure};
use governor::Quota;
use hyper::Method;
use proxy_core::json;
use proxy_core::run::caller::Values;
use proxy_core::run::owner::sha256_hex;
use regex::regex;

use super::PluginApi;
use super::channel::ChannelSender;
use crate::config::AppUrl;
use crate::sources::AppRequest;
use crate::state::State;

const TRIES_AN_HOUR: NonZeroU32 = NonZeroU32::new(5).expect("it is not zero");
const MAX_CODE_LENGTH: usize = 256;
const MAX_ANSWER_BYTES: usize = 16 * 1024;
const IN_GROUP: &str = "A chat can be linked only in a direct message. Others may have read this code, so get a new one.";
const USAGE: &str = "Send /link and then your code, in one message.";
const TOO_MANY: &str = "That was too many codes. Try again later.";
const FAILED: &str = "The code could not be checked just now. Try again in a minute.";

/// The code in a message that asks for a link. Telegram sends `/start CODE` for a link to the bot.
pub fn code<'a>(channel: &str, text: &'a str) -> Option<&'a str> {
    // A pasted code may bring its formatting with it.
    let command = regex!(r"(?is)^[\s`*|]*(?:<?@\S+\s+)?/(link|start)(?:@\S+)?(?:[\s:`*|](.*))?$");
    let is_around = |letter: char| letter.is_whitespace() || "`*|".contains(letter);
    let found = command.captures(text)?;
    let code = found
        .get(2)
        .map_or("", |code| code.as_str().trim_matches(is_around));
    let is_start = found[1].eq_ignore_ascii_case("start");
    (!is_start || (channel == "telegram" && !code.is_empty())).then_some(code)
}

impl PluginApi {
    /// Returns what the sender reads.
    pub(super) async fn link(
        &self,
        state: &State,
        url: &AppUrl,
        from: &ChannelSender,
        is_group: bool,
        code: &str,
    ) -> String {
        let sender = sha256_hex(&format!("{} {}", from.channel, from.sender));
        let may_try = || {
            self.link_limits
                .admit(sender, Quota::per_hour(TRIES_AN_HOUR))
        };
        let (outcome, error, reply) = if is_group {
            ("in_group", None, IN_GROUP.into())
        } else if !(1..=MAX_CODE_LENGTH).contains(&code.len()) {
            ("no_code", None, USAGE.into())
        } else if may_try().is_err() {
            ("too_many", None, TOO_MANY.into())
        } else {
            match post(state, url, from, code).await {
                Ok(text) => ("answered", None, text),
                Err(error) => ("failed", Some(format!("{error:#}")), FAILED.into()),
            }
        };
        tracing::info!(channel = from.channel, outcome, error, "link");
        reply
    }
}

async fn post(
    state: &State,
    url: &AppUrl,
    from: &ChannelSender,
    code: &str,
) -> anyhow::Result<String> {
    let members = [
        ("code", code),
        ("channel", &from.channel),
        ("sender", &from.sender),
    ];
    let request = AppRequest::new(url, &[], &Values::new())?.with(Method::POST, &members);
    let app = &state.enricher.sources.app;
    let response = app.act(request, url, MAX_ANSWER_BYTES).await?;
    let status = response.status();
    ensure!(
        status.is_success() || status.is_client_error(),
        "the app's API answered {status}"
    );
    let body = String::from_utf8_lossy(&response.body().bytes);
    let text = json::parse(&body).and_then(|answer| answer.text_of("text"));
    let text = text.filter(|text| !text.trim().is_empty());
    let text = text.with_context(|| format!("the app's API answered {status}, with no `text`"))?;
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::code;

    #[test]
    fn a_code_is_found_as_people_type_it() {
        for (channel, text, found) in [
            ("slack", " /Link  AB-12 \n", Some("AB-12")),
            ("discord", "<@42> /link: AB-12", Some("AB-12")),
            ("telegram", "/start@shop_bot AB-12", Some("AB-12")),
            ("telegram", "`/link AB-12`", Some("AB-12")),
            ("telegram", "/link **AB-12**", Some("AB-12")),
            ("telegram", "/link", Some("")),
            ("telegram", "/start", None),
            ("slack", "/start AB-12", None),
            ("telegram", "/linked AB-12", None),
            ("telegram", "what does /link do?", None),
        ] {
            assert_eq!(code(channel, text), found, "{text}");
        }
    }
}
