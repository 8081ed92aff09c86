use std::path::{Path, PathBuf};

use proxy_core::properties::{self, for_all};

use super::Config;

/// A configuration with `more` after the two required settings.
pub fn config(more: &str) -> anyhow::Result<Config> {
    let text = format!("gateway.url = 'ws://127.0.0.1:1'\ndatabase.url = 'sqlite:app.db'\n{more}");
    Config::parse(&text, Path::new("proxy.toml"), &|_| None)
}

fn parse(text: &str) -> anyhow::Result<Config> {
    let environment = |name: &str| match name {
        "DATABASE_URL" => Some("postgres://proxy:hunter2@db/app\n".into()),
        "UNSET" => None,
        _ if name.contains("URL") => Some("https://example.com".into()),
        _ => Some("hunter2".repeat(5)),
    };
    Config::parse(text, Path::new("etc/proxy.toml"), &environment)
}

#[test]
fn every_fault_is_reported_at_once_with_its_line_and_key() {
    let text = "listen = 18700\n[gateway]\nulr = 'ws://a'\n[database]\nurl = '${UNSET}'\ntimeout = 2\n\
                [trust]\nfounders = [\n'0x12',\n]\nactive.days = -1\n[[segments]]\nname = 'a b'\n[caller]\non_unknown = skip\n";
    let error = parse(text).unwrap_err().to_string();
    let expected = [
        "1: listen: must be a string",
        "2: gateway.url: is required",
        "3: gateway.ulr: unknown key; did you mean `url`?",
        "5: database.url: the environment variable UNSET is not set",
        "6: database.timeout: must be a time with its unit",
        "9: trust.founders: must be a wallet address",
        "11: trust.active.days: must be a whole number",
        "13: segments.name: must be up to 32",
        "13: segments.name: a segment needs exactly one of",
        "15: not valid TOML",
    ];
    assert_eq!(error.lines().count(), 1 + expected.len(), "{error}");
    for (line, expected) in error.lines().skip(1).zip(expected) {
        assert!(
            line.starts_with(&format!("  etc/proxy.toml:{expected}")),
            "{line}"
        );
    }
}

