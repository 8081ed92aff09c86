//! Reads a segment's present text from its file, query or URL.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, bail, ensure};
use chrono::{DateTime, Utc};
use hyper::header::{ETAG, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use hyper::{Method, StatusCode};
use lru::LruCache;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::database::{Database, Failure, Job};
use crate::config::{self, Segment, Source};
use crate::context::Value;
use crate::context::block::AccountId;
use crate::context::segment::{CUT, Provenance, Text};
use crate::scrub::Scrubber;
use crate::web;
use crate::workers::Admission;

const MOST_ROWS: usize = 1000;
const REMEMBERED_PAGES: NonZeroUsize = NonZeroUsize::new(1024).expect("1024 is not zero");

#[derive(Clone, Default)]
pub struct Content {
    pub text: Text,
    pub last_modified: Option<DateTime<Utc>>,
}

impl Content {
    pub fn wrapped(&self, segment: &Segment, injected_at: DateTime<Utc>) -> String {
        let (volatile, last_modified) = (segment.volatile, self.last_modified);
        self.text.wrapped(&Provenance {
            source: &segment.name,
            injected_at,
            volatile,
            last_modified,
        })
    }
}

/// A URL's last answer. It is used only when the server says, for this run, that it still holds.
#[derive(Clone)]
struct Page {
    etag: Option<HeaderValue>,
    last_modified: Option<HeaderValue>,
    content: Content,
}

pub struct Segments {
    database: Arc<Database>,
    scrubber: Scrubber,
    pages: Mutex<LruCache<(String, AccountId), Page>>,
}

impl Segments {
    pub fn new(database: Arc<Database>, scrubber: Scrubber) -> Self {
        Self {
            database,
            scrubber,
            pages: Mutex::new(LruCache::sparse(REMEMBERED_PAGES)),
        }
    }

    /// A source that needs an account is empty without one. `arguments` match the segment's parameters.
    pub async fn read(
        &self,
        segment: &Segment,
        account: Option<&AccountId>,
        arguments: &[Option<&str>],
        _: Admission,
    ) -> anyhow::Result<Content> {
        let database = &self.database;
        let deadline = Instant::now() + segment.timeout;
        match (&segment.source, account) {
            (Source::File(path), _) => {
                let (path, max_chars) = (path.clone(), segment.max_chars);
                let scrubber = self.scrubber.clone();
                let reading =
                    tokio::task::spawn_blocking(move || read_file(&path, max_chars, &scrubber));
                tokio::time::timeout_at(deadline, reading)
                    .await
                    .context("the file was not read in time")??
            }
            (Source::Query { sql, .. }, Some(account)) => {
                let parameters: Vec<_> = [Some(account.as_str())]
                    .iter()
                    .chain(arguments)
                    .copied()
                    .collect();
                let rows = database
                    .run(
                        Job::Query {
                            sql,
                            parameters: &parameters,
                            most_rows: MOST_ROWS,
                        },
                        deadline,
                    )
                    .await?;
                let mut lines: Vec<String> =
                    rows.iter().filter_map(|row| row.first()?.text()).collect();
                rows.iter().try_for_each(|row| check_text(row.first()))?;
                lines.extend((rows.len() == MOST_ROWS).then(|| CUT.to_owned()));
                let last_modified = rows
                    .iter()
                    .filter_map(|row| row.get("last_modified")?.time())
                    .max();
                Ok(Content {
                    text: masked(&lines.join("\n"), segment.max_chars, &self.scrubber),
                    last_modified,
                })
            }
            (Source::Url(template), Some(account)) => {
                self.fetch(segment, template.expose(), account).await
            }
            (Source::Query { .. } | Source::Url(_), None) => Ok(Content::default()),
        }
    }

    /// Finds what would fail for every account.
    pub async fn inspect(&self, segment: &Segment) -> anyhow::Result<()> {
        let database = &self.database;
        let nobody = AccountId::new("00000000-0000-0000-0000-000000000000");
        if let Source::Query { sql, parameters } = &segment.source {
            let job = Job::Describe {
                sql,
                most_parameters: 1 + parameters.len(),
            };
            database
                .run(job, database.deadline())
                .await?
                .iter()
                .try_for_each(|row| check_text(row.first()))?;
            let tables =
                super::row_security::Tables::of(sql, database, database.deadline()).await?;
            tables.ensure_visible(database, database.deadline()).await?;
        }
        self.read(
            segment,
            nobody.as_ref(),
            &vec![None; segment.parameters().len()],
            Admission::Admitted,
        )
        .await
        .map(drop)
    }

    async fn fetch(
        &self,
        segment: &Segment,
        template: &str,
        account: &AccountId,
    ) -> anyhow::Result<Content> {
        let encoded: String =
            form_urlencoded::byte_serialize(account.as_str().as_bytes()).collect();
        let mut url = Url::parse(&template.replace("{account}", &encoded))?;
        if !template.contains("{account}") {
            url.query_pairs_mut()
                .append_pair("account", account.as_str());
        }
        let key = (segment.name.clone(), account.clone());
        let known = self.pages().get(&key).cloned();
        let mut request = web::request(Method::GET, &url);
        match &known {
            Some(Page {
                etag: Some(etag), ..
            }) => request = request.header(IF_NONE_MATCH, etag),
            Some(Page {
                last_modified: Some(time),
                ..
            }) => request = request.header(IF_MODIFIED_SINCE, time),
            _ => {}
        }
        let response = web::send(request, segment.timeout).await?;
        match (response.status(), known) {
            (StatusCode::NOT_MODIFIED, Some(page)) => return Ok(page.content),
            (status, _) if status.is_success() => {}
            (status, _) => bail!(UrlAnswered(status)),
        }
        let [etag, last_modified] =
            [ETAG, LAST_MODIFIED].map(|name| response.headers().get(name).cloned());
        let time = last_modified
            .as_ref()
            .and_then(|time| DateTime::parse_from_rfc2822(time.to_str().ok()?).ok());
        let text = masked(&web::text(&response), segment.max_chars, &self.scrubber);
        let content = Content {
            text,
            last_modified: time.map(|time| time.to_utc()),
        };
        if etag.is_some() || last_modified.is_some() {
            self.pages().put(
                key,
                Page {
                    etag,
                    last_modified,
                    content: content.clone(),
                },
            );
        } else {
            self.pages().pop(&key);
        }
        Ok(content)
    }

    fn pages(&self) -> MutexGuard<'_, LruCache<(String, AccountId), Page>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the URL answered {0}")]
pub struct UrlAnswered(pub StatusCode);

fn check_text(first_column: Option<&Value>) -> Result<(), Failure> {
    match first_column {
        Some(Value::Text(_) | Value::Integer(_) | Value::Real(_) | Value::Null) => Ok(()),
        _ => Err(Failure::Shape(
            "its first column must be text; cast it with ::text".into(),
        )),
    }
}

/// How many bytes of a source are looked at. The spare lets an address at the cut be masked whole.
fn bytes_for(max_chars: usize) -> usize {
    4 * max_chars + 4096
}

fn masked(text: &str, max_chars: usize, scrubber: &Scrubber) -> Text {
    let end = text.floor_char_boundary(bytes_for(max_chars));
    let mark = if end < text.len() { CUT } else { "" };
    Text::masked(&format!("{}\n{mark}", &text[..end]), scrubber).within(max_chars)
}

/// Opened by name every time, so that a rename or a swapped symlink shows at once.
fn read_file(path: &Path, max_chars: usize, scrubber: &Scrubber) -> anyhow::Result<Content> {
    let cannot_read = || format!("cannot read {}", path.display());
    ensure!(
        path.metadata().with_context(cannot_read)?.is_file(),
        "{} is not a regular file",
        path.display()
    );
    let file = File::open(path).with_context(cannot_read)?;
    let metadata = file.metadata()?;
    let mut bytes = Vec::new();
    file.take(bytes_for(max_chars) as u64)
        .read_to_end(&mut bytes)
        .with_context(cannot_read)?;
    let mark = if bytes.len() == bytes_for(max_chars) {
        CUT
    } else {
        ""
    };
    let text = Text::trusted(
        &format!("{}\n{mark}", config::decode_text(&bytes)),
        scrubber,
    )
    .within(max_chars);
    let since_epoch = metadata
        .modified()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let last_modified =
        since_epoch.and_then(|time| DateTime::from_timestamp(time.as_secs().try_into().ok()?, 0));
    Ok(Content {
        text,
        last_modified,
    })
}
