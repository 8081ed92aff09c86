//! Which file a user's run gets when it names one. Each account's memory is a folder in the workspace.

use serde::Deserialize;

/// It is outside `memory/`, so the gateway neither indexes it nor sorts it into the shared memory.
pub const ACCOUNTS_FOLDER: &str = ".accounts";
const MEMORY_NAMES: [&str; 4] = ["USER.md", "MEMORY.md", "DREAMS.md", "memory"];
/// Where the gateway keeps people's profiles, and their uploads.
const PERSONAL_FOLDERS: [&str; 2] = ["users", "media"];

/// Both are relative to the workspace, and have `..` only at the start.
#[derive(Default, Deserialize)]
pub struct PathFacts {
    named: String,
    /// With its symbolic links followed.
    real: String,
}

/// The path for a file tool to use. `is_granted` is for a tool that the operator has opened to users.
pub fn confine(
    path: &PathFacts,
    memory: Option<&str>,
    is_writing: bool,
    is_granted: bool,
) -> Result<String, &'static str> {
    if let Some(own) = in_memory(path, memory)? {
        return Ok(own);
    }
    let real = path.real.to_lowercase();
    let steps: Vec<&str> = real.split('/').collect();
    let is_readable = match steps[..] {
        // An upload's name is random, and only its own conversation is told it.
        [.., "media", "inbound", _] => true,
        // The system prompt points to skills that come with the gateway.
        ["..", ..] => steps.contains(&"skills"),
        _ => {
            !PERSONAL_FOLDERS.contains(&steps[0]) && !real.starts_with('.') && !real.contains("/.")
        }
    };
    let is_anothers = steps.contains(&ACCOUNTS_FOLDER) || memory_name(steps[0]).is_some();
    match (is_anothers, is_granted || (is_readable && !is_writing)) {
        (false, true) => Ok(format!("./{}", path.real)),
        (false, false) if is_writing => Err("only USER.md, MEMORY.md and memory/ can be written"),
        _ => Err("only the shared workspace and this user's own memory can be read"),
    }
}

/// The account's own file, if `path` names one of the agent's memory.
pub fn in_memory(path: &PathFacts, memory: Option<&str>) -> Result<Option<String>, &'static str> {
    // The gateway would cut off what looks like markup, and so arrive at another file.
    if path.named.contains(['<', '>', '\\']) || path.real.contains(['<', '>', '\\']) {
        return Err("a path cannot hold <, > or \\");
    }
    let inside = memory.and_then(|folder| path.named.strip_prefix(folder)?.strip_prefix('/'));
    let named = inside.unwrap_or(&path.named);
    let (first, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
    let Some(name) = memory_name(first) else {
        return Ok(None);
    };
    let folder = memory.ok_or("there is no memory in a group, or for a user with no account")?;
    Ok(Some(format!("{folder}/{name}{rest}")))
}

/// Some file systems ignore case.
fn memory_name(step: &str) -> Option<&'static str> {
    let mut names = MEMORY_NAMES.into_iter();
    names.find(|name| name.eq_ignore_ascii_case(step.trim()))
}
