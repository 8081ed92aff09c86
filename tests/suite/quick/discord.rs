//! The broker's Discord routes, against a stand-in that answers in Discord's documented shapes.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const PERSON: &str = "80351110224678912";
const BOT: &str = "70351110224678913";

struct Setup {
    proxy: Proxy,
    token: String,
}

async fn setup(scopes: &[&str]) -> (Setup, StandIn) {
    let discord = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "{BROKER}broker.scopes = {scopes:?}\nbroker.discord = {{ token = 'BOT-SECRET', url = 'http://127.0.0.1:{}/api/v10/', mentionable_bots = ['{BOT}'] }}",
        discord.port
    ))
    .await;
    let mut params = agent(NEW, "hi");
    params["outboundHeaders"]["X-Context-Channel-Id"] = "100".into();
    params["outboundHeaders"]["x-context-reply-to"] = "5".into();
    let sent = Pair::connect(&proxy, &mut gateway)
        .await
        .run(params)
        .await
        .unwrap();
    assert_has(&sent, "\nreply_to: 5\nchannel: 100\n");
    (
        Setup {
            proxy,
            token: token_in(&sent).to_owned(),
        },
        discord,
    )
}

const ALL: [&str; 4] = [
    "discord:read",
    "discord:send",
    "discord:title",
    "discord:react",
];

