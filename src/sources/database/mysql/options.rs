//! Reads a MySQL or MariaDB URL.

use anyhow::anyhow;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use crate::config::DatabaseSettings;
use crate::sources::database::url;

const TLS_PARAMETERS: &str = "ssl-mode, ssl-ca, ssl-cert and ssl-key";

pub fn read(
    settings: &DatabaseSettings,
    warnings: &mut Vec<String>,
) -> anyhow::Result<MySqlConnectOptions> {
    let (mut url, parameters) = url::split(settings.url.expose())?;
    let mut names_ca = false;
    let mut is_strict = false;
    for (name, value) in &parameters {
        let mut for_driver = |value: &str| {
            url.query_pairs_mut().append_pair(name, value);
        };
        match (name.as_str(), value.as_str()) {
            ("ssl-ca" | "sslca", _) => {
                names_ca = true;
                for_driver(&url::pem_file(name, value, &settings.folder)?);
            }
            ("ssl-cert" | "sslcert" | "ssl-key" | "sslkey", _) => {
                for_driver(&url::pem_file(name, value, &settings.folder)?);
            }
            // Prisma's word for a verified server.
            ("sslaccept", "strict") => is_strict = true,
            ("ssl-mode" | "sslmode" | "socket" | "collation", _) | ("charset", "utf8mb4") => {
                for_driver(value)
            }
            _ => warnings.push(url::unused(name, TLS_PARAMETERS)?),
        }
    }
    let mut options =
        MySqlConnectOptions::from_url(&url).map_err(|error| anyhow!("database.url: {error}"))?;
    let checks_ca = match options.get_ssl_mode() {
        MySqlSslMode::Disabled => false,
        MySqlSslMode::VerifyCa => true,
        _ => names_ca,
    };
    if checks_ca {
        warnings.push(url::NAME_IS_CHECKED.into());
    }
    // With the system's CAs trusted and no name checked, anyone's certificate would pass.
    if checks_ca || is_strict {
        options = options.ssl_mode(MySqlSslMode::VerifyIdentity);
    }
    // The server's own SQL mode stays, so that a query means here what it means to the app.
    let options = options.pipes_as_concat(false).no_engine_substitution(false);
    Ok(options.disable_statement_logging())
}
