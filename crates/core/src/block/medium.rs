//! Where a user reads the reply.

use regex::regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Webapp,
    Discord,
    Whatsapp,
    Telegram,
    Api,
    /// Another of the gateway's channels. A client can name only those in [`Self::ALL`].
    Channel(ChannelName),
}

impl Medium {
    /// Broker tokens store a position in this list, so it may only grow at its end.
    pub const ALL: [(&'static str, Self); 34] = [
        ("webapp", Self::Webapp),
        ("discord", Self::Discord),
        ("whatsapp", Self::Whatsapp),
        ("telegram", Self::Telegram),
        ("api", Self::Api),
        Self::listed("a2a"),
        Self::listed("bluebubbles"),
        Self::listed("buzz"),
        Self::listed("clickclack"),
        Self::listed("feishu"),
        Self::listed("googlechat"),
        Self::listed("imessage"),
        Self::listed("irc"),
        Self::listed("line"),
        Self::listed("matrix"),
        Self::listed("mattermost"),
        Self::listed("msteams"),
        Self::listed("nextcloud-talk"),
        Self::listed("nostr"),
        Self::listed("openclaw-weixin"),
        Self::listed("openclaw-zaloclawbot"),
        Self::listed("qqbot"),
        Self::listed("raft"),
        Self::listed("reef"),
        Self::listed("signal"),
        Self::listed("slack"),
        Self::listed("sms"),
        Self::listed("synology-chat"),
        Self::listed("tlon"),
        Self::listed("twitch"),
        Self::listed("wecom"),
        Self::listed("yuanbao"),
        Self::listed("zalo"),
        Self::listed("zalouser"),
    ];

    const fn listed(name: &'static str) -> (&'static str, Self) {
        (name, Self::Channel(ChannelName::padded(name)))
    }

    /// One of [`Self::ALL`].
    pub fn named(name: &str) -> Option<Self> {
        let is_named = |(known, _): &&(&str, Self)| known.eq_ignore_ascii_case(name.trim());
        Self::ALL.iter().find(is_named).map(|(_, medium)| *medium)
    }

    /// The medium of any channel, if `name` has the form of a channel's name.
    pub fn of_channel(name: &str) -> Option<Self> {
        Self::named(name).or_else(|| ChannelName::new(name).map(Self::Channel))
    }

    pub fn name(&self) -> &str {
        if let Self::Channel(name) = self {
            return name.as_str();
        }
        Self::ALL[usize::from(self.position())].0
    }

    /// The place in [`Self::ALL`]. A channel that is not listed has none that a token's reader would accept.
    pub fn position(self) -> u8 {
        let found = Self::ALL.iter().position(|(_, medium)| *medium == self);
        found.map_or(u8::MAX, |position| position as u8)
    }
}

/// A letter, and then letters, digits, `-` and `_`, in lower case. It is held inline, padded with
/// zeros, so that a medium stays `Copy`.
#[derive(Clone, Copy, derive_more::Debug, PartialEq, Eq)]
#[debug("{:?}", self.as_str())]
pub struct ChannelName([u8; Self::MAX_LENGTH]);

impl ChannelName {
    pub const MAX_LENGTH: usize = 32;

    fn new(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let is_plain = regex!("^[a-z][a-z0-9_-]*$").is_match(&name);
        (is_plain && name.len() <= Self::MAX_LENGTH).then(|| Self::padded(&name))
    }

    const fn padded(name: &str) -> Self {
        let mut bytes = [0; Self::MAX_LENGTH];
        let (start, _) = bytes.split_at_mut(name.len());
        start.copy_from_slice(name.as_bytes());
        Self(bytes)
    }

    fn as_str(&self) -> &str {
        let padded = str::from_utf8(&self.0).unwrap_or_default();
        padded.trim_end_matches('\0')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channels_name_is_a_medium_and_free_text_is_not() {
        assert_eq!(Medium::of_channel(" Telegram"), Some(Medium::Telegram));
        assert_eq!(Medium::named("Slack").unwrap().name(), "slack");
        assert_eq!(Medium::of_channel("Own-Chat").unwrap().name(), "own-chat");
        assert_eq!(Medium::named("own-chat"), None);
        let too_long = "a".repeat(ChannelName::MAX_LENGTH + 1);
        for text in [
            "",
            "2025550143",
            "a b",
            "a\ntrust_tier: x",
            "a@b.c",
            "é",
            &too_long,
        ] {
            assert_eq!(Medium::of_channel(text), None, "{text}");
        }
    }
}
