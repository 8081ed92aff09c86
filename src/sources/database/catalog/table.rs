//! Reads a table's columns, for `init`.

use proxy_core::block::Facts;

use super::{ask, flag, text};
use crate::sources::database::{Database, DatabaseError};
use proxy_core::sql::Dialect;

pub struct AppTable {
    /// As a query writes it.
    pub name: String,
    /// As a grant writes it.
    pub schema: String,
    pub qualified_name: String,
    pub has_row_security: bool,
    pub columns: Vec<AppColumn>,
}

pub struct AppColumn {
    pub name: String,
    /// As a query writes it.
    pub quoted: String,
    pub kind: ColumnType,
    pub is_primary_key: bool,
    /// It cannot be null, or has a default.
    pub is_filled: bool,
}

#[derive(PartialEq)]
pub enum ColumnType {
    Enum(Vec<String>),
    Boolean,
    Time,
    Integer,
    Other,
}

/// In each of these, `$1` is the table's name as it was typed, with or without a schema or its case.
const IN_POSTGRES: &str = r#"
    WITH found AS (
        SELECT pg_class.oid, relrowsecurity, nspname, relname
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace, replace($1, '"', '') AS typed
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
          AND (lower(nspname || '.' || relname) = lower(typed)
               OR lower(relname) = lower(typed) AND pg_table_is_visible(pg_class.oid))
        ORDER BY typed IN (relname, nspname || '.' || relname) DESC LIMIT 1)
    SELECT found.oid::regclass::text AS relation, quote_ident(nspname) AS owner_schema,
           format('%I.%I', nspname, relname) AS qualified, relrowsecurity AS has_row_security,
           attname AS name, quote_ident(attname) AS quoted, attnotnull OR atthasdef AS is_filled,
           EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)) AS is_key,
           CASE WHEN base.typtype = 'e' THEN 'enum'
                WHEN base.typname = 'bool' THEN 'boolean'
                WHEN base.typname IN ('timestamp', 'timestamptz', 'date') THEN 'time'
                WHEN base.typname IN ('int4', 'int8') THEN 'integer' END AS kind,
           (SELECT string_agg(enumlabel, chr(10) ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid) AS labels
    FROM found JOIN pg_attribute ON attrelid = found.oid AND attnum > 0 AND NOT attisdropped
               JOIN pg_type own ON own.oid = atttypid
               JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    ORDER BY attnum"#;

const IN_MYSQL: &str = "
    SELECT concat(if(table_schema = database(), '', concat('`', table_schema, '`.')), '`', table_name, '`') AS relation,
           concat('`', table_schema, '`.`', table_name, '`') AS qualified,
           column_name AS name, concat('`', replace(column_name, '`', '``'), '`') AS quoted,
           is_nullable = 'NO' OR coalesce(column_default, 'NULL') <> 'NULL' AS is_filled, column_key = 'PRI' AS is_key,
           CASE WHEN data_type = 'enum' THEN 'enum'
                WHEN column_type LIKE 'tinyint(1)%' OR column_type = 'bit(1)' THEN 'boolean'
                WHEN data_type IN ('timestamp', 'datetime', 'date') THEN 'time'
                WHEN data_type IN ('int', 'bigint') THEN 'integer' END AS kind,
           replace(substring(column_type, 7, char_length(column_type) - 8), ''',''', '\n') AS labels
    FROM information_schema.columns
    WHERE table_schema = database() AND table_name = $1 OR concat(table_schema, '.', table_name) = $1
    ORDER BY ordinal_position";

/// SQLite keeps a time as text or as a number.
const IN_SQLITE: &str = r#"
    SELECT '"' || replace($1, '"', '""') || '"' AS relation,
           name, '"' || replace(name, '"', '""') || '"' AS quoted,
           "notnull" OR dflt_value IS NOT NULL AS is_filled, pk > 0 AS is_key,
           CASE WHEN type LIKE 'bool%' THEN 'boolean' ELSE 'time' END AS kind
    FROM pragma_table_info($1) ORDER BY cid"#;

/// `None` if there is no such table.
pub async fn describe(name: &str, database: &Database) -> Result<Option<AppTable>, DatabaseError> {
    let sql = match database.dialect() {
        Dialect::Postgres => IN_POSTGRES,
        Dialect::Mysql => IN_MYSQL,
        Dialect::Sqlite => IN_SQLITE,
    };
    let rows = ask(database, sql, &[Some(name)], database.access()).await?;
    Ok(rows.first().map(|first| AppTable {
        name: text(first, "relation"),
        schema: text(first, "owner_schema"),
        qualified_name: text(first, "qualified"),
        has_row_security: flag(first, "has_row_security"),
        columns: rows.iter().map(column).collect(),
    }))
}

fn column(row: &Facts) -> AppColumn {
    AppColumn {
        name: text(row, "name"),
        quoted: text(row, "quoted"),
        kind: match text(row, "kind").as_str() {
            "enum" => ColumnType::Enum(text(row, "labels").lines().map(str::to_owned).collect()),
            "boolean" => ColumnType::Boolean,
            "time" => ColumnType::Time,
            "integer" => ColumnType::Integer,
            _ => ColumnType::Other,
        },
        is_primary_key: flag(row, "is_key"),
        is_filled: flag(row, "is_filled"),
    }
}

/// The names of the tables that a query could name without a schema.
pub async fn list(database: &Database) -> Result<Vec<String>, DatabaseError> {
    let sql = match database.dialect() {
        Dialect::Postgres => {
            "SELECT relname AS name FROM pg_class
             WHERE relkind IN ('r', 'p', 'v') AND pg_table_is_visible(oid) AND relnamespace <> 'pg_catalog'::regnamespace ORDER BY 1"
        }
        Dialect::Mysql => "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = database() ORDER BY 1",
        Dialect::Sqlite => "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') ORDER BY 1",
    };
    let rows = ask(database, sql, &[], database.access()).await?;
    Ok(rows.iter().map(|row| text(row, "name")).collect())
}
