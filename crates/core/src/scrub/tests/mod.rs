mod cost;
mod documents;
mod screen;
mod texts;

use serde_json::Value;

use super::Scrubber;

fn kept(text: &str) -> String {
    Scrubber::default().text(text).unwrap().text.into_owned()
}

fn kept_json(value: Value) -> Value {
    let source = value.to_string();
    serde_json::from_str(&Scrubber::default().json(&source).unwrap().text).unwrap()
}
