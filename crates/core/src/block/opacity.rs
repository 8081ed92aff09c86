//! Judges, from a sample, whether a column's values are opaque ids or may name people.

use regex::regex;

use super::{AccountId, Value};

/// Whether over a third of `sample` could be logins, email addresses or phone numbers. A few names,
/// such as `system`, stand among the generated ids of many a table.
pub fn may_name_people(sample: &[Value]) -> bool {
    let mut texts: Vec<String> = sample.iter().filter_map(Value::text).collect();
    texts.sort();
    texts.dedup();
    let prefix = shared_prefix(&texts);
    let is_suspect = |text: &&String| !is_opaque(text, prefix);
    3 * texts.iter().filter(is_suspect).count() > texts.len()
}

/// A word such as `customer_` names nobody if every id starts with it.
fn shared_prefix(texts: &[String]) -> &str {
    let [first, others @ ..] = texts else {
        return "";
    };
    let word = first.split_inclusive(['_', '-']).next().unwrap_or_default();
    let is_shared = others.iter().all(|other| other.starts_with(word));
    // Of a single id, only its shortness tells such a word from a name.
    let is_proven = !others.is_empty() || word.len() <= "user_".len();
    if is_shared && is_proven && word.len() < first.len() {
        word
    } else {
        ""
    }
}

fn is_opaque(id: &str, prefix: &str) -> bool {
    if AccountId::new(id).is_none() {
        return false;
    }
    if id.bytes().all(|byte| byte.is_ascii_digit()) {
        return !is_phone_number(id);
    }
    // Before these stands the provider, as in `auth0|…` and Keycloak's `f:COMPONENT:username`.
    let rest = id.strip_prefix(prefix).unwrap_or(id);
    let own = rest.rsplit([':', '|']).next().unwrap_or_default();
    let is_hex = regex!("^[0-9a-fA-F-]{16,}$").is_match(own);
    let letters = own.bytes().filter(u8::is_ascii_alphabetic).count();
    let is_serial = letters <= 2 && own.bytes().any(|byte| byte.is_ascii_digit());
    is_hex || is_serial || changes_of_class(own) >= 3
}

/// A person writes `JohnDoe42`. A generator changes between digits, capitals and small letters more often.
fn changes_of_class(text: &str) -> usize {
    let plain: Vec<u8> = text.bytes().filter(u8::is_ascii_alphanumeric).collect();
    let is_change = |[before, after]: &&[u8; 2]| {
        before.is_ascii_digit() != after.is_ascii_digit()
            || (before.is_ascii_lowercase() && after.is_ascii_uppercase())
    };
    plain.array_windows().filter(is_change).count()
}

/// In international form, less its `+`.
fn is_phone_number(digits: &str) -> bool {
    (11..=15).contains(&digits.len())
        && phonenumber::parse(None, format!("+{digits}")).is_ok_and(|number| number.is_valid())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_ids_are_told_from_what_people_choose() {
        let judge = |ids: &str| {
            may_name_people(&Vec::from_iter(
                ids.split(' ').map(|id| Value::Text(id.into())),
            ))
        };
        for ids in [
            "1 2 3000",
            "7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57",
            "11111111-1111-4111-8111-111111111111 22222222-2222-4222-8222-222222222222 system",
            "cm8a1b2c30000xyz0abcd1234 V1StGXR8_Z5jdHi6B-myT 01ARZ3NDEKTSV4RRFFQ69G5FAV",
            "cus_1042",
            "customer-1 customer-2",
            "auth0|5f7c8ec7c33c6c004bbafe82 google-oauth2|103547991597142817347",
            "80351110224678912",
        ] {
            assert!(!judge(ids), "{ids}");
        }
        for ids in [
            "admin",
            "jsmith mgarcia 7",
            "JohnDoe42 pat1987 mary.ann_90",
            "user_pat user_sam",
            "pat1a2b@example.com",
            "f:7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57:jsmith",
            "442079460958 12025550123",
        ] {
            assert!(judge(ids), "{ids}");
        }
    }
}
