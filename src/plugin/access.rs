//! What a user's run may use: which tools, and on whose files and conversations.

use proxy_core::block::AccountId;
use proxy_core::run::Origin;
use proxy_core::run::owner::sha256_hex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::files::{self, ACCOUNTS_FOLDER, PathFacts, Reach};
use super::record::RunHandle;
use super::senders::Pseudonyms;
use super::tools;
use crate::config::{Config, PluginSettings};

/// [`Access::judge`] confines those that take a path or a conversation.
#[rustfmt::skip]
const SAFE_TOOLS: [&str; 20] = [
    "web_search", "web_fetch", "x_search",
    "sessions_spawn", "sessions_yield", "subagents", "agents_wait", "agents_list",
    "sessions_list", "sessions_search", "sessions_history", "sessions_send", "session_status",
    "memory_search", "memory_get", "read", "ls", "write", "edit", "apply_patch",
];
/// A job's runs are the operator's, so `plugin.tools` cannot give these to users.
const SCHEDULING_TOOLS: [&str; 2] = ["automations", "cron"];
/// These finish after their call has returned, so no result names the file that they make.
const GENERATING_TOOLS: [&str; 4] = ["image_generate", "music_generate", "video_generate", "tts"];
/// No tool has this name. The plugin asks about a reply's attachment with it.
pub const ATTACH: &str = "(attach)";
/// With these the model finds and calls the others, each of which is then judged by itself.
const CATALOGUE_TOOLS: [&str; 3] = ["tool_search", "tool_describe", "tool_call"];
const CODE_TOOLS: [&str; 2] = ["tool_search_code", "wait"];
/// The others give a sub-agent another runner, folder or audience.
const SPAWN_PARAMETERS: &str = "task taskName label agentId model thinking runTimeoutSeconds mode cleanup context \
    lightContext sandbox expectsCompletionMessage completionTarget collect outputSchema fastMode groupId";
/// With only these, `message` answers in the run's own chat, as some groups need.
const MESSAGE_PARAMETERS: &str = "action message replyTo messageId emoji remove silent final";

pub struct Permissions<'a> {
    config: &'a Config,
    settings: &'a PluginSettings,
    origin: &'a Origin,
    is_operator: bool,
    /// Whose memory and conversations the run has. A stranger has none, and a group gets nobody's.
    holder: Option<&'a AccountId>,
}

/// What the plugin applies by itself.
#[derive(Serialize)]
pub struct RunLimits {
    /// Absent where the run is offered every tool.
    tools: Option<Vec<String>>,
    holder: Option<String>,
    /// A folder of the workspace.
    memory: Option<String>,
}

/// A call that the model has made, and the gateway has not yet run.
#[derive(Deserialize)]
pub struct ToolUse {
    pub owner: RunHandle,
    session: String,
    name: String,
    /// Whether it is a script whose own calls are judged one by one.
    #[serde(default)]
    is_code: bool,
    #[serde(default)]
    parameters: Map<String, Value>,
    #[serde(default)]
    path: PathFacts,
    /// The keys of the conversations that the run may see.
    #[serde(default)]
    conversations: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct ToolVerdict {
    /// To be put over the model's own.
    parameters: Option<Value>,
    /// The gateway's tool would look at everyone's data. It is given nothing to find, and the plugin
    /// answers in its place from this file or these conversations.
    answer_from: Option<Vec<String>>,
}

impl ToolVerdict {
    fn new(parameters: Value, answer_from: Option<Vec<String>>) -> Self {
        Self {
            parameters: Some(parameters),
            answer_from,
        }
    }

    /// Lets the call run as the model made it, if it `is_allowed`.
    fn unchanged_if(is_allowed: bool, refusal: &'static str) -> Result<Self, &'static str> {
        is_allowed.then(Self::default).ok_or(refusal)
    }
}

impl<'a> Permissions<'a> {
    pub fn new(
        config: &'a Config,
        settings: &'a PluginSettings,
        account: Option<&'a AccountId>,
        origin: &'a Origin,
    ) -> Self {
        let holder = account.filter(|_| !origin.is_group);
        let ownership = &config.conversations.ownership;
        Self {
            config,
            settings,
            origin,
            is_operator: holder.is_some_and(|id| ownership.is_operator_at(id, origin)),
            holder,
        }
    }

