//! Removes tickets from what the gateway sends back.
//!
//! A ticket holds nothing that JSON escapes, so it is found in the bytes of any reply, however often
//! that was quoted.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::fixed;
use crate::markup::{BLOCK, TICKET_CLOSING, TICKET_OPENING};

/// A user can type less than this much of a ticket, and so little gives nothing away.
const SHORTEST_START: usize = "<".len() + BLOCK.len();

/// A ticket with the space before it: whole, cut short, without its start, or escaped for HTML.
static TICKET: LazyLock<Regex> = LazyLock::new(|| {
    let written = |text: &str| {
        regex::escape(text)
            .replace('<', "(?:<|&lt;)")
            .replace('>', "(?:>|&gt;)")
    };
    let cut = r"(?:…|\.\.\.(?:\(truncated\)\.\.\.)?)";
    let encoded = "[A-Za-z0-9_-]";
    let (opening, closing) = (written(TICKET_OPENING), written(TICKET_CLOSING));
    let starts: Vec<String> = (SHORTEST_START + 1..TICKET_OPENING.len())
        .map(|length| written(&TICKET_OPENING[..length]))
        .collect();
    let starts = starts.join("|");
    let prefix = prefix();
    let forms = [
        format!(" ?{opening}{encoded}*(?:{closing}|/?{cut}|/)?"),
        format!(" (?:{starts}){cut}"),
        // With letters after the mark, this would be a longer name, which a user can type.
        format!(r#" <{BLOCK}{cut}(?<string_end>\\?")"#),
        format!("{prefix}{encoded}{{24,}}{closing}"),
    ];
    fixed(Regex::new(&forms.join("|")))
});

/// What a ticket's own characters start with.
fn prefix() -> &'static str {
    let (_, prefix) = TICKET_OPENING.split_once('=').unwrap_or_default();
    prefix
}

/// Every form of a ticket holds one of these.
pub fn traces() -> [String; 3] {
    let first_letters = &BLOCK[..3];
    [
        format!("<{first_letters}"),
        format!("&lt;{first_letters}"),
        prefix().to_owned(),
    ]
}

/// `payload` without its tickets, if it has any.
pub fn hide(payload: &[u8]) -> Option<Vec<u8>> {
    match TICKET.replace_all(payload, b"$string_end") {
        Cow::Owned(hidden) => Some(hidden),
        Cow::Borrowed(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hide::for_client;

    #[test]
    fn a_reply_with_no_other_trace_loses_its_ticket() {
        let tail = format!("{}{}{TICKET_CLOSING}", prefix(), "aB3-_".repeat(8));
        let escaped = format!(" {}aB3…", TICKET_OPENING.replace('<', "&lt;"));
        let cut_early = format!(" &lt;{BLOCK} ti…");
        for ticket in [tail, escaped, cut_early] {
            let reply = format!(r#"{{"text":"hi,{ticket}"}}"#);
            let shown = for_client(reply.as_bytes(), true);
            assert_eq!(shown, Some(br#"{"text":"hi,"}"#.to_vec()), "{reply}");
        }
    }

    #[test]
    fn a_ticket_is_hidden_wherever_the_gateway_cuts_it() {
        let ticket = format!("{TICKET_OPENING}{}{TICKET_CLOSING}", "aB3-_".repeat(8));
        let hidden = |text: &str| hide(text.as_bytes()).map(String::from_utf8);
        let words = Some(Ok(r#"{"text":"hi"}"#.to_owned()));
        assert_eq!(hidden(&format!(r#"{{"text":"hi {ticket}"}}"#)), words);
        for length in SHORTEST_START..ticket.len() {
            for mark in ["…", "..."] {
                let cut = format!(r#"{{"text":"hi {}{mark}"}}"#, &ticket[..length]);
                assert_eq!(hidden(&cut), words, "{cut}");
            }
        }
        let in_html = ticket.replace('<', "&lt;").replace('>', "&gt;");
        let page = hidden(&format!("<p>hi {in_html}</p>"));
        assert_eq!(page, Some(Ok("<p>hi</p>".into())));
        let typed = r#""a <user> and <useful… or <user-context…menu <user-…""#;
        assert_eq!(hidden(typed), None);
    }
}
