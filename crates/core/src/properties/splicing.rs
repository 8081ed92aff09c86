//! What holds of the JSON reader.

use serde_json::Value;

use crate::cost;
use crate::json::{self, Node, Step};

/// Reading by spans agrees with a plain parse, and so does splicing. Both take linear time.
pub fn splicing(source: &str) {
    fn agrees(node: Node<'_>, value: &Value) {
        match value {
            Value::String(text) => assert_eq!(node.text().unwrap(), *text),
            Value::Array(items) => {
                assert_eq!(node.items().count(), items.len());
                node.items()
                    .zip(items)
                    .for_each(|(node, item)| agrees(node, item));
            }
            Value::Object(members) => members
                .iter()
                .for_each(|(key, value)| agrees(node.get(key).unwrap(), value)),
            _ => assert_eq!(serde_json::from_str::<Value>(node.raw()).unwrap(), *value),
        }
    }
    let skimmed = json::skim(source);
    cost::assert_linear(source.len(), 16, || {
        for step in skimmed.walk() {
            if let Step::Text { value, .. } = step {
                value.may_hold_json();
                value.locator()(value.text().unwrap_or_default().len());
            }
        }
        skimmed.without("a")
    });
    assert!(
        skimmed.walk().count() + skimmed.members().count() + skimmed.items().count()
            <= 2 * source.len()
    );
    let Ok(mut value) = serde_json::from_str::<Value>(source) else {
        return;
    };
    let node = json::parse(source).unwrap();
    agrees(node, &value);
    if let Some(members) = value.as_object_mut() {
        members.remove("a");
        assert_eq!(
            serde_json::from_str::<Value>(&json::splice(source, node.without("a")).unwrap())
                .unwrap(),
            value
        );
    }
}
