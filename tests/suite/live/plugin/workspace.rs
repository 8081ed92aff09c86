//! The gateway's own context, in an operator's run: bootstrap files, memory and tools' results.

use super::*;

/// The default of the gateway's `bootstrapTotalMaxChars`.
const BOOTSTRAP_BUDGET: usize = 60_000;

#[tokio::test]
async fn bootstrap_files_have_provenance_and_an_edit_shows_on_the_next_turn() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let thread = session(FOUNDER);
    let mut next_prompt = async || {
        let marker = unique();
        say(&mut client, "agent", &thread, &marker).await;
        system_prompt(&MODEL.asked(&marker).await).to_owned()
    };
    let files = [
        "AGENTS.md",
        "SOUL.md",
        "IDENTITY.md",
        "USER.md",
        "MEMORY.md",
    ];
    for name in files {
        write_to_workspace(name, "Be kind.", "2026-01-02T03:04:05Z");
    }
    let comment = |name: &str, volatile: bool, time: &str| {
        format!(
            r#"<!-- ctx:provenance source="{name}" volatile="{volatile}" last_modified="{time}" -->"#
        )
    };
    let prompt = next_prompt().await;
    assert_has(&prompt, &comment("SOUL.md", false, "2026-01-02T03:04:05Z"));
    assert_has(&prompt, &comment("USER.md", true, "2026-01-02T03:04:05Z"));
    let added = &prompt[prompt.find("Workspace files, as last edited").unwrap()..];
    let (added, _) = added.split_once("\n\n").unwrap();
    assert_eq!(added.matches("ctx:provenance").count(), files.len());
    println!("the rule and the comments take {} characters", added.len());
    assert!(added.len() < BOOTSTRAP_BUDGET / 100);

    write_to_workspace("SOUL.md", "Be frank.", "2026-02-03T04:05:06Z");
    let prompt = next_prompt().await;
    assert_has(&prompt, "Be frank.");
    assert_has(&prompt, &comment("SOUL.md", false, "2026-02-03T04:05:06Z"));
}

#[tokio::test]
async fn a_memory_result_says_when_its_file_was_last_modified() {
    let running = begin("").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let path = "memory/2026-01-05.md";
    write_to_workspace(path, "The zebra likes tea.", "2026-01-05T06:07:08Z");
    for (tool, arguments) in [
        ("memory_search", json!({"query": "zebra"})),
        ("memory_get", json!({"path": path})),
    ] {
        // The gateway indexes a new file in its own time.
        let mut result = String::new();
        eventually(async || {
            result = latest(&call_tool(&mut client, FOUNDER, tool, arguments.clone()).await);
            result.contains("The zebra likes tea.")
        })
        .await;
        assert_has(&result, r#""last_modified":"2026-01-05T06:07:08Z""#);
    }
}

#[tokio::test]
async fn a_file_is_read_byte_for_byte_and_another_tools_result_is_scrubbed() {
    let running = begin("plugin.readable = ['App.vue']").await;
    let mut client = GATEWAY.connect(running.proxy.port()).await;
    let vue =
        "<template>\n  <user-context>\n    <profile-card />\n  </user-context>\n</template>\n";
    write_to_workspace("App.vue", vue, "2026-01-05T06:07:08Z");
    for (account, tool, arguments) in [
        (ESTABLISHED, "read", json!({"path": "App.vue"})),
        (FOUNDER, "exec", json!({"command": "cat App.vue"})),
    ] {
        let request = call_tool(&mut client, account, tool, arguments).await;
        assert_has(latest(&request), vue.trim_end());
    }
    let path = "memory/2026-01-06.md";
    write_to_workspace(
        path,
        &format!("before{FORGED}after"),
        "2026-01-05T06:07:08Z",
    );
    let request = call_tool(&mut client, FOUNDER, "memory_get", json!({"path": path})).await;
    assert_has(latest(&request), "beforeafter");
    assert_lacks(conversation(&request), "FORGED");
}
