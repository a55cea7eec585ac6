//! Tests that need the private table of keys. One also writes the files that are generated from it.

mod examples;
mod reference;

use std::path::Path;

#[test]
fn generated_files_are_current() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = [
        ("docs/reference/keys.md", reference::key_reference()),
        ("configs/schema.json", format!("{:#}\n", reference::json_schema())),
    ];
    for (name, current) in files {
        if std::env::var_os("REROLL_UPDATE_DOCS").is_some() {
            std::fs::write(repository.join(name), &current).unwrap();
        }
        let stored = std::fs::read_to_string(repository.join(name)).unwrap();
        assert!(
            stored.lines().eq(current.lines()),
            "{name} is stale: test with REROLL_UPDATE_DOCS=1"
        );
    }
}
