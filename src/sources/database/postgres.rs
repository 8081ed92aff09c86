//! Postgres: connection settings, parameter binding and column types.

use anyhow::{Context, anyhow, ensure};
use chrono::DateTime;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::{
    PgArguments, PgConnectOptions, PgConnection, PgRow, PgSslMode, PgTypeInfo, PgTypeKind,
};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, Postgres, Row as _, SqlSafeStr, Statement,
    TypeInfo, ValueRef,
};
use url::Url;
use uuid::Uuid;

use super::{Facts, Failure, Job, Value, check_parameter_count};
use crate::config;

pub fn options(settings: &config::DatabaseSettings) -> anyhow::Result<PgConnectOptions> {
    let mut url = Url::parse(settings.url.expose())?;
    let pairs: Vec<_> = url.query_pairs().into_owned().collect();
    url.set_query(None);
    for (name, mut value) in pairs.iter().cloned() {
        if ["sslrootcert", "sslcert", "sslkey"].contains(&name.as_str()) {
            let path = settings.folder.join(value);
            path.metadata().with_context(|| {
                format!("database.url: cannot read its {name}, {}", path.display())
            })?;
            value = path.to_string_lossy().into_owned();
        } else {
            // sqlx ignores what it does not know, which here would mean a connection in the clear.
            let is_about_tls = ["ssl", "tls"]
                .iter()
                .any(|start| name.to_ascii_lowercase().starts_with(start));
            ensure!(
                !is_about_tls || name == "sslmode",
                "database.url: `{name}` is not understood; TLS is set with sslmode, sslrootcert, sslcert and sslkey"
            );
        }
        url.query_pairs_mut().append_pair(&name, &value);
    }
    let mut options =
        PgConnectOptions::from_url(&url).map_err(|error| anyhow!("database.url: {error}"))?;
    // As in libpq, a CA that is named is used.
    let is_lax = matches!(
        options.get_ssl_mode(),
        PgSslMode::Prefer | PgSslMode::Require
    );
    if is_lax && pairs.iter().any(|(name, _)| name == "sslrootcert") {
        options = options.ssl_mode(PgSslMode::VerifyCa);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("context-proxy");
    }
    // PgBouncer refuses `extra_float_digits`, and a named statement would outlive its transaction.
    let options = options.extra_float_digits(None).disable_statement_logging();
    Ok(if settings.behind_pooler {
        options.statement_cache_capacity(0)
    } else {
        options
    })
}

/// The server enforces the timeout too, and stops a query as soon as its connection closes.
fn limits(settings: &config::DatabaseSettings, scope: &str) -> String {
    format!(
        "SET {scope} statement_timeout = {}; SET {scope} TimeZone = 'UTC'",
        settings.timeout.as_millis().min(i32::MAX as u128)
    )
}

pub async fn connect(
    options: &PgConnectOptions,
    settings: &config::DatabaseSettings,
) -> Result<PgConnection, Failure> {
    let mut connection = options.connect().await?;
    if !settings.behind_pooler {
        let setup = format!(
            "SET default_transaction_read_only = on; {}",
            limits(settings, "SESSION")
        );
        connection.execute(AssertSqlSafe(setup)).await?;
        // Servers before version 14, and those on Windows, lack this; the timeout still holds there.
        connection
            .execute("SET client_connection_check_interval = 200")
            .await
            .ok();
    }
    Ok(connection)
}

pub async fn run(
    connection: &mut PgConnection,
    job: Job<'_>,
    settings: &config::DatabaseSettings,
) -> Result<Vec<Facts>, Failure> {
    if !settings.behind_pooler {
        return perform(connection, job).await;
    }
    // sqlx sends Parse and Bind separately. Outside a transaction the pooler may give them to
    // different servers, and this client would run another's statement.
    connection
        .execute(AssertSqlSafe(format!(
            "BEGIN READ ONLY; {}",
            limits(settings, "LOCAL")
        )))
        .await?;
    let rows = perform(connection, job).await?;
    connection.execute("COMMIT").await?;
    Ok(rows)
}

