use super::*;

#[test]
fn a_row_becomes_a_prompt() {
    let row = with(with(row("What is 1 + 2?"), "ground_truth", json!(0.5)), "id", json!(7));
    let prompt = Fixture::with_rows(std::slice::from_ref(&row)).validation().prompts.remove(0);
    assert_eq!(prompt.text, "<|im_start|>user\nWhat is 1 + 2?<|im_end|>\n<|im_start|>assistant\n");
    let tokenizer = reroll_text::Tokenizer::load(Path::new(&fixture_path("tiny-chat"))).unwrap();
    assert_eq!(tokenizer.decode(&prompt.ids).unwrap(), prompt.text);
    assert_eq!(
        [prompt.row_id, prompt.domain, prompt.tag, prompt.ground_truth],
        ["7", "math", "sum", "0.5"]
    );
    assert_eq!(Value::Object(prompt.columns), row);
}

#[test]
fn every_way_of_saving_the_rows_gives_the_same_prompts() {
    let rows = [row("a \u{2028} ], b"), row("é")];
    let expected = Fixture::with_rows(&rows).each(|prompt| prompt.ids);
    let as_strings =
        rows.clone().map(|row| with(row.clone(), "messages", json!(row["messages"].to_string())));
    for (name, content, ids) in [
        (
            "a.jsonl",
            format!("\u{feff}\r\n{} \r\n\r\n{}", rows[0], rows[1]),
            ["a.jsonl:2", "a.jsonl:4"],
        ),
        ("a.JSON", lines(&as_strings), ["a.JSON:1", "a.JSON:2"]),
        ("a.json", json!(rows).to_string(), ["a.json:1", "a.json:2"]),
        (
            "a.json",
            format!("\u{feff}{:#}\n", json!(rows)).replace('\n', "\r\n"),
            ["a.json:1", "a.json:2"],
        ),
    ] {
        let mut fixture = Fixture::with_file(name, content);
        assert_eq!(fixture.each(|prompt| prompt.ids), expected);
        assert_eq!(fixture.each(|prompt| prompt.row_id), ids);
    }
}

#[test]
fn a_folder_is_read_in_name_order() {
    let mut fixture = Fixture::with_file("b.jsonl", lines(&[row("1")]));
    fixture.write("a.json", lines(&[row("2")]));
    fixture.write("README.md", "About");
    fixture.write("LICENSE.txt", "Terms");
    fixture.write("dataset_info.json", "{}");
    fixture.write("._b.jsonl", [0xff]);
    fixture.config.validation.data_args.file_name =
        vec![fixture.folder.path().display().to_string()];
    assert_eq!(fixture.each(|prompt| prompt.row_id), ["a.json:1", "b.jsonl:1"]);
    fixture.write("c.jsonl.gz", [0x1f, 0x8b]);
    fixture.assert_refused(".txt file; unpack it");
}

#[test]
fn a_bad_file_is_refused_with_its_place() {
    let good = row("1");
    for (content, cause) in [
        (" \n".to_owned(), "a.json has no rows"),
        ("[]".to_owned(), "a.json has no rows"),
        (format!("{good}\n\n{{\"a\": \n{good}"), "a.json:3: invalid JSON at byte 5"),
        (format!("{good}\n{good}{good}"), "a.json:2: invalid JSON"),
        (
            format!("{good}\r{{\"a\": NaN}}"),
            "a.json:2: invalid JSON at byte 7: `NaN` is not a JSON",
        ),
        (format!("{good}\n7"), "a.json:2: a row has to be a JSON object"),
        (format!("{good}\n{}", "[".repeat(100_000)), "a.json:2: invalid JSON"),
        (format!("[{good},\n{{\n\"a\" 1}}]"), "a.json:3 (row 2): invalid JSON"),
        (format!("[{good},\n\n{{}}]"), "a.json:3 (row 2): column `messages` is missing"),
        (format!("[{good},"), "the array is not closed"),
        (format!("[{good}]\n[{good}]"), "a.json:1 (row 1): a comma"),
        ("x".repeat(17 << 20), "a.json:1: the row is larger than the limit of 16 MiB"),
    ] {
        Fixture::with_file("a.json", content).assert_refused(cause);
    }
    Fixture::with_file("a.jsonl", b"{}\n\xe9").assert_refused("a.jsonl:2: this is not UTF-8");

    let fixture = Fixture::with_file("a.jsonl", "");
    let path = fixture.folder.path().join("a.jsonl");
    std::fs::File::create(&path).unwrap().set_len(5 << 30).unwrap();
    fixture.assert_refused("larger than the limit of 4 GiB");
    std::fs::remove_file(path).unwrap();
    fixture.assert_refused("actor_train.data_args.file_name: cannot read");
}

#[test]
fn a_bad_row_is_refused_with_its_line_and_column() {
    for (column, value, cause) in [
        ("messages", json!("What is 1 + 1?"), ": the string is not a list of messages"),
        ("messages", json!([]), ": it has to be a list"),
        ("messages", json!([{"role": "customer", "content": "1"}]), ": message 1 needs a `role`"),
        ("messages", json!([{"role": "user"}]), ": message 1 needs a string"),
        ("messages", Value::Null, " is empty"),
        ("ground_truth", json!("unusable"), " cannot be graded"),
        ("ground_truth", json!(1e20), ": the number is too large"),
        ("ground_truth", json!(["1"]), " has to be a string or a number"),
        ("ground_truth", json!(" "), " is empty"),
    ] {
        let bad = with(row("1"), column, value);
        Fixture::with_rows(&[row("1"), bad.clone(), bad])
            .assert_refused(&format!("data.jsonl:2: column `{column}`{cause}"));
    }
}

#[test]
fn rows_that_the_grader_remarks_on_are_kept_and_counted() {
    let golds = [r"\sqrt{2}", "G +", "Yes", "2 +", "1 +", "f +"];
    let mut fixture =
        Fixture::with_rows(&golds.map(|gold| with(row("1"), "ground_truth", json!(gold))));
    assert_eq!(fixture.each(|prompt| prompt.ground_truth), golds);
    let path = &fixture.config.actor_train.data_args.file_name[0];
    let notices = ["training", "validation"]
        .map(|split| format!("4 of 6 {split} rows are odd; first at {path}:2, {path}:4, {path}:5"));
    assert_eq!(fixture.inspect().unwrap(), notices);
}

#[test]
fn the_tag_picks_the_template() {
    let mut fixture = Fixture::with_rows(&[row("a"), with(row("b"), "tag", json!("dated"))]);
    fixture.config.global_template = Some("longcot_V3".to_owned());
    let own = fixture.write("own.jinja", "{{ strftime_now('%F') }} {{ messages[0].content }}\r\n");
    fixture.config.tag_to_template.insert("dated".to_owned(), own);
    let chat = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n<think>\n";
    assert_eq!(fixture.each(|prompt| prompt.text), [chat, "1970-01-02 b"]);

    fixture.write("own.jinja", "\n{% if %}");
    fixture.assert_refused("own.jinja: the chat template fails on its line 2");
}

#[test]
fn the_quickstart_data_loads_whole() {
    let mut fixture = Fixture::new();
    let shipped =
        |split| vec![fixture_path(&format!("../../configs/data/arithmetic_{split}.jsonl"))];
    fixture.config.actor_train.data_args.file_name = shipped("train");
    fixture.config.validation.data_args.file_name = shipped("validation");
    assert_eq!(fixture.inspect(), Ok(Vec::new()));
    assert_eq!(fixture.validation().prompts.len(), 128);
}
