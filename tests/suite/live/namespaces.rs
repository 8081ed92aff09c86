//! The shipped arrangement: the proxy in the gateway's network namespace, and the app in another.

use std::process::Command;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::{Daemon, output, tethered, wait_until};
use crate::support::*;

const POD: &str = "10.231.77.1";
const APP: &str = "10.231.77.2";

/// A namespace joined to this one by a veth pair. Both go when its one process does.
fn app_namespace(log: &std::path::Path) -> Daemon {
    assert!(
        rustix::process::geteuid().is_root(),
        "making a network namespace needs root; skip this test with `-- --skip namespaces`"
    );
    let holder = Daemon::start(
        tethered("unshare", "KILL").args(["--net", "sh", "-c", "echo ready; exec sleep 1000"]),
        log,
    );
    wait_until(log, || {
        std::fs::read_to_string(log).unwrap().contains("ready")
    });
    let pid = holder.pid();
    output(Command::new("sh").arg("-ec").arg(format!(
        "ip link add pod{pid} type veth peer name app netns {pid}
         ip address add {POD}/30 dev pod{pid}; ip link set pod{pid} up
         nsenter -t {pid} -n sh -ec 'ip address add {APP}/30 dev app; ip link set app up'"
    )));
    holder
}

#[tokio::test]
async fn only_a_listed_backend_gets_through_as_local_and_nothing_gets_around() {
    let gateway = &*NEWER;
    let scratch = tempfile::tempdir().unwrap();
    let app = app_namespace(&scratch.path().join("log"));
    let settings = format!("listen = '{POD}:0'\n{STOCK}");
    let mut proxy = Folder::new(gateway.port, &settings).await.serve().await;
    let marker = unique();
    let turn = async |port: u16| {
        let mut command = tokio::process::Command::new("nsenter");
        command.args([
            "-t",
            &app.pid().to_string(),
            "-n",
            "node",
            &format!("{PEERS}/clients/gateway-client.mjs"),
        ]);
        let output = soon(
            command
                .args([
                    &format!("ws://{POD}:{port}"),
                    TOKEN,
                    &session(ESTABLISHED),
                    &marker,
                ])
                .kill_on_drop(true)
                .output(),
        )
        .await
        .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_has(turn(gateway.port).await, "ECONNREFUSED");
    assert_has(turn(proxy.port()).await, "403");
    proxy.logs("gateway.local_peers").await;

    proxy
        .reload(&format!("{settings}gateway.local_peers = ['{APP}']"))
        .await;
    assert_has(turn(proxy.port()).await, "mock reply");
    assert_has(
        latest(&MODEL.asked(&marker).await),
        "trust_tier: established",
    );
}
