//! Whose a conversation is. Its key says so, which is why the proxy stores nothing.

use regex::RegexSet;
use sha2::{Digest, Sha256};

use super::SessionKey;
use super::session_key::SessionKeyPattern;
use crate::block::AccountId;

const ACCOUNT_MARK: &str = "u~";
const DIGEST_MARK: &str = "x~";
/// The gateway lower-cases keys and splits them at colons, so `_` escapes capitals and these.
const ESCAPES: [(char, char); 4] = [('_', '_'), (':', '0'), ('|', '1'), ('.', '2')];

/// Whom conversations belong to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Account(AccountId),
    /// A caller who is named but has no account. The name may be personal, so this is its digest.
    Unknown(u128),
}

impl Owner {
    pub fn unknown(name: &str) -> Self {
        Self::Unknown(sha256(name))
    }

    pub fn account(&self) -> Option<&AccountId> {
        match self {
            Self::Account(id) => Some(id),
            Self::Unknown(_) => None,
        }
    }

    /// One field of a key, in lower case. No two owners have the same.
    pub fn tag(&self) -> String {
        let id = match self {
            Self::Account(id) => id.as_str(),
            Self::Unknown(digest) => return format!("{DIGEST_MARK}{digest:032x}"),
        };
        let mut tag = ACCOUNT_MARK.to_owned();
        for letter in id.chars() {
            match ESCAPES.iter().find(|(plain, _)| *plain == letter) {
                Some((_, code)) => tag.extend(['_', *code]),
                None if letter.is_uppercase() => tag.extend(['_', letter.to_ascii_lowercase()]),
                None => tag.push(letter),
            }
        }
        tag
    }

    /// Reads a [`tag`](Self::tag).
    pub fn from_tag(field: &str) -> Option<Self> {
        let field = field.to_lowercase();
        let owner = match field.strip_prefix(DIGEST_MARK) {
            Some(digest) => Self::Unknown(u128::from_str_radix(digest, 16).ok()?),
            None => Self::Account(unescape(field.strip_prefix(ACCOUNT_MARK)?)?),
        };
        (owner.tag() == field).then_some(owner)
    }

    /// Whether `id`, where a client wrote it in a key, is this owner's. The gateway loses its case.
    pub fn is_spelled(&self, id: &str) -> bool {
        self.account()
            .is_some_and(|own| own.as_str().eq_ignore_ascii_case(id))
    }
}

/// Half of the digest, which is the same in every process.
fn sha256(text: &str) -> u128 {
    let digest = Sha256::digest(text);
    u128::from_be_bytes(digest.first_chunk().copied().unwrap_or_default())
}

pub fn sha256_hex(text: &str) -> String {
    format!("{:032x}", sha256(text))
}

fn unescape(escaped: &str) -> Option<AccountId> {
    let mut id = String::new();
    let mut letters = escaped.chars();
    while let Some(letter) = letters.next() {
        if letter != '_' {
            id.push(letter);
            continue;
        }
        let code = letters.next()?;
        let escape = ESCAPES.iter().find(|(_, known)| *known == code);
        id.push(escape.map_or(code.to_ascii_uppercase(), |(plain, _)| *plain));
    }
    AccountId::new(&id)
}

/// What a key is to one owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Own,
    /// The operator lets several accounts use it.
    Shared,
    /// Its tag, or `caller.session_key`, names someone else.
    Foreign,
    /// The key does not say.
    Unmarked,
}

/// The settings that say whose a key is.
#[derive(Debug, Default)]
pub struct Ownership {
    pattern: Option<SessionKeyPattern>,
    shared: RegexSet,
}

impl Ownership {
    /// `pattern` holds an account's id. In `shared`, a `*` is any text.
    pub fn new(pattern: Option<SessionKeyPattern>, shared: &[String]) -> Result<Self, String> {
        let shared = shared.iter().map(|glob| {
            let has_agent = glob.to_lowercase().starts_with("agent:");
            let agent = if has_agent { "" } else { "agent:[^:]*:" };
            format!("(?is)^{agent}{}$", regex::escape(glob).replace(r"\*", ".*"))
        });
        let shared = RegexSet::new(shared).map_err(|error| error.to_string())?;
        Ok(Self { pattern, shared })
    }

    /// The first rule that applies decides, so no key is two owners' own.
    pub fn standing(&self, key: &SessionKey, owner: &Owner) -> Standing {
        let own_if = |is_own| match is_own {
            true => Standing::Own,
            false => Standing::Foreign,
        };
        if let Some(tagged) = key.tagged_owner() {
            return own_if(tagged == *owner);
        }
        if self.is_shared(key) {
            return Standing::Shared;
        }
        if let Some(id) = self.account_in(key) {
            return own_if(owner.is_spelled(&id));
        }
        match key.first_field() {
            Some(field) if owner.is_spelled(field) => Standing::Own,
            _ => Standing::Unmarked,
        }
    }

    pub fn shares_any(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn is_shared(&self, key: &SessionKey) -> bool {
        self.shares_any() && self.shared.is_match(&key.whole())
    }

    /// The account that a key may belong to. Only a look-up can tell whether a first field is an id.
    pub fn likely_account(&self, key: &SessionKey) -> Option<AccountId> {
        if let Some(owner) = key.tagged_owner() {
            return owner.account().cloned();
        }
        let id = self.account_in(key);
        let id = id.as_deref().or(key.first_field());
        AccountId::new(id.filter(|_| !self.is_shared(key))?)
    }

    pub fn account_by_pattern(&self, key: &SessionKey) -> Option<AccountId> {
        AccountId::new(&self.account_in(key)?)
    }

    fn account_in(&self, key: &SessionKey) -> Option<String> {
        self.pattern.as_ref()?.account(key)
    }
}
