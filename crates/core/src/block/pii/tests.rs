use phonenumber::Mode;
use phonenumber::metadata::DATABASE;
use proptest::prelude::*;
use serde_json::Value;

use super::{Name, mask};
use crate::properties::{for_all, masking};

const ACCOUNT: &str = "7f3a2c1e-5b8d-4e0f-9a6c-2d4b8e1f3a57";

#[test]
fn masking_takes_card_numbers_and_ibans_with_right_check_digits() {
    #[rustfmt::skip]
    let cases = [
        ("4111111111111111, 5555-5555-5555-4444 123, 3782 822463 10005", "(card), (card) 123, (card)"),
        ("4111 1111 1111 1111 0427 123", "(card) 0427 123"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "(card) (card)"),
        ("in 2025 4111 1111 1111 1111", "in 2025 (card)"),
        ("DE89 3704 0044 0532 0130 00 from nl91abna0417164300", "(iban) from (iban)"),
        ("BE68 5390 0754 7034 was used", "(iban) was used"),
    ];
    for (text, masked) in cases {
        assert_eq!(mask(text), masked);
    }
    for kept in [
        "4111111111111112",
        "order 4111111111111111",
        "0.4111111111111111",
        "GB83WEST12345698765432",
    ] {
        assert_eq!(mask(kept), kept);
    }
}

#[test]
fn the_owners_name_is_masked_however_it_is_spelled() {
    #[rustfmt::skip]
    let cases = [
        ("Will Smith", "I will ask Will, or WILL SMITH (will.smith). Willow", "I will ask (name), or (name) ((name)). Willow"),
        ("Renée O'Neil", "Renee's desk; ONeil; Ren\u{200b}ée様", "(name)'s desk; (name); (name)様"),
        ("Łukasz Müller", "Lukasz and Mueller", "(name) and (name)"),
        ("Ana de la Cruz", "De la mañana, Cruz", "De la mañana, (name)"),
        ("山田 花子", "山田花子です。花子さん", "(name)です。(name)さん"),
        ("李小明", "叫我小明", "叫我(name)"),
        ("", "Pat", "Pat"),
        ("Cleo Green", "2 x Green Tea Set, Green Bowl", "2 x Green Tea Set, Green Bowl"),
        ("Cleo Green", "Cleo Marie Green; Green, Cleo Marie", "(name) Marie (name); (name), (name) Marie"),
        ("Cleo Green", "Green I think. HI GREEN YOUR TEA", "(name) I think. HI (name) YOUR TEA"),
        ("Cleo", "Cleo Green", "(name) Green"),
    ];
    for (name, text, masked) in cases {
        assert_eq!(Name::new(name).mask(text), masked);
    }
    assert_eq!(format!("{:?}", Name::new("Pat")), "Name(redacted)");
}

