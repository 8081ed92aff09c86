//! Lists the files of the style vocabulary, so that adding a language needs no code.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

const FOLDER: &str = "src/block/style/words";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut files = Vec::new();
    for entry in fs::read_dir(FOLDER)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "txt") {
            files.push(fs::read_to_string(path)?);
        }
    }
    files.sort();
    let list = Path::new(&env::var("OUT_DIR")?).join("style_words.rs");
    Ok(fs::write(list, format!("&{files:?}"))?)
}
