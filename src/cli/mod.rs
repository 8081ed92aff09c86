//! The command line.

mod check;
mod conversations;
mod demo;
mod init;
mod instructions;
mod plugin;
mod preview;

use std::io::{ErrorKind, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use chrono::Utc;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use proxy_core::block::{AccountId, Medium};
use proxy_core::run::AgentId;
use proxy_core::run::token::{self, Grant, Scope};

use crate::config::{self, Config};
use crate::server::Server;
use crate::{telemetry, workers};

/// Tells an OpenClaw agent who it is talking to, without telling it who they are.
#[derive(Parser)]
#[command(name = "context-proxy", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy. SIGHUP reloads its configuration, and SIGTERM drains it
    Serve {
        #[command(flatten)]
        file: ConfigFile,
        /// Share the ports of a running proxy until that one is stopped
        #[arg(long)]
        replace: bool,
    },
    /// Show what a client sends beside what the agent gets, with no database or gateway needed
    Demo {
        /// Leave the demo's proxy running afterwards
        #[arg(long)]
        serve: bool,
    },
    /// Write a first configuration file that fits the app's own table of users
    Init(init::InitOptions),
    /// Test the configuration, certificates, database, segments and gateway
    Check {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        token: GatewayToken,
        /// Also change the gateway's settings that the check would fail on
        #[arg(long, requires = "gateway_token")]
        fix: bool,
    },
    /// Print what the agent would be given for an account
    Preview(preview::Options),
    /// Print the gateway's key of each of an account's conversations
    Conversations(conversations::AccountOptions),
    /// Print an account's conversations and memory as JSON
    Export(conversations::AccountOptions),
    /// Delete an account's conversations and memory from the gateway
    Forget {
        #[command(flatten)]
        options: conversations::AccountOptions,
        /// Delete them. Without this, it only prints what it would delete
        #[arg(long)]
        yes: bool,
    },
    /// Print each account that has a conversation on the gateway
    Accounts(conversations::GatewayOptions),
    /// Print the text for the agent's SOUL.md
    Instructions {
        /// The configuration whose tiers, fields, segments and broker it describes [default: proxy.toml, if there is one]
        #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        config: Option<PathBuf>,
    },
    /// Print a broker token, for conversations that do not cross the proxy
    Token(TokenOptions),
    /// Write the gateway plugin to a folder, and print the lines for openclaw.json
    Plugin(plugin::PluginOptions),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = "proxy.toml", value_hint = ValueHint::FilePath)]
    config: PathBuf,
}

#[derive(Args)]
struct GatewayToken {
    /// The gateway's token. With it, `check` also tests the gateway's settings
    #[arg(
        long,
        value_name = "TOKEN",
        env = "OPENCLAW_GATEWAY_TOKEN",
        hide_env_values = true
    )]
    gateway_token: Option<String>,
}

impl GatewayToken {
    fn get(&self) -> Option<&str> {
        let token = self.gateway_token.as_deref().map(str::trim);
        token.filter(|token| !token.is_empty())
    }
}

#[derive(Args)]
struct TokenOptions {
    #[command(flatten)]
    file: ConfigFile,
    /// What the token opens [default: broker.scopes]
    #[arg(long = "scope", value_name = "SCOPE", num_args = 1.., value_delimiter = ',', value_parser = choice(&Scope::ALL))]
    scopes: Vec<Scope>,
    /// The Discord channels and threads that it may touch
    #[arg(long = "channel", value_name = "ID", num_args = 1.., value_delimiter = ',')]
    channels: Vec<u64>,
    /// How long it lasts, as in 1h or 30d [default: broker.token_ttl]
    #[arg(long, value_parser = config::duration)]
    ttl: Option<Duration>,
    /// The account whose block and segments it opens
    #[arg(long, value_parser = account)]
    account: Option<AccountId>,
    /// The agent that holds it, for segments limited to some agents
    #[arg(long, value_name = "NAME", value_parser = config::agent)]
    agent: Option<AgentId>,
    /// The medium in its block, and for segments limited to some media
    #[arg(long, default_value = "api", value_parser = choice(&Medium::ALL))]
    medium: Medium,
}

fn choice<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    let chosen = |name: String| {
        let found = choices.iter().find(|(known, _)| *known == name);
        found.map(|(_, choice)| *choice).ok_or("not a choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(chosen)
}

fn account(text: &str) -> Result<AccountId, &'static str> {
    AccountId::new(text.trim()).ok_or("not an account id")
}

/// Runs the `context-proxy` command with this process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // One thread serves every socket, as in the gateway behind it; large messages go to the
    // blocking pool. More threads would add hand-overs and no capacity that the gateway could use.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        .on_thread_start(workers::give_way_to_sockets)
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(command));
        runtime.shutdown_background();
        result
    });
    telemetry::flush_logs();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("context-proxy: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve { file, replace } => {
            let config = Config::load(&file.config)?;
            telemetry::start_logging(&config.telemetry);
            let server = Server::start(config, replace).await?;
            server.run(&file.config).await;
            Ok(())
        }
        Command::Demo { serve } => demo::run(serve).await,
        Command::Check { file, token, fix } => {
            check::run(Config::load(&file.config)?, token.get(), fix).await
        }
        Command::Init(options) => init::run(options).await,
        Command::Preview(options) => preview::run(options).await,
        Command::Conversations(options) => conversations::list(options).await,
        Command::Export(options) => conversations::export(options).await,
        Command::Forget { options, yes } => conversations::forget::run(options, yes).await,
        Command::Accounts(options) => conversations::accounts(options).await,
        Command::Instructions { config } => instructions::run(config.as_deref()),
        Command::Token(options) => say(&mint(options)?),
        Command::Plugin(options) => plugin::run(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "context-proxy", &mut script);
            say(String::from_utf8(script)?.trim_end())
        }
    }
}

fn mint(options: TokenOptions) -> anyhow::Result<String> {
    let config = Config::load(&options.file.config)?;
    let broker = config.broker.as_ref();
    let broker = broker.context("the configuration has no [broker] section")?;
    let ttl = options.ttl.unwrap_or(broker.token_ttl);
    ensure!(ttl.as_secs() > 0, "--ttl must be a second or more");
    let scopes = if options.scopes.is_empty() {
        broker.scopes.clone()
    } else {
        options.scopes
    };
    if options.channels.is_empty() && scopes.iter().any(|scope| scope.is_discord()) {
        eprintln!("context-proxy: with no --channel, this token opens no Discord channel");
    }
    let secret = broker.signing_secret();
    let grant = Grant {
        serial: rand::random(),
        expires: Utc::now() + ttl,
        scopes,
        medium: options.medium,
        agent: options
            .agent
            .map(|agent| token::fingerprint(secret, &agent)),
        account: options.account.map(|account| config.stored_form(&account)),
        channels: options.channels,
    };
    Ok(grant.sign(secret))
}

/// Prints a line. A reader that has left, as `head` does, is no error.
fn say(text: &str) -> anyhow::Result<()> {
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
