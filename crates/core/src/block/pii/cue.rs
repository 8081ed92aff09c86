//! What the name in front of a value says it is, as in `"phone_number": …`, `org_id=…` or `ZIP …`.

use crate::block::snake_case;
use crate::cost;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    Phone,
    Email,
    Wallet,
    /// Something that is nobody's address: an amount, a time or the id of a record.
    Impersonal,
}

/// How far back a name is sought, in bytes.
const REACH: usize = 64;
/// In prose, a word such as "call" may stand a few words before its number.
const PHONE_REACH_IN_WORDS: usize = 4;

const PHONE_WORDS: &str = "call caller cel cell celular cellulare contact dial e164 fax gsm handy \
    hotline landline mob mobil mobile movil móvil msisdn ph portable ring signal sms tel telemóvel \
    tfno tlf tél viber wa whatsapp zalo тел моб мобильный";
/// These count inside a longer word too, for compounds and for scripts with no spaces.
const PHONE_STEMS: &str = "phone telef teléf rufnummer телефон τηλ هاتف جوال טלפון फोन फ़ोन मोबाइल \
    โทร 電話 电话 手机 手機 携帯 전화 휴대폰 연락처";
const EMAIL_WORDS: &str = "email emails mail mailto";
const WALLET_WORDS: &str = "wallet wallets ens";
const IMPERSONAL_WORDS: &str = "amount balance booking build bytes cep checksum commit confirmation \
    cost count created \
    credit credits digest downloads duration ean epoch eur expires fee gbp gtin hash invoice isbn \
    offset order paid plz postal postcode price qty quantity ref reference reservation revenue score seed \
    sequence serial size sku spent ticket timestamp tokens total tracking upc updated usd version \
    views zip zipcode";
/// These say little, so any other cue in the same name outranks them, as in `whatsapp_id`.
const ID_WORDS: &str = "id ids uid";
const POSSESSIVES: &str = "my your his her our their";
/// These may stand between a name and its value.
const FILLERS: &str = "code is no nr num number of was";

/// The cue for a value that follows `before`.
pub fn before(before: &str) -> Option<Cue> {
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(REACH))..];
    cost::count(near.len());
    // An earlier member, line or number has a name of its own.
    let clause = near
        .trim_end_matches(|sign: char| sign.is_whitespace() || "\"'[{-".contains(sign))
        .rsplit([',', ';', '\n', '&', '?', '{', '}', '\0'])
        .next()?;
    if is_somebodys_number(clause) {
        return Some(Cue::Phone);
    }
    let mut names = clause
        .rsplit(|letter: char| letter.is_whitespace() || "\"'`*:=#/.()[]|<>".contains(letter))
        .filter(|name| !name.is_empty() && !is_among(FILLERS, name))
        .take_while(|name| !name.bytes().all(|byte| byte.is_ascii_digit()))
        .map(of_name);
    let nearest = names.next()?;
    let further = names.take(PHONE_REACH_IN_WORDS - 1).flatten().next();
    nearest.or(further.filter(|cue| *cue == Cue::Phone))
}

/// As in "my number is", where "order number is" would be no phone's.
fn is_somebodys_number(clause: &str) -> bool {
    let Some((whose, verb)) = clause.rsplit_once(" number") else {
        return false;
    };
    let whose = whose.rsplit(' ').next().unwrap_or_default();
    is_among(POSSESSIVES, whose) && ["", ":", " is", "'s"].contains(&verb)
}

/// Of the words in a name such as `contactEmail`, the last that is a cue decides.
fn of_name(name: &str) -> Option<Cue> {
    let spaced = snake_case(name);
    let words = || spaced.split(['_', '-']);
    let is_id = || words().any(|word| is_among(ID_WORDS, word));
    let cue = words().rev().find_map(of_word);
    cue.or_else(|| is_id().then_some(Cue::Impersonal))
}

fn of_word(word: &str) -> Option<Cue> {
    let has_phone_stem = || PHONE_STEMS.split(' ').any(|stem| word.contains(stem));
    if is_among(PHONE_WORDS, word) || has_phone_stem() {
        Some(Cue::Phone)
    } else if is_among(EMAIL_WORDS, word) {
        Some(Cue::Email)
    } else if is_among(WALLET_WORDS, word) {
        Some(Cue::Wallet)
    } else {
        is_among(IMPERSONAL_WORDS, word).then_some(Cue::Impersonal)
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each.eq_ignore_ascii_case(word))
}