    pub fn limits(&self) -> Option<RunLimits> {
        let shares_tools = self.config.conversations.shared_tools;
        let mut tools = SAFE_TOOLS.map(str::to_owned).to_vec();
        tools.extend(tools::offered(self.config));
        tools.retain(|name| self.holder.is_some() || *name != tools::act_name());
        let listed = self.settings.tools.iter();
        tools.extend(listed.filter(|name| self.is_granted(name)).cloned());
        tools.extend(self.origin.client_tools.iter().cloned());
        (!self.is_operator).then(|| RunLimits {
            tools: (!shares_tools).then_some(tools),
            holder: self.holder.map(|id| id.as_str().to_owned()),
            memory: self.memory(),
        })
    }

    /// An error is for the model to read.
    pub fn judge(&self, call: &ToolUse) -> Result<ToolVerdict, &'static str> {
        let (name, clients_own) = (call.name.as_str(), &self.origin.client_tools);
        let nothing = format!("{:x}", rand::random::<u128>());
        let memory = self.memory();
        let memory = memory.as_deref();
        match name {
            // A client's tool may take the name of another plugin's, which an exact id still reaches.
            "tool_call" if call.is_for_a_namesake(clients_own) => Err(OFF),
            _ if call.is_code || CODE_TOOLS.contains(&name) => {
                ToolVerdict::unchanged_if(clients_own.is_empty(), OFF)
            }
            "read" | "ls" | "write" | "edit" | "apply_patch" | ATTACH => {
                let path = files::confine(&call.path, memory, self.reach(call))?;
                Ok(ToolVerdict::new(json!({"path": path}), None))
            }
            "memory_get" => {
                let path =
                    files::in_memory(&call.path, memory)?.ok_or("that is not a memory file")?;
                let decoy = json!({"path": format!("memory/{nothing}.md"), "corpus": "memory"});
                Ok(ToolVerdict::new(decoy, Some(vec![path])))
            }
            "memory_search" => {
                // The wiki is searched without a call to an embedding model.
                let decoy = json!({"query": nothing, "corpus": "wiki"});
                Ok(ToolVerdict::new(decoy, Some(Vec::from_iter(self.memory()))))
            }
            "sessions_list" => {
                let decoy = json!({"search": nothing, "label": nothing});
                Ok(ToolVerdict::new(decoy, Some(call.conversations.clone())))
            }
            "sessions_search" => {
                let sources = match call.text("sessionKey") {
                    Some(_) => vec![self.own_conversation(call)?],
                    None => call.conversations.clone(),
                };
                let decoy = json!({"query": nothing, "sessionKey": call.session});
                Ok(ToolVerdict::new(decoy, Some(sources)))
            }
            "sessions_history" | "sessions_send" | "session_status" => {
                if call.text("sessionId").or(call.text("label")).is_some() {
                    return Err("name the conversation by its sessionKey alone");
                }
                let key = self.own_conversation(call)?;
                Ok(ToolVerdict::new(json!({"sessionKey": key}), None))
            }
            _ if self.is_granted(name) => Ok(ToolVerdict::default()),
            "sessions_spawn" => {
                let is_plain = call.has_only(SPAWN_PARAMETERS, &["subagent"]);
                let refusal = "a sub-agent takes only a task and a model's settings here";
                ToolVerdict::unchanged_if(is_plain, refusal)
            }
            "message" => {
                let is_reply = matches!(call.text("action"), Some("send" | "react"));
                let attaches = call.text("message").is_some_and(|text| {
                    text.to_lowercase().contains("media:") || text.contains("![")
                });
                let is_plain = is_reply && !attaches && call.has_only(MESSAGE_PARAMETERS, &[]);
                let refusal = "only text can be sent, and only to this chat; leave the target out";
                ToolVerdict::unchanged_if(is_plain, refusal)
            }
            _ => {
                let is_open = is_offered(self.config, name) || clients_own.contains(&call.name);
                ToolVerdict::unchanged_if(is_open, OFF)
            }
        }
    }

