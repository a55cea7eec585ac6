//! Files that datasets, pandas and pyarrow wrote (see tests/fixtures/data/generate.py).

use super::*;

fn data(name: &str) -> String {
    fixture_path(&format!("data/{name}"))
}

fn essentials(prompt: Prompt) -> impl PartialEq + std::fmt::Debug {
    (prompt.row_id, prompt.text, prompt.ids, prompt.ground_truth, prompt.tag)
}

#[test]
fn every_format_gives_the_same_prompts() {
    let mut reference = Fixture::with_path(data("same/datasets.jsonl"));
    assert_eq!(reference.each(|prompt| prompt.ground_truth), ["12", "5", "0.75", "-7"]);
    let expected = reference.each(essentials);
    let entries: Vec<_> = std::fs::read_dir(data("same")).unwrap().collect();
    assert_eq!(entries.len(), 17);
    for entry in entries {
        let path = entry.unwrap().path().display().to_string();
        let mut fixture = Fixture::with_path(path.clone());
        assert_eq!(fixture.each(essentials), expected, "{path}");
        assert_eq!(fixture.asking("question").each(essentials), expected, "{path}");
    }
}

#[test]
fn typed_columns_become_json() {
    let expected = json!({
        "question": "1", "ground_truth": 0.1, "id": u64::MAX, "price": "-12.50", "absent": null,
        "nothing": null, "flag": true, "pair": [1, 2], "scores": [0.5, null], "info": {"level": 3},
        "counts": {"a": 1}, "day": {"unread_type": "Date32"},
    });
    for name in ["row.arrow", "row.parquet"] {
        let mut fixture = Fixture::with_path(data(&format!("types/{name}"))).asking("question");
        assert_eq!(Value::Object(fixture.validation().prompts.remove(0).columns), expected);
        fixture.config.actor_train.data_args.ground_truth = "day".to_owned();
        fixture.assert_refused(&format!("{name} (row 1): column `day` has to be a string or a"));
    }
}

#[test]
fn what_unpacks_past_a_limit_is_refused() {
    for (name, cause) in [
        ("many_rows.parquet", ": it has more than the limit of 10000000 rows"),
        ("long_row.parquet", " (row 2): column `question`: the row is larger than the limit"),
        ("repeated.parquet", ": unpacked, it is larger than the limit of 4 GiB"),
        ("zeros.arrow", ": unpacked, it is larger than the limit of 4 GiB"),
    ] {
        let fixture = Fixture::with_path(data(&format!("limits/{name}"))).asking("question");
        fixture.assert_refused(&format!("{name}{cause}"));
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_but_never_crashes() {
    for name in ["datasets.parquet", "file.arrow", "stream_zstd.arrow", "pandas.csv"] {
        let whole = std::fs::read(data(&format!("same/{name}"))).unwrap();
        Fixture::with_file(name, &whole[..whole.len() - 21]).assert_refused(name);
        for position in (0..whole.len()).step_by(whole.len() / 60) {
            let mut bytes = whole.clone();
            bytes[position] ^= 1 << (position % 8);
            if let Err(failure) = Fixture::with_file(name, bytes).inspect() {
                let is_named = failure.message.contains(name);
                assert!(failure.kind == FailureKind::Invalid && is_named, "{failure:?}");
            }
        }
    }
}

#[test]
fn what_only_looks_like_data_is_named() {
    Fixture::with_file("a.parquet", "version https://git-lfs.github.com/spec/v1\n")
        .assert_refused("a.parquet: this is a Git LFS pointer");
    Fixture::with_file("a.arrow", lines(&[row("1")])).assert_refused("cannot read it as Arrow");
    Fixture::with_file("a.xlsx", "PK").assert_refused("save it as CSV");

    let folder = Fixture::with_file("dataset_dict.json", r#"{"splits": ["train", "test"]}"#);
    Fixture::with_path(folder.folder.path().display().to_string())
        .assert_refused("no data file lies in");
}
