use crate::terminal::{notice, print, print_json};
use anyhow::Result;
use std::{io, path::Path};

pub fn check(path: &Path, overrides: &[String], json: bool) -> Result<()> {
    if json {
        print_json(&mut io::stdout(), &reroll_config::compose(path, overrides)?)?;
    }
    let loaded = reroll_config::load(path, overrides)?;
    loaded.notices.into_iter().for_each(notice);
    loaded.unbuilt.iter().for_each(|unbuilt| notice(format!("`run` will refuse this: {unbuilt}")));
    if !json {
        print(&format!("{} is valid", path.display()))?;
    }
    Ok(())
}
