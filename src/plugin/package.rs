//! The plugin's files. They are built into the binary, or made from its tables, so the two agree.

use proxy_core::markup::{BLOCK, PROVENANCE, TICKET_CLOSING, TICKET_OPENING, USER_ID};
use proxy_core::scrub::tag_start_pattern;
use serde_json::{Value, json};

use super::access::ATTACH;
use super::facts::{NO_CHANNEL, RELAY, SYSTEM_TRIGGERS, UNKNOWN_ORIGIN};
use super::files::ACCOUNTS_FOLDER;
use super::refusals::LEDGER_FAILED;
use super::senders::{NOT_PEOPLE, SESSION_KEY};
use super::{ID, VERSION, text, tools};
use crate::broker::tools::TOOLS;
use crate::config::PluginSettings;

const SOURCES: [(&str, &str); 27] = [
    ("access.js", include_str!("js/access.js")),
    ("accounts.js", include_str!("js/accounts.js")),
    ("allowance.js", include_str!("js/allowance.js")),
    ("attachments.js", include_str!("js/attachments.js")),
    ("billing.js", include_str!("js/billing.js")),
    ("channels.js", include_str!("js/channels.js")),
    ("conversations.js", include_str!("js/conversations.js")),
    ("dispatch.js", include_str!("js/dispatch.js")),
    ("erase.js", include_str!("js/erase.js")),
    ("facts.js", include_str!("js/facts.js")),
    ("index.js", include_str!("js/index.js")),
    ("ledger.js", include_str!("js/ledger.js")),
    ("memory.js", include_str!("js/memory.js")),
    ("ordinary.js", include_str!("js/ordinary.js")),
    ("paths.js", include_str!("js/paths.js")),
    ("provenance.js", include_str!("js/provenance.js")),
    ("proxy.js", include_str!("js/proxy.js")),
    ("relink.js", include_str!("js/relink.js")),
    ("runs.js", include_str!("js/runs.js")),
    ("search.js", include_str!("js/search.js")),
    ("settings.js", include_str!("js/settings.js")),
    ("state.js", include_str!("js/state.js")),
    ("store.js", include_str!("js/store.js")),
    ("texts.js", include_str!("js/texts.js")),
    ("tools.js", include_str!("js/tools.js")),
    ("uploads.js", include_str!("js/uploads.js")),
    ("worker.js", include_str!("js/worker.js")),
];
/// The first release that has all of the plugin's hooks.
const GATEWAYS: &str = ">=2026.9.6";

pub const MANIFEST: &str = "openclaw.plugin.json";

/// Each file's name and content.
pub fn files() -> Vec<(&'static str, String)> {
    let package = json!({
        "name": ID,
        "version": VERSION,
        "private": true,
        "type": "module",
        "openclaw": {
            "extensions": ["./index.js"],
            "compat": {"pluginApi": GATEWAYS},
            "install": {"minHostVersion": GATEWAYS},
        },
    });
    let mut files = vec![
        (MANIFEST, format!("{:#}\n", manifest())),
        ("package.json", format!("{package:#}\n")),
        ("generated.js", generated()),
    ];
    files.extend(SOURCES.map(|(name, source)| (name, source.to_owned())));
    files
}

/// What `openclaw.json` needs to load a plugin in `folder`.
pub fn gateway_settings(folder: &str) -> Value {
    let entry = json!({
        "enabled": true,
        "hooks": {"allowConversationAccess": true},
        "config": {"url": default_url(), "secret": "${PLUGIN_SECRET}"},
    });
    json!({"plugins": {"load": {"paths": [folder]}, "entries": {ID: entry}}})
}

fn default_url() -> String {
    format!("http://127.0.0.1:{}", PluginSettings::DEFAULT_PORT)
}

fn manifest() -> Value {
    let tools: Vec<String> = TOOLS.iter().map(tools::name).collect();
    // A gateway's first settings have a profile, which hides every tool that does not ask for it.
    let profiles = json!({"profiles": ["coding", "messaging", "full"]});
    let metadata: Value = tools.iter().map(|name| (name, profiles.clone())).collect();
    json!({
        "id": ID,
        "name": "Context proxy",
        "version": VERSION,
        "description": "Tells the agent who it is talking to, without telling it who they are.",
        "activation": {"onStartup": true},
        "contracts": {"tools": tools, "agentToolResultMiddleware": ["openclaw"]},
        "toolMetadata": metadata,
        "configSchema": {
            "type": "object",
            "additionalProperties": false,
            "properties": {"url": {"type": "string"}, "secret": {"type": "string"}},
        },
        "uiHints": {"secret": {"sensitive": true}},
    })
}

/// `js/generated.d.ts` describes these.
fn generated() -> String {
    let ticket = format!(r"{TICKET_OPENING}[\w-]+{TICKET_CLOSING}");
    let scheduled = PluginSettings::scheduled(Vec::new()).unwrap_or_default();
    // In JavaScript, `\w` is only ASCII.
    let key = SESSION_KEY.replace(r"\w", r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}");
    let exports = [
        ("version", json!(VERSION)),
        ("defaultUrl", json!(default_url())),
        ("provenanceName", json!(PROVENANCE)),
        ("blockPattern", json!(format!(r"<{BLOCK}>\s+{USER_ID}: "))),
        ("ticketPattern", json!(ticket)),
        ("ticketStartPattern", json!(text::TICKET.as_str())),
        ("keyPattern", json!(key)),
        ("notPeople", json!(NOT_PEOPLE)),
        ("runtimeContext", json!(text::RUNTIME_CONTEXT)),
        ("systemTriggers", json!(SYSTEM_TRIGGERS)),
        ("scheduledKeys", json!(scheduled.patterns())),
        ("actName", json!(tools::act_name())),
        ("attachName", json!(ATTACH)),
        ("relaySource", json!(RELAY)),
        ("unknownOrigin", json!(UNKNOWN_ORIGIN)),
        ("ledgerFailed", json!(LEDGER_FAILED)),
        ("noChannel", json!(NO_CHANNEL)),
        ("accountsFolder", json!(ACCOUNTS_FOLDER)),
        ("tools", TOOLS.iter().map(tools::definition).collect()),
        ("tagStartPattern", json!(tag_start_pattern())),
    ];
    let exports = exports.map(|(name, value)| format!("\nexport const {name} = {value:#};\n"));
    "// Written by `context-proxy plugin`.\n".to_owned() + &exports.concat()
}
