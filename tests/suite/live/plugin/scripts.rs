//! Runs the quick tests of the plugin's JavaScript, which are in `tests/plugin`.

use super::*;

#[test]
fn the_plugins_own_tests_pass() {
    // Its imports of the gateway's SDK are found from a folder beside the gateway's package.
    let folder = format!("{PEERS}/gateway-new/plugin");
    output(Command::new(env!("CARGO_BIN_EXE_context-proxy")).args(["plugin", &folder]));
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=tap", "tests/plugin/*.test.mjs"]);
    let report = output(
        node.current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("PLUGIN", folder),
    );
    assert_lacks(report, "# pass 0\n");
}
