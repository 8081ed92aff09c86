//! The README's steps from the npm packages, outside the checkout and with no Rust on the PATH.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::{Pid, Signal, kill_process};
use sha2::{Digest, Sha512};

use crate::live::gateway::{Gateway, TOKEN, unique};
use crate::live::model::MODEL;
use crate::support::daemon::{Daemon, free_port, output, tethered, wait_for_port, wait_until};
use crate::support::{CALLER, Folder, Value, assert_has, assert_lacks, json, post};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The one file in `folder` whose name starts so.
fn package(folder: &Path, start: &str) -> PathBuf {
    let files = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut named = files.filter(|file| file.file_name().to_string_lossy().starts_with(start));
    named.next().unwrap().path()
}

/// Serves the packages on loopback as a registry would, and returns its address.
fn publish(packages: &[PathBuf]) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = format!("http://{}", listener.local_addr().unwrap());
    let mut routes = Router::new();
    for path in packages {
        let manifest = output(
            Command::new("tar")
                .arg("-xOf")
                .arg(path)
                .arg("package/package.json"),
        );
        let mut manifest: Value = serde_json::from_str(&manifest).unwrap();
        assert!(manifest["scripts"].is_null());
        let name = manifest["name"].as_str().unwrap().to_owned();
        let bytes = std::fs::read(path).unwrap();
        let integrity = format!("sha512-{}", STANDARD.encode(Sha512::digest(&bytes)));
        manifest["dist"] =
            json!({"tarball": format!("{registry}/{name}.tgz"), "integrity": integrity});
        let listing = json!({"name": name, "dist-tags": {"latest": VERSION}, "versions": {VERSION: manifest}});
        routes = routes
            .route(&format!("/{name}"), get(Json(listing)))
            .route(&format!("/{name}.tgz"), get(bytes));
    }
    listener.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    std::thread::spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        })
    });
    registry
}

