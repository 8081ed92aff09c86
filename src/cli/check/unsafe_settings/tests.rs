use super::*;

fn setup(settings: &Value, has_plugin: bool) -> Setup<'_> {
    Setup {
        settings,
        is_older: false,
        has_plugin,
        shares_tools: false,
    }
}

fn findings(setup: &Setup<'_>) -> String {
    let changes = setup.changes().into_iter().map(|change| change.to_string());
    changes.chain(setup.faults()).collect::<Vec<_>>().join("\n")
}

fn fixed(mut settings: Value, has_plugin: bool) -> Value {
    for change in setup(&settings, has_plugin).changes() {
        merge(&mut settings, change.patch());
    }
    settings
}

#[test]
fn each_unsafe_setting_is_found_and_a_fix_leaves_only_the_operators_choices() {
    let model = |name: &str| json!({"agents": {"defaults": {"model": name}}});
    let binding = json!({"session": {"dmScope": "main"}});
    let codex = json!({"models": {"openai/x": {"agentRuntime": {"id": "codex"}}}});
    #[rustfmt::skip]
    let cases = [
        (json!({"session": {"dmScope": "per-peer"}}), "session.dmScope to", true),
        (json!({"session": {"groupScope": "main"}}), "session.groupScope to", true),
        (json!({"session": {"scope": "global"}}), "session.scope to", true),
        (json!({"session": {"maintenance": {"pruneAfter": "90d"}}}), "maintenance.pruneAfter to", true),
        (json!({"messages": {"queue": {"byChannel": {"discord": "steer"}}}}), "byChannel.discord to", true),
        (json!({"hooks": {"internal": {"enabled": true}}}), "session-memory.enabled to false", true),
        (json!({"tools": {"sessions": {"visibility": "agent"}}}), "visibility to \"tree\"", true),
        (json!({"tools": {"deny": ["tts"]}}), "tools.deny to [\"tts\",\"read\"", true),
        (json!({"tools": {"deny": [], "profile": "minimal", "alsoAllow": ["bash"]}}), "to [\"exec\"]", true),
        (json!({"tools": {"deny": [], "allow": ["web_*", "memory_*"]}}), "to [\"memory_search\",\"memory_get\"]", true),
        (json!({"tools": {"deny": [], "profile": "minimal"}, "agents": {"entries": {"a": {"tools": {"profile": "coding"}}}}}), "\"exec\"", true),
        (json!({"models": {"providers": {"openai": null}}}), "openai.agentRuntime.id to \"openclaw\"", true),
        (json!({"agents": {"entries": {"a": codex}}}), "openai/x uses the runner \"codex\"", false),
        (model("claude-cli/opus"), "use another model", false),
        (json!({"channels": {"defaults": {}, "telegram": {}}}), "the channel telegram is on", false),
        (json!({"bindings": [binding]}), "bindings[0].session", false),
        (json!({"plugins": {"slots": {"memory": "memory-lancedb"}}}), "one memory for all", false),
    ];
    for (patch, finding, can_be_fixed) in cases {
        let mut settings = fixed(json!({}), false);
        merge(&mut settings, patch);
        let found = findings(&setup(&settings, false));
        assert!(found.contains(finding), "{finding} is not in {found}");
        assert_eq!(found.lines().count(), 1, "{found}");
        let left = findings(&setup(&fixed(settings, false), false));
        assert_eq!(left.is_empty(), can_be_fixed, "{left}");
    }
}

#[test]
fn the_plugin_and_shared_tools_each_leave_the_tools_alone() {
    let settings = json!({"channels": {"telegram": {}}});
    let sharing = Setup {
        shares_tools: true,
        ..setup(&settings, false)
    };
    for (setup, has_channel) in [(setup(&settings, true), false), (sharing, true)] {
        let found = findings(&setup);
        assert!(found.contains("session.dmScope") && !found.contains("tools."));
        assert_eq!(found.contains("telegram"), has_channel);
    }
}

#[test]
fn an_installed_plugin_is_allowed_its_hooks() {
    let entry = json!({"enabled": true, "hooks": {"allowPromptInjection": false}});
    let settings = fixed(
        json!({"plugins": {"entries": {"context-proxy": entry}}}),
        true,
    );
    let allowed = json!({"allowConversationAccess": true, "allowPromptInjection": true});
    assert_eq!(settings.pointer(PLUGIN_ENTRY).unwrap()["hooks"], allowed);
}

#[test]
fn every_shipped_file_is_safe_as_it_stands() {
    for (folder, has_plugin) in [
        ("compose", false),
        ("compose/plugin", true),
        ("kubernetes", false),
        ("kubernetes-plugin", true),
    ] {
        let root = env!("CARGO_MANIFEST_DIR");
        let file = std::fs::read(format!("{root}/deploy/{folder}/openclaw.json")).unwrap();
        let settings = serde_json::from_slice(&file).unwrap();
        assert_eq!(findings(&setup(&settings, has_plugin)), "", "{folder}");
    }
}

#[test]
fn a_model_that_cannot_be_billed_comes_with_an_entry_that_can() {
    let settings = json!({
        "agents": {"defaults": {"model": {"primary": "own/a", "fallbacks": ["cheap"]}, "models": {"litellm/b": {"alias": "cheap"}}}},
        "models": {"providers": {"litellm": {"baseUrl": "http://llm:4000"}}},
    });
    let [advice] = &unbilled_providers(&settings, &json!(["own"]))[..] else {
        panic!("one provider is not wrapped");
    };
    assert!(advice.contains("http://llm:4000") && advice.ends_with("use billed-litellm/b"));
}
