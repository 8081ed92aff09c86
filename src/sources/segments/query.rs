//! A segment from a query: its first column, a row a line.

use proxy_core::block::pii::Name;
use proxy_core::block::{Facts, Value};
use proxy_core::sql::Query;

use super::{Content, Segments, bytes_for};
use crate::config::{Segment, Source};
use crate::sources::database::catalog::row_security::Tables;
use crate::sources::database::{Access, Database, DatabaseError, RowLimit};
use crate::sources::shares::Share;

const MAX_ROWS: usize = 1000;
const LAST_MODIFIED: &str = "last_modified";

impl Segments {
    pub(super) async fn read_query(
        &self,
        segment: &Segment,
        sql: &str,
        parameters: &[Option<&str>],
        name: &Name,
        access: Access,
    ) -> anyhow::Result<Content> {
        let limit = RowLimit {
            rows: MAX_ROWS,
            bytes: bytes_for(segment.max_chars),
            trim: keep_text_and_time,
        };
        let rows = self
            .database()?
            .query(sql, parameters, limit, access)
            .await?;
        rows.list.iter().try_for_each(check_text)?;
        let lines: Vec<_> = rows
            .list
            .iter()
            .filter_map(|row| row.first()?.text())
            .collect();
        let times = rows
            .list
            .iter()
            .filter_map(|row| row.get(LAST_MODIFIED)?.time());
        Ok(Content {
            last_modified: times.max(),
            text: self
                .masked(lines.join("\n"), rows.is_cut, name, segment.max_chars)
                .await,
        })
    }

    pub(super) async fn inspect_query(&self, query: &Query) -> anyhow::Result<()> {
        let database = self.database()?;
        check_text(&database.describe(query, inspection(database)).await?)?;
        let tables = Tables::of(query.sql(), database, inspection(database)).await?;
        Ok(tables
            .ensure_visible(database, inspection(database))
            .await?)
    }

    /// The warning for a query with columns that nothing reads.
    pub(super) async fn unused_columns(&self, segment: &Segment) -> Option<String> {
        let Source::Query { query, .. } = &segment.source else {
            return None;
        };
        let database = self.database.as_ref()?;
        let columns = database.describe(query, inspection(database)).await.ok()?;
        let names = columns.0.iter().skip(1).map(|(name, _)| name);
        let unused = names.filter(|name| !name.eq_ignore_ascii_case(LAST_MODIFIED));
        let unused: Vec<_> = unused.map(|name| format!("`{name}`")).collect();
        (!unused.is_empty()).then(|| {
            format!(
                "nothing uses {}, since only the query's first column is the text; join what the agent should see into that",
                unused.join(", ")
            )
        })
    }
}

fn inspection(database: &Database) -> Access {
    Access {
        share: Share::Segments,
        ..database.access()
    }
}

fn keep_text_and_time(row: &mut Facts) {
    let time = row.get(LAST_MODIFIED).and_then(Value::time);
    row.0.truncate(1);
    row.0
        .extend(time.map(|time| (LAST_MODIFIED.to_owned(), Value::Time(time))));
}

fn check_text(row: &Facts) -> Result<(), DatabaseError> {
    match row.first() {
        None | Some(Value::Time(_) | Value::Other(_)) => Err(DatabaseError::Shape(
            "its first column must be text; cast it with ::text".into(),
        )),
        Some(_) => Ok(()),
    }
}
