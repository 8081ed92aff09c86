//! An app's own sign-in, with the real SDK, gateways and Postgres.

use super::clients::node;
use super::gateway::*;
use super::model::{MODEL, latest};
use crate::quick::callers::{assert_caller, caller_of};
use crate::support::issuer::{Issuer, SigningKey, claims};
use crate::support::postgres::Postgres;
use crate::support::*;

on_both!(
    the_openai_sdk_works_with_user_alone,
    a_jwt_works_while_its_key_is_rotated,
    a_resolved_key_does_not_reach_the_model,
);

const BY_EMAIL: &str = "caller.resolve.query = 'SELECT account FROM sign_ins WHERE email = $1'\n";
const SIGN_INS: &str = "CREATE TABLE sign_ins AS SELECT 'pat@example.com' AS email, id::uuid AS account FROM billing_accounts;
                        GRANT SELECT ON sign_ins TO context_proxy";

/// A turn on each endpoint, which must get the true block. `caller` is the `user`, and then any JWT.
/// Returns all that the model was sent.
async fn enriched_turns(proxy: &Proxy, caller: &[&str]) -> String {
    let marker = unique();
    let url = proxy.url("listen", "/v1");
    let seen = node("openai-caller", &[&[&url, TOKEN, &marker], caller].concat()).await;
    assert_eq!(
        seen,
        json!({"chat": "mock reply", "responses": "mock reply"})
    );
    let mut sent = String::new();
    for endpoint in ["chat", "responses"] {
        let request = MODEL.asked(&format!("{marker}-{endpoint}")).await;
        assert_has(latest(&request), &block("api"));
        sent += &request.to_string();
    }
    sent
}

async fn the_openai_sdk_works_with_user_alone(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy("caller.openai_user = true").await;
    enriched_turns(&proxy, &[ESTABLISHED]).await;
}

async fn a_resolved_key_does_not_reach_the_model(gateway: &Gateway) {
    let (mut proxy, database) = gateway.proxy("").await;
    database.sql(SIGN_INS);
    let url = database.url("context_proxy");
    proxy
        .reload(&format!(
            "database.url = '{url}'\ncaller.openai_user = true\n{BY_EMAIL}"
        ))
        .await;
    let sent = enriched_turns(&proxy, &["pat@example.com"]).await;
    assert_lacks(sent + &proxy.log(), "pat@example.com");
}

async fn a_jwt_works_while_its_key_is_rotated(gateway: &Gateway) {
    let [old, new] = ["old", "new"].map(SigningKey::new);
    let issuer = Issuer::start(vec![old.jwk()]).await;
    let (proxy, _database) = gateway.proxy(&(issuer.settings() + STOCK)).await;
    let [old_token, new_token] = [&old, &new].map(|key| key.sign(&claims(ESTABLISHED)));
    let turn = |token: &str, message: &str| json!({"message": message, "sessionKey": session(ESTABLISHED), "outboundHeaders": {"x-user-token": token}});
    let mut socket = gateway.connect(proxy.port()).await;
    let mut seen = enriched_turns(&proxy, &[&unique(), &old_token]).await;

    issuer.publish(vec![new.jwk()]);
    let marker = unique();
    converse(&mut socket, "agent", turn(&new_token, &marker)).await;
    let request = MODEL.asked(&marker).await;
    assert_has(latest(&request), &block("webapp"));
    let refused = socket.call("agent", turn(&old_token, "hi")).await;
    assert_has(
        &refused["error"]["message"],
        "the caller's token is refused",
    );

    seen += &(request.to_string() + &proxy.log());
    for token in [old_token, new_token] {
        assert_lacks(&seen, token.rsplit('.').next().unwrap());
    }
}

#[tokio::test]
async fn postgres_resolves_by_index_and_its_errors_do_not_leak_the_key() {
    let database = Postgres::new();
    database.add_account("user_7QkRtZb", 0, 1);
    let settings = |query: &str| {
        format!(
            "database.url = '{}'\ncaller.session_key = 'agent:*:{{account}}:*'\ncaller.resolve.query = '{query}'",
            database.url("context_proxy")
        )
    };
    let without_case = settings("SELECT id FROM billing_accounts WHERE lower(id) = lower($1)");
    let (mut proxy, mut gateway) = start(&without_case).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let lowered = json!({"sessionKey": "agent:main:user_7qkrtzb:t"});
    assert_caller(caller_of(&mut pair, lowered).await, Ok("user_7QkRtZb"));
    assert_has(pair.turn("nul\0").await.unwrap_err(), "unknown account");

    database.sql("CREATE UNIQUE INDEX by_lower_id ON billing_accounts (lower(id))");
    let plan = database.sql("SET enable_seqscan = off; EXPLAIN SELECT id FROM billing_accounts WHERE lower(id) = lower('a')");
    assert_has(plan, "by_lower_id");

    // Postgres quotes the value in each of these errors.
    for cast in ["bigint", "regclass"] {
        proxy
            .reload(&settings(&format!("SELECT $1::text::{cast}::text")))
            .await;
        let refusal = pair.turn("private_key").await.unwrap_err();
        proxy.logs("caller.resolve: the database refused").await;
        assert_lacks(refusal.to_string() + &proxy.log(), "private_key");
    }
}

#[tokio::test]
async fn tokens_that_node_signs_are_verified_or_refused_by_name() {
    const SECRET: &str = "a secret of thirty-two bytes or more";
    let made = node("tokens", &[&claims(NEW).to_string(), SECRET]).await;
    let issuer = Issuer::start(made["keys"].as_array().unwrap().clone()).await;
    let (with_keys, mut gateway) = start(&issuer.settings()).await;
    let settings = format!("caller.jwt = {{ secret = '{SECRET}', audience = 'the-agent' }}");
    let with_secret = Folder::new(gateway.port, &settings).await.serve().await;
    for (name, token) in made["tokens"].as_object().unwrap() {
        let proxy = if name.starts_with("HS") {
            &with_secret
        } else {
            &with_keys
        };
        let mut pair = Pair::connect(proxy, &mut gateway).await;
        let mut bearer_of = async |token: &str| {
            caller_of(
                &mut pair,
                json!({"outboundHeaders": {"x-user-token": token}}),
            )
            .await
        };
        let expected = match name.as_str() {
            "RS256 short" | "RS256 nearly" => Err("under 2,048 bits"),
            "ES512" => Err("ES512, is not supported"),
            _ => Ok(NEW),
        };
        let token = token.as_str().unwrap();
        assert_caller(bearer_of(token).await, expected);

        let others = SigningKey::secret("").sign(&claims(FOUNDER));
        let [own, other] = [token, &others].map(|token| token.split('.').nth(1).unwrap());
        assert_caller(
            bearer_of(&token.replace(own, other)).await,
            Err("token is refused"),
        );
    }
    assert_has(with_keys.log(), "an RSA key has under 2,048 bits");
}
