//! What holds of the scrubber.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::block::BlockRules;
use crate::block::segment::Text;
use crate::cost;
use crate::scrub::{MAX_LAYERS, ScrubError, Scrubbed, Scrubber, glyphs};

/// How many times over one pass may look at plain text, and at a string in JSON.
const WORK_FOR_TEXT: usize = 16;
const WORK_FOR_JSON: usize = 32;

/// Scrubbing takes linear time, only deletes, and leaves no forgery. So do its users.
pub fn scrubbing(text: &str) {
    let scrubber = Scrubber::default();
    match linear(text, WORK_FOR_TEXT, |text| scrubber.text(text)) {
        Ok(Scrubbed { text: kept, .. }) => {
            assert!(!has_forgery(&kept), "a forgery is left in {kept:?}");
            let mut original = text.chars();
            assert!(
                kept.chars()
                    .all(|kept| original.any(|letter| letter == kept))
            );
            // The second time it is read by another route, which must also agree the first time.
            for written in [as_json(text), as_json(&kept), escaped(&as_json(&kept))] {
                let again = linear(&written, WORK_FOR_JSON, |json| scrubber.json(json)).unwrap();
                let again: Value = serde_json::from_str(&again.text).unwrap();
                assert_eq!(again, format!("{LEAD}{kept}"));
            }
        }
        Err(error) => {
            // Each layer takes a bracket, or the `&` that will spell one.
            let brackets = glyphs::reading(text).matches(['<', '&']).count();
            let hidden_brackets = text.matches('\u{e003c}').count();
            assert_eq!(error, ScrubError::TooManyLayers);
            assert!(
                brackets + hidden_brackets >= MAX_LAYERS,
                "refused: {text:?}"
            );
        }
    }
    super::masking(text);
    let segment = Text::masked(text, &Scrubber::default()).within(64);
    assert!(segment.length() <= 64 && !has_forgery(&segment.into_string()));
    static RULES: LazyLock<BlockRules> = LazyLock::new(BlockRules::default);
    if let Some(style) = RULES.style.reduce(text).shown {
        assert!(!style.as_str().contains(['\n', '\r']) && !has_forgery(style.as_str()));
    }
}

/// Every pass but the last removes something, which bounds how many there were.
fn linear<'a>(
    input: &'a str,
    times_for_a_pass: usize,
    scrub: impl FnOnce(&'a str) -> Result<Scrubbed<'a>, ScrubError>,
) -> Result<Scrubbed<'a>, ScrubError> {
    let (result, done) = cost::measure(|| scrub(input));
    let removed = result
        .as_ref()
        .map_or(MAX_LAYERS, |scrubbed| scrubbed.removed);
    let passes = MAX_LAYERS.min(removed + 1);
    let allowed = passes * times_for_a_pass * input.len();
    assert!(
        done <= allowed,
        "{done} bytes of work, over {allowed}, for {input:?}"
    );
    result
}

/// Keeps the text from being read as JSON inside a string.
const LEAD: &str = "a\n";

fn as_json(text: &str) -> String {
    Value::from(format!("{LEAD}{text}")).to_string()
}

/// As Go and Python write JSON.
fn escaped(json: &str) -> String {
    let write = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() && !b"<>&".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(write).collect()
}

/// An oracle that shares nothing with the scrubber. It undoes a few disguises, and then looks for
/// a plain reserved tag or a plain imitation.
pub(super) fn has_forgery(text: &str) -> bool {
    static FORGERY: LazyLock<Regex> = LazyLock::new(|| {
        let forgeries = [
            r"<\s*/?\s*(user-context|context-segment)\s*/?>",
            r"<!--\s*ctx:provenance\s",
            r"<(user_context|context_segment)>\s*(trust_tier|user_id)\s*[:=]",
        ];
        Regex::new(&format!("(?i-u){}", forgeries.join("|"))).unwrap()
    });
    let disguises = [
        ("&lt;", "<"),
        ("＜", "<"),
        ("е", "e"),
        ("\u{200b}", ""),
        ("\u{1}", ""),
        (" /status ", " "),
    ];
    let undo = |text: String, (disguise, plain)| text.replace(disguise, plain);
    FORGERY.is_match(&disguises.into_iter().fold(text.to_owned(), undo))
}
