//! The plugin's files. They are built into the binary, or made from its tables, so the two agree.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use proxy_core::markup::{BLOCK, FIELDS, PROVENANCE, SEGMENT, TICKET_CLOSING, TICKET_OPENING};
use proxy_core::scrub::glyphs;
use serde_json::{Value, json};

use super::run::SYSTEM_TRIGGERS;
use super::{ID, VERSION, tools};
use crate::broker::tools::TOOLS;
use crate::config::PluginSettings;

const SOURCES: [(&str, &str); 7] = [
    ("index.js", include_str!("js/index.js")),
    ("patterns.js", include_str!("js/patterns.js")),
    ("provenance.js", include_str!("js/provenance.js")),
    ("proxy.js", include_str!("js/proxy.js")),
    ("runs.js", include_str!("js/runs.js")),
    ("state.js", include_str!("js/state.js")),
    ("tools.js", include_str!("js/tools.js")),
];

pub const MANIFEST: &str = "openclaw.plugin.json";

/// Each file's name and content.
pub fn files() -> Vec<(&'static str, String)> {
    let package = json!({
        "name": ID,
        "version": VERSION,
        "private": true,
        "type": "module",
        "openclaw": {"extensions": ["./index.js"]},
    });
    let mut files = vec![
        (MANIFEST, format!("{:#}\n", manifest())),
        ("package.json", format!("{package:#}\n")),
        ("generated.js", generated()),
    ];
    files.extend(SOURCES.map(|(name, source)| (name, source.to_owned())));
    files
}

/// What `openclaw.json` needs, for a plugin in `folder`.
pub fn gateway_settings(folder: &str) -> Value {
    let entry = json!({
        "enabled": true,
        "hooks": {"allowConversationAccess": true},
        "config": {"url": default_url(), "secret": "${PLUGIN_SECRET}"},
    });
    json!({
        "plugins": {"load": {"paths": [folder]}, "entries": {ID: entry}},
        "messages": {"queue": {"mode": "followup"}},
    })
}

fn default_url() -> String {
    format!("http://127.0.0.1:{}", PluginSettings::DEFAULT_PORT)
}

fn manifest() -> Value {
    let tools: Vec<String> = TOOLS.iter().map(tools::name).collect();
    json!({
        "id": ID,
        "name": "Context proxy",
        "version": VERSION,
        "description": "Tells the agent who it is talking to, without telling it who they are.",
        "activation": {"onStartup": true},
        "contracts": {"tools": tools, "agentToolResultMiddleware": ["openclaw"]},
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
    let mut look_alikes = character_classes();
    let invisible = look_alikes.remove("");
    let exports = [
        ("version", json!(VERSION)),
        ("defaultUrl", json!(default_url())),
        (
            "names",
            json!({"block": BLOCK, "segment": SEGMENT, "provenance": PROVENANCE}),
        ),
        ("fields", json!(FIELDS)),
        ("systemTriggers", json!(SYSTEM_TRIGGERS)),
        (
            "ticket",
            json!({"opening": TICKET_OPENING, "closing": TICKET_CLOSING}),
        ),
        ("lookAlikes", json!(look_alikes)),
        ("invisible", json!(invisible)),
        ("tools", TOOLS.iter().map(tools::definition).collect()),
    ];
    let exports = exports.map(|(name, value)| format!("\nexport const {name} = {value:#};\n"));
    format!(
        "// Written by `context-proxy plugin`.\n{}",
        exports.concat()
    )
}

/// All that the scrubber reads as one ASCII character, or as nothing, as the inside of a class.
fn character_classes() -> BTreeMap<String, String> {
    // The planes between these hold only ideographs.
    let characters = ('\0'..='\u{1ffff}').chain('\u{e0000}'..='\u{e0fff}');
    let mut ranges: BTreeMap<String, Vec<RangeInclusive<u32>>> = BTreeMap::new();
    for character in characters {
        let reading = match glyphs::reading(character.encode_utf8(&mut [0; 4])) {
            zero if zero == "0" => "o".to_owned(),
            reading if reading.len() <= 1 => reading,
            _ => continue,
        };
        let code = u32::from(character);
        let class = ranges.entry(reading).or_default();
        match class.last_mut() {
            Some(last) if last.end() + 1 == code => *last = *last.start()..=code,
            _ => class.push(code..=code),
        }
    }
    let written = |range: RangeInclusive<u32>| match range.into_inner() {
        (first, last) if first == last => format!(r"\u{{{first:x}}}"),
        (first, last) => format!(r"\u{{{first:x}}}-\u{{{last:x}}}"),
    };
    ranges
        .into_iter()
        .map(|(reading, class)| (reading, class.into_iter().map(written).collect()))
        .collect()
}
