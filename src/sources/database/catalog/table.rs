//! Reads a table's columns and a sample of their values, for `init`.

use itertools::Itertools;
use proxy_core::block::{Facts, Value};

use super::{flag, text};
use crate::sources::database::{Database, DatabaseError};
use proxy_core::sql::Dialect;

const MAX_SAMPLED_ROWS: usize = 100;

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
    pub kind: ColumnKind,
    /// On Postgres, as a cast writes it.
    pub type_name: String,
    /// It is the primary key, or a part of it.
    pub is_primary_key: bool,
    /// An index keeps any two rows from having the same value in it.
    pub is_unique: bool,
    pub is_nullable: bool,
    /// Its values in some rows, which are the same for every column. They may be PII.
    pub sample: Vec<Value>,
}

impl AppColumn {
    /// `createdAt` and `created_at` are both `createdat`.
    pub fn plain_name(&self) -> String {
        self.name.to_lowercase().replace(['_', '-', ' '], "")
    }

    /// The sample, less nulls and empty text.
    pub fn filled(&self) -> impl Iterator<Item = &Value> {
        let is_empty = |value: &Value| {
            *value == Value::Null || value.text().is_some_and(|text| text.is_empty())
        };
        self.sample.iter().filter(move |value| !is_empty(value))
    }

    /// Whether over half of the values that it has meet a test. `None` if it has none.
    pub fn mostly(&self, test: impl Fn(&Value) -> bool) -> Option<bool> {
        let count = self.filled().count();
        (count > 0).then(|| 2 * self.filled().filter(|value| test(value)).count() > count)
    }
}