async fn perform(connection: &mut PgConnection, job: Job<'_>) -> Result<Vec<Facts>, Failure> {
    let sql = match job {
        Job::Query { sql, .. } | Job::Describe { sql, .. } => AssertSqlSafe(sql).into_sql_str(),
        Job::Script(script) => {
            return connection
                .fetch_all(AssertSqlSafe(script))
                .await?
                .iter()
                .map(row)
                .collect();
        }
    };
    // After its first use on a connection, this is a look-up in sqlx's cache and no round trip.
    let statement = connection.prepare(sql).await?;
    let types = statement
        .parameters()
        .and_then(|types| types.left())
        .unwrap_or_default();
    let Job::Query {
        parameters,
        most_rows,
        ..
    } = job
    else {
        if let Job::Describe {
            most_parameters, ..
        } = job
        {
            check_parameter_count(types.len(), most_parameters)?;
        }
        types
            .iter()
            .try_for_each(|kind| bind(statement.query(), kind, None).map(drop))?;
        let columns = statement
            .columns()
            .iter()
            .map(|column| (column.name().to_owned(), sample(column.type_info())));
        return Ok(vec![Facts(columns.collect())]);
    };
    let mut query = statement.query();
    for (kind, value) in types.iter().zip(parameters) {
        match bind(query, kind, *value)? {
            Some(bound) => query = bound,
            None => return Ok(Vec::new()),
        }
    }
    let rows = query
        .fetch(connection)
        .take(most_rows)
        .map_err(Failure::from);
    rows.and_then(|found| std::future::ready(row(&found)))
        .try_collect()
        .await
}

type Bound<'q> = Query<'q, Postgres, PgArguments>;

fn bind<'q>(
    query: Bound<'q>,
    kind: &PgTypeInfo,
    value: Option<&str>,
) -> Result<Option<Bound<'q>>, Failure> {
    fn parsed<T: std::str::FromStr>(value: Option<&str>) -> Option<Option<T>> {
        value.map(str::parse).transpose().ok()
    }
    Ok(match kind.name() {
        "UUID" => parsed::<Uuid>(value).map(|value| query.bind(value)),
        "INT8" => parsed::<i64>(value).map(|value| query.bind(value)),
        "INT4" => parsed::<i32>(value).map(|value| query.bind(value)),
        "INT2" => parsed::<i16>(value).map(|value| query.bind(value)),
        _ if is_text(kind) => {
            (!value.is_some_and(|text| text.contains('\0'))).then(|| query.bind(value))
        }
        other => {
            return Err(Failure::Shape(format!(
                "a parameter is of type {other}; write it as $n::text::{other}"
            )));
        }
    })
}

fn is_text(kind: &PgTypeInfo) -> bool {
    ["TEXT", "VARCHAR", "CHAR", "NAME", "citext"].contains(&kind.name())
        || matches!(kind.kind(), PgTypeKind::Enum(_))
}

fn sample(kind: &PgTypeInfo) -> Value {
    match kind.name() {
        "INT2" | "INT4" | "INT8" => Value::Integer(0),
        "TIMESTAMPTZ" | "TIMESTAMP" | "DATE" => Value::Time(DateTime::UNIX_EPOCH),
        name if name == "UUID" || is_text(kind) => Value::Text(String::new()),
        other => Value::Other(other.to_owned()),
    }
}

fn row(found: &PgRow) -> Result<Facts, Failure> {
    let cells = found
        .columns()
        .iter()
        .map(|column| Ok((column.name().to_owned(), cell(found, column.ordinal())?)));
    cells
        .collect::<Result<_, sqlx::Error>>()
        .map(Facts)
        .map_err(|_| Failure::Shape("a column could not be decoded".into()))
}

fn cell(row: &PgRow, at: usize) -> sqlx::Result<Value> {
    // Times are read as the integers they are sent as, since `infinity` fits no calendar type.
    let since_2000 = |micros: i64| {
        let time = micros
            .checked_add(946_684_800_000_000)
            .and_then(DateTime::from_timestamp_micros);
        time.map_or(Value::Null, Value::Time)
    };
    if row.try_get_raw(at)?.is_null() {
        return Ok(Value::Null);
    }
    let kind = row.column(at).type_info();
    Ok(match kind.name() {
        "INT2" => Value::Integer(row.try_get::<i16, _>(at)?.into()),
        "INT4" => Value::Integer(row.try_get::<i32, _>(at)?.into()),
        "INT8" => Value::Integer(row.try_get(at)?),
        "TIMESTAMPTZ" | "TIMESTAMP" => since_2000(row.try_get_unchecked(at)?),
        "DATE" => since_2000(
            i64::from(row.try_get_unchecked::<i32, _>(at)?).saturating_mul(86_400_000_000),
        ),
        "UUID" => Value::Text(row.try_get::<Uuid, _>(at)?.to_string()),
        _ if is_text(kind) => Value::Text(row.try_get_unchecked(at)?),
        other => Value::Other(other.to_owned()),
    })
}
