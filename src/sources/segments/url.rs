//! A segment from one of the app's URLs, asked conditionally once it has given a validator.

use std::num::NonZeroUsize;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use anyhow::bail;
use chrono::DateTime;
use hyper::StatusCode;
use hyper::header::{
    ETAG, HeaderName, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::block::pii::Name;
use tokio::time::Instant;
use url::Url;

use super::{Content, Segments};
use crate::body::Prefix;
use crate::config::Segment;
use crate::sources::app::{AppError, AppRequest};
use crate::sources::shares::Access;
use crate::{text, web};

const REMEMBERED_PAGES: NonZeroUsize = NonZeroUsize::new(1024).expect("1024 is not zero");
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

impl Segments {
    pub(super) async fn read_url(
        &self,
        segment: &Segment,
        mut request: AppRequest,
        name: &Name,
        access: Access,
    ) -> anyhow::Result<Content> {
        let key = (segment.name.clone(), request.url.clone());
        let known = self.pages.get(&key);
        let condition = known.as_ref().map(|page| page.condition.clone());
        request.headers.extend(condition);
        let max_bytes = segment.limits.max_bytes();
        let response = self.app.send(request, access, max_bytes).await?;
        let status = response.status();
        if let (StatusCode::NOT_MODIFIED, Some(page)) = (status, known) {
            return Ok(page.content);
        }
        self.pages.recent.lock().pop(&key);
        if !status.is_success() {
            bail!(AppError::Status(status));
        }

        let [etag, modified] =
            [ETAG, LAST_MODIFIED].map(|name| response.headers().get(name).cloned());
        let time = modified
            .as_ref()
            .and_then(|time| DateTime::parse_from_rfc2822(time.to_str().ok()?).ok());
        let Prefix { bytes, is_cut } = response.body();
        let text = text::decode(bytes, web::encoding(response.headers()), *is_cut)?;
        let content = Content {
            text: self.masked(text, *is_cut, name, segment.limits).await,
            last_modified: time.map(|time| time.to_utc()),
        };
        let by_time = modified.map(|time| (IF_MODIFIED_SINCE, time));
        if let Some(condition) = etag.map(|etag| (IF_NONE_MATCH, etag)).or(by_time) {
            let page = Page {
                condition,
                content: content.clone(),
                expires: Instant::now() + segment.max_age,
            };
            self.pages.put(key, page);
        }
        Ok(content)
    }
}

/// A segment's name, and its URL as it was filled in for a run.
type PageKey = (String, Url);

/// A URL's last answer. It is used only when the server says, for this run, that it still holds.
#[derive(Clone)]
struct Page {
    condition: (HeaderName, HeaderValue),
    content: Content,
    expires: Instant,
}

pub struct Pages {
    recent: Mutex<LruCache<PageKey, Page>>,
    sweeper: Once,
}

impl Default for Pages {
    fn default() -> Self {
        Self {
            recent: Mutex::new(LruCache::sparse(REMEMBERED_PAGES)),
            sweeper: Once::new(),
        }
    }
}

impl Pages {
    fn get(&self, key: &PageKey) -> Option<Page> {
        let page = self.recent.lock().get(key).cloned();
        page.filter(|page| page.expires > Instant::now())
    }

    fn put(self: &Arc<Self>, key: PageKey, page: Page) {
        self.recent.lock().put(key, page);
        self.sweeper.call_once(|| {
            tokio::spawn(sweep(Arc::downgrade(self)));
        });
    }
}

/// A page is about a person, so it leaves memory even if no run asks for it again.
async fn sweep(pages: Weak<Pages>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pages) = pages.upgrade() else {
            return;
        };
        let now = Instant::now();
        let mut recent = pages.recent.lock();
        let expired = recent.iter().filter(|(_, page)| page.expires <= now);
        for key in expired.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            recent.pop(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_remembered_page_expires_and_then_leaves_memory_unasked() {
        let pages = Arc::new(Pages::default());
        let key = ("notes".to_owned(), Url::parse("http://app/7").unwrap());
        let page = Page {
            condition: (IF_NONE_MATCH, HeaderValue::from_static("1")),
            content: Content::default(),
            expires: Instant::now() + Duration::from_secs(65),
        };
        pages.put(key.clone(), page);
        tokio::time::sleep(Duration::from_secs(64)).await;
        assert!(pages.get(&key).is_some());
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(pages.get(&key).is_none());
        tokio::time::sleep(SWEEP_INTERVAL).await;
        assert!(pages.recent.lock().is_empty());
    }
}
