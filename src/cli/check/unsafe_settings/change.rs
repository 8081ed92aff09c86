//! One change to the gateway's settings, and the reasons for it.

use serde_json::{Value, json};

pub struct Change {
    /// A JSON pointer.
    pub pointer: String,
    /// Null removes the setting.
    value: Value,
    pub danger: &'static str,
    gives_up: &'static str,
}

impl Change {
    pub fn new(pointer: &str, value: impl Into<Value>, reasons: [&'static str; 2]) -> Self {
        let [danger, gives_up] = reasons;
        Self {
            pointer: pointer.to_owned(),
            value: value.into(),
            danger,
            gives_up,
        }
    }

    pub fn apply(&self, settings: &mut Value) {
        *self.pointer.split('/').skip(1).fold(settings, child) = self.value.clone();
    }

    /// The words that follow "set".
    pub fn describe(&self, old_settings: &Value) -> String {
        let show = |value: &Value| match value {
            Value::Null => "its default".to_owned(),
            _ if self.pointer.ends_with("/secret") => "the value of plugin.secret".to_owned(),
            _ => value.to_string(),
        };
        let old = show(old_settings.pointer(&self.pointer).unwrap_or_default());
        let (name, new, cost) = (name(&self.pointer), show(&self.value), self.gives_up);
        format!("{name} to {new} from {old}, which gives up {cost}")
    }
}

/// A setting as the gateway names it, such as `agents.list[0].tools`.
pub fn name(pointer: &str) -> String {
    let in_list = pointer.strip_prefix("/agents/list/");
    let path = match in_list.and_then(|rest| rest.split_once('/')) {
        Some((index, rest)) => format!("agents/list[{index}]/{rest}"),
        None => pointer.trim_start_matches('/').to_owned(),
    };
    path.replace('/', ".")
}

/// The item or the member with this key. A member is made if there is none.
fn child<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    match key.parse::<usize>() {
        Ok(index) if parent.get(index).is_some() => return &mut parent[index],
        _ if parent.is_object() => {}
        _ => *parent = json!({}),
    }
    &mut parent[key]
}
