//! `init`: writes a first `proxy.toml` that fits the app's own table.

mod key;
mod lifetime;
mod plugin;
mod proposal;
mod text;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, ValueHint};
use key::Key;
use proposal::Proposal;

use super::{ConfigFile, GatewayToken, check, say};
use crate::config::{Config, DatabaseSettings};
use crate::sources::database::Database;
use crate::sources::database::catalog::table::{self, AppTable};
use crate::sources::{Depth, Sources, Verdict};

#[derive(Args)]
pub struct InitOptions {
    /// The app's database. The file gets ${DATABASE_URL}, never this URL
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database: String,
    /// The table with a row for each user
    #[arg(long, value_name = "NAME")]
    table: String,
    /// The column that the agent sees as the user's id [default: the primary key]
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// The OpenClaw gateway
    #[arg(long, value_name = "URL", default_value = "ws://127.0.0.1:18789")]
    gateway: String,
    /// Also write the gateway plugin to this folder, and give it a secret
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    plugin: Option<PathBuf>,
    #[command(flatten)]
    token: GatewayToken,
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn run(options: InitOptions) -> anyhow::Result<()> {
    let path = &options.file.config;
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists, and init overwrites nothing; name another file with --config",
        path.display()
    );
    let url = options.database.trim();
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut settings =
        DatabaseSettings::for_url(url, folder).map_err(|fault| anyhow!("--database {fault}"))?;
    // Nobody's run waits for this, and a hosted database may have to wake first.
    settings.pool.timeout = Duration::from_secs(30);
    let database = Database::new(settings)?;
    for warning in &database.warnings {
        eprintln!("context-proxy: {warning}");
    }
    let table = find_table(options.table.trim(), &database).await?;
    let key = Key::new(&table, options.key.as_deref())?;
    let proposal = Proposal::new(&table, key, database.dialect());

    let mut text = text::settings(&proposal, &options.gateway);
    let environment = |name: &str| (name == "DATABASE_URL").then(|| url.to_owned());
    let config = Config::parse(&text, path, &environment)?;
    try_real_user(&config).await?;
    // A gateway that cannot be asked is reported by `check`, which comes next.
    let entry = match options.token.get() {
        Some(token) => check::installed_plugin(&config, token).await,
        None => None,
    };
    let plugin = (options.plugin.is_some() || entry.is_some())
        .then(|| {
            plugin::set_up(
                options.plugin.as_deref(),
                &entry.unwrap_or_default(),
                folder,
            )
        })
        .transpose()?;
    text.extend(plugin.iter().map(|section| section.text.as_str()));
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    say(&text::next_steps(&proposal, path, plugin.as_ref()))
}

/// A file that would find nobody is not written.
async fn try_real_user(config: &Config) -> anyhow::Result<()> {
    let sources = Sources::new(config, None)?;
    for finding in sources.check(config, Depth::Thorough).await {
        match finding.verdict {
            _ if finding.subject != "account" => {}
            Verdict::Passed(_) => say("The query finds a real user.")?,
            Verdict::Warning(warning) => eprintln!("context-proxy: account: {warning}"),
            Verdict::Failed(failure) | Verdict::Invalid(failure) => {
                bail!("no query could be fitted to the table: {failure}")
            }
        }
    }
    Ok(())
}

async fn find_table(name: &str, database: &Database) -> anyhow::Result<AppTable> {
    let described = table::describe(name, database).await;
    if let Some(table) = described.context("cannot read the table and a sample of its rows")? {
        return Ok(table);
    }
    let names = table::list(database).await?;
    if names.is_empty() {
        bail!("there is no table {name}, nor any other that this URL's user can see");
    }
    let names = names.join(", ");
    bail!("there is no table {name}; the tables are {names}")
}
