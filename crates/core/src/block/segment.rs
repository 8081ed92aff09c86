//! A segment: operator-defined context, in a wrapper that says where it came from and how old it is.

use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};

use super::pii;
use crate::markup::{PROVENANCE, SEGMENT};
use crate::scrub::Scrubber;

/// With this, the wrapper and its comment stay within 200 characters.
pub const MAX_NAME_LENGTH: usize = 32;
pub const WITHDRAWN: &str = "(withdrawn: disregard earlier copies of this source)";
pub const UNAVAILABLE: &str =
    "(unavailable: this source could not be read just now; disregard earlier copies of it)";
pub const CUT: &str = "(cut: over the size budget)";

pub struct Provenance<'a> {
    pub source: &'a str,
    /// `None` in a system prompt, which must not change from run to run.
    pub injected_at: Option<DateTime<Utc>>,
    pub volatile: bool,
    pub last_modified: Option<DateTime<Utc>>,
}

impl fmt::Display for Provenance<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stamp = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
        write!(f, r#"<!-- {PROVENANCE} source="{}""#, self.source)?;
        if let Some(time) = self.injected_at {
            write!(f, r#" injected_at="{}""#, stamp(time))?;
        }
        write!(f, r#" volatile="{}""#, self.volatile)?;
        if let Some(time) = self.last_modified {
            write!(f, r#" last_modified="{}""#, stamp(time))?;
        }
        write!(f, " -->")
    }
}

/// Text that cannot close its wrapper.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text(String);

impl Text {
    /// For what the operator or the proxy wrote.
    pub fn trusted(text: &str, scrubber: &Scrubber) -> Self {
        // No gateway method takes a NUL, and line ends must not make a file look changed.
        let text = text.trim_start_matches('\u{feff}');
        let text = text.replace("\r\n", "\n").replace('\0', "");
        let scrubbed = scrubber.text(&text).map_or(CUT.into(), |clean| clean.text);
        Self(scrubbed.trim().to_owned())
    }

    /// What stands in a segment whose earlier copies no longer hold.
    pub fn withdrawn() -> Self {
        Self(WITHDRAWN.to_owned())
    }

    /// What stands in a segment whose source failed, so that the agent does not take it for empty.
    pub fn unavailable() -> Self {
        Self(UNAVAILABLE.to_owned())
    }

    /// For what may quote people. Scrubbing comes first, since it can bring an address together.
    pub fn masked(text: &str, scrubber: &Scrubber) -> Self {
        Self::trusted(&pii::mask(&Self::trusted(text, scrubber).0), scrubber)
    }

    pub fn without_name(&self, name: &pii::Name) -> Self {
        Self::trusted(&name.mask(&self.0), &Scrubber::default())
    }

    /// At most `budget` characters, counting the mark that says so.
    pub fn within(self, budget: usize) -> Self {
        if self.length() <= budget {
            return self;
        }
        let room = budget.saturating_sub(CUT.len() + 1);
        let kept: String = self.0.chars().take(room).collect();
        // The cut may leave a reserved name out of a longer one.
        Self::trusted(&format!("{kept}\n{CUT}"), &Scrubber::default())
    }

    pub fn length(&self) -> usize {
        self.0.chars().count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_string(self) -> String {
        self.0
    }

    pub fn wrapped(&self, provenance: &Provenance<'_>) -> String {
        format!("<{SEGMENT}>\n{provenance}\n{}\n</{SEGMENT}>", self.0)
    }
}
