//! The way back to a user's client: its own events, with no gap in `seq`, and its keys as it wrote them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use memchr::memmem::{self, Finder};

use super::view::View;
use super::{overviews, table};
use crate::json::{self, Edit, Node, Step};
use crate::protocol::reply::Passage;
use crate::run::owner::Owner;
use crate::run::ownership::{Ownership, Whose};
use crate::run::{AgentId, SessionKey};

/// Members that hold people's or the agent's words, in which a tag is only text.
const PROSE: &str =
    "text content delta deltaText thinking prompt title snippet lastMessagePreview editorText";

/// Those whom one client has shown itself to be.
pub struct Audience<'a> {
    pub views: &'a [Arc<View>],
    pub ownership: &'a Ownership,
    /// `conversations.methods`.
    pub allowed: &'a [String],
    /// Those that users may run.
    pub agents: &'a [AgentId],
    /// The agent of a key that names none.
    pub agent: Option<&'a AgentId>,
}

impl Audience<'_> {
    /// `dropped` counts the numbered events that this socket was not sent. Later ones are lowered by
    /// it, which leaves the gateway's own gaps for the client to see.
    pub fn judge(&self, frame: &[u8], dropped: &AtomicU64) -> Passage {
        let source = str::from_utf8(frame).unwrap_or_default();
        let Some(root) = json::parse(source) else {
            return Passage::Drop;
        };
        let [kind, event, payload, seq] = root.pick(["type", "event", "payload", "seq"]);
        let payload = payload.unwrap_or(json::skim("null"));
        let is = |node: Option<Node<'_>>, name| node.is_some_and(|node| node.is(name));
        let is_heard = is(kind, "res") || (is(kind, "event") && self.hears(event, payload));
        if !is_heard {
            dropped.fetch_add(seq.is_some().into(), Ordering::Relaxed);
            return Passage::Drop;
        }
        self.learn_run(payload);

        let mut edits = if is(event, "health") {
            overviews::of_agents(payload, self.agents)
        } else if is(payload.get("type"), "hello-ok") {
            overviews::of_hello(payload, self.agents, self.allowed)
        } else {
            untagging(source, self.views)
        };
        for removal in unlisted_in_entry(payload) {
            edits.retain(|edit| !removal.span.contains(&edit.span.start));
            edits.push(removal);
        }
        let dropped = dropped.load(Ordering::Relaxed);
        if let Some(seq) = seq.filter(|_| dropped > 0) {
            let number = (seq.number().unwrap_or_default() as u64).saturating_sub(dropped);
            edits.push(Edit::replace(seq, number.to_string()));
        }
        edited(source, edits)
    }

    /// Most frames are pieces of other people's replies. This tells them without parsing, and when
    /// it is in doubt [`judge`](Self::judge) decides.
    pub fn drops_unread(&self, frame: &[u8], dropped: &AtomicU64) -> bool {
        static KEY: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""sessionKey":""#));
        let is_streamed = frame
            .strip_prefix(br#"{"type":"event","event":""#)
            .is_some_and(|name| name.starts_with(b"agent\"") || name.starts_with(b"chat\""));
        let is_numbered = matches!(frame, [.., b'0'..=b'9', b'}']);
        if !is_streamed || !is_numbered || self.ownership.shares_any() {
            return false;
        }
        let is_foreign = KEY.find_iter(frame).all(|at| {
            let rest = &frame[at + KEY.needle().len()..];
            let key = &rest[..memchr::memchr(b'"', rest).unwrap_or(rest.len())];
            let is_plain = !key
                .iter()
                .any(|byte| byte.is_ascii_uppercase() || *byte == b'\\');
            let key = simdutf8::basic::from_utf8(key).unwrap_or("subagent:");
            let may_see = |view: &Arc<View>| view.has_unmarked() || key.contains(&view.needle);
            is_plain && !key.contains("subagent:") && !self.views.iter().any(may_see)
        });
        dropped.fetch_add(is_foreign.into(), Ordering::Relaxed);
        is_foreign
    }

    fn hears(&self, event: Option<Node<'_>>, payload: Node<'_>) -> bool {
        let name = event.and_then(Node::text).unwrap_or_default();
        let [key, task, session] = payload.pick(["sessionKey", "task", "session"]);
        if table::lists(table::PUBLIC_EVENTS, &name) {
            return key.is_none() || name.starts_with("node.") || self.sees(payload);
        }
        match (key, task, session) {
            (Some(_), ..) if self.sees(payload) => true,
            (_, Some(task), _) => self.sees_task(task),
            (_, _, Some(row)) => self.sees(row),
            _ => false,
        }
    }

    /// For an event's payload or a list's row.
    fn sees(&self, row: Node<'_>) -> bool {
        let [session_key, key, parent] = row.pick(["sessionKey", "key", "spawnedBy"]);
        self.sees_key(session_key.or(key), parent)
    }

    /// A list's row also names the sub-agents that it has started lately, among conversations that
    /// anyone has begun from it.
    pub fn sees_with_children(&self, row: Node<'_>) -> bool {
        let is_seen = self.sees(row);
        for child in row.items_of("childSessions").filter(|_| is_seen) {
            if self.key(Some(child)).is_some_and(|key| key.is_sub_agent()) {
                self.sees_key(Some(child), row.get("key"));
            }
        }
        is_seen
    }

    pub fn sees_task(&self, task: Node<'_>) -> bool {
        let [key, owner, child] = task.pick(["sessionKey", "ownerKey", "childSessionKey"]);
        // A task that one conversation gives another shows the words of both.
        let is_seen = self.sees_key(owner.or(key), None)
            && (child.is_none() || self.sees_key(child, owner.or(key)));
        if is_seen {
            self.learn_run(task);
        }
        is_seen
    }

    fn key(&self, string: Option<Node<'_>>) -> Option<SessionKey> {
        Some(SessionKey::parse(&string?.text()?)?.or_agent(self.agent.cloned()))
    }

    fn sees_key(&self, key: Option<Node<'_>>, parent: Option<Node<'_>>) -> bool {
        let (Some(key), parent) = (self.key(key), self.key(parent)) else {
            return false;
        };
        let whose = |view: &Arc<View>| view.whose(&key, parent.as_ref(), self.ownership);
        self.views.iter().map(whose).any(Whose::is_readable)
    }

    /// A socket with several callers cannot tell whose run it is.
    fn learn_run(&self, holder: Node<'_>) {
        if let [view] = self.views
            && let Some(id) = holder.text_of("runId")
            && leading_tag(&id).is_none()
        {
            view.learn_run(&id);
        }
    }
}

