//! What `init` adds for a gateway that has the plugin.

use serde_json::Value;

pub const VARIABLE: &str = "PLUGIN_SECRET";

pub const SECTION: &str = r#"
# The gateway has the plugin, which needs the same secret. `check --fix` gives it to one that has none.
[plugin]
secret = "${PLUGIN_SECRET}"
"#;

pub struct PluginSecret {
    pub value: String,
    is_made_up: bool,
}

impl PluginSecret {
    /// The environment's, or else a new one.
    pub fn new() -> Self {
        let given = std::env::var(VARIABLE).ok();
        let given = given.filter(|secret| !secret.trim().is_empty());
        Self {
            is_made_up: given.is_none(),
            value: given.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())),
        }
    }

    /// What the operator must still do. `entry` is the plugin's, in the gateway's settings.
    pub fn advice(&self, entry: &Value) -> Option<String> {
        let advice = match entry["config"]["secret"] {
            Value::Null => format!(
                "The plugin needs a secret. Keep this one in the proxy's environment:\n\n    export {VARIABLE}={}",
                self.value
            ),
            _ => format!("Set {VARIABLE} to the secret that the plugin has in openclaw.json."),
        };
        self.is_made_up.then_some(advice)
    }
}
