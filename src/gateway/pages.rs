//! Reads the gateway's lists and histories to their ends, for the proxy and the commands alike.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::stored;
use proxy_core::protocol::reply::GatewayError;
use proxy_core::run::ownership::Stored;
use serde_json::{Value, json};

use crate::workers::REQUESTS;

const SESSIONS: &str = "sessions";
const SESSIONS_IN_A_PAGE: usize = 1000;
/// The most that the gateway gives at once.
const TASKS_IN_A_PAGE: usize = 500;
const MESSAGES_IN_A_PAGE: usize = 1000;
pub const CHARACTERS_IN_A_MESSAGE: usize = 500_000;
/// A deleted row moves all later ones up, so each page starts this many rows before the last one's end.
const OVERLAP: usize = 100;
const MAX_PASSES: usize = 10;

/// A connection on which the gateway can be asked.
pub trait Ask: Send {
    type Payload: Deref<Target = str> + Send + 'static;
    type Error: From<GatewayError>;

    fn is_newer(&self) -> bool;

    fn ask(
        &mut self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Self::Payload, Self::Error>> + Send;
}

/// Says what to keep of a row, if anything.
pub type Keep<T> = Arc<dyn Fn(Node<'_>) -> Option<T> + Send + Sync>;

/// What was kept of one or more lists, with each row once.
pub struct Listed<T> {
    pub kept: Vec<T>,
    /// The last page that was read, without its rows.
    pub envelope: String,
    places: HashMap<String, usize>,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self {
            kept: Vec::new(),
            envelope: String::new(),
            places: HashMap::new(),
        }
    }
}

impl<T: Send + 'static> Listed<T> {
    /// Adds every row of `sessions.list` that `filters` selects.
    ///
    /// The list is in order of last use, so a row that is used while it is being read moves to a
    /// page that has been read already. The front is therefore read again, until that takes one page.
    pub async fn add_sessions<G: Ask>(
        &mut self,
        gateway: &mut G,
        mut filters: Value,
        keep: &Keep<T>,
    ) -> Result<(), G::Error> {
        if gateway.is_newer() {
            filters["limit"] = SESSIONS_IN_A_PAGE.into();
        }
        // Only rows that were used after this time can still be missing.
        let mut since = 0;
        for _ in 0..MAX_PASSES {
            let mut params = filters.clone();
            let mut oldest = self.add_page(gateway, SESSIONS, &params, keep).await?;
            let (started, mut is_sound) = (self.number("ts"), true);
            let has_more =
                |rows: &Self, oldest| rows.number("nextOffset") > OVERLAP && oldest >= since;
            if !has_more(self, oldest) {
                return Ok(());
            }
            while is_sound && has_more(self, oldest) {
                let total = self.number("totalCount");
                params["offset"] = (self.number("nextOffset") - OVERLAP).into();
                oldest = self.add_page(gateway, SESSIONS, &params, keep).await?;
                is_sound = self.number("totalCount") + OVERLAP >= total;
            }
            if is_sound {
                since = started;
            }
        }
        let cause = "the conversations change faster than they can be listed";
        Err(GatewayError::new("UNAVAILABLE", cause).into())
    }

    /// Adds every row of `tasks.list` that `filters` selects.
    pub async fn add_tasks<G: Ask>(
        &mut self,
        gateway: &mut G,
        mut filters: Value,
        keep: &Keep<T>,
    ) -> Result<(), G::Error> {
        filters["limit"] = TASKS_IN_A_PAGE.into();
        loop {
            self.add_page(gateway, "tasks", &filters, keep).await?;
            filters["cursor"] = next_page(json::skim(&self.envelope));
            if filters["cursor"].is_null() {
                return Ok(());
            }
        }
    }

    /// Returns when the page's last row was updated. Pinned rows come first whatever their age.
    async fn add_page<G: Ask>(
        &mut self,
        gateway: &mut G,
        list: &'static str,
        params: &Value,
        keep: &Keep<T>,
    ) -> Result<usize, G::Error> {
        let page = gateway.ask(&format!("{list}.list"), params.clone()).await?;
        let (mut rows, keep) = (std::mem::take(self), keep.clone());
        let sifting = REQUESTS.run(page.len(), move || {
            let mut oldest = None;
            for row in json::skim(&page).items_of(list) {
                let [key, id, pinned, updated] = row.pick(["key", "id", "pinnedAt", "updatedAt"]);
                let is_pinned = pinned.and_then(Node::number).is_some();
                oldest = updated.and_then(Node::number).filter(|_| !is_pinned);
                if let Some((id, kept)) = key.or(id).zip(keep(row)) {
                    rows.insert(id.raw(), kept);
                }
            }
            rows.envelope =
                json::splice(&page, json::skim(&page).without(list)).unwrap_or_default();
            (rows, oldest.unwrap_or(usize::MAX))
        });
        let oldest;
        (*self, oldest) = sifting.await;
        Ok(oldest)
    }