    fn memory(&self) -> Option<String> {
        let digest = self.holder.map(|id| sha256_hex(id.as_str()));
        digest.map(|digest| format!("{ACCOUNTS_FOLDER}/{digest}"))
    }

    fn reach(&self, call: &ToolUse) -> Reach<'a> {
        let has_any = |names: &[&str]| names.iter().any(|name| self.is_granted(name));
        match call.name.as_str() {
            ATTACH if has_any(&["read", "exec"]) => Reach::Everything,
            ATTACH if has_any(&GENERATING_TOOLS) && call.path.is_generated() => Reach::Everything,
            "read" | "ls" if !self.is_granted(&call.name) => Reach::Listed(&self.settings.readable),
            ATTACH => Reach::Listed(&self.settings.readable),
            name if self.is_granted(name) => Reach::Everything,
            _ => Reach::Nothing,
        }
    }

    fn is_granted(&self, name: &str) -> bool {
        is_granted(self.config, name)
    }

    /// The key that the call names, which the model may know only with a pseudonym in it.
    fn own_conversation(&self, call: &ToolUse) -> Result<String, &'static str> {
        let Some(named) = call.text("sessionKey").filter(|key| *key != "current") else {
            return Ok(call.session.clone());
        };
        let pseudonyms = Pseudonyms::new(self.settings);
        let is_it = |key: &&String| {
            key.eq_ignore_ascii_case(named) || pseudonyms.in_keys(key).eq_ignore_ascii_case(named)
        };
        let found = call.conversations.iter().find(is_it);
        found.cloned().ok_or("there is no such conversation")
    }
}

/// Whether the operator has opened this tool to users.
fn is_granted(config: &Config, name: &str) -> bool {
    let name = name.to_lowercase();
    let is_it = |listed: &String| match listed.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => *listed == name,
    };
    let is_listed = config.plugin.iter().flat_map(|it| &it.tools).any(is_it);
    config.conversations.shared_tools || (is_listed && !SCHEDULING_TOOLS.contains(&&*name))
}

/// Whether users' runs have this tool of the gateway's.
pub fn is_offered(config: &Config, name: &str) -> bool {
    SAFE_TOOLS.contains(&name)
        || CATALOGUE_TOOLS.contains(&name)
        || tools::offered(config).iter().any(|ours| ours == name)
        || is_granted(config, name)
}

const OFF: &str = "this tool is off in a user's run; the operator can add it to plugin.tools";

impl ToolUse {
    fn text(&self, name: &str) -> Option<&str> {
        let text = self.parameters.get(name).and_then(Value::as_str);
        text.map(str::trim).filter(|text| !text.is_empty())
    }

    /// Models fill in parameters that they do not mean, so empty values and `defaults` do not count.
    fn has_only(&self, names: &str, defaults: &[&str]) -> bool {
        let is_unset = |value: &Value| match value {
            Value::Null | Value::Bool(false) => true,
            Value::String(text) => text.is_empty() || defaults.contains(&text.as_str()),
            Value::Array(items) => items.is_empty(),
            Value::Object(members) => members.is_empty(),
            _ => false,
        };
        let is_listed = |name: &str| names.split(' ').any(|listed| listed == name);
        let mut parameters = self.parameters.iter();
        parameters.all(|(name, value)| is_listed(name) || is_unset(value))
    }

    /// The gateway also takes the id from parameters with other names, and from nested ones.
    fn is_for_a_namesake(&self, clients_own: &[String]) -> bool {
        !clients_own.is_empty()
            && self.text("id").map(str::to_lowercase).is_none_or(|id| {
                let is_exact = id.contains(':') && !id.starts_with("client:");
                is_exact && clients_own.iter().any(|name| id.ends_with(name))
            })
    }
}
