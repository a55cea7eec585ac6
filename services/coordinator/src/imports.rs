//! Finds the Python modules that a user's file imports from beside it, without running anything.

use regex::Regex;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};
use walkdir::WalkDir;

const MODULES_MAX: usize = 1000;

/// The modules that `main` imports from its own folder, and those that they import in turn. Of a
/// package, all Python files are taken.
pub fn local_modules(main: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut found, mut names, mut unread) =
        (BTreeSet::new(), BTreeSet::new(), vec![main.to_owned()]);
    while let Some(file) = unread.pop() {
        let source = fs::read(&file)?;
        for name in imported(&String::from_utf8_lossy(&source)) {
            if names.insert(name.to_owned()) {
                let files = files_of(&main.with_file_name(name))?.into_iter();
                unread.extend(files.filter(|file| file != main && found.insert(file.clone())));
            }
        }
        if found.len() > MODULES_MAX {
            return Err(io::Error::other(format!(
                "it imports over {MODULES_MAX} files from beside it; install those as a package"
            )));
        }
    }
    Ok(found)
}

fn files_of(stem: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::from_iter(Some(stem.with_extension("py")).filter(|it| it.is_file()));
    for entry in stem.is_dir().then(|| WalkDir::new(stem).follow_links(true)).into_iter().flatten()
    {
        let path = entry?.into_path();
        files.extend((path.extension() == Some("py".as_ref()) && path.is_file()).then_some(path));
    }
    Ok(files)
}

/// The first part of each name that is imported. A line of a string may pass for an import, which
/// at worst stores one file too many.
fn imported(source: &str) -> impl Iterator<Item = &str> {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        let statement =
            r"(?m:^|[;:\u{feff}])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+((?:[\w., \t]|\\\r?\n)+))";
        let call = r#"(?:import_module|__import__)\(\s*["'](\w+)"#;
        Regex::new(&format!("{statement}|{call}")).expect("a valid pattern")
    });
    let lists =
        IMPORT.captures_iter(source).filter_map(|found| found.iter().skip(1).flatten().next());
    lists.flat_map(|list| list.as_str().split(',')).filter_map(|name| {
        name.split(|c: char| c != '_' && !c.is_alphanumeric()).find(|part| !part.is_empty())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_import_is_seen() {
        let source = "\u{feff}import a, b.c as d\r\nfrom e.f import g\ntry: import h\n\
                      def f():\n    import i; import j, \\\n k\n    import_module('l.m')\n\
                      from . import relative\n# import comment\n";
        let names = Vec::from_iter(super::imported(source));
        assert_eq!(names, ["a", "b", "e", "h", "i", "j", "k", "l"]);
    }
}
