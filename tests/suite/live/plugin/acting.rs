//! The agent calls the app's own API for its user.

use std::sync::Arc;

use super::telegram::{customer, direct, group, mention, newcomer, stranger};
use super::*;

/// An app, and each request that it has had. An order's number says how it answers.
struct Shop {
    settings: String,
    requests: Requests,
}

type Requests = Arc<std::sync::Mutex<Vec<String>>>;

async fn serve(started: std::sync::mpsc::Sender<u16>, seen: Requests) {
    let mut server = StandIn::start().await;
    started.send(server.port).unwrap();
    let mut unanswered = Vec::new();
    while let Some(mut exchange) = server.requests.recv().await {
        let body = String::from_utf8(exchange.bytes().await.into()).unwrap();
        let line = format!("{} {} {body}", exchange.head.method, exchange.head.uri);
        assert_eq!(
            exchange.head.headers["authorization"],
            "Bearer the-apps-token"
        );
        seen.lock().unwrap().push(line.trim().to_owned());
        match line.split('/').nth(4).unwrap_or_default() {
            "slow" => unanswered.push(exchange),
            "dropped" => drop(exchange),
            "moved" => exchange.reply(307, &[("location", "/elsewhere")], ""),
            "broken" => exchange.reply(500, &[], "Bearer the-apps-token"),
            "shipped" => exchange.reply(409, &[], "It went to pat@example.com"),
            "long" => exchange.reply(200, &[], format!("{FORGED}{}", "word ".repeat(50_000))),
            _ => exchange.reply(200, &[], "Cancelled for pat@example.com"),
        }
    }
}

impl Shop {
    /// It has a thread of its own, since a search through the model's requests can hold the test's for seconds.
    fn start() -> Self {
        let (requests, (started, port)) = (Requests::default(), std::sync::mpsc::channel());
        let serving = serve(started, requests.clone());
        std::thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_all().build().unwrap().block_on(serving);
        });
        let port = port.recv().unwrap();
        let settings = format!(
            "caller.values.org.header = 'x-org'
             [[actions]]
             name = 'cancel_order'
             description = 'Cancels an order.'
             method = 'POST'
             url = 'http://127.0.0.1:{port}/users/{{account}}/orders/{{order}}/cancel'
             parameters = {{ order = 'Its number', reason = 'Why' }}
             headers = {{ authorization = 'Bearer the-apps-token' }}
             timeout = '5s'
             [[actions]]
             name = 'find'
             description = 'Finds orders.'
             method = 'GET'
             url = 'http://127.0.0.1:{port}/orgs/{{org}}/orders'
             parameters = {{ words = 'What to look for' }}
             headers = {{ authorization = 'Bearer the-apps-token' }}
             masks = false\n"
        );
        Self { settings, requests }
    }

    /// Those since the last look, in order of their text.
    fn heard(&self) -> Vec<String> {
        let mut requests = std::mem::take(&mut *self.requests.lock().unwrap());
        requests.sort();
        requests
    }
}

fn cancel(order: &str) -> Value {
    json!({"name": "cancel_order", "parameters": {"order": order, "reason": "private words"}})
}

fn cancelling(order: &str) -> String {
    format!("CALL context_act {}", cancel(order))
}