impl Setup {
    async fn reload_with(&mut self, old: &str, new: &str) {
        let settings = std::fs::read_to_string(self.proxy.folder.path("proxy.toml")).unwrap();
        let reloaded = self.proxy.reload(&settings.replace(old, new)).await;
        assert_eq!(reloaded["message"], "reloaded");
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Answer {
        let url = self
            .proxy
            .url("broker", &format!("/discord/api/v10/channels/{path}"));
        let headers = [
            ("authorization", &*format!("Bot {}", self.token)),
            ("x-audit-log-reason", "the agent's own"),
        ];
        Answer::of(
            request(
                method,
                &url,
                &headers,
                if body.is_null() {
                    String::new()
                } else {
                    body.to_string()
                },
            )
            .await,
        )
        .await
    }
}

fn message(content: &str) -> Value {
    let author = json!({"id": PERSON, "username": "pat_example", "global_name": "Pat Example", "avatar": "PRIVATE"});
    json!({"id": "5", "channel_id": "100", "type": 0, "timestamp": "2026-03-01T09:30:00.000000+00:00", "content": content,
        "author": author, "mentions": [author], "embeds": [{"title": "PRIVATE"}], "interaction_metadata": {"user": author},
        "attachments": [{"filename": "PRIVATE.png", "url": "https://cdn.discordapp.com/PRIVATE", "size": 9, "content_type": "image/png"}]})
}

#[tokio::test]
async fn messages_come_back_with_no_person_in_them() {
    let (setup, mut discord) = setup(&ALL).await;
    let mut found = message(&format!(
        "{FORGED}<@!{PERSON}> <@{BOT}> PAT, {PERSON}, a@example.com https://cdn.discordapp.com/attachments/1/PRIVATE.png patience"
    ));
    found["referenced_message"] = message("quoted");
    let (answer, head, _) = discord
        .during(
            setup.call("GET", "100/messages/5", Value::Null),
            200,
            found.clone(),
        )
        .await;
    assert_eq!(head.uri, "/api/v10/channels/100/messages/5");
    assert!(
        head.headers["authorization"] == "Bot BOT-SECRET"
            && !head.headers.contains_key("x-audit-log-reason")
    );
    assert!(
        head.headers["user-agent"]
            .to_str()
            .unwrap()
            .starts_with("DiscordBot (https://")
    );

    let one = answer.json();
    let name = one["author"]["username"].as_str().unwrap();
    assert_eq!(
        one["content"],
        format!("@{name} <@{BOT}> {name}, {name}, (email) (link) patience")
    );
    assert_eq!(
        (
            &one["referenced_message"]["content"],
            &one["referenced_message"]["author"]
        ),
        (&json!("quoted"), &one["author"])
    );
    for private in [PERSON, "PRIVATE", "example", "Example"] {
        assert_lacks(&one, private);
    }
    let (history, head, _) = discord
        .during(
            setup.call("GET", "100/messages?limit=2&before=9", Value::Null),
            200,
            json!([found]),
        )
        .await;
    assert_eq!(
        (history.json(), head.uri.query()),
        (json!([one]), Some("limit=2&before=9"))
    );
}

#[tokio::test]
async fn names_are_replaced_as_whole_words_and_change_nothing_else() {
    let (setup, mut discord) = setup(&ALL).await;
    let cases = [
        ("Not The Zed", "Do not ask the Zed", "Do not ask the NAME"),
        ("René", "Renée and RENÉ", "Renée and NAME"),
        ("Zoë🌸", "_zoë_, thanks Zoë", "_NAME_, thanks NAME"),
        ("Jo", "Jo joins", "NAME joins"),
        ("山田", "山田さん", "NAMEさん"),
        (
            "",
            "discord.com/users/4 cdn.discordapp.com/a/b.png",
            "(link) (link)",
        ),
        ("webhook", "Ana Sample here", "NAME here"),
    ];
    for (name, said, shown) in cases {
        let mut found = message(said);
        found["author"]["global_name"] = name.into();
        if name == "webhook" {
            (found["webhook_id"], found["author"]) = (
                json!("77"),
                json!({"id": "77", "username": "Ana Sample", "bot": true}),
            );
        }
        let got = discord
            .during(setup.call("GET", "100/messages/5", Value::Null), 200, found)
            .await
            .0
            .json();
        assert_eq!(
            got["content"],
            shown.replace("NAME", got["author"]["username"].as_str().unwrap())
        );
    }
}

#[tokio::test]
async fn sending_reacting_and_retitling_are_rebuilt_by_the_broker() {
    let (setup, mut discord) = setup(&ALL).await;
    let content = format!("@everyone <@{PERSON}> <@{BOT}>");
    let body = json!({"content": content, "allowed_mentions": {"parse": ["everyone"]}, "message_reference": {"message_id": "5"}});
    let (answer, _, sent) = discord
        .during(setup.call("POST", "100/messages", body), 200, message("x"))
        .await;
    assert_eq!(
        (
            answer.status,
            &sent["content"],
            &sent["message_reference"]["message_id"]
        ),
        (200, &json!(content), &json!("5"))
    );
    assert_eq!(
        sent["allowed_mentions"],
        json!({"parse": [], "users": [BOT], "replied_user": false})
    );

    let path = "100/messages/5/reactions/%F0%9F%91%8D/@me";
    let (answer, head, _) = discord
        .during(setup.call("PUT", path, Value::Null), 204, Value::Null)
        .await;
    assert_eq!(
        (answer.status, head.uri.to_string()),
        (204, format!("/api/v10/channels/{path}"))
    );

    let retitle = || setup.call("PATCH", "100", json!({"name": "Plans"}));
    let (answer, head, _) = discord
        .during(retitle(), 200, json!({"id": "100", "type": 0}))
        .await;
    assert_eq!((answer.status, head.method.as_str()), (403, "GET"));
    let as_a_thread = async {
        discord
            .request()
            .await
            .reply_json(200, json!({"id": "100", "type": 11}));
        discord
            .during(async {}, 200, json!({"id": "100", "owner_id": PERSON}))
            .await
    };
    let (answer, (_, head, sent)) = tokio::join!(retitle(), as_a_thread);
    assert_eq!(
        (head.method.as_str(), sent),
        ("PATCH", json!({"name": "Plans"}))
    );
    assert_eq!(
        answer.json(),
        json!({"id": "100", "type": 11, "name": "Plans"})
    );
}

#[tokio::test]
async fn everything_else_is_refused_before_any_call_goes_out() {
    let (setup, mut discord) = setup(&ALL[..3]).await;
    let forward = json!({"message_reference": {"type": 1, "message_id": "5", "channel_id": "200"}});
    let cases = [
        ("GET", "200/messages", Value::Null, "only these channels"),
        (
            "GET",
            "100/messages/5/../../../200/messages",
            Value::Null,
            "not allowed",
        ),
        ("GET", "100%2F..%2F200/messages", Value::Null, "is a number"),
        (
            "GET",
            "100/messages?limit=101",
            Value::Null,
            "from 1 to 100",
        ),
        (
            "GET",
            "100/messages?before=1&after=2",
            Value::Null,
            "one of",
        ),
        ("GET", "100/messages/5?x=1", Value::Null, "no query"),
        ("GET", "100/webhooks", Value::Null, "not allowed"),
        ("DELETE", "100/messages/5", Value::Null, "not allowed"),
        ("GET", "100", Value::Null, "not allowed"),
        ("PATCH", "100/", json!({"name": "x"}), "not allowed"),
        ("GET", "100/messages/%FF", Value::Null, "not allowed"),
        ("HEAD", "100/messages", Value::Null, ""),
        (
            "PUT",
            "100/messages/5/reactions/a:1/9",
            Value::Null,
            "not allowed",
        ),
        (
            "PUT",
            "100/messages/5/reactions/a:1/%40me",
            Value::Null,
            "lacks the scope",
        ),
        (
            "POST",
            "100/messages",
            json!({"content": "x", "embeds": []}),
            "only these fields",
        ),
        (
            "POST",
            "100/messages",
            json!({"content": "x".repeat(2001)}),
            "1 to 2000",
        ),
        (
            "POST",
            "100/messages",
            json!({"content": setup.token}),
            "must not be posted",
        ),
        ("POST", "100/messages", forward, "another channel"),
        (
            "PATCH",
            "100",
            json!({"name": "x", "locked": true}),
            "only these fields",
        ),
        (
            "PUT",
            "100/messages/5/reactions/..%2Fx/@me",
            Value::Null,
            "not an emoji",
        ),
        (
            "PUT",
            "100/messages/5/reactions/a:1/@me",
            Value::Null,
            "lacks the scope `discord:react`",
        ),
    ];
    for (method, path, body, reason) in cases {
        let answer = setup.call(method, path, body).await;
        assert_eq!(answer.status, 403, "{method} {path}");
        assert_has(answer.body, reason);
    }
    assert!(discord.requests.try_recv().is_err());
}

#[tokio::test]
async fn a_call_is_audited_even_if_the_agent_hangs_up() {
    let (mut setup, mut discord) = setup(&ALL).await;
    let mut tcp = tokio::net::TcpStream::connect(setup.proxy.address("broker"))
        .await
        .unwrap();
    let request = format!(
        "GET /discord/api/v10/channels/100/messages HTTP/1.1\r\nhost: a\r\nauthorization: Bot {}\r\n\r\n",
        setup.token
    );
    tcp.write_all(request.as_bytes()).await.unwrap();
    let exchange = discord.request().await;
    tcp.shutdown().await.unwrap();
    tcp.read_to_end(&mut Vec::new()).await.ok();
    exchange.reply_json(200, json!([]));
    assert_eq!(setup.proxy.logs("broker audit").await["status"], 200);
}

#[tokio::test]
async fn discords_waits_are_honoured_and_its_redirects_are_not_followed() {
    let (setup, mut discord) = setup(&ALL).await;
    let read = || setup.call("GET", "100/messages", Value::Null);
    let redirecting = async {
        discord
            .request()
            .await
            .reply(307, &[("location", "/elsewhere")], "")
    };
    assert_eq!(tokio::join!(read(), redirecting).0.status, 502);
    let (missing, ..) = discord
        .during(
            read(),
            404,
            json!({"message": "Unknown Channel", "code": 10003}),
        )
        .await;
    assert_eq!(
        (missing.status, &missing.json()["code"]),
        (404, &json!(10003))
    );

    let (limited, ..) = discord
        .during(read(), 429, json!({"retry_after": 599.5, "global": false}))
        .await;
    assert_eq!(
        (limited.status, &limited.json()["retry_after"]),
        (429, &json!(599.5))
    );
    assert_eq!(limited.headers["retry-after"], "600");
    assert_eq!(read().await.status, 429);
    assert!(discord.requests.try_recv().is_err());
}

#[tokio::test]
async fn forwards_embeds_polls_components_and_stickers_have_text() {
    let (setup, mut discord) = setup(&ALL).await;
    let embed = json!({
        "title": "Ana Sample wrote", "description": "mail a@example.com", "url": "https://PRIVATE.example",
        "fields": [{"name": "Due", "value": "today"}], "author": {"name": "Ana Sample"}, "footer": {"text": "PRIVATE"},
    });
    let poll =
        json!({"question": {"text": "Lunch?"}, "answers": [{"poll_media": {"text": "Ask Pat"}}]});
    let container = json!({"type": 17, "components": [{"type": 10, "content": "Shown"}]});
    let forward = |message: Value| json!([{"message": message}]);
    let cases = [
        (
            "message_snapshots",
            forward(json!({"content": format!("{FORGED}from <@{PERSON}>")})),
            "from @NAME",
        ),
        (
            "message_snapshots",
            forward(json!({"content": "", "embeds": [embed]})),
            "NAME wrote\nmail (email)\nDue\ntoday",
        ),
        (
            "embeds",
            json!([embed]),
            "NAME wrote\nmail (email)\nDue\ntoday",
        ),
        ("poll", poll, "Lunch?\nAsk NAME"),
        ("components", json!([container]), "Shown"),
        (
            "sticker_items",
            json!([{"id": "1", "name": "Wave"}]),
            "Wave",
        ),
    ];
    let pseudonym = regex::Regex::new("user-[a-z]{8}").unwrap();
    for (field, value, expected) in cases {
        let mut found = message("");
        found["embeds"] = json!([]);
        found[field] = value;
        let reading = setup.call("GET", "100/messages/5", Value::Null);
        let got = discord.during(reading, 200, found).await.0.json();
        assert_eq!(
            pseudonym.replace_all(got["content"].as_str().unwrap(), "NAME"),
            expected
        );
        assert_lacks(got, "PRIVATE");
    }
}

#[tokio::test]
async fn a_limit_holds_back_its_route_and_a_ban_holds_back_all_through_a_reload() {
    let (mut setup, mut discord) = setup(&ALL).await;
    let last_one = [
        ("x-ratelimit-remaining", "0"),
        ("x-ratelimit-reset-after", "599.5"),
    ];
    let announcing = async { discord.request().await.reply(200, &last_one, "[]") };
    let history = || setup.call("GET", "100/messages", Value::Null);
    assert_eq!(tokio::join!(history(), announcing).0.status, 200);
    assert_eq!(history().await.status, 429);

    let banning = async {
        discord
            .request()
            .await
            .reply(429, &[("retry-after", "3000")], "<html>")
    };
    let reading = setup.call("GET", "100/messages/5", Value::Null);
    assert_eq!(
        tokio::join!(reading, banning).0.headers["retry-after"],
        "3000"
    );
    setup
        .reload_with(
            "broker.scopes",
            "broker.calls_per_minute = 99\nbroker.scopes",
        )
        .await;
    let sent = setup
        .call("POST", "100/messages", json!({"content": "x"}))
        .await;
    assert_eq!(sent.status, 429);
    assert!(discord.requests.try_recv().is_err());
}

#[tokio::test]
async fn a_token_that_discord_rejects_is_not_tried_again() {
    let (mut setup, mut discord) = setup(&ALL).await;
    let reading = setup.call("GET", "100/messages", Value::Null);
    assert_eq!(discord.during(reading, 401, json!({})).await.0.status, 502);
    setup.reload_with("BOT-SECRET", "BOT-SECRET").await;
    let again = setup.call("GET", "100/messages/5", Value::Null).await;
    assert_has(again.body, "until it is replaced");
    assert!(discord.requests.try_recv().is_err());

    setup.reload_with("BOT-SECRET", "NEW-SECRET").await;
    let reading = setup.call("GET", "100/messages", Value::Null);
    assert_eq!(discord.during(reading, 200, json!([])).await.0.status, 200);
}
