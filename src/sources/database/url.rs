//! What the Postgres and MySQL URLs have in common. The driver ignores a parameter that it does not
//! know, so each is looked at here first. No message quotes a value, which may be a secret.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use url::Url;

pub const NAME_IS_CHECKED: &str = "database.url: the driver trusts the system's CAs beside a named one, \
     so the server's certificate must also bear the host's name";

/// The URL without its parameters, and those.
pub fn split(text: &str) -> anyhow::Result<(Url, Vec<(String, String)>)> {
    let mut url = Url::parse(text).context("database.url")?;
    let parameters = url.query_pairs().into_owned().collect();
    url.set_query(None);
    Ok((url, parameters))
}

/// The path of a certificate or a key, which must be there now.
pub fn pem_file(name: &str, value: &str, folder: &Path) -> anyhow::Result<String> {
    let path = folder.join(value);
    let content = std::fs::read(&path)
        .with_context(|| format!("database.url: cannot read its {name}, {}", path.display()))?;
    ensure!(
        memchr::memmem::find(&content, b"-----BEGIN ").is_some(),
        "database.url: its {name}, {}, is not a PEM file",
        path.display()
    );
    Ok(path.to_string_lossy().into_owned())
}

/// The warning for a parameter that has no effect. One about TLS is an error, since ignoring it
/// could mean a connection in the clear.
pub fn unused(name: &str, tls_parameters: &str) -> anyhow::Result<String> {
    let lowered = name.to_ascii_lowercase();
    let name = name.escape_debug();
    if lowered.contains("ssl") || lowered.starts_with("tls") {
        bail!("database.url: `{name}` is not understood; TLS is set with {tls_parameters}");
    }
    let fix = match lowered.as_str() {
        "connection_limit" => "set database.connections instead",
        "pool_timeout" | "connect_timeout" | "socket_timeout" => "set database.timeout instead",
        "max_connection_lifetime" => "set database.lifetime instead",
        "max_idle_connection_lifetime" => "set database.idle_timeout instead",
        "keepalives" | "keepalives_idle" => "set database.keepalive instead",
        _ => "remove it from the proxy's copy of the URL",
    };
    Ok(format!(
        "database.url: `{name}` has no effect on the proxy; {fix}"
    ))
}
