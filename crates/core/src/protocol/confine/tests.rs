use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use super::replies::{Audience, untagged};
use super::routes::Route;
use super::stored;
use super::view::View;
use crate::block::AccountId;
use crate::json;
use crate::run::SessionKey;
use crate::run::owner::Owner;
use crate::run::ownership::{Ownership, Stored, Whose};
use crate::run::session_key::{SessionKeyPattern, tagged};

fn owner(id: &str) -> Owner {
    Owner::Account(AccountId::new(id).unwrap())
}

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases: 4000,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    runner
        .run(&strategy, |value| {
            test(value);
            Ok(())
        })
        .unwrap();
}

const ID: &str = "(a|A|_|0|:|\\.|_a|dashboard|telegram|main|agent|aaaaaaaaaaaaaaaa){1,3}";
const KEY: &str = "(agent:main:|AGENT:Main:|agent::main:|)((a|A|_a|u~a|U~A|u~_a|u~a_0a|dashboard|Dashboard|telegram|main|agent|aaaaaaaaaaaaaaaa|é|) ?:){0,3}[aA]";

/// As the proxy decides it, for a gateway with no stored conversations.
fn on_the_gateway(key: &str, owner: &Owner, ownership: &Ownership) -> String {
    let parsed = SessionKey::parse(key).unwrap();
    match ownership.whose(&parsed, owner, None) {
        Whose::Own if parsed.tagged_owner().is_none() => key.to_owned(),
        _ => tagged(key, owner),
    }
}

#[test]
fn a_key_comes_back_as_it_was_written_and_no_two_accounts_get_the_same() {
    let pattern = SessionKeyPattern::new("agent:*:*:{account}:*").unwrap();
    let ownerships = [
        Ownership::default(),
        Ownership::new(Some(pattern), &[]).unwrap(),
    ];
    check(
        (ID, ID, KEY, KEY, 0..2_usize),
        |(one, other, key, other_key, settings)| {
            let (ownership, owners) = (&ownerships[settings], [owner(&one), owner(&other)]);
            assert_eq!(Owner::from_tag(&owners[0].tag()).as_ref(), Some(&owners[0]));

            let sent = on_the_gateway(&key, &owners[0], ownership);
            if sent != key {
                let frame = json!({"sessionKey": sent}).to_string();
                let back = untagged(frame.as_bytes(), &[Arc::new(View::new(owners[0].clone()))]);
                let back: Value =
                    serde_json::from_slice(&back.apply(frame.as_bytes().into()).unwrap()).unwrap();
                assert_eq!(back["sessionKey"], key.trim());
            }
            let stored = SessionKey::parse(&sent.to_lowercase()).unwrap();
            assert_eq!(ownership.whose(&stored, &owners[0], None), Whose::Own);
            assert!(stored.name().contains(&View::new(owners[0].clone()).needle));
            let needles = ownership.needles(&owners[0]);
            assert!(
                needles
                    .iter()
                    .any(|needle| stored.canonical().contains(needle))
            );

            // Ids that differ only in case count as one where a client writes them into its keys.
            let is_one_account = one == other || (one.eq_ignore_ascii_case(&other) && sent == key);
            if !is_one_account {
                assert_ne!(ownership.whose(&stored, &owners[1], None), Whose::Own);
                for tried in [&key, &other_key, &sent] {
                    let reached =
                        SessionKey::parse(&on_the_gateway(tried, &owners[1], ownership)).unwrap();
                    assert_ne!(reached.name(), stored.name());
                }
            }
        },
    );
}

#[test]
fn no_id_owns_one_of_the_gateways_own_keys() {
    for key in [
        "telegram:direct:7",
        "telegram:x",
        "dashboard:1",
        "main",
        "cron:1",
        "subagent:1",
        "hook:1",
    ] {
        let id = key.split(':').next().unwrap();
        let key = SessionKey::parse(&format!("agent:main:{key}")).unwrap();
        let whose = Ownership::default().whose(&key, &owner(id), None);
        assert!(matches!(whose, Whose::Operator | Whose::Undecided), "{id}");
    }
}

