//! Reads `[[actions]]`.

use std::time::Duration;

use hyper::Method;
use regex::regex;

use super::reader::{Table, filled};
use super::segments::{self, TextLimits};
use super::sources::{AppUrl, Declared};
use super::values;

const METHODS: [Method; 5] = [
    Method::GET,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The plugin waits 30 seconds for the proxy, which also looks the account up.
const MAX_TIMEOUT: Duration = Duration::from_secs(25);

/// A call to the app's API that the agent may make for its user.
#[derive(Debug)]
pub struct AppAction {
    pub name: String,
    pub description: String,
    pub method: Method,
    pub url: AppUrl,
    /// Each one's name and description.
    pub parameters: Vec<(String, String)>,
    pub limits: TextLimits,
}

pub fn read(root: &mut Table<'_>, declared: &Declared<'_>) -> Vec<AppAction> {
    root.needs_plugin("actions", root.has("plugin"));
    let mut actions: Vec<AppAction> = Vec::new();
    for mut table in root.tables("actions") {
        let Some(action) = action(&mut table, declared) else {
            continue;
        };
        if actions.iter().any(|earlier| earlier.name == action.name) {
            table.fault("name", "is used by an earlier action");
        }
        if action.url.timeout > MAX_TIMEOUT {
            table.fault("timeout", "must be at most 25s");
        }
        for (key, fault) in faults_of_names(&action, declared.values) {
            table.fault(key, fault);
        }
        actions.push(action);
    }
    actions
}

fn action(table: &mut Table<'_>, declared: &Declared<'_>) -> Option<AppAction> {
    let name = table.required("name", segments::name);
    let description = table.required("description", filled);
    let method = table.required("method", |text| {
        let is_it = |method: &Method| method.as_str().eq_ignore_ascii_case(text);
        let method = METHODS.into_iter().find(is_it);
        method.ok_or("must be GET, POST, PUT, PATCH or DELETE".into())
    });
    let url = declared.url_within(table.require("url"), DEFAULT_TIMEOUT);
    let mut parameters = table.table("parameters");
    let names = parameters.keys();
    let described = |name| Some((String::from(name), parameters.text(name, filled)?));
    Some(AppAction {
        parameters: Vec::from_iter(names.into_iter().filter_map(described)),
        limits: TextLimits::read(table),
        name: name?,
        description: description?,
        method: method?,
        url: url?,
    })
}

/// A parameter must not be able to pass for anything that the proxy or the operator sets.
fn faults_of_names(action: &AppAction, values: &[String]) -> Vec<(&'static str, String)> {
    let template = action.url.template.expose();
    let mut given = [values, &["account".into()]].concat();
    let parameters = Vec::from_iter(action.parameters.iter().map(|(name, _)| name));
    let mut faults = Vec::new();
    if template.contains('#') {
        faults.push((
            "url",
            "has a `#`, and what follows that is never sent".into(),
        ));
    }
    for placeholder in regex!(r"\{([^{}]*)\}").captures_iter(template) {
        let name = placeholder[1].to_owned();
        if !given.contains(&name) && !parameters.contains(&&name) {
            let fault = format!(
                "has {{{name}}}, which is not the account, one of caller.values or a parameter"
            );
            faults.push(("url", fault));
        }
    }
    if let Ok(url) = values::web_url(template) {
        let fixed = url
            .query_pairs()
            .filter(|(name, value)| *value != format!("{{{name}}}"));
        given.extend(fixed.map(|(name, _)| name.into_owned()));
    }
    for name in parameters {
        if !regex!(r"^[A-Za-z][A-Za-z0-9_]*$").is_match(name) {
            faults.push((
                "parameters",
                "a name takes letters, digits and underscores".into(),
            ));
        } else if given.iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
            let fault =
                format!("the model may not choose `{name}`, which the proxy or the URL sets");
            faults.push(("parameters", fault));
        }
    }
    faults
}
