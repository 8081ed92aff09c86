//! A second user tries everything that the gateway lists on what a first user and the operator own.
//!
//! The cases come from the gateway itself, so a new release brings new ones.

mod arguments;
mod commands;
mod owners;
mod second_user;

use std::process::Command;

use owners::Owners;
use second_user::SecondUser;

use super::gateway::*;
use super::plugin::telegram::Telegram;
use crate::support::daemon::output;
use crate::support::issuer::BROWSERS;
use crate::support::*;

const FIRST: &str = ESTABLISHED;
const SECOND: &str = NEW;
const IS_ISOLATED: &str = "SWEEP_IS_ISOLATED";

#[test]
fn without_the_plugin() {
    isolated("without_the_plugin", async {
        let site = Site::set_up("sweep", None).await;
        let as_operator = format!("conversations.operators = ['{SECOND}']");
        let guards = [
            (&*as_operator, "chat.history"),
            ("conversations.methods = ['cron.list']", "cron.list"),
            ("conversations.methods = ['/tts']", "/tts"),
        ];
        sweep(site, &guards).await;
    });
}

#[test]
fn with_the_plugin() {
    isolated("with_the_plugin", async {
        let site = Site::set_up("sweep-plugin", Some(Telegram::start())).await;
        sweep(site, &[("plugin.tools = ['read']", "read")]).await;
    });
}

/// Each of `guards` is a setting that takes one out, and the case that must then find something.
async fn sweep(mut site: Site, guards: &[(&str, &str)]) {
    let owners = Owners::settle_in(&site).await;
    let mut second = SecondUser::new(&site, &owners).await;
    second.try_all(None).await;
    second.try_routes().await;
    second.try_attachments().await;
    second.wake_own_chat().await;
    assert_eq!(second.findings().await, Vec::<String>::new());

    // Even an operator's account must find nothing with only a JWT.
    let more = format!("conversations.operators = ['{SECOND}']\n{BROWSERS}");
    site.reload_with(&more).await;
    let mut second = SecondUser::new(&site, &owners).await;
    second.try_all_with_only_a_jwt().await;
    assert_eq!(second.findings().await, Vec::<String>::new());

    for (setting, case) in guards {
        site.reload_with(setting).await;
        let mut second = SecondUser::new(&site, &owners).await;
        second.try_all(Some(case)).await;
        let findings = second.findings().await;
        println!("with {setting}: {} findings", findings.len());
        assert!(!findings.is_empty(), "the sweep missed {setting}");
    }
}

/// Runs this test again in a network of its own, where the gateway can reach only loopback.
fn isolated(name: &str, test: impl Future<Output = ()>) {
    if std::env::var_os(IS_ISOLATED).is_some() {
        output(Command::new("ip").args(["link", "set", "lo", "up"]));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        return runtime.enable_all().build().unwrap().block_on(test);
    }
    let mut command = Command::new("unshare");
    command.arg("--net").arg(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("live::sweep::{name}"), "--nocapture"]);
    let printed = output(command.env(IS_ISOLATED, "1"));
    println!("{printed}");
    assert_has(printed, "1 passed");
}

/// A gateway and a proxy, as the README's steps leave them.
struct Site {
    gateway: Gateway,
    proxy: Proxy,
    /// Only with the plugin.
    telegram: Option<&'static Telegram>,
    settings: String,
}

impl Site {
    async fn set_up(name: &str, telegram: Option<&'static Telegram>) -> Self {
        let folder = Folder::new(0, "").await;
        // `check --fix` has to turn the OpenAI routes on.
        let (mut more, mut resolve) = (
            json!({"gateway": {"http": {"endpoints": null}}}),
            String::new(),
        );
        if let Some(telegram) = telegram {
            merge(&mut more, telegram.settings());
            merge(
                &mut more,
                json!({"channels": {"telegram": {"streaming": null}}}),
            );
            let query = format!(
                "SELECT CASE WHEN $1 LIKE '7%' THEN '{FIRST}' ELSE '{SECOND}' END WHERE $2 = 'telegram'"
            );
            resolve = format!("\n[caller.resolve]\nquery = \"{query}\"\nsources = ['telegram']\n");
        }
        let gateway = Gateway::start_with_defaults(name, more);

        std::fs::remove_file(folder.path("proxy.toml")).unwrap();
        let database = format!("sqlite:{}", folder.path("app.db").display());
        let url = format!("ws://127.0.0.1:{}", gateway.port);
        let mut init = vec![
            "init",
            "--table",
            "billing_accounts",
            "--database",
            &database,
            "--gateway",
            &url,
        ];
        init.extend(telegram.iter().flat_map(|_| ["--plugin", "plugin"]));
        let (succeeded, printed) = folder.run(&init).await;
        assert!(succeeded, "{printed}");
        let written = std::fs::read_to_string(folder.path("proxy.toml")).unwrap();
        let settings = written.replace("${DATABASE_URL}", &database) + &resolve;
        folder.write("proxy.toml", &settings);

        let (passed, report) = folder
            .run(&["check", "--fix", "--gateway-token", TOKEN])
            .await;
        assert!(passed, "{report}");
        assert_has(&report, "it asks users to give it a name");
        assert_has(&report, "of your skills");
        let proxy = folder.serve().await;
        Self {
            gateway,
            proxy,
            telegram,
            settings,
        }
    }

    /// `more` takes the place of what was added before.
    async fn reload_with(&mut self, more: &str) {
        let mut settings: Value = toml::from_str(&self.settings).unwrap();
        merge(&mut settings, toml::from_str(more).unwrap());
        let settings = toml::to_string(&settings).unwrap();
        self.proxy.folder.write("proxy.toml", settings);
        self.proxy.signal(rustix::process::Signal::HUP);
        assert_has(self.proxy.logs("reload").await, "reloaded");
    }

    /// A client of the gateway's own port.
    async fn operator(&self) -> Socket {
        self.gateway.connect(self.gateway.port).await
    }

    fn workspace(&self) -> std::path::PathBuf {
        self.gateway.state.join("workspace")
    }
}
