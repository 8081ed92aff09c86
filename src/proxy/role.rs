//! What a client is to the proxy. Nothing else in it decides that, or reads `enrich`.

use proxy_core::run::owner::Owner;

use crate::config::Config;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// It names nobody in its HTTP request or its upgrade, and may name a caller in each turn.
    #[default]
    Backend,
    /// It acts for an account in `conversations.operators`.
    Operator,
    User,
    /// With `enrich = false`, nobody is confined. Conversations that have a tag still open.
    RolledBack {
        is_user: bool,
    },
}

impl Role {
    /// `owners` are those that it has been found to act for. Until then an operator is anyone else.
    pub fn of<'a>(
        config: &Config,
        is_named: bool,
        owners: impl IntoIterator<Item = &'a Owner>,
    ) -> Self {
        let is_user = is_named || config.requests.caller.token_header.is_some();
        let mut accounts = owners.into_iter().filter_map(Owner::account);
        if !config.enrich {
            Self::RolledBack { is_user }
        } else if accounts.any(|account| config.conversations.ownership.is_operator(account)) {
            Self::Operator
        } else if is_user {
            Self::User
        } else {
            Self::Backend
        }
    }

    pub fn is_rolled_back(self) -> bool {
        matches!(self, Self::RolledBack { .. })
    }

    /// Whether its keys name conversations of its owner's, and not the gateway's keys themselves.
    pub fn has_own_keys(self) -> bool {
        matches!(self, Self::User | Self::RolledBack { is_user: true })
    }

    /// Whether a request carries the words of a user who is no operator.
    pub fn speaks_for_user(self, names_caller: bool) -> bool {
        self == Self::User || (self == Self::Backend && names_caller)
    }
}
