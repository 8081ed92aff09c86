//! A stranger links their messenger to their account with a code.

use super::leaving::places_with;
use super::telegram::{direct, group, mention, stranger};
use super::*;

#[tokio::test]
async fn a_code_goes_to_the_app_and_nowhere_else() {
    let mut app = StandIn::start().await;
    let mut running = begin("").await;
    let database = &running.database;
    database.sql(
        "CREATE TABLE links (sender text, account text); GRANT SELECT ON links TO context_proxy",
    );
    let settings = format!(
        "database.url = '{}'
         caller.resolve = {{ query = 'SELECT account FROM links WHERE sender = $1', sources = ['telegram'] }}
         caller.link = {{ url = 'http://127.0.0.1:{}/link', headers = {{ authorization = 'Bearer a' }} }}
         plugin = {{ listen = '127.0.0.1:{}', secret = '{SECRET}', on_unknown = 'reject', not_linked = 'Link me.' }}",
        database.url("context_proxy"),
        app.port,
        *PORT
    );
    running.proxy.reload(&settings).await;
    let (sender, guesser, group, code) = (stranger(), stranger(), group(), unique());
    for text in ["hello", "/start"] {
        assert_eq!(TELEGRAM.ask(direct(&sender, text)).await, "Link me.");
    }

    let mut link = async |from: &Value, text: &str, status: u16, answer: Value| {
        let answering = async {
            let mut exchange = app.any_request().await;
            assert_eq!(exchange.head.headers["authorization"], "Bearer a");
            let posted =
                json!({"code": code, "channel": "telegram", "sender": from["id"].to_string()});
            assert_eq!(exchange.json().await, posted);
            if status == 200 {
                database.sql(&format!(
                    "INSERT INTO links VALUES ('{}', '{NEW}')",
                    from["id"]
                ));
            }
            exchange.reply_json(status, answer);
        };
        tokio::join!(
            TELEGRAM.ask(direct(from, &format!("{text} {code}"))),
            answering
        )
        .0
    };
    assert_has(
        link(&guesser, "/link", 500, json!({"text": "A trace"})).await,
        "could not be checked",
    );
    for _ in 0..4 {
        assert_eq!(
            link(&guesser, "/link", 404, json!({"text": "No."})).await,
            "No."
        );
    }
    let typed = format!("/link {code}");
    assert_has(
        TELEGRAM.ask(direct(&guesser, &typed)).await,
        "too many codes",
    );
    assert_has(
        TELEGRAM.ask(mention(&group, &sender, &typed)).await,
        "only in a direct message",
    );
    assert_eq!(
        link(&sender, "/start", 200, json!({"text": "Linked."})).await,
        "Linked."
    );

    let next = on_telegram(|marker| direct(&sender, marker)).await;
    assert_has(system_prompt(&next), &format!("user_id: {NEW}"));
    on_telegram(|marker| mention(&group, &sender, marker)).await;
    assert!(MODEL.all_with(&code).is_empty());
    assert_lacks(running.proxy.log(), &code);
    // A deleted row stays for a while in the database's own log.
    let places = places_with(&code).await;
    let mut places = places.as_array().unwrap().iter().filter_map(Value::as_str);
    let is_raw =
        |place: &str| place.ends_with("openclaw.sqlite-wal") || place.ends_with("openclaw.sqlite");
    assert_eq!(places.find(|place| !is_raw(place)), None);

    let check = ["check", "--gateway-token", TOKEN];
    let (_, printed) = running.proxy.folder.run(&check).await;
    assert_has(printed, "a stranger's code can arrive on telegram");
}