#[test]
fn masking_takes_emails_phones_and_wallets() {
    let cases = [
        ("mail pat.x+1@mail.example.com.", "mail (email)."),
        (
            "+1 (202) 555-0143 or 202-555-0143 or (202) 555-0143",
            "(phone) or (phone) or (phone)",
        ),
        (
            "+442079460958, 020 7946 0958, 2025550143",
            "(phone), (phone), (phone)",
        ),
        ("call me on 555-0143", "call me on (phone)"),
        ("tel 2125551000", "tel (phone)"),
        (
            "202-555-0143 credits, 2025550143 Ms Example",
            "(phone) credits, (phone) Ms Example",
        ),
        ("030 20120101, 55.1234.5678", "(phone), (phone)"),
        ("+5215512345678, +52 1 55 1234 5678", "(phone), (phone)"),
        ("+1 202 555 0143 24 hours a day", "(phone) 24 hours a day"),
        ("phone: 202-555-0143", "phone: (phone)"),
        ("202 555 0143 202 555 0144", "(phone) (phone)"),
        ("90210 202 555 0143 2025", "90210 (phone) 2025"),
        (
            "to 0x52908400098527886E0F7030069857D2E4169EE7 or example.eth",
            "to (wallet) or (wallet)",
        ),
        (
            "1BvBMSEYstWetqTFn5Au4m4GFg7xJaNVN2 bc1qar0srrr7xfkvy5l643lydnw9re59gtzzwf5mdq",
            "(wallet) (wallet)",
        ),
        (
            "+33\u{a0}6\u{a0}12\u{a0}34\u{a0}56\u{a0}78,\u{a0}202‑555‑0143 – 202–555–0143",
            "(phone),\u{a0}(phone) – (phone)",
        ),
        (
            "202-555-0143x12 _202-555-0143_, ２０２－５５５－０１４３",
            "(phone) _(phone)_, (phone)",
        ),
        (
            "8 (495) 123-45-67, 98765 43210, 06.12.34.56.78, +34 612 345 678",
            "(phone), (phone), (phone), (phone)",
        ),
        (
            "call 612 345 678, tel 06.12.34.56.78, total 202-555-0143",
            "call (phone), tel (phone), total (phone)",
        ),
        (
            r#"["Desk:\n202-555-0143", "jos\u00e9@ex\u00e4mple.com"]"#,
            r#"["Desk:\n(phone)", "(email)"]"#,
        ),
        (
            "邮箱：张三@example.com，メールはpat@example.comです",
            "邮箱：(email)，メールは(email)です",
        ),
        (
            "Example.ETH pat.base.eth 李明.eth me.sol",
            "(wallet) (wallet) (wallet) (wallet)",
        ),
        (
            "wallet_9WzDXwBbmkg8ZTbNMqUxvQRAyrZzDsGYdLVL9zYtAWWM",
            "wallet_(wallet)",
        ),
        (
            "EQCD39VS5jcptHL8vMjEXrzGaRcCVYto7HUn4bpAOg8x-_2N",
            "(wallet)",
        ),
    ];
    for (text, masked) in cases {
        assert_eq!(mask(text), masked);
    }
}

#[test]
fn masking_never_takes_a_uuid_date_or_amount() {
    #[rustfmt::skip]
    let kept = [
        ACCOUNT, "00000000-0000-4000-8000-012345678901", "7f3a2c1e5b8d4e0f9a6c2d4b8e1f3a57", "2026-03-01", "01.03.2026",
        "2026-03-01T09:30:00+02:00", "2026-03-01 09:30:00", "call on 2026-03-01", "$1,234,567.89", "1 234 567,89 €",
        "+1500000.00", "2025550143 credits", "balance: 2025550143", "5000000000", "0.00012345", "order 1234567",
        "1797552000", "0.0123456789", "12.3456789012", "credits: 2345678901", "09.30-17.00", "call on 01.03.2026", "192.168.100.200",
        r#"{"balance": 2345678901, "creditBalance":"-2345678901"}"#, "balance=2345678901", "balance is 2345678901", "credits_left: 2345678901",
        "change +1500000", "+1 250 000", "+1 250 000 000", "call on 20260301", "01.03.26-05.03.26", "edit ERC20.sol", "call 12 34",
    ];
    for text in kept {
        assert_eq!(mask(text), text);
    }
}

/// A case with a `gone` holds an identifier, of which that part must go. Any other must not change.
fn goes_wrong(case: &Value) -> bool {
    let text = case["text"].as_str().unwrap();
    match case["gone"].as_str() {
        Some(part) => {
            assert!(text.contains(part));
            mask(text).contains(part)
        }
        None => mask(text) != text,
    }
}

fn cases(lines: &str) -> Vec<Value> {
    let cases = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    cases.collect()
}

#[test]
fn the_reference_cases_are_masked_or_kept() {
    for case in cases(include_str!("../../../../../tests/data/masking.jsonl")) {
        let masked = Name::new("Pat Example").mask(&mask(case["text"].as_str().unwrap()));
        match case["gone"].as_str() {
            Some(part) => assert!(!masked.contains(part), "{case}"),
            None => assert_eq!(masked, case["text"]),
        }
    }
}

