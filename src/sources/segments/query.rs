//! A segment from a query: its first column, a row a line.

use itertools::Itertools;
use proxy_core::block::pii::Name;
use proxy_core::block::{Facts, Value};
use proxy_core::sql::Query;

use super::{Content, Segments};
use crate::config::{Segment, Source};
use crate::sources::database::catalog::row_security::Tables;
use crate::sources::database::{Access, DatabaseError, Inquiry, RowLimit, Rows};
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
            bytes: segment.limits.max_bytes(),
            trim: keep_text_and_time,
        };
        let database = self.database()?;
        let inquiry = Inquiry { database, access };
        let Rows { list, is_cut } = inquiry.query(sql, parameters, limit).await?;
        list.iter().try_for_each(check_text)?;
        let lines = list.iter().filter_map(|row| row.first()?.text()).join("\n");
        let times = list.iter().filter_map(|row| row.get(LAST_MODIFIED)?.time());
        Ok(Content {
            last_modified: times.max(),
            text: self.masked(lines, is_cut, name, segment.limits).await,
        })
    }

    pub(super) async fn inspect_query(&self, query: &Query) -> anyhow::Result<()> {
        let database = self.database()?;
        let inquiry = || database.inquiry_for(Share::Segments);
        check_text(&inquiry().describe(query).await?)?;
        let tables = Tables::of(query.sql(), inquiry()).await?;
        Ok(tables.ensure_visible(inquiry()).await?)
    }

    /// The warning for a query with columns that nothing reads.
    pub(super) async fn unused_columns(&self, segment: &Segment) -> Option<String> {
        let Source::Query { query, .. } = &segment.source else {
            return None;
        };
        let inquiry = self.database.as_ref()?.inquiry_for(Share::Segments);
        let columns = inquiry.describe(query).await.ok()?;
        let names = columns.0.iter().skip(1).map(|(name, _)| name);
        let unused = names.filter(|name| !name.eq_ignore_ascii_case(LAST_MODIFIED));
        let unused = unused.map(|name| format!("`{name}`")).join(", ");
        (!unused.is_empty()).then(|| {
    format!("nothing uses {unused}, since only the query's first column is the text; join what the agent should see into that")
})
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
