//! The models in use: which runner they get, and whether the plugin can bill them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::agents::agents;
use super::{Change, Setup, is_one_of};
use crate::value::{items, members};

/// The only runner that has all of the plugin's hooks, and no shell of its own.
const BUILT_IN: &str = "openclaw";
/// These name another runner in place of a provider.
const OTHER_RUNNERS: [&str; 4] = ["claude-cli", "codex", "codex-cli", "google-gemini-cli"];

impl Setup<'_> {
    /// A client can pick any model, so it does not matter whether one of OpenAI's is the default.
    pub(super) fn runner_change(&self) -> Option<Change> {
        let pointer = "/models/providers/openai/agentRuntime/id";
        let provider = self.at("/models/providers/openai");
        let is_absent = self.at("/models/mode") == "replace"
            && provider.is_null()
            && !in_use(self.settings).iter().any(|(id, _)| id == "openai");
        let url = provider["baseUrl"].as_str().filter(|url| !url.is_empty());
        let is_elsewhere =
            url.is_some_and(|url| !url.contains("openai.com") && !url.contains("chatgpt.com"));
        let is_chosen = self.at(pointer).as_str().is_some_and(|id| id != "auto");
        let reasons = [
            "an openai/* model runs on Codex, where runs cannot be guarded",
            "the Codex runner",
        ];
        let may_pick_codex = !(is_absent || is_elsewhere || is_chosen);
        (may_pick_codex && self.minds_runners()).then(|| Change::new(pointer, BUILT_IN, reasons))
    }

    /// Runners that the operator asked for.
    pub(super) fn runner_faults(&self) -> Vec<String> {
        let mut holders: Vec<(&str, &Value)> = Vec::new();
        for (id, provider) in members(self.at("/models/providers")) {
            holders.push((id, provider));
            holders.extend(items(&provider["models"]).map(|model| (id, model)));
        }
        let agents = self.users_agents().into_iter().map(|agent| agent.settings);
        for agent in agents.chain([self.at("/agents/defaults")]) {
            holders.extend(members(&agent["models"]));
        }
        let chosen = holders.into_iter().filter_map(|(name, holder)| {
            let runner = &holder["agentRuntime"]["id"];
            let is_other = runner.is_string() && !is_one_of(runner, &[BUILT_IN, "auto"]);
            is_other.then(|| {
                format!(
                    "{name} uses the runner {runner}, where runs cannot be guarded; set its \
                     agentRuntime.id to \"{BUILT_IN}\""
                )
            })
        });
        let in_use = in_use(self.settings).into_iter();
        let named = in_use.filter(|(provider, _)| OTHER_RUNNERS.contains(&provider.as_str()));
        let named = named.map(|(provider, model)| {
            format!(
                "{provider}/{model} has a runner where runs cannot be guarded; use another model"
            )
        });
        let faults = chosen.chain(named);
        faults.filter(|_| self.minds_runners()).collect()
    }

    fn minds_runners(&self) -> bool {
        !self.is_older && (self.has_plugin || !self.shares_tools)
    }
}

/// For each model in use whose provider is not `wrapped`, what to write in its place.
pub fn unbilled_providers(settings: &Value, wrapped: &Value) -> Vec<String> {
    let in_use = in_use(settings).into_iter();
    let unbilled = in_use.filter(|(provider, _)| !items(wrapped).any(|id| id == provider));
    let advice = |(provider, model): (String, String)| {
        let url = &settings["models"]["providers"][&provider]["baseUrl"];
        let url = url.as_str().filter(|url| !url.is_empty());
        let api = match provider.as_str() {
            "anthropic" => "anthropic-messages",
            _ => "openai-completions",
        };
        let entry = json!({"models": {"providers": {format!("billed-{provider}"): {
            "baseUrl": url.unwrap_or("THE PROVIDER'S URL"),
            "apiKey": "${PROVIDER_API_KEY}",
            "api": api,
            "models": [{"id": model, "name": model}],
        }}}});
        format!(
            "calls to {provider}/{model} cannot carry headers, since another plugin serves that \
             provider; merge {entry} into openclaw.json, and use billed-{provider}/{model}"
        )
    };
    unbilled.map(advice).collect()
}

/// The provider and the id of each model that a user's run calls unasked.
fn in_use(settings: &Value) -> BTreeSet<(String, String)> {
    let defaults = &settings["agents"]["defaults"];
    let mut names = Vec::new();
    let agents = agents(settings).into_iter().map(|agent| agent.settings);
    for agent in agents.chain([defaults]) {
        for pointer in [
            "/model",
            "/subagents/model",
            "/compaction/model",
            "/utilityModel",
        ] {
            let choice = agent.pointer(pointer).unwrap_or_default();
            names.extend([choice, &choice["primary"]]);
            names.extend(items(&choice["fallbacks"]));
        }
    }
    let mut names: Vec<&str> = names.into_iter().filter_map(Value::as_str).collect();
    if names.is_empty() {
        names.push("openai/MODEL");
    }
    let resolved = names.into_iter().filter_map(|name| {
        let aliased = members(&defaults["models"]).find(|(_, model)| model["alias"] == name);
        let (provider, model) = aliased.map_or(name, |(name, _)| name).split_once('/')?;
        Some((provider.to_lowercase(), model.to_owned()))
    });
    resolved.collect()
}
