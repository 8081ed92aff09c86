use proptest::prelude::*;

use super::{Opcode, Reader, Sender, Violation, write};
use crate::properties::{self, for_all};

fn first(bytes: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Violation> {
    let mut reader = Reader::new(Sender::Server);
    reader.feed(bytes);
    reader
        .next(limit)
        .map(|message| message.map(|message| message.payload.into_owned()))
}

#[test]
fn a_message_of_any_size_survives_masking() {
    for size in [0, 1, 5, 125, 126, 65_535, 65_536] {
        let (payload, mut wire) = ((0..size).map(|at| at as u8).collect::<Vec<_>>(), Vec::new());
        write(&mut wire, Sender::Client, Opcode::Binary, &payload);
        let mut reader = Reader::new(Sender::Client);
        reader.feed(&wire);
        assert_eq!(reader.next(size).unwrap().unwrap().payload, payload);
    }
}

#[test]
fn size_is_judged_from_the_header_and_across_fragments() {
    assert_eq!(
        first(b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff\xff", 9),
        Err(Violation::TooLarge { limit: 9 })
    );
    assert_eq!(
        first(b"\x01\x02ab\x80\x02", 3),
        Err(Violation::TooLarge { limit: 3 })
    );
    assert_eq!(first(b"\x01\x02ab\x80\x01c", 3), Ok(Some(b"abc".into())));
}

#[test]
fn each_violation_has_its_close_code() {
    let cases: [(&[u8], u16); 7] = [
        (b"\xc1\x00", 1002),
        (b"\x81\x80\0\0\0\0", 1002),
        (b"\x80\x00", 1002),
        (b"\x01\x00\x81\x00", 1002),
        (b"\x09\x00", 1002),
        (b"\x88\x02\x03\xed", 1002),
        (b"\x81\x01\xff", 1007),
    ];
    for (bytes, code) in cases {
        assert_eq!(
            first(bytes, 100).unwrap_err().close_code(),
            code,
            "{bytes:?}"
        );
    }
}

#[test]
fn reads_can_be_cut_anywhere() {
    let header = prop::sample::select(&[0x81_u8, 0x82, 0x01, 0x02, 0x00, 0x80, 0x89, 0x88][..]);
    let frame = (header, "[a-zé]{0,9}")
        .prop_map(|(first, text)| [&[first, text.len() as u8], text.as_bytes()].concat());
    for_all(prop::collection::vec(frame, 0..6), |frames| {
        properties::framing(&frames.concat())
    });
}
