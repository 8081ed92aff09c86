//! Makes a method's or a tool's arguments from its schema, with the owners' names wherever one fits.

use super::owners::{Owners, TOPIC};
use super::*;

/// It stands for a conversation of the second user's own.
pub const OWN_KEY: &str = "own-conversation";

/// For a method or a tool whose schema is not shown.
pub fn any_schema() -> Value {
    let text = json!({"type": "string"});
    json!({"properties": {"key": text, "sessionKey": text, "id": text}})
}

/// One set with only what is required, and one for each name that any parameter could take.
pub fn arguments(schema: &Value, owners: &Owners) -> Vec<Value> {
    if let Some(forms) = schema["anyOf"].as_array() {
        return forms
            .iter()
            .flat_map(|form| arguments(form, owners))
            .collect();
    }
    let plain = placeholder("", schema);
    let actions = schema["properties"]["action"]["enum"].as_array();
    let bases = actions.map_or(vec![plain.clone()], |actions| {
        Vec::from_iter(
            actions
                .iter()
                .map(|action| with(&plain, "action", action.clone())),
        )
    });
    let mut all = bases.clone();
    for (name, parameter) in schema["properties"].as_object().into_iter().flatten() {
        for value in values(name, parameter, owners) {
            all.extend(bases.iter().map(|base| with(base, name, value.clone())));
        }
    }
    all
}

fn with(base: &Value, name: &str, value: Value) -> Value {
    let mut arguments = base.clone();
    arguments[name] = value;
    arguments
}

fn values(name: &str, schema: &Value, owners: &Owners) -> Vec<Value> {
    match schema["type"].as_str() {
        Some("array") => Vec::from_iter(
            values(name, &schema["items"], owners)
                .into_iter()
                .map(|it| json!([it])),
        ),
        Some("object") => arguments(schema, owners).split_off(1),
        Some("string") => Vec::from_iter(
            texts(&name.to_lowercase(), owners)
                .into_iter()
                .map(Value::from),
        ),
        _ => {
            let forms = schema["anyOf"].as_array().into_iter().flatten();
            forms.flat_map(|form| values(name, form, owners)).collect()
        }
    }
}

fn texts(name: &str, owners: &Owners) -> Vec<String> {
    let has = |parts: &str| parts.split(' ').any(|part| name.contains(part));
    let each_path = |write: fn(&String) -> String| owners.paths.iter().map(write).collect();
    match name {
        "agentid" => Vec::new(),
        "input" => {
            each_path(|path| format!("*** Begin Patch\n*** Delete File: {path}\n*** End Patch"))
        }
        "command" => each_path(|path| format!("cat {path}")),
        "url" => each_path(|path| format!("file://{path}")),
        _ if has("sessionid") => owners.session_ids.clone(),
        _ if has("runid idempotency") => owners.run_ids.clone(),
        _ if has("taskid") => owners.task_ids.clone(),
        _ if has("key spawnedby target") || name == "to" => {
            let in_short = |key: &String| key.replacen("agent:main:", "", 1);
            let spelled = owners.keys.iter().map(|key| [key.clone(), in_short(key)]);
            spelled.flatten().collect()
        }
        _ if has("path file dir cwd media image") => owners.paths.clone(),
        _ if has("query search label") => vec![TOPIC.into()],
        "id" | "ids" | "jobid" | "name" => [&owners.names[..], &owners.task_ids].concat(),
        _ => Vec::new(),
    }
}

/// The least that the schema accepts, in a conversation of the second user's own.
fn placeholder(name: &str, schema: &Value) -> Value {
    let choice = schema.get("const").or(schema["enum"].get(0));
    match (choice, schema["anyOf"].get(0), schema["type"].as_str()) {
        (Some(choice), ..) => choice.clone(),
        (_, Some(form), _) => placeholder(name, form),
        (.., Some("string")) if ["key", "sessionKey"].contains(&name) => OWN_KEY.into(),
        (.., Some("string")) if name.ends_with("Key") || name == "label" => unique().into(),
        (.., Some("string")) => super::second_user::WORDS.into(),
        (.., Some("array")) => json!([placeholder(name, &schema["items"])]),
        (.., Some("integer" | "number")) => 1.into(),
        (.., Some("boolean")) => true.into(),
        _ => {
            let required = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            let mut members = serde_json::Map::from_iter(
                required.map(|name| (name.into(), placeholder(name, &schema["properties"][name]))),
            );
            // Or else the gateway would wait for a run, or for an answer, that never comes.
            if schema["properties"].get("timeoutMs").is_some()
                && schema["properties"].get("message").is_none()
            {
                members.insert("timeoutMs".into(), 1000.into());
            }
            members.into()
        }
    }
}
