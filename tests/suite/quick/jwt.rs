//! `caller.jwt`: what is verified, where the keys come from, and that the token goes no further.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::callers::{assert_caller, caller_of, complete, connect_with};
use crate::support::issuer::{Issuer, SigningKey, claims};
use crate::support::*;

const TOKEN: &str = "x-user-token";
const SECRET: &str = "a secret of thirty-two bytes or more";
const UNSIGNED: &str = "no key of caller.jwt signed it";

fn with_secret() -> String {
    format!("caller.jwt = {{ secret = '{SECRET}', issuer = 'the-app', audience = 'the-agent' }}\n")
}

async fn bearer_of(pair: &mut Pair, token: &str) -> Result<String, String> {
    caller_of(pair, json!({"outboundHeaders": {TOKEN: token}})).await
}

#[tokio::test]
async fn issuer_audience_expiry_and_signature_are_checked_whatever_the_fallback() {
    let settings = with_secret() + "caller.on_unknown = 'anonymous'\ntelemetry.log_level = 'debug'";
    let (mut proxy, mut gateway) = start(&settings).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let key = SigningKey::secret(SECRET);
    let now = jsonwebtoken::get_current_timestamp();
    let changed = |name: &str, value: Value| {
        let mut claims = claims(ACTIVE);
        claims[name] = value;
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        key.sign(&claims)
    };
    let good = key.sign(&claims(ACTIVE));
    let payload = good.split('.').nth(1).unwrap();
    let unsecured = format!("{}.{payload}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#));
    let cases = [
        (format!("Bearer {good}"), Ok(ACTIVE)),
        (changed("aud", json!(["other", "the-agent"])), Ok(ACTIVE)),
        (changed("sub", json!(UNKNOWN)), Ok("anonymous")),
        (changed("iss", json!("other")), Err("its issuer is not")),
        (changed("iss", json!(null)), Err("no issuer")),
        (changed("aud", json!("other")), Err("its audience is not")),
        (changed("aud", json!(null)), Err("no audience")),
        (changed("exp", json!(now - 30)), Err("expired")),
        (changed("exp", json!(null)), Err("no expiry")),
        (changed("nbf", json!(now + 3000)), Err("not valid yet")),
        (changed("sub", json!(null)), Err("lacks the claim")),
        (
            SigningKey::secret("another").sign(&claims(ACTIVE)),
            Err(UNSIGNED),
        ),
        (SigningKey::new("a").sign(&claims(ACTIVE)), Err(UNSIGNED)),
        (
            changed("sub", json!(NEW)).replace('.', ".."),
            Err("not a signed JWT"),
        ),
        (unsecured, Err("not a signed JWT")),
        (ACTIVE.to_owned(), Err("not a signed JWT")),
        (changed("more", json!("x".repeat(20_000))), Err("16 KiB")),
    ];
    for (token, expected) in &cases {
        assert_caller(bearer_of(&mut pair, token).await, *expected);
    }
    let (found, _) = complete(&proxy, &mut gateway, &[(TOKEN, "x")], json!(null)).await;
    assert_caller(found, Err("401"));
    proxy.logs("/v1/chat/completions").await;
    // Every JWT starts so.
    assert_lacks(proxy.log(), "eyJ");
}

#[tokio::test]
async fn nothing_unsigned_names_a_caller_but_a_configured_source_may_contradict_the_token() {
    let (mut proxy, mut gateway) = start(&with_secret()).await;
    let token = SigningKey::secret(SECRET).sign(&claims(ACTIVE));
    let headers = [(TOKEN, token.as_str()), (CALLER, FOUNDER)];
    let (found, _) = complete(&proxy, &mut gateway, &headers, FOUNDER.into()).await;
    assert_caller(found, Ok(ACTIVE));

    let unsigned = "caller.header = 'x-who'\ncaller.openai_user = true\ncaller.session_key = 'agent:*:{account}:*'\n\
        gateway.default_agent = 'main'";
    proxy.reload(&(with_secret() + unsigned)).await;
    for (account, expected) in [
        (ACTIVE, Ok(ACTIVE)),
        (FOUNDER, Err("two different accounts")),
    ] {
        let session = format!("agent:main:{account}:t");
        let claims = [
            (Some(("x-who", account)), json!(null)),
            (Some(("x-openclaw-session-key", &*session)), json!(null)),
            (None, json!(account)),
        ];
        for (header, user) in claims {
            let mut headers = Vec::from_iter(header);
            let (alone, _) = complete(&proxy, &mut gateway, &headers, user.clone()).await;
            assert_caller(alone, Err("send a signed token in the x-user-token header"));
            headers.push((TOKEN, &token));
            assert_caller(
                complete(&proxy, &mut gateway, &headers, user).await.0,
                expected,
            );
        }
    }
}

#[tokio::test]
async fn another_claim_can_name_the_caller_and_be_resolved() {
    let (proxy, mut gateway) = start(&format!(
        "caller.jwt = {{ header = 'Authorization', secret = '{SECRET}', claim = 'email' }}
         caller.resolve.query = '''SELECT a.id FROM billing_accounts a JOIN users u ON u.id = a.owner_user_id
                                   WHERE u.email = $1 AND $2 = 'jwt' '''"
    ))
    .await;
    let mut claims = json!({"email": "two@example.com", "exp": claims("")["exp"]});
    for expected in [Ok(ACTIVE), Err("its audience is not")] {
        let token = format!("Bearer {}", SigningKey::secret(SECRET).sign(&claims));
        let headers = [("authorization", token.as_str())];
        let (mut pair, _) = connect_with(&proxy, &mut gateway, &headers).await;
        assert_caller(caller_of(&mut pair, json!({})).await, expected);
        claims["aud"] = "somebody else".into();
    }
}

#[tokio::test]
async fn lists_pointers_and_required_claims_fit_each_providers_tokens() {
    let (mut proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let google =
        "issuer = ['https://accounts.example', 'accounts.example'], audience = ['web', 'ios']";
    let cognito = "require = { client_id = 'ours', token_use = 'access' }";
    let clerk = "require = { azp = ['https://a.example', 'https://b.example'], '/o/groups' = 'chat', verified = 'true' }";
    let clerks = |azp| json!({"azp": azp, "o": {"groups": ["x", "chat"]}, "verified": true});
    let hasura = "claim = '/https:~1~1hasura.example/user-id'";
    let unmet = Err("caller.jwt.require");
    for (settings, mut claims, expected) in [
        (
            google,
            json!({"iss": "accounts.example", "aud": "ios"}),
            Ok(NEW),
        ),
        (
            google,
            json!({"iss": "accounts.example", "aud": "tv"}),
            Err("its audience"),
        ),
        (
            cognito,
            json!({"client_id": "ours", "token_use": "access"}),
            Ok(NEW),
        ),
        (
            cognito,
            json!({"client_id": "theirs", "token_use": "access"}),
            unmet,
        ),
        (cognito, json!({"client_id": "ours"}), unmet),
        (clerk, clerks("https://b.example"), Ok(NEW)),
        (clerk, clerks("https://c.example"), unmet),
        (
            hasura,
            json!({"https://hasura.example": {"user-id": ACTIVE}}),
            Ok(ACTIVE),
        ),
        (
            "claim = 'https://a.example/id'",
            json!({"https://a.example/id": ACTIVE}),
            Ok(ACTIVE),
        ),
    ] {
        proxy
            .reload(&format!(
                "caller.jwt = {{ secret = '{SECRET}', {settings} }}"
            ))
            .await;
        claims["sub"] = NEW.into();
        claims["exp"] = (jsonwebtoken::get_current_timestamp() + 3600).into();
        let token = SigningKey::secret(SECRET).sign(&claims);
        assert_caller(bearer_of(&mut pair, &token).await, expected);
    }
}

#[tokio::test]
async fn the_token_never_reaches_the_gateway() {
    let operator =
        format!("conversations.operators = ['{ACTIVE}']\ngateway.default_agent = 'main'\n");
    let (proxy, mut gateway) = start(&(operator + &with_secret())).await;
    let key = SigningKey::secret(SECRET);
    let token = key.sign(&claims(ACTIVE));
    let header = [(TOKEN, token.as_str())];

    let (found, forwarded) = complete(&proxy, &mut gateway, &header, json!(null)).await;
    assert_caller(found, Ok(ACTIVE));
    assert!(!forwarded.contains_key(TOKEN));
    let url = proxy.url("listen", "/v1/models");
    let (_, head, _) = gateway.during(get(&url, &header), 200, json!({})).await;
    assert!(!head.headers.contains_key(TOKEN));
    let older = key.sign(&claims(NEW));
    for (cookies, kept) in [
        (
            format!("CF_Authorization={token}; theme=dark; __session={older}"),
            Some("theme=dark"),
        ),
        (format!("__session={token}"), None),
    ] {
        let cookies = [("cookie", cookies.as_str())];
        let (_, head, _) = gateway.during(get(&url, &cookies), 200, json!({})).await;
        let (_, upgrade) = connect_with(&proxy, &mut gateway, &[cookies[0], header[0]]).await;
        for headers in [head.headers, upgrade] {
            assert_eq!(
                headers.get("cookie").map(|value| value.to_str().unwrap()),
                kept
            );
        }
    }
    let body = json!({"outboundHeaders": {TOKEN: token, "x-kept": "1"}, "input": "hi"});
    for path in ["/v1/responses", "/tools/invoke"] {
        let url = proxy.url("listen", path);
        let (_, head, sent) = gateway
            .during(post(&url, &header, &body), 200, json!({}))
            .await;
        assert!(!head.headers.contains_key(TOKEN));
        assert_eq!(sent["outboundHeaders"], json!({"x-kept": "1"}));
    }

    let (mut pair, upgrade) = connect_with(&proxy, &mut gateway, &header).await;
    assert!(!upgrade.contains_key(TOKEN));
    assert_caller(caller_of(&mut pair, json!({})).await, Ok(ACTIVE));
    assert_caller(bearer_of(&mut pair, &key.sign(&claims(NEW))).await, Ok(NEW));
    for method in [
        "agent",
        "sessions.patch",
        "config.set",
        "connect",
        "unheard.of",
    ] {
        let outbound =
            format!(r#"{{"X-User-Token ":"{token}","x-kept":"1","x-user-\u0074oken":"{token}"}}"#);
        let params = format!(
            r#"{{"outboundHeaders":{outbound},"message":"hi","outboundHeaders":{outbound}}}"#
        );
        let frame =
            format!(r#"{{"type":"req","id":"{method}","method":"{method}","params":{params}}}"#);
        pair.client.send(frame).await;
        let sent = pair.gateway.text().await;
        assert_eq!(
            sent.matches(r#""outboundHeaders":{"x-kept":"1"}"#).count(),
            2,
            "{sent}"
        );
    }
}

#[tokio::test]
async fn a_key_decides_its_algorithm_and_only_public_signing_keys_count() {
    let [good, for_encryption, mislabelled] = ["a", "b", "c"].map(SigningKey::new);
    let shared = SigningKey::secret(SECRET);
    let mut keys = [&good, &for_encryption, &mislabelled, &shared].map(SigningKey::jwk);
    keys[1]["use"] = "enc".into();
    keys[2]["alg"] = "ES384".into();
    let broken = [
        json!({"kty": "of the future"}),
        json!({"kty": "OKP", "crv": "Ed25519", "x": "AAAA"}),
    ];
    let issuer = Issuer::start([&keys[..], &broken].concat()).await;
    let (proxy, mut gateway) = start(&issuer.settings()).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    assert_caller(
        bearer_of(&mut pair, &good.sign(&claims(NEW))).await,
        Ok(NEW),
    );
    let edwards = URL_SAFE_NO_PAD.encode(r#"{"alg":"EdDSA"}"#) + ".e30.AAAA";
    assert_caller(bearer_of(&mut pair, &edwards).await, Err(UNSIGNED));
    let public_as_secret = SigningKey::secret(keys[0]["x"].as_str().unwrap());
    for key in [
        for_encryption,
        mislabelled,
        shared,
        public_as_secret,
        SigningKey::new("a"),
    ] {
        assert_caller(
            bearer_of(&mut pair, &key.sign(&claims(NEW))).await,
            Err(UNSIGNED),
        );
    }
}

#[tokio::test]
async fn an_unknown_key_is_fetched_at_once_but_at_a_bounded_rate() {
    let [old, new] = ["old", "new"].map(SigningKey::new);
    let issuer = Issuer::start(vec![old.jwk()]).await;
    let (proxy, mut gateway) = start(&issuer.settings()).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    assert_caller(bearer_of(&mut pair, &old.sign(&claims(NEW))).await, Ok(NEW));
    assert_eq!(issuer.reads(), 1);

    let started = std::time::Instant::now();
    issuer.publish(vec![new.jwk()]);
    assert_caller(bearer_of(&mut pair, &new.sign(&claims(NEW))).await, Ok(NEW));
    let withdrawn = old.sign(&claims(NEW));
    // Only a read shows that a key is unknown. Between reads it may just have been rotated in.
    for _ in 0..100 {
        let reads = issuer.reads();
        let params = json!({"message": "hi", "outboundHeaders": {TOKEN: withdrawn}});
        let refusal = pair.run(params).await.unwrap_err();
        let was_read = issuer.reads() > reads;
        assert_eq!(refusal["retryable"] == true, !was_read);
        assert_has(refusal, if was_read { UNSIGNED } else { "may be new" });
    }
    let ration = 3 + started.elapsed().as_secs() as usize / 5;
    assert!(issuer.reads() <= 1 + ration, "{}", issuer.reads());
}

#[tokio::test]
async fn keys_outlast_an_outage_and_a_reload_and_a_withdrawn_one_stops_working() {
    let [old, new] = ["old", "new"].map(SigningKey::new);
    let issuer = Issuer::start(vec![old.jwk()]).await;
    let (mut proxy, mut gateway) = start(&issuer.settings()).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let token = old.sign(&claims(NEW));

    issuer.go_down();
    let reloaded = proxy
        .reload(&(issuer.settings() + "caller.jwt.refresh = '50ms'"))
        .await;
    assert_eq!(reloaded["message"], "reloaded");
    proxy.logs("the last good keys stay").await;
    assert_caller(bearer_of(&mut pair, &token).await, Ok(NEW));
    let params = json!({"message": "hi", "outboundHeaders": {TOKEN: new.sign(&claims(NEW))}});
    assert_eq!(pair.run(params).await.unwrap_err()["retryable"], true);
    let moved = issuer.settings().replace("jwks.json", "elsewhere");
    assert_has(proxy.reload(&moved).await, "the reload failed");

    issuer.publish(vec![new.jwk()]);
    issuer.until_read().await;
    assert_caller(bearer_of(&mut pair, &token).await, Err(UNSIGNED));
}

#[tokio::test]
async fn the_proxy_starts_while_the_jwks_is_down_and_check_says_so() {
    let key = SigningKey::new("a");
    let issuer = Issuer::start(Vec::new()).await;
    issuer.go_down();
    let (proxy, mut gateway) = start(&issuer.settings()).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let token = key.sign(&claims(NEW));
    assert_caller(bearer_of(&mut pair, &token).await, Err("cannot be read"));
    let ((passed, report), ..) = gateway
        .during(proxy.folder.run(&["check"]), 200, json!({}))
        .await;
    assert!(!passed);
    assert_has(
        report,
        "FAIL  caller.jwt: check caller.jwt.jwks: the URL answered 503",
    );

    issuer.publish(vec![key.jwk()]);
    assert_caller(bearer_of(&mut pair, &token).await, Ok(NEW));
}
