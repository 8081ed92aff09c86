//! Reads `[[fields]]`.

use itertools::Itertools;
use proxy_core::block::field::{Bucket, Field, FieldKind, FieldName};
use proxy_core::block::label::{Label, Meaning};

use super::reader::{Table, one_of};

/// Every run pays for each line in model tokens.
const MAX_FIELDS: usize = 32;

/// The kinds that take no further settings.
const KINDS: [(&str, &FieldKind); 4] = [
    ("language", &FieldKind::Language),
    ("timezone", &FieldKind::TimeZone),
    ("flag", &FieldKind::Flag),
    ("month", &FieldKind::Month),
];

pub fn read(root: &mut Table<'_>) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for mut table in root.tables("fields") {
        let Some(field) = field(&mut table) else {
            continue;
        };
        if fields.iter().any(|earlier| earlier.name == field.name) {
            table.fault("name", "is used by an earlier field");
        }
        fields.push(field);
    }
    if fields.len() > MAX_FIELDS {
        root.fault("fields", format!("there can be at most {MAX_FIELDS}"));
    }
    fields
}

fn field(table: &mut Table<'_>) -> Option<Field> {
    let name = table.required("name", FieldName::new);
    let kind = kind(table);
    Some(Field {
        meaning: table.text("meaning", Meaning::new),
        name: name?,
        kind: kind?,
    })
}

fn kind(table: &mut Table<'_>) -> Option<FieldKind> {
    if !table.has_exactly_one(&["one_of", "kind", "buckets"]) {
        table.fault(
            "name",
            "a field needs exactly one of `one_of`, `kind` and `buckets`; there is no free text",
        );
    }
    let named = table.text("kind", one_of(&KINDS)).cloned();
    let words = words(table).map(FieldKind::OneOf);
    let buckets = buckets(table).map(FieldKind::Buckets);
    named.or(words).or(buckets)
}

fn words(table: &mut Table<'_>) -> Option<Vec<Label>> {
    let labels = table.list("one_of", Label::new)?;
    check_labels(table, "one_of", &labels);
    Some(labels)
}

fn buckets(table: &mut Table<'_>) -> Option<Vec<Bucket>> {
    let mut counts = table.numbers("buckets", Label::new)?;
    counts.sort_by_key(|(_, least)| *least);
    if counts.windows(2).any(|pair| pair[0].1 == pair[1].1) {
        table.fault("buckets", "two labels have the same least count");
    }
    let labels: Vec<Label> = counts.iter().map(|(label, _)| label.clone()).collect();
    check_labels(table, "buckets", &labels);
    let bucket = |(label, least)| Bucket { label, least };
    Some(counts.into_iter().map(bucket).collect())
}

fn check_labels(table: &Table<'_>, key: &str, labels: &[Label]) {
    if labels.is_empty() {
        table.fault(key, "needs at least one label");
    }
    let mut lower_case = labels.iter().map(|label| label.as_str().to_lowercase());
    if !lower_case.all_unique() {
        table.fault(key, "has a label twice; they are compared without case");
    }
}