/// `docs/segments.md` gives these counts. A case that is known to go wrong is marked in the file.
#[test]
fn the_labelled_cases_go_wrong_only_where_that_is_known() {
    let cases = cases(include_str!(
        "../../../../../tests/data/labelled-masks.jsonl"
    ));
    let is_unexpected = |case: &&Value| goes_wrong(case) != (case["known_wrong"] == true);
    let surprises: Vec<_> = cases
        .iter()
        .filter(is_unexpected)
        .map(Value::to_string)
        .collect();
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let (identifiers, innocent): (Vec<_>, Vec<_>) =
        cases.iter().partition(|case| case["gone"].is_string());
    let wrong = |cases: &[&Value]| cases.iter().filter(|case| goes_wrong(case)).count();
    let score = format!(
        "miss {} of {} identifiers, and mask {} of {} innocent strings",
        wrong(&identifiers),
        identifiers.len(),
        wrong(&innocent),
        innocent.len()
    );
    let page = include_str!("../../../../../docs/segments.md").replace('\n', " ");
    assert!(page.contains(&score), "{score}");
}

#[test]
fn every_countrys_example_of_a_mobile_number_is_masked() {
    let mut missed = Vec::new();
    let mut tried = 0;
    for country in DATABASE.iter() {
        let Some(example) = country
            .descriptors()
            .mobile()
            .and_then(|kind| kind.example())
        else {
            continue;
        };
        let number = phonenumber::parse(None, format!("+{}{example}", country.country_code()));
        let number = number.unwrap();
        let written = |mode| number.format().mode(mode).to_string();
        let mut forms = vec![written(Mode::International), written(Mode::E164)];
        // A shorter number needs a word such as "phone" in front of it.
        if example.len() >= 9 {
            forms.push(written(Mode::National));
        }
        tried += forms.len();
        missed.extend(forms.into_iter().filter(|form| mask(form) != "(phone)"));
    }
    missed.sort();
    assert!(tried > 500);
    assert_eq!(missed, [""; 0]);
}

#[test]
fn any_base58_address_is_masked() {
    for_all("[1-9A-HJ-NP-Za-km-z]{33,44}", |address| {
        assert_eq!(mask(&address), "(wallet)");
    });
}

#[test]
fn no_part_of_a_longer_number_is_masked() {
    let in_fours = "9[0-9]{3}( [3-9][0-9]{3}){2,6}( [0-9]{2})?";
    let otherwise =
        "[0-9]{5}( [0-9]{5}){3}|[0-9]{3}( [0-9]{3}){5}|420 [0-9]{5} 9[0-9]{3}( [7-9][0-9]{3}){4}";
    for pattern in [in_fours, otherwise] {
        for_all(pattern, |number| {
            for number in [number.replace(' ', "-"), number] {
                let masked = mask(&number);
                let is_whole = ["(phone)", "(card)"].contains(&&*masked);
                assert!(masked == number || is_whole, "{number}: {masked}");
            }
        });
    }
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "1", "0", "20", "555", "0143", "+", "+44", " ", "-", ".", "/", "(", ")", "@", " at ", " dot ", "a", "Ab", "com", ".eth",
    "0x", "EQ", "_", "$", "€", "phone", "id", ": ", "\"", ",", "%40", "\\u0040", "\\", "&nbsp;", "\u{200b}", "٤", "＠", "李", "é", "x",
];

#[test]
fn masking_any_text_takes_linear_work() {
    let text = prop::collection::vec(prop::sample::select(PIECES), 0..40);
    for_all(text, |pieces| masking(&pieces.concat()));
}

/// A long repetition is what makes a search that starts again and again quadratic.
#[test]
fn masking_a_long_repetition_takes_linear_work() {
    for first in PIECES {
        for second in ["", " ", "1 ", "-", ".", "@", "a.", ".eth"] {
            let unit = format!("{first}{second}");
            masking(&unit.repeat(2000 / unit.len()));
        }
    }
}
