//! Reads a Postgres URL as libpq, Prisma and the hosting services write it.

use anyhow::{anyhow, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::config::DatabaseSettings;
use crate::sources::database::url;

const TLS_PARAMETERS: &str = "sslmode, sslrootcert, sslcert and sslkey";
const NO_CHANNEL_BINDING: &str = "database.url: the driver has no `channel_binding`, so the server's certificate \
     and name are verified instead; write sslmode=verify-full in its place";

/// What the URL asks for.
pub struct Target {
    pub options: PgConnectOptions,
    /// As `SET search_path` takes it.
    pub search_path: Option<String>,
    pub names_pooler: bool,
}

pub fn read(settings: &DatabaseSettings, warnings: &mut Vec<String>) -> anyhow::Result<Target> {
    let (mut url, parameters) = url::split(settings.url.expose())?;
    let has = |wanted: &str| parameters.iter().any(|(name, _)| name == wanted);
    let mut search_path = None;
    let mut names_pooler = false;
    let mut requires_binding = false;
    for (name, value) in &parameters {
        let mut for_driver = |value: &str| {
            url.query_pairs_mut().append_pair(name, value);
        };
        match (name.as_str(), value.as_str()) {
            ("sslrootcert", "system") | ("channel_binding", "disable") => {}
            ("sslrootcert" | "sslcert" | "sslkey", _) => {
                for_driver(&url::pem_file(name, value, &settings.folder)?);
            }
            ("schema", _) => search_path = Some(format!("\"{}\"", value.replace('"', "\"\""))),
            ("pgbouncer", _) => {
                names_pooler = match &*value.to_ascii_lowercase() {
                    "1" | "true" => true,
                    "0" | "false" => false,
                    _ => bail!("database.url: `pgbouncer` must be true or false"),
                };
            }
            ("channel_binding", "require") => requires_binding = true,
            ("host" | "hostaddr" | "port" | "dbname" | "user" | "password", _)
            | ("application_name" | "options" | "sslmode" | "statement-cache-capacity", _) => {
                for_driver(value)
            }
            _ if name.starts_with("options[") => for_driver(value),
            _ => warnings.push(url::unused(name, TLS_PARAMETERS)?),
        }
    }
    ensure!(
        !has("sslcert") || has("sslkey") || std::env::var_os("PGSSLKEY").is_some(),
        "database.url: `sslcert` is the client's certificate and needs `sslkey`; \
         where it names the server's CA, as for Prisma, write sslrootcert"
    );

    let mut options =
        PgConnectOptions::from_url(&url).map_err(|error| anyhow!("database.url: {error}"))?;
    let mode = options.get_ssl_mode();
    let names_system = parameters.contains(&("sslrootcert".into(), "system".into()));
    match mode {
        PgSslMode::Disable => ensure!(
            !requires_binding && !names_system,
            "database.url: `channel_binding=require` and `sslrootcert=system` need TLS; remove sslmode=disable"
        ),
        PgSslMode::VerifyFull => {}
        // With the system's CAs trusted and no name checked, anyone's certificate would pass.
        _ if has("sslrootcert") || requires_binding || matches!(mode, PgSslMode::VerifyCa) => {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        _ => {}
    }
    let names_ca = has("sslrootcert") && !names_system;
    if matches!(mode, PgSslMode::VerifyCa) || (names_ca && !matches!(mode, PgSslMode::Disable)) {
        warnings.push(url::NAME_IS_CHECKED.into());
    }
    if requires_binding {
        warnings.push(NO_CHANNEL_BINDING.into());
    }
    if options.get_application_name().is_none() {
        options = options.application_name("context-proxy");
    }
    Ok(Target {
        search_path,
        names_pooler: names_pooler || is_hosted_pooler(options.get_host(), options.get_port()),
        // PgBouncer refuses `extra_float_digits`.
        options: options.extra_float_digits(None).disable_statement_logging(),
    })
}

/// Neon's pooler, and Supabase's in transaction mode.
fn is_hosted_pooler(host: &str, port: u16) -> bool {
    let host = host.to_ascii_lowercase();
    host.contains("-pooler.") || (host.contains("pooler.") && port == 6543)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> anyhow::Result<(Target, String)> {
        let mut warnings = Vec::new();
        let settings = DatabaseSettings::for_url(url, "".as_ref()).map_err(anyhow::Error::msg)?;
        Ok((read(&settings, &mut warnings)?, warnings.join("\n")))
    }

    #[test]
    fn a_pooler_is_known_by_a_parameter_or_its_host() {
        for (url, is_pooler) in [
            ("postgres://h/db?pgbouncer=true", true),
            ("postgres://h/db?pgbouncer=1", true),
            ("postgres://h/db?pgbouncer=false", false),
            ("postgres://ep-1-pooler.example/db", true),
            ("postgres://eu.pooler.example:6543/db", true),
            ("postgres://eu.pooler.example:5432/db", false),
        ] {
            assert_eq!(target(url).unwrap().0.names_pooler, is_pooler, "{url}");
        }
    }

    #[test]
    fn whatever_asks_for_a_verified_server_gets_its_name_checked() {
        for parameters in [
            "sslrootcert=system",
            "sslmode=verify-ca",
            "sslmode=require&channel_binding=require",
        ] {
            let (target, _) = target(&format!("postgres://h/db?{parameters}")).unwrap();
            assert!(
                matches!(target.options.get_ssl_mode(), PgSslMode::VerifyFull),
                "{parameters}"
            );
        }
    }

    #[test]
    fn a_parameter_that_is_not_followed_is_named_with_its_fix() {
        for (rest, said) in [
            (
                "h/db?connection_limit=hunter2",
                "`connection_limit` has no effect on the proxy; set database.connections",
            ),
            (
                "h/db?pool_timeout=hunter2",
                "`pool_timeout` has no effect on the proxy; set database.timeout",
            ),
            (
                "h/db?target_session_attrs=hunter2",
                "`target_session_attrs` has no effect",
            ),
            ("h/db?channel_binding=require", "write sslmode=verify-full"),
            (
                "h/db?channel_binding=require&sslmode=disable",
                "remove sslmode=disable",
            ),
            (
                "h/db?pgbouncer=hunter2",
                "`pgbouncer` must be true or false",
            ),
            ("h/db?sslaccept=hunter2", "`sslaccept` is not understood"),
            ("u:hunter2@h1:5432,h2:5432/db", "several hosts"),
            ("h1,h2/db", "several hosts"),
            ("/db?host=h1,h2", "several hosts"),
        ] {
            let message = match target(&format!("postgres://{rest}")) {
                Ok((_, warnings)) => warnings,
                Err(error) => error.to_string(),
            };
            assert!(
                message.contains(said) && !message.contains("hunter2"),
                "{rest}: {message}"
            );
        }
    }
}
