//! Hides the block and segments in an HTML page, such as the gateway's public `/share/session`.
//!
//! That page renders each message as Markdown. So our tags are escaped, and a segment's text has
//! become lists, headings and code, which may begin inside the segment and end outside it.

use std::sync::LazyLock;

use regex::bytes::{Regex, regex};

use crate::markup::{BLOCK, PROVENANCE, SEGMENT, USER_ID};
use crate::{cost, fixed};

static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    // The gateway cuts a title at any letter, so the content need not be there.
    let content = format!(r"(?:\s|<[^<>]*>)*(?:{USER_ID}:|&lt;!-- {PROVENANCE})");
    let cut_content = r"\s*(?:[a-z_]*|&lt;[!a-z: -]*)(?:…|\.\.\.)?\z";
    let opening = format!("&lt;({BLOCK}|{SEGMENT})&gt;(?:{content}|{cut_content})");
    fixed(Regex::new(&opening))
});

pub fn without_context(page: &[u8]) -> Option<Vec<u8>> {
    // A message, or else a run of text or a quoted attribute. What is unclosed ends with these.
    let passages = regex!(r#"(?s-u)<article class="message (\w+)".*?(?:</article>|\z)|[^<>"]+"#);
    static TRACE: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new(&format!("&lt;(?:{BLOCK}|{SEGMENT})&gt;"))));
    cost::count(page.len());
    TRACE.find(page)?;
    let mut shown = Vec::with_capacity(page.len());
    let mut copied = 0;
    for passage in passages.find_iter(page) {
        let html = passage.as_bytes();
        if !html.starts_with(br#"<article class="message assistant""#) {
            shown.extend_from_slice(&page[copied..passage.start()]);
            shown.extend(without_elements(html));
            copied = passage.end();
        }
    }
    shown.extend_from_slice(&page[copied..]);
    (shown != page).then_some(shown)
}

fn without_elements(passage: &[u8]) -> Vec<u8> {
    let mut shown = Shown::default();
    let mut rest = passage;
    while let Some(opening) = OPENING.captures(rest) {
        let start = opening.get_match().start();
        let closing = [b"&lt;/", &opening[1], b"&gt;"].concat();
        let length = memchr::memmem::find(&rest[start..], &closing);
        let end = length.map_or(rest.len(), |length| start + length + closing.len());
        shown.show(&rest[..start]);
        shown.hide(&rest[start..end]);
        rest = &rest[end..];
    }
    shown.show(rest);
    shown.html
}

/// HTML that stays well formed when a stretch of it is left out.
#[derive(Default)]
struct Shown {
    html: Vec<u8>,
    /// No word has been shown since something was hidden.
    is_after_hidden: bool,
}

static TAG_OR_TEXT: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new("(?-u)<[^<>]*>?|[^<]+")));

impl Shown {
    fn hide(&mut self, html: &[u8]) {
        cost::count(html.len());
        self.is_after_hidden = true;
        let pieces = TAG_OR_TEXT.find_iter(html).map(|piece| piece.as_bytes());
        for tag in pieces.filter(|piece| piece.starts_with(b"<")) {
            self.push_bare(tag);
        }
    }

    fn show(&mut self, mut html: &[u8]) {
        cost::count(html.len());
        while self.is_after_hidden
            && let Some(piece) = TAG_OR_TEXT.find(html)
        {
            let is_closing = piece.as_bytes().starts_with(b"</");
            let is_gap = piece.as_bytes() == b"<br>" || piece.as_bytes().trim_ascii().is_empty();
            if is_closing {
                self.push_bare(piece.as_bytes());
            } else if !is_gap {
                self.is_after_hidden = false;
                html = html.trim_ascii_start();
                break;
            }
            html = &html[piece.end()..];
        }
        self.html.extend_from_slice(html);
    }

    /// Adds a tag without its attributes, which may quote what is hidden. A paragraph, list or the
    /// like that is left with nothing in it goes too.
    fn push_bare(&mut self, tag: &[u8]) {
        let name = tag.iter().skip_while(|byte| b"</".contains(byte));
        let name = Vec::from_iter(name.copied().take_while(u8::is_ascii_alphanumeric));
        let opening = [b"<", &name[..], b">"].concat();
        if !tag.starts_with(b"</") {
            if !matches!(&name[..], b"br" | b"hr") {
                self.html.extend(opening);
            }
        } else if self.html.ends_with(&opening) {
            self.html.truncate(self.html.len() - opening.len());
        } else {
            self.html.extend_from_slice(tag);
        }
    }
}