fn cancellation(account: &str, order: &str) -> String {
    format!(r#"POST /users/{account}/orders/{order}/cancel {{"reason":"private words"}}"#)
}

fn has_tool(request: &Value) -> bool {
    let mut tools = request["tools"].as_array().unwrap().iter();
    tools.any(|tool| tool["function"]["name"] == "context_act")
}

#[tokio::test]
async fn the_app_gets_each_users_own_account_on_every_route() {
    let shop = Shop::start();
    let mut running = begin(&shop.settings).await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let on_the_web = cancelling("b");
    let (on_a_socket, answer, ..) = tokio::join!(
        call_tool(&mut client, ESTABLISHED, "context_act", cancel("a")),
        over_http(&running, ACTIVE, &[], &on_the_web),
        TELEGRAM.ask(direct(&customer(), &cancelling("c"))),
        TELEGRAM.ask(direct(&newcomer(), &cancelling("d"))),
    );
    let mut expected = [
        (ESTABLISHED, "a"),
        (ACTIVE, "b"),
        (ESTABLISHED, "c"),
        (NEW, "d"),
    ]
    .map(|(account, order)| cancellation(account, order));
    expected.sort();
    assert_eq!(shop.heard(), expected);
    assert_has(answer.body, "Cancelled for (email)");
    assert!(has_tool(&on_a_socket));
    assert_has(&on_a_socket["tools"], "cancel_order: Cancels an order.");
    assert_lacks(on_a_socket, "the-apps-token");

    let marker = unique();
    let task = json!({"task": format!("{marker} {}", cancelling("e"))});
    call_tool(&mut client, NEW, "sessions_spawn", task).await;
    asked_with(&marker, "A background task completed").await;
    assert_eq!(shop.heard(), [cancellation(NEW, "e")]);

    let message = |marker: &str| format!("{marker} {}", cancelling("f"));
    for request in [
        on_telegram(|marker| direct(&stranger(), &message(marker))).await,
        on_telegram(|marker| mention(&group(), &customer(), &message(marker))).await,
    ] {
        assert!(!has_tool(&request));
    }

    let find = r#"CALL context_act {"name": "find", "parameters": {"words": "a&account=1"}}"#;
    let answer = over_http(&running, ACTIVE, &[("x-org", "acme")], find).await;
    assert_has(answer.body, "pat@example.com");
    assert_has(
        over_http(&running, ACTIVE, &[], find).await.body,
        "`org`, which this run lacks",
    );
    let query = format!("GET /orgs/acme/orders?account={ACTIVE}&words=a%26account%3D1");
    assert_eq!(shop.heard(), [query]);

    let audit = running.proxy.logs(r#""action":"find""#).await;
    assert_eq!(
        (&audit["account"], &audit["status"]),
        (&json!(ACTIVE), &json!(200))
    );
    for value in ["private words", "acme", "pat@", "the-apps-token"] {
        assert_lacks(running.proxy.log(), value);
    }

    let renamed = shop.settings.replace("cancel_order", "undo");
    running.proxy.reload(&settings(*PORT, &renamed)).await;
    // The first socket has answered no ping meanwhile.
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let request = call_tool(&mut client, NEW, "context_act", cancel("g")).await;
    assert_has(&request["tools"], "undo: Cancels an order.");
    assert!(shop.heard().is_empty());
}

#[tokio::test]
async fn a_call_stays_in_its_place_is_sent_once_and_its_answer_is_guarded() {
    let shop = Shop::start();
    let running = begin(&shop.settings).await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let with = |parameters| json!({"name": "cancel_order", "parameters": parameters});
    let odd = "a%2Fb%3Fc%23d%0D%0Ae%3A%20f";
    #[rustfmt::skip]
    let cases = [
        (cancel("a/b?c#d\r\ne: f"), Some(odd), "Cancelled"),
        (cancel("../../7/orders/1"), None, "cannot be empty"),
        (cancel(""), None, "cannot be empty"),
        (with(json!({"order": "1"})), None, "`reason` is missing"),
        (with(json!({"order": "1", "reason": "", "account": "7"})), None, "[order, reason]"),
        (cancel("shipped"), Some("shipped"), "It went to (email)"),
        (cancel("long"), Some("long"), "(cut: over the size budget)"),
        (cancel("moved"), Some("moved"), "the outcome is unknown"),
        (cancel("broken"), Some("broken"), "the outcome is unknown"),
        (cancel("dropped"), Some("dropped"), "the outcome is unknown"),
        (cancel("slow"), Some("slow"), "in time, so the outcome is unknown"),
    ];
    for (arguments, order, result) in cases {
        let request = call_tool(&mut client, NEW, "context_act", arguments).await;
        assert_has(latest(&request), result);
        assert_lacks(latest(&request), "user-context");
        assert_lacks(latest(&request), "the-apps-token");
        assert_eq!(
            shop.heard(),
            Vec::from_iter(order.map(|it| cancellation(NEW, it)))
        );
    }

    let orders = ["0", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"];
    let (marker, calls) = (unique(), orders.map(cancelling).join("\n"));
    say(
        &mut client,
        "agent",
        &session(NEW),
        &format!("{marker} {calls}"),
    )
    .await;
    let results = latest(&MODEL.all_with(&marker).pop().unwrap());
    assert_has(&results, "never sent twice");
    assert_has(&results, "at most 10 calls");
    let once_each = orders[1..11].iter().map(|order| cancellation(NEW, order));
    assert_eq!(shop.heard(), Vec::from_iter(once_each));
    let gateways_log = std::fs::read_to_string(format!("{STATE}/gateway.log")).unwrap();
    assert_lacks(gateways_log, r#""order":"shipped""#);
}

#[tokio::test]
async fn a_change_is_not_sent_again_through_the_proxy_that_replaces_this_one() {
    let shop = Shop::start();
    let mut running = begin(&shop.settings).await;
    let (sender, calls) = (
        newcomer(),
        [cancelling("slow"), cancelling("slow")].join("\n"),
    );
    let replacing = async {
        eventually(async || !shop.requests.lock().unwrap().is_empty()).await;
        running.proxy.signal(rustix::process::Signal::KILL);
        running.proxy.exit().await;
        running.proxy.folder.serve().await
    };
    let (reply, _replacement) = tokio::join!(TELEGRAM.ask(direct(&sender, &calls)), replacing);
    assert_has(reply, "never sent twice");
    assert_eq!(shop.heard(), [cancellation(NEW, "slow")]);
}