fn unlisted_in_entry(payload: Node<'_>) -> Vec<Edit> {
    let entry = payload.get("entry");
    let entry = entry.filter(|entry| entry.get("sessionId").is_some());
    entry.map_or(Vec::new(), |entry| {
        entry.without_any(|name| !table::lists(table::ENTRY, name))
    })
}

/// A frame or a response's line, with the tags of `views` taken out.
pub fn untagged(payload: &[u8], views: &[Arc<View>]) -> Passage {
    if views.is_empty() {
        return Passage::Pass;
    }
    let source = String::from_utf8_lossy(payload);
    edited(&source, untagging(&source, views))
}

/// A backend hears of everyone's keys as the gateway has them. Only the `main` that it named for one
/// of `views` comes back as it was written.
pub fn with_main_as_written(frame: &[u8], views: &[Arc<View>]) -> Passage {
    if views.is_empty() || memmem::find(frame, b":main\"").is_none() {
        return Passage::Pass;
    }
    let source = String::from_utf8_lossy(frame);
    let payload = json::skim(&source).get("payload");
    let keys = payload.map_or([None; 2], |payload| payload.pick(["sessionKey", "key"]));
    let edits = keys.into_iter().flatten().filter_map(|string| {
        let name = SessionKey::parse(&string.text()?)?.name();
        let tag = name.strip_suffix("main")?;
        removing(string, tag).filter(|_| views.iter().any(|view| view.tag == tag))
    });
    edited(&source, edits.collect())
}

fn untagging(source: &str, views: &[Arc<View>]) -> Vec<Edit> {
    if !source.contains('~') {
        return Vec::new();
    }
    let edits = json::skim(source).walk().filter_map(|step| {
        let Step::Text { key, value } = step else {
            return None;
        };
        let name = key.and_then(Node::text).unwrap_or_default();
        let raw =
            Some(value.raw()).filter(|raw| raw.contains('~') && !table::lists(PROSE, &name))?;
        // In a shared conversation, a run may be another account's.
        let any_owners =
            leading_tag(&raw[1..]).filter(|_| ["runId", "idempotencyKey"].contains(&&*name));
        let tags = views.iter().map(|view| view.tag.as_str()).chain(any_owners);
        tags.filter_map(|tag| removing(value, tag))
            .min_by_key(|edit| edit.span.start)
    });
    edits.collect()
}

/// The tag that `text` starts with, and the colon after it.
fn leading_tag(text: &str) -> Option<&str> {
    let (field, _) = text.split_once(':')?;
    Owner::from_tag(field).map(|_| &text[..=field.len()])
}

/// Removes only the first `tag`, since a second is one that the client wrote.
fn removing(string: Node<'_>, tag: &str) -> Option<Edit> {
    let start = string.span().start + string.raw().find(tag)?;
    Some(Edit::remove(start..start + tag.len()))
}

fn edited(source: &str, edits: Vec<Edit>) -> Passage {
    if edits.is_empty() {
        return Passage::Pass;
    }
    json::splice(source, edits).map_or(Passage::Drop, |text| Passage::Edit(text.into_bytes()))
}
