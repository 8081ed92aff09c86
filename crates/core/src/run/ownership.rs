//! The one rule for whose a conversation is. Its key nearly always says, so the proxy stores nothing.

use super::Origin;
use super::owner::Owner;
use super::session_key::{KeyList, SessionKey, SessionKeyPattern};
use crate::block::AccountId;

/// A shorter id, such as `42`, can be the first field of a key by accident.
const MIN_ID_IN_A_KEY: usize = 16;

/// What a conversation is to one owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whose {
    Own,
    /// The operator lets every account use it.
    Shared,
    /// It is somebody else's.
    Foreign,
    /// It is the gateway's own, or no single account's.
    Operator,
    /// It has no block, and the first account that sends a turn may have it.
    Unclaimed,
    /// It has no messages, or does not exist.
    Unused,
    /// Its key does not say, so what it has stored must.
    Undecided,
}

impl Whose {
    pub fn is_readable(self) -> bool {
        matches!(self, Self::Own | Self::Shared)
    }
}

/// What the gateway has stored of a conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub has_messages: bool,
    /// Those that its blocks and tickets name. The first to have written comes last.
    pub accounts: Vec<AccountId>,
    /// A caller with no account has written in it.
    pub has_stranger: bool,
    /// One did so after an account had, and so was no visitor who then signed in.
    pub has_late_stranger: bool,
    /// A message was cut short where a ticket would be.
    pub is_cut: bool,
    /// The plugin's ledger gives it to the owner in question.
    pub is_recorded: bool,
}

impl Stored {
    pub fn has_no_block(&self) -> bool {
        self.has_messages && self.accounts.is_empty() && !self.has_stranger && !self.is_cut
    }
}

/// The settings that say whose a key is.
#[derive(Debug, Default)]
pub struct Ownership {
    pattern: Option<SessionKeyPattern>,
    shared: KeyList,
    /// A piece of each shared key.
    shared_needles: Vec<String>,
    pub allows_claims: bool,
    /// Accounts whose clients count as the backend.
    pub operators: Vec<AccountId>,
}

impl Ownership {
    /// `pattern` holds an account's id.
    pub fn new(pattern: Option<SessionKeyPattern>, shared: &[String]) -> Result<Self, String> {
        let needle = |glob: &String| {
            let name = SessionKey::parse(glob)?.name();
            Some(name.split('*').max_by_key(|piece| piece.len())?.to_owned())
        };
        Ok(Self {
            pattern,
            shared: KeyList::new(shared)?,
            shared_needles: shared.iter().filter_map(needle).collect(),
            ..Self::default()
        })
    }

    /// For a key as the gateway has it. The first rule that applies decides.
    pub fn whose(&self, key: &SessionKey, owner: &Owner, stored: Option<&Stored>) -> Whose {
        let own_if = |is_own| if is_own { Whose::Own } else { Whose::Foreign };
        if let Some(tagged) = key.tagged_owner() {
            return own_if(tagged == *owner);
        }
        if self.is_shared(key) {
            return Whose::Shared;
        }
        if let Some(id) = self.account_by_pattern(key) {
            return own_if(owner.is_spelled(&id));
        }
        let leads_key = leading_id(key).is_some_and(|id| owner.is_spelled(id.as_str()));
        if leads_key || stored.is_some_and(|stored| stored.is_recorded) {
            return Whose::Own;
        }
        if key.is_reserved() {
            return Whose::Operator;
        }
        let Some(stored) = stored else {
            return Whose::Undecided;
        };
        let may_be_claimed = self.allows_claims && !key.may_be_channel_chat();
        let are_guests = |later: &[AccountId]| {
            !stored.has_late_stranger && later.iter().all(|id| self.is_operator(id))
        };
        match stored.accounts.as_slice() {
            [later @ .., first] if are_guests(later) => own_if(owner.account() == Some(first)),
            _ if !stored.has_messages => Whose::Unused,
            _ if stored.has_no_block() && may_be_claimed => Whose::Unclaimed,
            _ => Whose::Operator,
        }
    }

    /// Whether a key leaves it to what is stored, for an owner whom it does not name.
    pub fn is_undecided(&self, key: &SessionKey) -> bool {
        self.whose(key, &Owner::Unknown(0), None) == Whose::Undecided
    }

    /// Every key that is `owner`'s or shared by its name alone holds one of these, in lower case.
    pub fn needles(&self, owner: &Owner) -> Vec<String> {
        let mut all = self.shared_needles.clone();
        all.push(owner.tag() + ":");
        if let Some(id) = owner.account().map(|id| id.as_str().to_lowercase()) {
            all.extend(self.pattern.as_ref().map(|pattern| pattern.needle(&id)));
            all.extend((id.len() >= MIN_ID_IN_A_KEY).then_some(id));
        }
        let is_covered = |needle: &String| {
            let mut shorter = all.iter().filter(|other| other.len() < needle.len());
            shorter.any(|other| needle.contains(other))
        };
        let needed = all.iter().filter(|needle| !is_covered(needle));
        needed.cloned().collect()
    }

    /// Whether a run that starts at `origin` has an operator's rights.
    pub fn is_operator_at(&self, account: &AccountId, origin: &Origin) -> bool {
        self.is_operator(account) && !origin.is_from_browser
    }

    pub fn is_operator(&self, account: &AccountId) -> bool {
        self.operators.contains(account)
    }

    pub fn shares_any(&self) -> bool {
        !self.shared.patterns().is_empty()
    }

    pub fn is_shared(&self, key: &SessionKey) -> bool {
        self.shared.contains(key)
    }

    pub fn account_by_pattern(&self, key: &SessionKey) -> Option<String> {
        self.pattern.as_ref()?.account(key)
    }
}

/// The first field of a key, if it could be an account's id. Only a look-up can tell whether it is.
pub fn leading_id(key: &SessionKey) -> Option<AccountId> {
    AccountId::new(key.first_field().filter(|id| id.len() >= MIN_ID_IN_A_KEY)?)
}