#[test]
fn settings_that_contradict_each_other_are_faults() {
    let cases = [
        (
            "admin.listen = 'localhost:18700'",
            "admin.listen: is the same",
        ),
        (
            "listen = '127.0.0.1:1'",
            "gateway.url: is the proxy's own address",
        ),
        ("listen = '0.0.0.0:18701'", "admin.listen: is the same"),
        (
            "listen = '0.0.0.0:1'",
            "gateway.url: is the proxy's own address",
        ),
        ("telemetry.log_level = ''", "must be one of"),
        ("enrich = '${UNSET}'", "UNSET is not set"),
        (
            "gateway.verbatim_methods = ['agent']",
            "starts a user's turn",
        ),
        ("gateway.opaque_paths = ['/*']", "below the root"),
        ("caller.session_key = 'agent:*'", "{account}"),
        ("broker.secret = 'short'", "32 bytes"),
        (
            "broker.scopes = ['discord:read']",
            "needs a [broker.discord]",
        ),
        (
            "segments = [{ name = 'a', file = 'a', deliver = 'on-demand' }]",
            "needs a [broker]",
        ),
        (
            "segments = [{ name = 'a', file = 'a' }, { name = 'a', file = 'b' }]",
            "earlier segment",
        ),
        ("segments = [{ name = 'broker', file = 'a' }]", "reserved"),
        ("tls.cert = 'a.pem'", "tls.key: is required"),
        ("[allowance]", "allowance: needs [plugin]"),
        ("[[actions]]", "actions: needs [plugin]"),
        ("caller.link.url = 'http://a'", "link: needs [plugin]"),
        (
            "caller.link.url = 'http://a/{code}'",
            "takes no placeholder",
        ),
    ];
    for (settings, fault) in cases {
        let error = config(settings).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn an_actions_parameter_cannot_pass_for_what_the_proxy_sets() {
    let action = |url: &str, parameter: &str| {
        config(&format!(
            "plugin.secret = '{}'\ncaller.values.org.header = 'x-org'
             actions = [{{ name = 'a', description = 'b', method = 'post', url = 'http://{url}', parameters.{parameter} = 'c' }}]",
            "s".repeat(32)
        ))
    };
    for url in [
        "app/{org}/{order}",
        "app?user={account}&order={order}",
        "app",
    ] {
        action(url, "order").unwrap();
    }
    for (url, parameter, fault) in [
        ("app", "Account", "may not choose `Account`"),
        ("app", "org", "may not choose `org`"),
        ("app?user={account}", "user", "may not choose `user`"),
        ("app?role=guest", "role", "may not choose `role`"),
        ("app", "'user[id]'", "letters, digits and underscores"),
        ("app#{account}", "order", "never sent"),
        ("app/{ordr}", "order", "has {ordr}, which is not"),
        ("{order}.app", "order", "no placeholder in its host"),
    ] {
        let error = action(url, parameter).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let clean = "[gateway]\nurl = \"ws://gw:1\"\n[database]\nurl = \"sqlite:a.db\"\nquery = \"\"\"\nSELECT\n$1\"\"\"\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace("ws://gw:1", " HTTP://GW:1/ ").into_bytes(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
        utf16,
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let meaning = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        Config::load(file.path()).map(|config| (format!("{:?}", config.gateway), config.database))
    };
    assert_eq!(
        config("limits.drain = '10M'")
            .unwrap()
            .limits
            .drain
            .as_secs(),
        600
    );
    for bytes in saved {
        assert_eq!(meaning(&bytes).unwrap(), meaning(clean.as_bytes()).unwrap());
    }
    let pasted = meaning(clean.replace(" = ", "\u{a0}= ").as_bytes());
    assert!(pasted.unwrap_err().to_string().contains("no-break space"));
    let russian = b"\xcf\xf0\xe0\xe2\xe8\xeb\xe0";
    for [before, after] in [["[[tiers]]\nname = '", "'"], ["timeout", " = '1s'"]] {
        let bytes = [
            clean.as_bytes(),
            before.as_bytes(),
            russian,
            after.as_bytes(),
        ]
        .concat();
        let error = meaning(&bytes).unwrap_err().to_string();
        assert!(error.contains("save it as UTF-8"), "{error}");
    }
}

#[test]
fn secrets_come_from_the_environment_or_a_file_and_are_never_printed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}\r\n", "hunter2".repeat(6))).unwrap();
    let config = parse(&format!(
        "gateway.url = 'ws://a'\ndatabase.url = '${{DATABASE_URL}}'\ntrust.founders = ['0X{0}']\n\
         trust.safe = {{ rpc = 'https://a/hunter2', address = '0x{0}' }}\n\
         broker = {{ secret = '${{file:{1}}}', discord.token = '${{TOKEN}}' }}",
        "Ab".repeat(20),
        file.path().display()
    ))
    .unwrap();
    assert_eq!(
        config.broker.as_ref().unwrap().signing_secret(),
        "hunter2".repeat(6)
    );
    assert_eq!(
        config.database.as_ref().unwrap().url.expose(),
        "postgres://proxy:hunter2@db/app"
    );
    let printed = format!(
        "{config:?}{}",
        parse("database.url = 'mysql://a:hunter2@b'\nbroker.secret = hunter2\ngateway.url = '${A:-hunter2}'")
            .unwrap_err()
    );
    assert!(
        !printed.contains("hunter2") && !printed.to_lowercase().contains("abab"),
        "{printed}"
    );
}

#[test]
fn every_shipped_configuration_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let examples = std::fs::read_dir(root.join("deploy/examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<PathBuf> = examples
        .filter(|path| path.extension().is_some_and(|ending| ending == "toml"))
        .collect();
    assert!(!examples.is_empty());
    for path in examples.into_iter().chain([root.join("proxy.toml")]) {
        parse(&std::fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

#[test]
fn no_text_makes_a_small_parser_panic() {
    for_all(
        r#"(\[{1,2}(segments|trust)\]{1,2}\n|[a-z.]{1,6} ?= ?|["'${}\[\],\n]|ctxp_|0x|[0-9a-f]{1,4}){0,8}"#,
        |text| {
            properties::small_parsers(text.as_bytes());
            // These two would read whatever file the input names.
            if !text.contains("file:") && !text.contains("style_words") {
                config(&text).ok();
            }
        },
    );
}
