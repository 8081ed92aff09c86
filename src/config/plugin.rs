//! Reads `[plugin]`.

use std::net::SocketAddr;

use super::Fallback;
use super::reader::{Table, one_of};
use super::sections::{FALLBACKS, listen};
use super::values::{self, Secret};

#[derive(Debug)]
pub struct PluginSettings {
    pub listen: SocketAddr,
    /// Admits the plugin, and signs tickets.
    pub secret: Secret<String>,
    /// For a run that did not cross the proxy, and whose sender has no account.
    pub on_unknown: Fallback,
    /// The headers of a turn that go on to its model calls.
    pub forward: Vec<String>,
}

impl PluginSettings {
    pub const DEFAULT_PORT: u16 = 18703;

    /// Whether the plugin puts any header on model calls.
    pub fn bills(&self) -> bool {
        !self.forward.is_empty()
    }
}

pub fn read(root: &mut Table<'_>) -> Option<PluginSettings> {
    let mut table = root.table("plugin");
    if !table.is_written() {
        return None;
    }
    let secret = table.require("secret").text("secret", secret);
    let on_unknown = table.text("on_unknown", one_of(&FALLBACKS));
    Some(PluginSettings {
        listen: listen(&mut table, PluginSettings::DEFAULT_PORT),
        on_unknown: on_unknown.unwrap_or(Fallback::Anonymous),
        forward: Vec::new(),
        secret: secret?,
    })
}

/// The plugin sends it in a header.
fn secret(text: &str) -> Result<Secret<String>, String> {
    if !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err("must be printable ASCII; `openssl rand -hex 32` makes one".into());
    }
    values::signing_secret(text)
}
