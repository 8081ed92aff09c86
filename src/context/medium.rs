//! Where a user reads the reply.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Webapp,
    Discord,
    Whatsapp,
    Telegram,
    Api,
}

impl Medium {
    /// Broker tokens store a position in this list, so it may only grow at its end.
    pub const ALL: [(&'static str, Self); 5] = [
        ("webapp", Self::Webapp),
        ("discord", Self::Discord),
        ("whatsapp", Self::Whatsapp),
        ("telegram", Self::Telegram),
        ("api", Self::Api),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::ALL
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, medium)| *medium)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}