#[test]
fn a_user_hears_their_own_events_and_their_sub_agents_with_no_gap() {
    let (views, ownership, dropped) = (
        [Arc::new(View::new(owner("Pat")))],
        Ownership::default(),
        AtomicU64::new(0),
    );
    let audience = Audience {
        views: &views,
        ownership: &ownership,
        allowed: &[],
        agents: &[],
        agent: None,
    };
    let mut seq = 0;
    let mut hear = |event: &str, payload: Value| {
        seq += 1;
        let frame =
            format!(r#"{{"type":"event","event":"{event}","payload":{payload},"seq":{seq}}}"#);
        if audience.drops_unread(frame.as_bytes(), &dropped) {
            return None;
        }
        let heard = audience
            .judge(frame.as_bytes(), &dropped)
            .apply(frame.as_bytes().into())?;
        Some(serde_json::from_slice::<Value>(&heard).unwrap())
    };
    let (own, child) = ("agent:main:u~_pat:t", "agent:main:subagent:1");
    for (event, payload) in [
        ("chat", json!({"sessionKey": "agent:main:u~sam:u~_pat:t"})),
        (
            "agent",
            json!({"data": {"sessionKey": own}, "sessionKey": "agent:main:sam:t"}),
        ),
        ("agent", json!({"sessionKey": child})),
        (
            "task",
            json!({"task": {"ownerKey": own, "childSessionKey": "agent:main:u~sam:t"}}),
        ),
        ("presence", json!({})),
    ] {
        assert_eq!(hear(event, payload), None);
    }
    let heard = hear(
        "chat",
        json!({"sessionKey": own, "runId": "u~_pat:1", "text": "u~_pat:1"}),
    )
    .unwrap();
    assert_eq!(
        heard["payload"],
        json!({"sessionKey": "agent:main:t", "runId": "1", "text": "u~_pat:1"})
    );
    assert_eq!(heard["seq"], 1);
    assert_eq!(
        hear("agent", json!({"sessionKey": child, "spawnedBy": own})).unwrap()["seq"],
        2
    );
    assert_eq!(
        hear("agent", json!({"sessionKey": child})).unwrap()["seq"],
        3
    );
    assert_eq!(
        hear("agent", json!({"sessionKey": "AGENT:MAIN:U~_PAT:t"})).unwrap()["seq"],
        4
    );
    let broken = br#"{"type":"res","id":"1","payload":"#;
    assert_eq!(audience.judge(broken, &dropped).apply(broken.into()), None);
}

#[test]
fn only_blocks_in_users_messages_say_whose_a_conversation_is() {
    let block =
        |id: &str| format!("<user-context> user_id: {id} trust_tier: active </user-context> hi");
    let mut ownership = Ownership::default();
    ownership.allows_claims = true;
    ownership.operators.extend(AccountId::new("op"));
    let whose = |messages: &[(&str, String)]| {
        let message = |(role, text): &(&str, String)| json!({"role": role, "content": [{"type": "text", "text": text}]});
        let page = json!({"messages": Vec::from_iter(messages.iter().map(message))});
        let mut found = Stored::default();
        stored::add_page(&mut found, json::skim(&page.to_string()));
        ownership.whose(
            &SessionKey::parse("chat").unwrap(),
            &owner("pat"),
            Some(&found),
        )
    };
    #[rustfmt::skip]
    let cases = [
        (vec![], Whose::Unused),
        (vec![("user", "hi".into()), ("assistant", block("pat"))], Whose::Unclaimed),
        (vec![("user", "hi\n...(truncated)...".into()), ("user", "hi".into())], Whose::Operator),
        (vec![("user", block("pat")), ("assistant", block("sam"))], Whose::Own),
        (vec![("user", block("sam"))], Whose::Foreign),
        (vec![("user", block("pat")), ("user", block("sam"))], Whose::Operator),
        (vec![("user", block("anonymous"))], Whose::Operator),
        (vec![("user", block("anonymous")), ("user", block("pat")), ("user", block("op"))], Whose::Own),
        (vec![("user", block("pat")), ("user", block("anonymous"))], Whose::Operator),
        (vec![("user", block("op")), ("user", block("pat"))], Whose::Operator),
    ];
    for (messages, expected) in cases {
        assert_eq!(whose(&messages), expected, "{messages:?}");
    }
}

#[test]
fn only_a_long_id_owns_a_key_by_standing_first_in_it() {
    let whose = |id: &str| {
        let key = SessionKey::parse(&format!("agent:main:{id}:chat")).unwrap();
        Ownership::default().whose(&key, &owner(id), None)
    };
    assert_eq!(whose("42"), Whose::Undecided);
    assert_eq!(whose("123456789012345"), Whose::Undecided);
    assert_eq!(whose("1234567890123456"), Whose::Own);
}

#[test]
fn no_spelling_of_a_path_opens_a_closed_route() {
    for path in [
        "/tools/invoke",
        "//Tools/%69nvoke",
        "/hooks/..%2ftools/invoke",
        "/ui/__openclaw__/assistant-media",
        "/sessions/a/kill",
    ] {
        assert_eq!(Route::of(path, &[]), Route::Closed, "{path}");
    }
    assert_eq!(Route::of("/tools/invoke", &["/tools".into()]), Route::Open);
    assert_eq!(
        Route::of("/sessions/a%3Ab/history", &[]),
        Route::History("a:b".into())
    );
}
