//! Runs the quick tests of the plugin's JavaScript, which are in `tests/plugin`.

use super::*;

#[tokio::test]
async fn the_plugins_own_tests_pass() {
    let settings = format!("plugin = {{ listen = '127.0.0.1:0', secret = '{SECRET}' }}");
    let proxy = Folder::new(1, &settings).await.serve().await;
    // Its imports of the gateway's SDK are found from a folder beside the gateway's package.
    let folder = format!("{PEERS}/gateway-new/plugin");
    output(Command::new(env!("CARGO_BIN_EXE_context-proxy")).args(["plugin", &folder]));
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=tap", "tests/plugin/*.test.mjs"]);
    let report = output(
        node.current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("PLUGIN", folder)
            .env("PROXY_URL", proxy.url("plugin", ""))
            .env("PROXY_SECRET", SECRET),
    );
    assert_lacks(report, "# pass 0\n");
}
