//! Reads `[[segments]]`.

use std::path::PathBuf;
use std::time::Duration;

use proxy_core::block::Medium;
use proxy_core::block::segment::MAX_NAME_LENGTH;
use proxy_core::markup;
use proxy_core::run::AgentId;
use proxy_core::sql::Query;
use regex::regex;

use super::reader::{Table, filled, one_of};
use super::sources::{AppUrl, Declared};
use super::values;

#[derive(Debug)]
pub struct Segment {
    pub name: String,
    pub description: Option<String>,
    pub source: Source,
    pub volatile: bool,
    pub deliver: Deliver,
    pub required: bool,
    /// Whether a run in a group gets it, where it is an account's own.
    pub groups: bool,
    pub max_age: Duration,
    pub limits: TextLimits,
    pub timeout: Duration,
    /// Empty means all.
    pub agents: Vec<AgentId>,
    pub media: Vec<Medium>,
}

/// What the agent may read of a text from the app.
#[derive(Clone, Copy, Debug)]
pub struct TextLimits {
    /// Whether it is searched for personal data. A file's never is.
    pub masks: bool,
    pub max_chars: usize,
}

impl TextLimits {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        Self {
            masks: table.flag("masks").unwrap_or(true),
            max_chars: table.size("max_chars", 64..=1_000_000, 8000),
        }
    }

    /// How many bytes of a source are looked at. The spare lets an address at the cut be masked whole.
    pub fn max_bytes(self) -> usize {
        4 * self.max_chars + 4096
    }
}

#[derive(Debug)]
pub enum Source {
    File(PathBuf),
    /// `parameters` name `$2` and onwards.
    Query {
        query: Query,
        parameters: Vec<String>,
    },
    Url(AppUrl),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deliver {
    Always,
    OnChange,
    OnDemand,
}

const DELIVERIES: [(&str, Deliver); 3] = [
    ("always", Deliver::Always),
    ("on-change", Deliver::OnChange),
    ("on-demand", Deliver::OnDemand),
];

impl Segment {
    pub fn is_for(&self, is_agent: impl Fn(&AgentId) -> bool, medium: Medium) -> bool {
        (self.agents.is_empty() || self.agents.iter().any(is_agent))
            && (self.media.is_empty() || self.media.contains(&medium))
    }

    /// A file is the same for everyone. Any other source may tell of the account.
    pub fn is_for_groups(&self) -> bool {
        self.groups || matches!(self.source, Source::File(_))
    }

    pub fn uses_values(&self) -> bool {
        match &self.source {
            Source::File(_) => false,
            Source::Query { query, .. } => query.uses_values(),
            Source::Url(url) => url.uses_values(),
        }
    }

    pub fn parameters(&self) -> &[String] {
        match &self.source {
            Source::Query { parameters, .. } => parameters,
            Source::File(_) | Source::Url(_) => &[],
        }
    }
}

pub fn read(root: &mut Table<'_>, declared: &Declared<'_>) -> Vec<Segment> {
    let (has_broker, has_plugin) = (root.has("broker"), root.has("plugin"));
    let mut segments: Vec<Segment> = Vec::new();
    for mut table in root.tables("segments") {
        let Some(segment) = segment(&mut table, declared, has_plugin) else {
            continue;
        };
        if segments.iter().any(|earlier| earlier.name == segment.name) {
            table.fault("name", "is used by an earlier segment");
        }
        if segment.deliver == Deliver::OnDemand && !has_broker {
            table.fault("deliver", "\"on-demand\" needs a [broker] section");
        }
        if segment.deliver != Deliver::OnDemand && !segment.parameters().is_empty() {
            table.fault(
                "parameters",
                "only an \"on-demand\" segment can be given parameters",
            );
        }
        segments.push(segment);
    }
    segments
}

/// Only the plugin brings runs from other channels. Without it, another name is a typing mistake.
fn medium(name: &str, has_plugin: bool) -> Result<Medium, String> {
    match Medium::of_channel(name) {
        Some(medium) if has_plugin => Ok(medium),
        _ => one_of(&Medium::ALL)(name),
    }
}

fn segment(table: &mut Table<'_>, declared: &Declared<'_>, has_plugin: bool) -> Option<Segment> {
    let name = table.required("name", |text| match text {
        "broker" | markup::BLOCK => Err("is reserved for the proxy".into()),
        _ => name(text),
    });
    let source = source(table, declared);
    Some(Segment {
        description: table.text("description", filled),
        volatile: table.flag("volatile").unwrap_or(true),
        deliver: table.choice("deliver", &DELIVERIES, Deliver::Always),
        required: table.flag("required").unwrap_or(false),
        groups: table.flag("groups").unwrap_or(false),
        max_age: table.duration("max_age", Duration::from_secs(30 * 60)),
        limits: TextLimits::read(table),
        timeout: table.duration("timeout", Duration::from_secs(2)),
        agents: table.list("agents", values::agent).unwrap_or_default(),
        media: table
            .list("media", |name| medium(name, has_plugin))
            .unwrap_or_default(),
        name: name?,
        source: source?,
    })
}

fn source(table: &mut Table<'_>, declared: &Declared<'_>) -> Option<Source> {
    if !table.has_exactly_one(&["file", "query", "url"]) {
        table.fault(
            "name",
            "a segment needs exactly one of `file`, `query` and `url`",
        );
    }
    if table.has("parameters") && !table.has("query") {
        table.fault("parameters", "only a `query` takes parameters");
    }
    let parameters = table.list("parameters", name).unwrap_or_default();
    let file = table.path("file").map(Source::File);
    let query = table.text("query", |sql| declared.query(sql, 1 + parameters.len()));
    let query = query.map(|query| Source::Query { query, parameters });
    let url = declared.url(table).map(Source::Url);
    file.or(query).or(url)
}

pub fn name(text: &str) -> Result<String, String> {
    if regex!(r"^[A-Za-z0-9._-]+$").is_match(text)
        && text.len() <= MAX_NAME_LENGTH
        && !text.contains("--")
    {
        return Ok(text.to_owned());
    }
    Err(format!(
        "must be up to {MAX_NAME_LENGTH} letters, digits, dots, underscores and single dashes"
    ))
}
