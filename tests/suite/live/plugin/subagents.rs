//! Which runs inherit from the caller who started a sub-agent. Node runs the plugin's own hooks.

use super::*;

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/suite/live/plugin/subagents.mjs"
);
const PARENT: &str = "agent:main:parent";
const CHILD: &str = "agent:main:subagent:child";

#[tokio::test]
async fn only_a_sub_agents_own_runs_and_its_true_report_inherit() {
    let ticket = "hi <user-context ticket=ctxt_abc/>";
    let cases = [
        (CHILD, None, "task", true),
        (CHILD, None, ticket, true),
        (CHILD, Some(PARENT), "more", true),
        (CHILD, Some(CHILD), "wake up", true),
        (CHILD, Some("agent:main:other"), "hi", false),
        (PARENT, Some(CHILD), "", true),
        (PARENT, Some(CHILD), ticket, false),
        ("agent:main:other", Some(CHILD), "", false),
    ];
    let runs = cases.map(|(session, source, prompt, _)| json!([session, source, prompt]));
    let mut node = tokio::process::Command::new("node");
    node.arg(SCRIPT);
    node.arg(&WRITTEN.0).args([PARENT, CHILD]);
    node.arg(json!(runs).to_string()).kill_on_drop(true);
    let output = soon(node.output()).await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let inherits: Vec<bool> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(inherits, cases.map(|(.., inherits)| inherits));
}
