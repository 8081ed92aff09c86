//! Whom conversations belong to, and the tag that says so in a key.

use sha2::{Digest, Sha256};

use crate::block::AccountId;

const ACCOUNT_MARK: &str = "u~";
const DIGEST_MARK: &str = "x~";
/// The gateway lower-cases keys and splits them at colons, so `_` escapes capitals and these.
const ESCAPES: [(char, char); 4] = [('_', '_'), (':', '0'), ('|', '1'), ('.', '2')];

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
