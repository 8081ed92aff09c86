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
use proxy_core::block::pii::Name;
use proxy_core::block::segment::{CUT, Provenance, Text};
use proxy_core::run::Run;
use proxy_core::run::caller::Values;
use proxy_core::scrub::Scrubber;
use tokio::time::Instant;
use url::Pages;

use super::app::{App, AppError, AppRequest};
use super::database::Database;
use super::file_thread::FileThread;
use super::finding::made_up_account;
use super::shares::{Access, Share};
use super::{Depth, Finding, Verdict};
use crate::config::{Config, Segment, Source, TextLimits};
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

/// The account that a segment is read for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub account: &'a AccountId,
    pub values: &'a Values,
    /// It is masked in the text.
    pub name: &'a Name,
}

impl<'a> Subject<'a> {
    pub fn of(run: &'a Run) -> Option<Self> {
        Some(Self {
            account: run.account()?,
            values: &run.origin.values,
            name: &run.profile.as_ref()?.name,
        })
    }
}

pub struct Segments {
    database: Option<Arc<Database>>,
    app: Arc<App>,
    scrubber: Scrubber,
    /// By the segment's name.
    file_threads: HashMap<String, FileThread>,
    pages: Arc<Pages>,
}

impl Segments {
    pub(super) fn new(
        config: &Config,
        database: Option<Arc<Database>>,
        app: Arc<App>,
    ) -> anyhow::Result<Self> {
        let mut file_threads = HashMap::new();
        for segment in &config.segments {
            if matches!(segment.source, Source::File(_)) {
                file_threads.insert(segment.name.clone(), FileThread::start()?);
            }
        }
        Ok(Self {
            database,
            app,
            scrubber: config.requests.scrubber.clone(),
            file_threads,
            pages: Arc::default(),
        })
    }

    /// A source that needs an account is empty without one. `arguments` match the segment's parameters.
    pub async fn read(
        &self,
        segment: &Segment,
        subject: Option<Subject<'_>>,
        arguments: &[Option<&str>],
        deadline: Instant,
    ) -> anyhow::Result<Content> {
        let share = Share::Segments;
        let access = Access { share, deadline };
        match (&segment.source, subject) {
            (Source::File(path), _) => self.read_file(segment, path, deadline).await,
            (Source::Query { query, .. }, Some(subject)) => {
                let positional = [&[Some(subject.account.as_str())], arguments].concat();
                let parameters = query.parameters(&positional, subject.values);
                self.read_query(segment, query.sql(), &parameters, subject.name, access)
                    .await
            }
            (Source::Url(url), Some(subject)) => {
                let request = AppRequest::about(url, subject.account, &[], subject.values)?;
                self.read_url(segment, request, subject.name, access).await
            }
            (Source::Query { .. } | Source::Url(_), None) => Ok(Content::default()),
        }
    }

    pub async fn check(&self, segment: &Segment, depth: Depth) -> Vec<Finding> {
        if depth == Depth::Quick && matches!(segment.source, Source::Url(_)) {
            return Vec::new();
        }
        let mut verdicts = vec![match self.try_out(segment).await {
            Ok(()) => Verdict::Passed("its source can be read"),
            Err(error) => self.failed(segment, &error, depth).await,
        }];
        if depth == Depth::Thorough {
            verdicts.extend(self.unused_columns(segment).await.map(Verdict::Warning));
        }
        let subject = format!("segment {}", segment.name);
        let finding = |verdict: Verdict| verdict.about(&subject);
        verdicts.into_iter().map(finding).collect()
    }

    /// Finds what would fail for every account.
    async fn try_out(&self, segment: &Segment) -> anyhow::Result<()> {
        if let Source::Query { query, .. } = &segment.source {
            self.inspect_query(query).await?;
        }
        let deadline = Instant::now() + segment.timeout;
        let subject = Subject {
            account: &made_up_account(),
            values: &Values::new(),
            name: &Name::default(),
        };
        self.read(segment, Some(subject), &[], deadline).await?;
        Ok(())
    }

    async fn failed(&self, segment: &Segment, error: &anyhow::Error, depth: Depth) -> Verdict {
        if let Some(AppError::Status(StatusCode::NOT_FOUND)) = error.downcast_ref() {
            return Verdict::Warning(
                "the URL answers 404 for a made-up account; `preview` tries a real one".into(),
            );
        }
        let cause = match (&segment.source, &self.database, error.downcast_ref()) {
            (Source::Query { query, .. }, Some(database), Some(error)) => {
                database
                    .explain_failure(error, query.sql(), "its query")
                    .await
            }
            _ => format!("{error:#}"),
        };
        // Runs go on without a segment that is not required, and so may a start or a reload.
        match depth == Depth::Quick && !segment.required {
            true => Verdict::Warning(cause),
            false => Verdict::Failed(cause),
        }
    }

    fn database(&self) -> anyhow::Result<&Database> {
        self.database.as_deref().context("a query needs [database]")
    }

    /// `is_cut` says that the source had more than `text`.
    pub async fn masked(
        &self,
        mut text: String,
        is_cut: bool,
        name: &Name,
        limits: TextLimits,
    ) -> Text {
        let end = text.floor_char_boundary(limits.max_bytes());
        if is_cut || end < text.len() {
            text.truncate(end);
            text = format!("{text}\n{CUT}");
        }
        let (scrubber, name) = (self.scrubber.clone(), name.clone());
        let size = text.len();
        let mask = move || {
            let text = match limits.masks {
                true => Text::masked(&text, &scrubber).without_name(&name),
                false => Text::trusted(&text, &scrubber),
            };
            text.within(limits.max_chars)
        };
        workers::REQUESTS.run(size, mask).await
    }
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
            app: Arc::default(),
            scrubber: Scrubber::default(),
            file_threads: HashMap::new(),
            pages: Arc::default(),
        };
        runtime.block_on(async {
            // While the only worker is held, whatever is finished was done on this thread.
            let (release, released) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || released.recv());
            let text = format!("pat@example.com {}", "word ".repeat(5000));
            let (name, settings) = (Name::default(), "segments = [{ name = 'a', file = 'a' }]");
            let segment = &crate::config::tests::config(settings).unwrap().segments[0];
            let mut masking = Box::pin(segments.masked(text, false, &name, segment.limits));
            assert!((&mut masking).now_or_never().is_none());
            drop(release);
            assert!(masking.await.into_string().starts_with("(email) word"));
        });
    }
}
