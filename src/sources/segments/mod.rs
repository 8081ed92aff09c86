//! Reads a segment's present text from its file, query or URL.

mod file;
mod query;
mod url;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use chrono::{DateTime, Utc};
use hyper::StatusCode;
use proxy_core::block::AccountId;
use proxy_core::block::segment::{CUT, Provenance, Text};
use proxy_core::scrub::Scrubber;
use tokio::time::Instant;
use url::Pages;

use super::database::Database;
use super::endpoint::{UrlAnswered, made_up_account};
use super::file_thread::FileThread;
use super::{Finding, Verdict};
use crate::config::{Config, Segment, Source};
use crate::workers;

#[derive(Clone, Default)]
pub struct Content {
    pub text: Text,
    pub last_modified: Option<DateTime<Utc>>,
}

impl Content {
    /// `injected_at` is `None` in a system prompt.
    pub fn wrapped(&self, segment: &Segment, injected_at: Option<DateTime<Utc>>) -> String {
        self.text.wrapped(&Provenance {
            source: &segment.name,
            injected_at,
            volatile: segment.volatile,
            last_modified: self.last_modified,
        })
    }
}

pub struct Segments {
    database: Option<Arc<Database>>,
    scrubber: Scrubber,
    /// By the segment's name.
    file_threads: HashMap<String, FileThread>,
    pages: Arc<Pages>,
}

impl Segments {
    pub(super) fn new(config: &Config, database: Option<Arc<Database>>) -> anyhow::Result<Self> {
        let mut file_threads = HashMap::new();
        for segment in &config.segments {
            if matches!(segment.source, Source::File(_)) {
                file_threads.insert(segment.name.clone(), FileThread::start()?);
            }
        }
        Ok(Self {
            database,
            scrubber: config.requests.scrubber.clone(),
            file_threads,
            pages: Arc::default(),
        })
    }

    /// A source that needs an account is empty without one. `arguments` match the segment's parameters.
    pub async fn read(
        &self,
        segment: &Segment,
        account: Option<&AccountId>,
        arguments: &[Option<&str>],
        deadline: Instant,
    ) -> anyhow::Result<Content> {
        match (&segment.source, account) {
            (Source::File(path), _) => self.read_file(segment, path, deadline).await,
            (Source::Query { sql, .. }, Some(account)) => {
                let parameters = [&[Some(account.as_str())], arguments].concat();
                self.read_query(segment, sql, &parameters, deadline).await
            }
            (Source::Url(endpoint), Some(account)) => {
                self.read_url(segment, endpoint, account, deadline).await
            }
            (Source::Query { .. } | Source::Url(_), None) => Ok(Content::default()),
        }
    }

    /// Finds what would fail for every account.
    pub async fn inspect(&self, segment: &Segment) -> anyhow::Result<()> {
        if let Source::Query { sql, .. } = &segment.source {
            self.inspect_query(segment, sql).await?;
        }
        let arguments = vec![None; segment.parameters().len()];
        self.read(
            segment,
            Some(&made_up_account()),
            &arguments,
            Instant::now() + segment.timeout,
        )
        .await?;
        Ok(())
    }

    /// A closer look than [`Self::inspect`], with the fix for each fault.
    pub async fn diagnose(&self, segment: &Segment) -> Vec<Finding> {
        let verdicts = match self.inspect(segment).await {
            Ok(()) => {
                let mut verdicts = vec![Verdict::Passed("its source can be read")];
                verdicts.extend(self.unused_columns(segment).await.map(Verdict::Warning));
                verdicts
            }
            Err(error) => vec![self.failed(segment, &error).await],
        };
        let subject = format!("segment {}", segment.name);
        verdicts
            .into_iter()
            .map(|verdict| verdict.about(&subject))
            .collect()
    }

    async fn failed(&self, segment: &Segment, error: &anyhow::Error) -> Verdict {
        if let Some(UrlAnswered(StatusCode::NOT_FOUND)) = error.downcast_ref() {
            return Verdict::Warning(
                "the URL answers 404 for a made-up account; `preview` tries a real one".into(),
            );
        }
        Verdict::Failed(
            match (&segment.source, &self.database, error.downcast_ref()) {
                (Source::Query { sql, .. }, Some(database), Some(error)) => {
                    database.explain_failure(error, sql, "its query").await
                }
                _ => format!("{error:#}"),
            },
        )
    }

    fn database(&self) -> anyhow::Result<&Database> {
        self.database.as_deref().context("a query needs [database]")
    }

    /// `is_cut` says that the source had more than `text`.
    async fn masked(&self, mut text: String, is_cut: bool, max_chars: usize) -> Text {
        let end = text.floor_char_boundary(bytes_for(max_chars));
        if is_cut || end < text.len() {
            text.truncate(end);
            text = format!("{text}\n{CUT}");
        }
        let scrubber = self.scrubber.clone();
        let size = text.len();
        let mask = move || Text::masked(&text, &scrubber).within(max_chars);
        workers::REQUESTS.run(size, mask).await
    }
}

/// How many bytes of a source are looked at. The spare lets an address at the cut be masked whole.
fn bytes_for(max_chars: usize) -> usize {
    4 * max_chars + 4096
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_large_text_is_not_masked_on_the_thread_that_serves_the_sockets() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(1).build().unwrap();
        let segments = Segments {
            database: None,
            scrubber: Scrubber::default(),
            file_threads: HashMap::new(),
            pages: Arc::default(),
        };
        runtime.block_on(async {
            // While the only worker is held, whatever is finished was done on this thread.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());
            let text = format!("pat@example.com {}", "word ".repeat(5000));
            let mut masking = Box::pin(segments.masked(text, false, 8000));
            assert!((&mut masking).now_or_never().is_none());
            drop(release);
            assert!(masking.await.into_string().starts_with("(email) word"));
        });
    }
}
