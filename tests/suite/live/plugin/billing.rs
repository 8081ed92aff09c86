//! Billing headers, through a real LiteLLM and without one.

use futures_util::future::join_all;

use super::telegram::{customer, direct, stranger};
use super::*;
use crate::support::daemon::{Daemon, tethered, wait_for_port};

const METADATA: &str = "x-litellm-spend-logs-metadata";
const BILLING: &str = "billing.headers = { x-litellm-end-user-id = '{account}' }\n\
    billing.forward = ['x-litellm-spend-logs-metadata', 'x-test-run']\nbilling.over_budget = 'All spent.'";
/// LiteLLM calls this with what it would put in its spend log.
const RECORDER: &str = r#"
import json
from litellm.integrations.custom_logger import CustomLogger

class Recorder(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        entry = kwargs["standard_logging_object"]
        line = [entry["end_user"], entry["metadata"]["spend_logs_metadata"], json.dumps(kwargs["messages"])]
        with open("spend.jsonl", "a") as log:
            print(json.dumps(line), file=log)

recorder = Recorder()
"#;

static LITELLM_PORT: LazyLock<u16> = LazyLock::new(free_port);

pub fn provider() -> Value {
    let model = json!({"id": "m1", "name": "m1", "contextWindow": 200_000, "maxTokens": 1024});
    let url = format!("http://127.0.0.1:{}/v1", *LITELLM_PORT);
    json!({"models": {"providers": {"billed": {"baseUrl": url, "apiKey": "sk-test", "api": "openai-completions", "models": [model]}}}})
}

fn start_litellm(folder: &Path) -> Daemon {
    let url = format!("http://127.0.0.1:{}/v1", MODEL.port);
    let settings = json!({
        "model_list": [{"model_name": "m1", "litellm_params": {"model": "openai/m1", "api_base": url, "api_key": "x"}}],
        "litellm_settings": {"callbacks": "recorder.recorder"},
        "general_settings": {"master_key": "sk-test"},
    });
    std::fs::write(folder.join("litellm.yaml"), settings.to_string()).unwrap();
    std::fs::write(folder.join("recorder.py"), RECORDER).unwrap();
    let mut command = tethered(format!("{PEERS}/litellm/bin/litellm"), "KILL");
    command.args(["--config", "litellm.yaml", "--host", "127.0.0.1", "--port"]);
    command.arg(LITELLM_PORT.to_string()).current_dir(folder);
    command
        .env_clear()
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    let log = folder.join("litellm.log");
    let daemon = Daemon::start(command.env("PATH", "/usr/bin:/bin"), &log);
    wait_for_port(*LITELLM_PORT, &log);
    daemon
}

#[tokio::test]
async fn litellm_bills_each_of_eight_users_for_their_own_turns_tools_and_sub_agents() {
    let folder = tempfile::tempdir().unwrap();
    let running = begin(BILLING).await;
    let _litellm = start_litellm(folder.path());
    let users: Vec<_> = (1..=8)
        .map(|user| (format!("{user:08}-0000-4000-8000-000000000000"), unique()))
        .collect();
    let turns = users.iter().map(async |(account, marker)| {
        running.database.add_account(account, 0, 0);
        let mut client = GATEWAY.connect(running.proxy.port()).await;
        let headers = json!({CALLER: account, METADATA: json!({"run": marker}).to_string()});
        let key = session(account);
        let patch = json!({"key": key, "outboundHeaders": headers, "model": "billed/m1"});
        let patched = client.call("sessions.patch", patch).await;
        assert_eq!(patched["ok"], true, "{patched}");
        let message = format!("CALL sessions_spawn {}", json!({"task": marker, "model": "billed/m1"}));
        let turn = json!({"sessionKey": key, "agentId": "main", "message": message, "outboundHeaders": headers});
        assert_eq!(converse(&mut client, "agent", turn).await["ok"], true);
        asked_with(marker, "A background task completed").await;
    });
    join_all(turns).await;

    for (account, marker) in &users {
        let spent = || {
            let log =
                std::fs::read_to_string(folder.path().join("spend.jsonl")).unwrap_or_default();
            let lines = log.lines().filter(|line| line.contains(marker));
            lines
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect::<Vec<Value>>()
        };
        // The turn, its tool's round, the sub-agent and its report.
        eventually(async || spent().len() >= MODEL.all_with(marker).len().max(4)).await;
        for call in spent() {
            assert_eq!(
                (&call[0], &call[1]),
                (&json!(account), &json!({"run": marker}))
            );
            assert_has(&call[2], &format!("user_id: {account}"));
        }
    }
}

#[tokio::test]
async fn a_call_carries_its_own_users_headers_and_a_spent_budget_stops_nobody_else() {
    let mut running = begin(BILLING).await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let (thread, marker) = (session(ESTABLISHED), unique());
    let headers = json!({"x-test-run": "é, \"7\"", "x-test-unlisted": "no"});
    let message = format!("{marker} TOKENS 1234");
    converse(
        &mut client,
        "agent",
        json!({"sessionKey": thread, "message": message, "outboundHeaders": headers}),
    )
    .await;
    let request = MODEL.asked(&marker).await;
    assert_eq!(
        request["headers"],
        json!({CALLER: ESTABLISHED, "x-test-run": "é, \"7\""})
    );
    let ticketed = running.proxy.logs("ticketed").await;
    let usage = running.proxy.logs(r#""input_tokens":1234"#).await;
    assert_eq!(
        (&usage["run"], &usage["account"]),
        (&ticketed["run"], &json!(ESTABLISHED))
    );
    let counted = r#"context_proxy_input_tokens_total{tier="established",model="mock/m1"} 1234"#;
    assert_has(running.proxy.metrics().await, counted);

    // The gateway compacts only what precedes the latest 20,000 tokens.
    for _ in 0..2 {
        say(&mut client, "agent", &thread, &"more words ".repeat(9000)).await;
    }
    let earlier = MODEL.all_with(&marker).len();
    client
        .call("sessions.compact", json!({"key": thread}))
        .await;
    assert_eq!(
        MODEL.all_with(&marker)[earlier]["headers"],
        json!({CALLER: ESTABLISHED})
    );

    let on_channel = on_telegram(|marker| direct(&customer(), marker)).await;
    assert_eq!(on_channel["headers"], json!({CALLER: ESTABLISHED}));
    let of_stranger = on_telegram(|marker| direct(&stranger(), marker)).await;
    assert_eq!(of_stranger["headers"], Value::Null);

    for failure in ["402 payment_required", "429 budget_exceeded"] {
        let marker = unique();
        let reply = TELEGRAM
            .ask(direct(&customer(), &format!("{marker} FAIL {failure}")))
            .await;
        assert_eq!((&*reply, MODEL.all_with(&marker).len()), ("All spent.", 1));
        assert_has(
            say(&mut client, "agent", &session(ACTIVE), "hi").await,
            "mock reply",
        );
    }

    for failure in [
        "401 invalid_api_key",
        "403 forbidden",
        "400 insufficient_quota",
    ] {
        let refused = direct(&customer(), &format!("FAIL {failure}"));
        assert_lacks(TELEGRAM.ask(refused).await, "mock reply");
        let warning = format!(r#""status":"{}""#, &failure[..3]);
        assert_has(running.proxy.logs(&warning).await, "key in openclaw.json");
        let of_neighbour = say(&mut client, "agent", &session(ACTIVE), "hi").await;
        assert_has(of_neighbour, "mock reply");
    }

    running.proxy.reload(&settings(*PORT, "")).await;
    let unbilled = on_telegram(|marker| direct(&customer(), marker)).await;
    assert_eq!(unbilled["headers"], Value::Null);
}
