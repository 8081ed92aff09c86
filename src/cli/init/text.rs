//! What `init` writes and prints.

use std::path::Path;

use itertools::Itertools;
use proxy_core::sql::Dialect;

use super::plugin::PluginSection;
use super::proposal::{Proposal, ProposedField, ProposedKind};
use crate::sources::database::catalog::grants;

const ROLE: &str = "context_proxy";

const RESOLVE: &str = "
# The header holds the table's primary key, which may name the person. This turns it into the id that the agent sees.
[caller.resolve]
";

const TIERS_BY_AGE: &str = r#"
# The first tier that matches wins. A tier can also ask for a boolean column: flag = "is_staff".
[[tiers]]
name = "established"
days = 30
meaning = "Has been with us for a while. Skip the basics."

[[tiers]]
name = "new_user"
meaning = "Is new. Explain things as you go."
"#;

const ONE_TIER: &str = r#"
# The first tier that matches wins. Above this one, add tiers with a boolean column: flag = "is_staff".
[[tiers]]
name = "member"
"#;

const FIELDS: &str = "
# The query reads these columns, but the agent sees none until you uncomment its field.
# Only you know which are safe to show. Take the others out of the query.
";

pub fn settings(proposal: &Proposal<'_>, gateway: &str) -> String {
    let gateway = string(gateway);
    let query = string(&proposal.query());
    let mut text = format!(
        r#"# context-proxy. Every setting is in docs/configuration.md; `context-proxy check` tests this file.

listen = "127.0.0.1:18700"              # point the app here instead of at the gateway

[gateway]
url = {gateway}

[database]
url = "${{DATABASE_URL}}"
# Runs before each turn, with the user's id as $1.
query = {query}

[caller]
header = "x-litellm-end-user-id"        # the app sends the user's id in this header
"#
    );
    if let Some(query) = proposal.resolving_query() {
        text += &format!("{RESOLVE}query = {}\n", string(&query));
    }
    text += proposal.created_at.map_or(ONE_TIER, |_| TIERS_BY_AGE);
    if !proposal.fields.is_empty() {
        text += FIELDS;
        text.extend(proposal.fields.iter().map(commented_field));
    }
    text
}

/// A TOML string, in which a `${` is not expanded.
pub fn string(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn commented_field(field: &ProposedField<'_>) -> String {
    let kind = match &field.kind {
        ProposedKind::Named(kind) => format!("kind = {}", string(kind)),
        ProposedKind::OneOf(words) => {
            let words = words.iter().map(|word| string(word)).join(", ");
            format!("one_of = [{words}]")
        }
    };
    format!("\n# [[fields]]\n# name = \"{}\"\n# {kind}\n", field.name)
}

pub fn next_steps(proposal: &Proposal<'_>, path: &Path, plugin: Option<&PluginSection>) -> String {
    let mut text = format!("Wrote {}.\n\n", path.display());
    let about_plugin = plugin.and_then(|section| section.note.as_ref());
    let notes = proposal.key.note.iter().chain(about_plugin);
    text.extend(notes.map(|note| format!("{note}\n\n")));
    let statements = role(proposal);
    if !statements.is_empty() {
        text += "Before you serve real users, create this role, which can read only what the query reads, \
                 and put its URL in DATABASE_URL:\n\n";
        text.extend(statements.iter().map(|line| format!("    {line}\n")));
        text += "\n";
    }
    let file = match path == Path::new("proxy.toml") {
        true => String::new(),
        false => format!(" --config {}", shell_word(&path.to_string_lossy())),
    };
    text += "Next, with DATABASE_URL and OPENCLAW_GATEWAY_TOKEN set, run:\n\n";
    text += &format!("    context-proxy check{file} --fix\n");
    if plugin.is_none() {
        text += &format!("    context-proxy instructions{file} >> ~/.openclaw/workspace/SOUL.md\n");
    }
    text + &format!("    context-proxy serve{file}")
}

fn role(proposal: &Proposal<'_>) -> Vec<String> {
    let table = proposal.table;
    let name = &table.qualified_name;
    let columns = proposal.columns().map(|column| &column.quoted).join(", ");
    let grant = format!("GRANT SELECT ({columns}) ON {name} TO {ROLE};");
    // A password that is made up here cannot be one that somebody forgot to change.
    let password = format!("{:032x}", rand::random::<u128>());
    match proposal.dialect {
        Dialect::Postgres => {
            let create = format!("CREATE ROLE {ROLE} LOGIN PASSWORD '{password}';");
            let usage = format!("GRANT USAGE ON SCHEMA {} TO {ROLE};", table.schema);
            let policy = table.has_row_security.then(|| grants::policy(name, ROLE));
            [create, usage, grant].into_iter().chain(policy).collect()
        }
        Dialect::Mysql => vec![
            format!("CREATE USER {ROLE} IDENTIFIED BY '{password}';"),
            grant,
        ],
        Dialect::Sqlite => Vec::new(),
    }
}

fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-".contains(letter);
    match text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