#[derive(PartialEq)]
pub enum ColumnKind {
    Enum(Vec<String>),
    Boolean,
    Time,
    Integer,
    Text,
    Uuid,
    /// As a key, they are taken for a UUID.
    Bytes,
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
           attname AS name, quote_ident(attname) AS quoted, base.typname::text AS type_name, NOT attnotnull AS is_nullable,
           EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indnkeyatts = 1
                                          AND indkey[0] = attnum AND indpred IS NULL) AS is_unique,
           EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)) AS is_key,
           CASE WHEN base.typtype = 'e' THEN 'enum'
                WHEN base.typname = 'bool' THEN 'boolean'
                WHEN base.typname IN ('timestamp', 'timestamptz', 'date') THEN 'time'
                WHEN base.typname IN ('int2', 'int4', 'int8') THEN 'integer'
                WHEN base.typname = 'uuid' THEN 'uuid'
                WHEN base.typname = 'bytea' THEN 'bytes'
                WHEN base.typcategory = 'S' THEN 'text' END AS kind,
           (SELECT string_agg(enumlabel, chr(10) ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid) AS labels
    FROM found JOIN pg_attribute ON attrelid = found.oid AND attnum > 0 AND NOT attisdropped
               JOIN pg_type own ON own.oid = atttypid
               JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    ORDER BY attnum"#;

const IN_MYSQL: &str = "
    SELECT concat(if(table_schema = database(), '', concat('`', table_schema, '`.')), '`', table_name, '`') AS relation,
           concat('`', table_schema, '`.`', table_name, '`') AS qualified,
           column_name AS name, concat('`', replace(column_name, '`', '``'), '`') AS quoted,
           is_nullable = 'YES' AS is_nullable, column_key = 'PRI' AS is_key, column_key = 'UNI' AS is_unique,
           CASE WHEN data_type = 'enum' THEN 'enum'
                WHEN column_type LIKE 'tinyint(1)%' OR column_type = 'bit(1)' THEN 'boolean'
                WHEN data_type IN ('timestamp', 'datetime', 'date') THEN 'time'
                WHEN data_type LIKE '%int' AND data_type NOT LIKE '%point' THEN 'integer'
                WHEN data_type = 'uuid' THEN 'uuid'
                WHEN column_type IN ('binary(16)', 'varbinary(16)') THEN 'bytes'
                WHEN data_type IN ('char', 'varchar', 'varbinary') THEN 'text' END AS kind,
           replace(substring(column_type, 7, char_length(column_type) - 8), ''',''', '\n') AS labels
    FROM information_schema.columns
    WHERE table_schema = database() AND table_name = $1 OR concat(table_schema, '.', table_name) = $1
    ORDER BY ordinal_position";

/// SQLite's types are only names, and any column may hold any value.
const IN_SQLITE: &str = r#"
    SELECT '"' || replace($1, '"', '""') || '"' AS relation,
           name, '"' || replace(name, '"', '""') || '"' AS quoted,
           NOT "notnull" AS is_nullable, pk > 0 AS is_key,
           name IN (SELECT max(part.name) FROM pragma_index_list($1) AS list, pragma_index_info(list.name) AS part
                    WHERE list."unique" AND NOT list.partial GROUP BY list.name HAVING count(*) = 1) AS is_unique,
           CASE WHEN type LIKE 'bool%' OR type LIKE 'tinyint(1)' THEN 'boolean'
                WHEN type LIKE '%int%' THEN 'integer'
                WHEN type LIKE '%date%' OR type LIKE '%time%' THEN 'time'
                WHEN type LIKE '%blob%' OR type LIKE '%binary%' THEN 'bytes'
                ELSE 'text' END AS kind
    FROM pragma_table_info($1) ORDER BY cid"#;

/// `None` if there is no such table.
pub async fn describe(name: &str, database: &Database) -> Result<Option<AppTable>, DatabaseError> {
    let sql = match database.dialect() {
        Dialect::Postgres => IN_POSTGRES,
        Dialect::Mysql => IN_MYSQL,
        Dialect::Sqlite => IN_SQLITE,
    };
    let rows = database.inquiry().all(sql, &[Some(name)]).await?;
    let Some(first) = rows.first() else {
        return Ok(None);
    };
    let mut table = AppTable {
        name: text(first, "relation"),
        schema: text(first, "owner_schema"),
        qualified_name: text(first, "qualified"),
        has_row_security: flag(first, "has_row_security"),
        columns: rows.iter().map(column).collect(),
    };
    add_sample(&mut table, database).await?;
    Ok(Some(table))
}

async fn add_sample(table: &mut AppTable, database: &Database) -> Result<(), DatabaseError> {
    let is_readable =
        |column: &&mut AppColumn| !matches!(column.kind, ColumnKind::Bytes | ColumnKind::Other);
    let mut columns: Vec<_> = table.columns.iter_mut().filter(is_readable).collect();
    if columns.is_empty() {
        return Ok(());
    }
    let names = columns.iter().map(|column| &column.quoted).join(", ");
    let source = &table.name;
    let sql = format!("SELECT {names} FROM {source} LIMIT {MAX_SAMPLED_ROWS}");
    for Facts(row) in database.inquiry().all(&sql, &[]).await? {
        for (column, (_, value)) in columns.iter_mut().zip(row) {
            if value == Value::Other("BLOB".into()) && database.dialect() == Dialect::Sqlite {
                column.kind = ColumnKind::Bytes;
            }
            column.sample.push(value);
        }
    }
    Ok(())
}

fn column(row: &Facts) -> AppColumn {
    AppColumn {
        name: text(row, "name"),
        quoted: text(row, "quoted"),
        kind: match text(row, "kind").as_str() {
            "enum" => ColumnKind::Enum(text(row, "labels").lines().map(str::to_owned).collect()),
            "boolean" => ColumnKind::Boolean,
            "time" => ColumnKind::Time,
            "integer" => ColumnKind::Integer,
            "text" => ColumnKind::Text,
            "uuid" => ColumnKind::Uuid,
            "bytes" => ColumnKind::Bytes,
            _ => ColumnKind::Other,
        },
        type_name: text(row, "type_name"),
        is_primary_key: flag(row, "is_key"),
        is_unique: flag(row, "is_unique"),
        is_nullable: flag(row, "is_nullable"),
        sample: Vec::new(),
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
    let rows = database.inquiry().all(sql, &[]).await?;
    Ok(rows.iter().map(|row| text(row, "name")).collect())
}