    pub fn insert(&mut self, id: &str, row: T) {
        let place = *self.places.entry(id.to_owned()).or_insert(self.kept.len());
        match self.kept.get_mut(place) {
            Some(earlier) => *earlier = row,
            None => self.kept.push(row),
        }
    }

    /// A member of the last page.
    pub fn number(&self, name: &str) -> usize {
        let member = json::skim(&self.envelope).get(name);
        member.and_then(Node::number).unwrap_or(0)
    }
}

/// Gives each page of a conversation's history to `add`, the latest first.
pub async fn history<G: Ask, T: Default + Send + 'static>(
    gateway: &mut G,
    key: &str,
    add: fn(&mut T, Node<'_>),
) -> Result<T, G::Error> {
    let mut params = json!({"sessionKey": key, "limit": MESSAGES_IN_A_PAGE});
    if gateway.is_newer() {
        params["maxChars"] = CHARACTERS_IN_A_MESSAGE.into();
        params["offset"] = 0.into();
    }
    let mut found = T::default();
    loop {
        let page = gateway.ask("chat.history", params.clone()).await?;
        let reading = REQUESTS.run(page.len(), move || {
            add(&mut found, json::skim(&page));
            (found, next_page(json::skim(&page)))
        });
        (found, params["offset"]) = reading.await;
        if params["offset"].is_null() {
            return Ok(found);
        }
    }
}

/// Whose blocks and tickets a conversation holds.
pub async fn stored<G: Ask>(gateway: &mut G, key: &str) -> Result<Stored, G::Error> {
    history(gateway, key, stored::add_page).await
}

/// Where the page after this one begins. `null` if there is none.
fn next_page(page: Node<'_>) -> Value {
    let [offset, cursor] = page.pick(["nextOffset", "nextCursor"]);
    let next = offset.or(cursor).map(Node::raw).unwrap_or_default();
    serde_json::from_str(next).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its rows are a key and a time, latest first. `meanwhile` changes them after each page.
    struct Busy {
        rows: Vec<(usize, usize)>,
        clock: usize,
        meanwhile: fn(&mut Self),
    }

    impl Ask for Busy {
        type Payload = String;
        type Error = GatewayError;

        fn is_newer(&self) -> bool {
            true
        }

        async fn ask(&mut self, _: &str, params: Value) -> Result<String, GatewayError> {
            self.clock += 1;
            let offset = params["offset"].as_u64().unwrap_or(0) as usize;
            let end = self.rows.len().min(offset + SESSIONS_IN_A_PAGE);
            let rows = self.rows[offset.min(end)..end].iter();
            let rows =
                Value::from_iter(rows.map(|(key, time)| json!({"key": key, "updatedAt": time})));
            let next = (end < self.rows.len()).then_some(end);
            let page = json!({"ts": self.clock, "totalCount": self.rows.len(), "nextOffset": next, "sessions": rows});
            (self.meanwhile)(self);
            Ok(page.to_string())
        }
    }

    #[tokio::test]
    async fn no_row_is_missed_while_others_are_used_or_deleted() {
        fn use_oldest(gateway: &mut Busy, count: usize) {
            gateway.rows.rotate_right(count);
            gateway.rows[..count]
                .iter_mut()
                .for_each(|row| row.1 = gateway.clock);
        }
        let changes: [fn(&mut Busy); 4] = [
            |gateway| use_oldest(gateway, 8),
            |gateway| use_oldest(gateway, 300),
            |gateway| drop(gateway.rows.drain(..50)),
            |gateway| {
                drop(
                    gateway
                        .rows
                        .drain(..if gateway.clock == 2 { 400 } else { 0 }),
                )
            },
        ];
        for meanwhile in changes {
            let rows = (0..5000).map(|key| (key, 0)).collect();
            let (mut gateway, mut rows) = (
                Busy {
                    rows,
                    clock: 0,
                    meanwhile,
                },
                Listed::default(),
            );
            let keep: Keep<_> = Arc::new(|row| row.get("key")?.number());
            rows.add_sessions(&mut gateway, json!({}), &keep)
                .await
                .unwrap();
            let listed = std::collections::HashSet::<_>::from_iter(&rows.kept);
            assert_eq!(listed.len(), rows.kept.len());
            assert!(gateway.rows.iter().all(|(key, _)| listed.contains(key)));
        }
    }
}
