//! Reads a file and merges in the files that its `defaults` list names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::yaml;
use crate::error::{Place, Problem};
use crate::node::{Data, MAX_WEIGHT, Node};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Counts every read, so that files which include each other many times over are refused too.
const MAX_FILES: usize = 64;

#[derive(Default)]
pub(super) struct Merged {
    pub root: Node,
    /// The top-level keys that hold the anchor of some alias.
    pub anchored: HashSet<String>,
    pub from_fragments: HashSet<String>,
}

pub(super) fn read(path: &Path) -> Result<Merged, Problem> {
    let with_extension = yaml_file(path);
    let path = if !path.is_file() && with_extension.is_file() { &with_extension } else { path };
    let mut includer = Includer::default();
    includer.include(path, None)?;
    includer.merged.root.place = Place::File(path.into());
    Ok(includer.merged)
}

#[derive(Default)]
struct Includer {
    merged: Merged,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    files_read: usize,
    weight: usize,
}

impl Includer {
    /// `entry` is the place of the `defaults` entry that names this file, unless it is the main one.
    fn include(&mut self, path: &Path, entry: Option<&Place>) -> Result<(), Problem> {
        let refuse = |why: String| match entry {
            Some(place) => Problem::new(place, "defaults", format!("{}: {why}", path.display())),
            None => Problem::new(&Place::File(path.into()), "", why),
        };
        let text = read_text(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        // A pipe has no canonical name, and cannot be part of a cycle either.
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.open.contains(&identity) {
            return Err(refuse("ends up including itself".into()).hint("remove this entry"));
        }
        let yaml::Document { mut root, anchored } = yaml::parse(&text, path.into())?;
        self.files_read += 1;
        self.weight += root.weight();
        if self.files_read > MAX_FILES || self.weight > MAX_WEIGHT {
            return Err(refuse(format!(
                "is past the limit of {MAX_FILES} files or {MAX_WEIGHT} values"
            )));
        }
        match root.data {
            Data::Map(_) => {}
            Data::Null => root = Node::empty_map(&root.place),
            _ => return Err(refuse("is not a config".into()).hint("write `key: value` lines")),
        }
        let entries = take_entries(&mut root)?;
        self.merged.anchored.extend(anchored);
        if entry.is_some() {
            self.merged.from_fragments.extend(root.entries().map(|(key, _)| key.to_owned()));
        }

        self.open.push(identity);
        let own_turn = entries.iter().position(|entry| entry.text() == Some("_self_"));
        let (before, after) = match own_turn {
            Some(index) => (&entries[..index], &entries[index + 1..]),
            None => (entries.as_slice(), &[][..]),
        };
        self.include_all(before, path)?;
        self.merged.root.merge(root);
        self.include_all(after, path)?;
        self.open.pop();
        Ok(())
    }

    fn include_all(&mut self, entries: &[Node], includer: &Path) -> Result<(), Problem> {
        entries.iter().try_for_each(|entry| {
            let path = includer.parent().unwrap_or(includer).join(fragment_name(entry)?);
            self.include(&yaml_file(&path), Some(&entry.place))
        })
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB, the limit for a config file"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn yaml_file(path: &Path) -> PathBuf {
    match path.extension() {
        Some(extension) if extension == "yaml" || extension == "yml" => path.into(),
        _ => path.with_added_extension("yaml"),
    }
}

fn take_entries(root: &mut Node) -> Result<Vec<Node>, Problem> {
    match root.remove("defaults") {
        None | Some(Node { data: Data::Null, .. }) => Ok(Vec::new()),
        Some(Node { data: Data::List(entries), .. }) => Ok(entries),
        Some(other) => Err(Problem::new(&other.place, "defaults", "must be a list of files")
            .hint("write each as `- FILE@_here_`")),
    }
}

/// Hydra merges `FILE` at the root, but `FOLDER/FILE` under the key `FOLDER` unless told otherwise.
fn fragment_name(entry: &Node) -> Result<&str, Problem> {
    let name = entry.text().and_then(|text| match text.rsplit_once('@') {
        Some((name, "_here_" | "_global_")) => Some(name),
        None if !text.contains('/') => Some(text),
        _ => None,
    });
    name.ok_or_else(|| {
        Problem::new(&entry.place, "defaults", "config groups and packages are not supported")
            .hint("write `FOLDER/FILE@_here_` to merge a file at the top level")
    })
}
