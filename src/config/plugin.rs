//! Reads `[plugin]`, `[billing]` and `[allowance]`.

use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};

use proxy_core::run::session_key::KeyList;
use regex::regex;

use super::Fallback;
use super::reader::{Table, filled};
use super::sections::{FALLBACKS, listen};
use super::values::{self, Secret};

/// What stands for the account's id in one of `billing.headers`.
const ACCOUNT: &str = "{account}";
const OVER_BUDGET: &str = "You have used up your allowance.";
const NOT_LINKED: &str = "This chat is not linked to an account. Ask the operator how to link it.";
const USED_UP: &str = "You have used today's messages.";
/// Credentials, and the headers that describe the connection or the body.
const RESERVED_HEADERS: &str = "authorization cookie connection keep-alive te trailer transfer-encoding \
    upgrade host expect accept-encoding content-encoding content-length content-type";
const CREDENTIAL_WORDS: [&str; 7] = [
    "auth",
    "authorization",
    "apikey",
    "key",
    "token",
    "secret",
    "proxy",
];

#[derive(Debug)]
pub struct PluginSettings {
    pub listen: SocketAddr,
    /// Where `check --fix` has the gateway load it from.
    pub folder: Option<PathBuf>,
    /// Admits the plugin, and signs tickets.
    pub secret: Secret<String>,
    /// For a run that did not cross the proxy, and whose sender has no account.
    pub on_unknown: Fallback,
    /// The headers of a turn that go on to its model calls.
    pub forward: Vec<String>,
    /// More tools for users' runs, in lower case. A `*` at the end of one is any text.
    pub tools: Vec<String>,
    /// More files and folders of the workspace for users' runs to read.
    pub readable: Vec<PathBuf>,
    /// The conversations whose scheduled runs are the operator's, the gateway's own included.
    pub scheduled: KeyList,
    pub hides_senders: bool,
    /// What a sender with no account reads, if they are rejected.
    pub not_linked: String,
    pub billing: Option<BillingSettings>,
    pub allowance: Option<AllowanceSettings>,
}

#[derive(Debug)]
pub struct AllowanceSettings {
    /// For strangers, and for accounts whose look-up gives no number.
    pub turns_per_day: Option<u32>,
    pub used_up: String,
}

#[derive(Debug)]
pub struct BillingSettings {
    headers: Vec<(String, Secret<String>)>,
    /// What a user reads when the provider says that their budget is spent.
    pub over_budget: String,
}

impl BillingSettings {
    /// The name of each of `billing.headers`, with its value unless that needs an account.
    pub fn headers(&self, account: Option<&str>) -> impl Iterator<Item = (&str, Option<String>)> {
        self.headers.iter().map(move |(name, template)| {
            let template = template.expose();
            let id = account.or((!template.contains(ACCOUNT)).then_some(""));
            (name.as_str(), id.map(|id| template.replace(ACCOUNT, id)))
        })
    }
}

impl PluginSettings {
    pub const DEFAULT_PORT: u16 = 18703;

    /// `more` are conversations besides those in which the gateway runs jobs unasked.
    pub fn scheduled(mut more: Vec<String>) -> Result<KeyList, String> {
        more.extend(["main", "main:heartbeat", "global", "cron:*", "hook:*"].map(String::from));
        KeyList::new(&more)
    }

    /// Whether the plugin puts any header on model calls.
    pub fn bills(&self) -> bool {
        self.billing.is_some()
    }
}

pub fn read(root: &mut Table<'_>) -> Option<PluginSettings> {
    let mut table = root.table("plugin");
    let (billing, forward) = billing(root.table("billing"));
    let allowance = root.section("allowance").map(allowance);
    root.needs_plugin("allowance", table.is_written());
    if !table.is_written() {
        if billing.is_some() {
            root.fault("billing", "needs [plugin], which sends its headers");
        }
        return None;
    }
    let hides_senders = table.choice("senders", &[("hidden", true), ("shown", false)], true);
    let secret = table.required("secret", secret);
    let scheduled = PluginSettings::scheduled(table.list("scheduled", filled).unwrap_or_default());
    let scheduled = scheduled.map_err(|error| table.fault("scheduled", error));
    Some(PluginSettings {
        on_unknown: table.choice("on_unknown", &FALLBACKS, Fallback::Anonymous),
        listen: listen(&mut table, PluginSettings::DEFAULT_PORT),
        folder: table.path("folder"),
        forward,
        tools: table.list("tools", tool).unwrap_or_default(),
        readable: table.list("readable", readable).unwrap_or_default(),
        scheduled: scheduled.unwrap_or_default(),
        hides_senders,
        not_linked: table
            .text("not_linked", filled)
            .unwrap_or(NOT_LINKED.into()),
        billing,
        allowance,
        secret: secret?,
    })
}

fn allowance(mut table: Table<'_>) -> AllowanceSettings {
    AllowanceSettings {
        turns_per_day: table.number("turns_per_day", 0, u32::MAX),
        used_up: table.text("used_up", filled).unwrap_or(USED_UP.into()),
    }
}

/// Returns the settings, and the names that `billing.forward` lists.
fn billing(mut table: Table<'_>) -> (Option<BillingSettings>, Vec<String>) {
    let mut headers = Vec::new();
    for (name, value) in &table.headers("headers") {
        let template = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match header(name.as_str()).and_then(|name| placeholders(&template).map(|()| name)) {
            Ok(name) => headers.push((name, Secret::new(template))),
            Err(fault) => table.fault("headers", format!("{name} {fault}")),
        }
    }
    let over_budget = table.text("over_budget", filled);
    let settings = BillingSettings {
        headers,
        over_budget: over_budget.unwrap_or(OVER_BUDGET.into()),
    };
    let forward = table.list("forward", header).unwrap_or_default();
    (table.is_written().then_some(settings), forward)
}

fn header(text: &str) -> Result<String, String> {
    let name = values::header_name(text).map_err(|_| "is not a header's name")?;
    let mut words = name.split(['-', '_']);
    let is_credential = words.any(|word| CREDENTIAL_WORDS.contains(&word));
    if is_credential || RESERVED_HEADERS.split(' ').any(|reserved| reserved == name) {
        return Err("is a credential or belongs to the connection, and so cannot be listed".into());
    }
    Ok(name)
}

/// Other braces are left alone, since a value may be JSON.
fn placeholders(template: &str) -> Result<(), String> {
    let mut found = regex!(r"\{[A-Za-z_]+\}").find_iter(template);
    match found.any(|placeholder| placeholder.as_str() != ACCOUNT) {
        true => Err(format!("has a placeholder other than {ACCOUNT}")),
        false => Ok(()),
    }
}

fn tool(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match filled(text)?.trim_end_matches('*').bytes().all(is_plain) {
        true => Ok(text.to_lowercase()),
        false => Err("must be a tool's name, which may end in `*`, and not a group".into()),
    }
}

fn readable(text: &str) -> Result<PathBuf, String> {
    let text = filled(text)?.replace('\\', "/");
    let steps = Path::new(&text).components();
    let path: PathBuf = steps.filter(|step| *step != Component::CurDir).collect();
    let is_inside = |step| matches!(step, Component::Normal(_));
    match path.components().all(is_inside) && !text.starts_with('~') && !text.contains('*') {
        true => Ok(path),
        false => Err(
            "must be a file or a folder inside the workspace, as in \"docs/\", with no `*`".into(),
        ),
    }
}

/// The plugin sends it in a header.
fn secret(text: &str) -> Result<Secret<String>, String> {
    values::signing_secret(text).and(values::bearer(text))
}
