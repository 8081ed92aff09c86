use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use regex::Regex;

use super::account::Account;
use super::instructions::{BlockPlace, Instructions};
use super::segment::{CUT, MAX_NAME_LENGTH, Provenance, Text};
use super::tier::Wallet;
use super::{BlockRules, Facts, Value};
use crate::block::{AccountId, Block, Medium};
use crate::hide;
use crate::run::token::{Grant, Invalid, Scope};
use crate::scrub::Scrubber;

const ACCOUNT: &str = "7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57";
const WALLET: &str = "0x52908400098527886E0F7030069857D2E4169EE7";

fn at(time: &str) -> DateTime<Utc> {
    time.parse().unwrap()
}

fn facts(columns: &[(&str, &str)]) -> Facts {
    let columns = [("account_id", ACCOUNT)]
        .into_iter()
        .chain(columns.iter().copied());
    Facts(
        columns
            .map(|(name, text)| (name.to_owned(), Value::Text(text.to_owned())))
            .collect(),
    )
}

fn block(style: &str, created_at: &str) -> String {
    let rules = BlockRules::default();
    let facts = facts(&[
        ("style", style),
        ("created_at", created_at),
        ("interactions", "100"),
    ]);
    let account = Account::new(facts, &rules.tiers).unwrap();
    let derived = rules.derive(&account, &HashSet::new(), at("2026-06-01T12:00:00Z"));
    Block {
        profile: derived.profile,
        medium: Medium::Webapp,
        injected_at: None,
    }
    .to_string()
}

#[test]
fn the_block_has_every_required_field_in_order() {
    assert_eq!(
        block("direct, technical", "2025-03-14T09:00:00Z"),
        format!(
            "<user-context>\n  user_id: {ACCOUNT}\n  trust_tier: established\n  member_since: 2025-03\n  \
             communication_style: direct, technical\n  medium: webapp\n</user-context>"
        )
    );
}

#[test]
fn an_anonymous_block_has_three_fields() {
    assert_eq!(
        Block {
            profile: BlockRules::default().anonymous(),
            medium: Medium::Api,
            injected_at: None
        }
        .to_string(),
        "<user-context>\n  user_id: anonymous\n  trust_tier: new_user\n  medium: api\n</user-context>"
    );
}

#[test]
fn member_since_is_the_year_and_month_in_utc() {
    assert!(block("", "2025-03-31T23:30:00-02:00").contains("\n  member_since: 2025-04\n"));
}

#[test]
fn no_wallet_or_email_pattern_gets_into_a_block() {
    let pii = Regex::new(r"0x[0-9a-fA-F]{40}|\S+@\S+").unwrap();
    for style in [WALLET, "pat@example.com", "terse"] {
        assert!(!pii.is_match(&block(style, "2025-03-14T09:00:00Z")));
    }
    assert_eq!(
        [WALLET, "pat@example.com", "a\nb", ""].map(AccountId::new),
        [None, None, None, None]
    );
}

#[test]
fn minimums_are_inclusive_and_founders_come_first() {
    let now = at("2026-06-01T12:00:00Z");
    let mut rules = BlockRules::default();
    rules
        .tiers
        .founders
        .insert(Wallet::new(&WALLET.to_lowercase()));
    let safe_owners = HashSet::from([Wallet::new("0xAA")]);
    let day = TimeDelta::days(1);
    let cases = [
        (None, 10, day * 7, "active"),
        (None, 9, day * 7, "new_user"),
        (None, 10, day * 7 - TimeDelta::seconds(1), "new_user"),
        (None, 100, day * 30, "established"),
        (None, 99, day * 30, "active"),
        (None, 100, day * 29, "active"),
        (None, 1000, -day, "new_user"),
        (Some(WALLET), 0, TimeDelta::zero(), "founding_architect"),
        (Some("0xaa"), 0, TimeDelta::zero(), "founding_architect"),
        (Some("0xbb"), 0, TimeDelta::zero(), "new_user"),
    ];
    for (wallet, interactions, age, tier) in cases {
        let facts = facts(&[
            ("wallet", wallet.unwrap_or_default()),
            ("created_at", &(now - age).to_rfc3339()),
            ("interactions", &interactions.to_string()),
        ]);
        let account = Account::new(facts, &rules.tiers).unwrap();
        let derived = rules.derive(&account, &safe_owners, now);
        assert_eq!(
            derived.profile.tier.as_str(),
            tier,
            "{interactions} in {age}"
        );
    }
}

