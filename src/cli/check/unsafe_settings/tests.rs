use super::*;

fn setup(settings: &Value, has_plugin: bool) -> Setup<'_> {
    Setup {
        settings,
        has_plugin,
        runs_plugin: has_plugin,
        ..Setup::default()
    }
}

/// Objects are merged, and anything else is replaced.
fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(members) if target.is_object() => {
            for (key, value) in members {
                merge(&mut target[key], value);
            }
        }
        other => *target = other,
    }
}

fn findings(setup: &Setup<'_>) -> String {
    let changes = setup
        .changes()
        .into_iter()
        .map(|change| change.describe(setup.settings));
    changes.chain(setup.faults()).collect::<Vec<_>>().join("\n")
}

fn after_fix(setup: &Setup<'_>) -> Value {
    let mut settings = setup.settings.clone();
    for change in setup.changes() {
        change.apply(&mut settings);
    }
    settings
}

fn fixed(settings: Value, has_plugin: bool) -> Value {
    after_fix(&setup(&settings, has_plugin))
}

#[test]
fn each_unsafe_setting_is_found_and_a_fix_leaves_only_the_operators_choices() {
    let model = |name: &str| json!({"agents": {"defaults": {"model": name}}});
    let binding = json!({"session": {"dmScope": "main"}});
    let recalling = json!({"search": {"rememberAcrossConversations": true}});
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
        (json!({"session": {"notifyOnCreate": true}}), "notifyOnCreate to false from true", true),
        (json!({"hooks": {"internal": {"load": {"extraDirs": ["/hooks"]}}}}), "session-memory.enabled to false", true),
        (json!({"hooks": {"internal": {"entries": {"session-memory": {}}}}}), "session-memory.enabled to false", true),
        (json!({"tools": {"allow": []}}), r#"tools.allow to ["web_search","web_fetch","sessions_spawn""#, true),
        (json!({"tools": {"allow": ["WEB_*", "memory_*"]}}), r#"to ["web_search","web_fetch"] from"#, true),
        (json!({"tools": {"allow": ["group:agents", "secrets"]}}), r#"to ["agents_list"] from"#, true),
        (json!({"agents": {"entries": {"a": {"memory": recalling}}}}), "a.memory.search.rememberAcrossConversations", true),
        (json!({"plugins": {"slots": {"contextEngine": "lossless-claw"}}}), "remove plugins.slots.contextEngine", false),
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
fn a_list_of_tools_is_never_widened() {
    let tools = |tools: Value| fixed(json!({"tools": tools}), false)["tools"].take();
    assert_eq!(
        tools(json!({"allow": ["web_fetch"]}))["allow"],
        json!(["web_fetch"])
    );
    assert_eq!(tools(json!({"allow": ["exec"]}))["deny"], json!(["*"]));
    assert_eq!(
        tools(json!({"deny": ["web_fetch"]}))["deny"],
        json!(["web_fetch"])
    );
    assert_eq!(
        tools(json!({"alsoAllow": ["exec"]}))["alsoAllow"],
        json!([])
    );
}

#[test]
fn a_list_that_the_older_gateway_would_ignore_is_not_trusted() {
    let settings =
        json!({"tools": {"allow": ["web_search"], "web": {"search": {"enabled": false}}}});
    let older = Setup {
        is_older: true,
        ..setup(&settings, false)
    };
    assert_eq!(after_fix(&older)["tools"]["deny"], json!(["*"]));
}

#[test]
fn an_agent_is_spared_only_if_nothing_leads_users_to_it() {
    let ids = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|it| AgentId::parse(it)));
    let starting = json!({"subagents": {"allowAgents": ["*"]}});
    #[rustfmt::skip]
    let cases = [
        (json!({}), Some(ids(&["sales"])), true),
        (json!({}), None, false),
        (json!({}), Some(ids(&["sales", "main"])), false),
        (json!({}), Some(ids(&["sales", "unknown"])), false),
        (json!({"bindings": [{"agentId": "Main"}]}), Some(ids(&["sales"])), false),
        (json!({"channels": {"telegram": {}}}), Some(ids(&["sales"])), false),
        (json!({"agents": {"defaults": starting}}), Some(ids(&["sales"])), false),
    ];
    for (mut settings, listed, is_spared) in cases {
        settings["agents"]["list"] = json!([{"id": "main"}, {"id": "sales"}]);
        let fixed = after_fix(&Setup {
            listed_agents: listed.as_deref(),
            ..setup(&settings, false)
        });
        let has_list = |scope: &Value| scope["tools"]["allow"].is_array();
        let agents = &fixed["agents"]["list"];
        let lists = [&fixed, &agents[0], &agents[1]].map(has_list);
        assert_eq!(
            lists,
            [!is_spared, false, is_spared],
            "{settings} {listed:?}"
        );
    }
}

#[test]
fn only_a_job_of_the_operators_that_needs_more_tools_stops_a_fix() {
    let (open, closed) = (json!({}), fixed(json!({}), false));
    for (job, stops) in [
        (json!({"payload": {"kind": "agentTurn"}}), true),
        (
            json!({"declarationKey": "mine", "payload": {"toolsAllow": ["*"]}}),
            true,
        ),
        (json!({"payload": {"toolsAllow": ["web_fetch"]}}), false),
        (json!({"payload": {"kind": "command"}}), false),
        (json!({"declarationKey": "heartbeat:main"}), false),
    ] {
        let jobs = json!([job]);
        assert_eq!(
            setup(&open, false).obstacle(&jobs).is_some(),
            stops,
            "{jobs}"
        );
        assert_eq!(setup(&open, true).obstacle(&jobs), None);
        assert_eq!(setup(&closed, false).obstacle(&jobs), None);
    }
}

#[test]
fn only_settings_in_the_gateways_schema_are_asked_for() {
    let session = json!({"properties": {"dmScope": {}}, "additionalProperties": false});
    let schema = json!({"properties": {"session": session}, "additionalProperties": false});
    let fixed = after_fix(&Setup {
        schema: &schema,
        ..Setup::default()
    });
    assert_eq!(fixed, json!({"session": {"dmScope": "per-channel-peer"}}));
}

#[test]
fn the_plugin_takes_back_only_what_is_still_as_it_was_written() {
    let words = |text: &str| Value::from_iter(text.split_whitespace());
    let manual = "group:fs group:runtime group:memory group:ui group:messaging group:nodes intent cron gateway \
        plugins openclaw skill_workshop view_image pdf conversations_list conversations_send conversations_turn";
    let ours = fixed(json!({}), false)["tools"]["allow"].take();
    let with = |tool: &str| Value::from_iter(items(&ours).cloned().chain([tool.into()]));
    for (list, written, left) in [
        ("allow", ours.clone(), Value::Null),
        ("allow", with("context__*"), Value::Null),
        (
            "allow",
            words("web_search web_fetch sessions_spawn agents_list"),
            Value::Null,
        ),
        ("allow", with("tts"), with("tts")),
        ("deny", words(manual), Value::Null),
        ("deny", words(&format!("tts {manual}")), words("tts")),
        ("deny", words("exec"), words("exec")),
    ] {
        let mut settings = fixed(json!({}), false);
        settings["tools"][list] = written;
        let fixed = fixed(settings, true);
        assert_eq!(fixed["tools"][list], left);
        for pointer in [tools::VISIBILITY, MEMORY_FLUSH] {
            assert_eq!(fixed.pointer(pointer), Some(&Value::Null));
        }
    }
    let chosen = json!({"tools": {"sessions": {"visibility": "tree"}}});
    assert_eq!(fixed(chosen.clone(), true)["tools"], chosen["tools"]);
}

#[test]
fn an_installed_plugin_is_allowed_its_hooks() {
    let entry = json!({"enabled": true, "hooks": {"allowPromptInjection": false}});
    let settings = fixed(
        json!({"plugins": {"entries": {"context-proxy": entry}}}),
        true,
    );
    let allowed = json!({"allowConversationAccess": true, "allowPromptInjection": true});
    assert_eq!(
        settings["plugins"]["entries"]["context-proxy"]["hooks"],
        allowed
    );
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

#[test]
fn a_channel_that_keeps_a_strangers_code_out_is_named() {
    let open = json!({"dmPolicy": "open", "allowFrom": ["*"]});
    let accounts = json!({"shop": {}, "own": {"dmPolicy": "allowlist"}, "old": {"enabled": false, "dmPolicy": "disabled"}});
    let mut with_accounts = open.clone();
    with_accounts["accounts"] = accounts;
    for (channel, named) in [
        (open, None),
        (json!({}), Some(r#"channels.telegram.dmPolicy ("pairing")"#)),
        (
            json!({"dmPolicy": "open", "allowFrom": ["7"]}),
            Some("allowFrom"),
        ),
        (
            with_accounts,
            Some("channels.telegram.accounts.own.dmPolicy"),
        ),
    ] {
        let settings = json!({"channels": {"telegram": channel}});
        let faults = setup(&settings, true).link_faults("telegram");
        assert_eq!(faults.len(), named.iter().len(), "{faults:?}");
        assert!(faults.concat().contains(named.unwrap_or_default()));
    }
}

#[test]
fn loading_the_plugin_keeps_other_plugins_and_starts_no_list_of_allowed_ones() {
    let proxy = crate::config::tests::config(&format!("plugin.secret = '{}'", "s".repeat(32)));
    let plugin = proxy.unwrap().plugin.unwrap();
    let loaded = |mut settings: Value| {
        let setup = Setup {
            settings: &settings,
            has_plugin: true,
            ..Setup::default()
        };
        for change in setup.loading_changes("/ours", &plugin) {
            change.apply(&mut settings);
        }
        settings["plugins"].take()
    };
    let plugins = loaded(json!({"plugins": {"allow": ["a"], "load": {"paths": ["/ours", "/a"]}}}));
    assert_eq!(plugins["allow"], json!(["a", "context-proxy"]));
    assert_eq!(plugins["load"]["paths"], json!(["/a", "/ours"]));
    assert_eq!(
        loaded(json!({"plugins": {"allow": []}}))["allow"],
        json!([])
    );
}
