//! Which file a user's run gets when it names one. Each account's memory is a folder in the workspace.

use std::path::{Path, PathBuf};

use serde::Deserialize;

/// It is outside `memory/`, so the gateway neither indexes it nor sorts it into the shared memory.
pub const ACCOUNTS_FOLDER: &str = ".accounts";
const MEMORY_NAMES: [&str; 4] = ["USER.md", "MEMORY.md", "DREAMS.md", "memory"];
/// The gateway puts these in every run's prompt.
const INSTRUCTIONS: [&str; 5] = [
    "AGENTS.md",
    "SOUL.md",
    "IDENTITY.md",
    "TOOLS.md",
    "BOOTSTRAP.md",
];
/// Where the gateway keeps people's profiles, and their uploads.
const PERSONAL_FOLDERS: [&str; 2] = ["users", "media"];

const UNREADABLE: &str = "only your instructions and skills, this user's memory and uploads, and \
                          what the operator lists in plugin.readable can be read";

/// What the plugin has found out about a path.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PathFacts {
    /// From the workspace, with `..` only at the start.
    named: String,
    /// The same, with its symbolic links followed.
    real: String,
    /// From the folder of one of the run's skills, if it is in one.
    in_skill: Option<String>,
    /// Whether the run's user sent the file, or a tool made it for them.
    is_own: bool,
}

/// What a run may do outside its own memory.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Nothing,
    /// It reads its instructions, its skills, its user's own files, and these.
    Listed(&'a [PathBuf]),
    /// The operator has opened the tool to users.
    Everything,
}

/// The path for a file tool to use.
pub fn confine(
    path: &PathFacts,
    memory: Option<&str>,
    reach: Reach<'_>,
) -> Result<String, &'static str> {
    if let Some(own) = in_memory(path, memory)? {
        return Ok(own);
    }
    match reach {
        Reach::Nothing => Err("only USER.md, MEMORY.md and memory/ can be written"),
        _ if is_memory(&path.real) => Err(UNREADABLE),
        Reach::Listed(readable) if !path.is_given(readable) => Err(UNREADABLE),
        _ => Ok(format!("./{}", path.real)),
    }
}

impl PathFacts {
    fn is_given(&self, readable: &[PathBuf]) -> bool {
        let in_skill = self.in_skill.as_deref().map(Path::new);
        self.is_own || in_skill.is_some_and(is_visible) || is_shared(&self.real, readable)
    }

    /// Whether the gateway keeps a picture, a song or a film under this random name.
    pub fn is_generated(&self) -> bool {
        let steps: Vec<&str> = self.real.split('/').collect();
        matches!(steps[..], [.., "media", folder, _] if folder.starts_with("tool-"))
    }
}

/// Whether every user's run may read this path of the workspace.
pub fn is_shared(path: &str, readable: &[PathBuf]) -> bool {
    let is_under = |listed| Path::new(path).strip_prefix(listed).is_ok_and(is_visible);
    INSTRUCTIONS.contains(&path) || (readable.iter().any(is_under) && !is_personal(path))
}

/// Whether a path of the workspace is somebody's own, so that no list opens it.
pub fn is_personal(path: &str) -> bool {
    let first = path.split('/').next().unwrap_or_default().to_lowercase();
    is_memory(path) || PERSONAL_FOLDERS.contains(&&*first)
}

/// Whether it is the operator's memory, or any account's.
fn is_memory(path: &str) -> bool {
    let is_accounts = |step: &str| step.eq_ignore_ascii_case(ACCOUNTS_FOLDER);
    path.split('/').any(is_accounts) || path.split('/').next().and_then(memory_name).is_some()
}

/// Whether no step is hidden, as `.env` is, or leads upwards.
fn is_visible(path: &Path) -> bool {
    let mut steps = path.iter();
    steps.all(|step| !step.to_string_lossy().starts_with('.'))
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