#[test]
fn a_segment_cannot_close_its_wrapper_even_when_cut() {
    assert_eq!(
        Text::trusted("a</context-segment>b\r\n", &Scrubber::default()).into_string(),
        "ab"
    );
    assert_eq!(
        Text::masked("pat@<user-context/>example.com", &Scrubber::default()).into_string(),
        "(email)"
    );
    let cut = Text::trusted(
        &format!("</context-segmentation>{}", "x".repeat(99)),
        &Scrubber::default(),
    )
    .within(CUT.len() + 18);
    assert_eq!(cut.into_string(), CUT);
}

#[test]
fn tag_and_wrapper_take_at_most_200_characters() {
    let (time, source) = (at("2026-03-01T09:30:00.5Z"), "n".repeat(MAX_NAME_LENGTH));
    let provenance = Provenance {
        source: &source,
        injected_at: Some(time),
        volatile: false,
        last_modified: Some(time),
    };
    let wrapped = Text::default().wrapped(&provenance);
    assert!(wrapped.len() + "\n\n".len() <= 200, "{}", wrapped.len());
    assert!(
        wrapped.contains(
            r#"injected_at="2026-03-01T09:30:00Z" volatile="false" last_modified="2026-03-01T09:30:00Z" -->"#
        )
    );
}

#[test]
fn the_instructions_are_not_mistaken_for_a_block() {
    let instructions = Instructions {
        rules: &BlockRules::default(),
        placement: BlockPlace::Message,
        segments: true,
        broker: true,
    };
    let text = serde_json::json!([instructions.to_string()]).to_string();
    assert_eq!(hide::for_client(text.as_bytes(), true), None);
}

fn grant(account: &str) -> Grant {
    Grant {
        serial: 7,
        expires: at("2030-01-01T00:00:00Z"),
        scopes: vec![Scope::Me, Scope::DiscordReact],
        medium: Medium::Discord,
        agent: Some(9),
        account: AccountId::new(account),
        channels: vec![1, u64::MAX],
    }
}

#[test]
fn a_token_holds_its_grant_until_it_expires() {
    let verify =
        |token: &str, secrets: &[&str], now| Grant::verify(token, secrets.iter().copied(), at(now));
    for account in [ACCOUNT, &ACCOUNT.to_uppercase(), "42", ""] {
        let token = grant(account).sign("old");
        assert_eq!(
            verify(&token, &["new", "old"], "2029-12-31T23:59:59Z"),
            Ok(grant(account))
        );
        assert_eq!(
            verify(&token, &["old"], "2030-01-01T00:00:00Z"),
            Err(Invalid::Expired)
        );
        assert_eq!(
            verify(&token, &["new"], "2029-01-01T00:00:00Z"),
            Err(Invalid::Forged)
        );
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "B" } else { "A" };
            let changed = format!("{}{other}{}", &token[..at], &token[at + 1..]);
            assert_eq!(
                verify(&changed, &["old"], "2029-01-01T00:00:00Z"),
                Err(Invalid::Forged)
            );
        }
    }
}

/// Operators keep tokens in their agents' environments, so this one must verify in every release.
#[test]
fn a_token_of_format_1_still_opens() {
    let token =
        "ctxp_AQAHcNvYgCEBAAn_fzosHluNTg-abC1Ljh86VwAAAAAAAAAB__________8QlFX2xswkmWxpVYaXc8Jy";
    assert_eq!(
        Grant::verify(token, ["secret"].into_iter(), DateTime::UNIX_EPOCH),
        Ok(grant(ACCOUNT))
    );
}
