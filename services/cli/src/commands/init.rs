//! `init`: the quick start, as files of the user's own.

use crate::terminal::print;
use anyhow::{Context, Result};
use reroll_protocol::Failure;
use std::{fs, path::Path};

const CONFIG: &str = "quickstart.yaml";
const FILES: [(&str, &str); 4] = [
    (CONFIG, include_str!("../../../../configs/quickstart.yaml")),
    ("schema.json", include_str!("../../../../configs/schema.json")),
    (
        "data/arithmetic_train.jsonl",
        include_str!("../../../../configs/data/arithmetic_train.jsonl"),
    ),
    (
        "data/arithmetic_validation.jsonl",
        include_str!("../../../../configs/data/arithmetic_validation.jsonl"),
    ),
];

pub fn init(folder: &Path) -> Result<()> {
    let files =
        FILES.map(|(name, text)| (folder.join(name), text.replace("configs/data/", "data/")));
    for (path, text) in &files {
        if path.exists() && fs::read(path).ok().is_none_or(|found| found != text.as_bytes()) {
            let message = format!("{} exists already; name another folder", path.display());
            return Err(Failure::invalid(message).into());
        }
    }
    for (path, text) in &files {
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(print(&format!(
        "wrote {CONFIG} and its data into {}; in that folder, `reroll run {CONFIG}` trains it",
        folder.display()
    ))?)
}