#[tokio::test]
async fn the_npm_packages_lead_to_an_enriched_turn_with_no_compiler() {
    let gateway = Gateway::start("packaged", 4, json!({"plugins": {"enabled": true}}));
    let folder = Folder::new(gateway.port, "").await;
    std::fs::remove_file(folder.path("proxy.toml")).unwrap();
    let packages = folder.path("packages");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package");
    output(
        Command::new(script)
            .arg(env!("CARGO_BIN_EXE_context-proxy"))
            .arg(&packages),
    );
    let archive = package(&packages, &format!("context-proxy-{VERSION}"));
    assert_eq!(
        output(Command::new("tar").arg("-tf").arg(archive)),
        "context-proxy\n"
    );

    let all_folders = std::env::var_os("PATH").unwrap();
    let has_no_rust =
        |folder: &PathBuf| !folder.join("cargo").exists() && !folder.join("rustc").exists();
    let path =
        std::env::join_paths(std::env::split_paths(&all_folders).filter(has_no_rust)).unwrap();
    let state = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packaged");
    let as_a_user = |mut command: Command| {
        command
            .current_dir(folder.path(""))
            .env_clear()
            .env("PATH", &path);
        command
            .env("HOME", &state)
            .env("OPENCLAW_STATE_DIR", &state);
        command.envs([
            ("DO_NOT_TRACK", "1"),
            ("OPENCLAW_GATEWAY_PORT", &gateway.port.to_string()),
            ("OPENCLAW_GATEWAY_TOKEN", TOKEN),
            ("DATABASE_URL", "sqlite:app.db"),
        ]);
        command
    };
    let run = |program: &str, arguments: &[&str]| {
        output(as_a_user(Command::new(program)).args(arguments))
    };
    let names = [
        &format!("openclaw-context-proxy-{VERSION}"),
        "openclaw-context-proxy-linux",
    ];
    let registry = publish(&names.map(|name| package(&packages, name)));
    // This is the gateway's home too, and a running gateway installs plugins itself.
    let settings = format!("registry={registry}\naudit=false\nfund=false\nupdate-notifier=false\n");
    std::fs::write(state.join(".npmrc"), settings).unwrap();
    assert_has(
        run("npx", &["--yes", "openclaw-context-proxy", "demo"]),
        "plan: pro",
    );
    run("npm", &["install", "openclaw-context-proxy"]);

    let openclaw = gateway.package.join("openclaw.mjs");
    let install = [
        "plugins",
        "install",
        "npm:openclaw-context-proxy",
        "--force",
        "--accept-capabilities",
    ];
    run(
        "node",
        &[&[openclaw.to_str().unwrap()], &install[..]].concat(),
    );
    folder
        .sql("CREATE TABLE customers (id TEXT PRIMARY KEY); INSERT INTO customers VALUES ('cus_7')")
        .await;
    let url = format!("ws://127.0.0.1:{}", gateway.port);
    let init = [
        "context-proxy",
        "init",
        "--table",
        "customers",
        "--gateway",
        &url,
    ];
    let printed = run("npx", &init);
    assert_lacks(&printed, "FAIL");
    assert!(printed.ends_with("check --fix\n    context-proxy serve\n"));
    let secret = std::fs::metadata(folder.path("plugin.secret")).unwrap();
    assert_eq!(secret.permissions().mode() & 0o777, 0o600);
    // Only the ports are changed, so that other tests can run beside this one.
    let [port, admin, plugin] = [free_port(), free_port(), free_port()];
    let written = std::fs::read_to_string(folder.path("proxy.toml")).unwrap();
    let mut settings: toml::Table = written.parse().unwrap();
    let address = |port| toml::Value::from(format!("127.0.0.1:{port}"));
    settings.insert("listen".into(), address(port));
    for (section, port) in [("admin", admin), ("plugin", plugin)] {
        let section = settings.entry(section).or_insert(toml::Table::new().into());
        section
            .as_table_mut()
            .unwrap()
            .insert("listen".into(), address(port));
    }
    folder.write("proxy.toml", settings.to_string());
    run("npx", &["context-proxy", "check", "--fix"]);
    let mut again = as_a_user(Command::new("npx"));
    again.args(init).args(["--config", "packages/again.toml"]);
    let printed = output(again.env("DATABASE_URL", "sqlite:../app.db"));
    assert_has(printed, "to the secret that the plugin has");

    let log = folder.path("proxy.log");
    let mut serve = as_a_user(tethered("node_modules/.bin/context-proxy", "KILL"));
    let proxy = Daemon::start(serve.arg("serve"), &log);
    wait_for_port(port, &log);
    let marker = unique();
    let body = json!({"model": "openclaw", "messages": [{"role": "user", "content": marker}]});
    let headers = [
        ("authorization", &*format!("Bearer {TOKEN}")),
        (CALLER, "cus_7"),
    ];
    let answer = post(
        &format!("http://127.0.0.1:{port}/v1/chat/completions"),
        &headers,
        body,
    )
    .await;
    assert_has(answer.body, "mock reply");
    let system_prompt = &MODEL.asked(&marker).await["messages"][0];
    assert_has(system_prompt, "user_id: cus_7");

    let signal = |command: &Daemon, signal, logged: &str| {
        kill_process(Pid::from_raw(command.pid() as i32).unwrap(), signal).unwrap();
        wait_until(&log, || {
            std::fs::read_to_string(&log).unwrap().contains(logged)
        });
    };
    signal(&proxy, Signal::HUP, "reloaded");
    signal(&proxy, Signal::TERM, "stopped");
    drop(proxy);
    std::fs::remove_file(&log).unwrap();
    let mut serve = as_a_user(tethered("npx", "TERM"));
    let npx = Daemon::start(serve.args(["context-proxy", "serve"]), &log);
    wait_until(&log, || {
        std::fs::read_to_string(&log).unwrap().contains("listening")
    });
    signal(&npx, Signal::TERM, "stopped");
}
