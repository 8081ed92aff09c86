//! The source keeps its layers, and gives each type a name of its own.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top down: the layers of docs/architecture.md, and the order within each.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["server"],
    &["plugin"],
    &["proxy", "broker", "admin"],
    &["state"],
    &["enrich", "gateway"],
    &["sources"],
    &["telemetry"],
    &["web"],
    &["tls"],
    &["config"],
    &[
        "body", "digest", "rate", "stream", "text", "value", "workers",
    ],
];

fn sources(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    let name = path.file_name().unwrap().to_str().unwrap();
    let is_test = name.ends_with("tests.rs") || path.parent().unwrap().ends_with("tests");
    Vec::from_iter((name.ends_with(".rs") && !is_test).then(|| path.to_owned()))
}

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|row| row.contains(&module));
    found.unwrap_or_else(|| panic!("give the module `{module}` a layer"))
}

/// The top-level modules that a file names, in `crate::a` and in `crate::{a, b::{…}}`.
fn imports(source: &str) -> Vec<String> {
    let inner_group = Regex::new(r"(\w)::\{[^{}]*\}").unwrap();
    let hidden = source.replace("crate::{", "crate::(");
    let flat = inner_group.replace_all(&hidden, "$1");
    let paths = Regex::new(r"crate::(?:(\w+)|\(([^}]*)\})").unwrap();
    let lists = paths
        .captures_iter(&flat)
        .map(|found| found.extract::<1>().1[0]);
    let names = lists
        .flat_map(|list| list.split(','))
        .map(|path| path.trim().split("::").next().unwrap());
    names
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

#[test]
fn no_module_imports_from_its_own_row_or_above() {
    assert_eq!(
        imports("use crate::{a::{x, y}, b}; crate::c::z()"),
        ["a", "b", "c"]
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in sources(&root) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        if module == "main" {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let without_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for import in imports(without_tests) {
            assert!(
                import == module || layer(&import) > layer(module),
                "{} imports {import}",
                file.display()
            );
        }
    }
}

#[test]
fn no_two_types_share_a_name() {
    let declaration =
        Regex::new(r"(?m)^(?:pub(?:\(.*?\))? )?(?:struct|enum|trait|type) (\w+)").unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut declared = HashMap::new();
    for file in ["src", "crates/core/src"]
        .iter()
        .flat_map(|folder| sources(&root.join(folder)))
    {
        for found in declaration.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let earlier = declared.insert(found[1].to_owned(), file.clone());
            assert_eq!(earlier, None, "{} is in {} too", &found[1], file.display());
        }
    }
    assert!(declared.contains_key("Request"));
}
