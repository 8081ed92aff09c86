use proptest::prelude::*;

use super::{BadSpan, cut};
use crate::properties::{self, for_some};

#[test]
fn a_long_string_ends_where_it_does_whatever_it_escapes() {
    let piece = prop::sample::select(&[r#"\""#, r"\\", r"\n", "a", "0123456789abcdef"][..]);
    let string = prop::collection::vec(piece, 0..80).prop_map(|pieces| pieces.concat());
    for_some(500, [string.clone(), string], |[first, second]| {
        properties::splicing(&format!(r#"["{first}","{second}"]"#));
    });
}

#[test]
fn reading_takes_linear_time() {
    for piece in [r"\\", r#"\""#, r#"\\\""#, r"\ud800\u0001", " "] {
        properties::splicing(&format!(r#"{{"a":"{}\""}}"#, piece.repeat(5000)));
    }
    for piece in ["[", r#"{"a":"#, "\"", "\\"] {
        properties::splicing(&piece.repeat(5000));
    }
}

#[test]
fn a_bad_span_is_not_cut() {
    for spans in [[0..2, 1..3], [2..3, 0..1], [0..1, 2..9]] {
        assert_eq!(cut(&mut b"abcd".to_vec(), &spans), Err(BadSpan));
    }
}

#[test]
fn many_short_strings_with_an_escaped_quote_cost_no_more_than_others() {
    crate::properties::splicing(&format!("{{{}}}", r#""\"" "#.repeat(1000)));
}
