use super::*;

fn csv(content: impl AsRef<[u8]>) -> Fixture {
    let mut fixture = Fixture::with_file("a.csv", content);
    fixture.config.actor_train.data_args.messages = None;
    fixture.config.actor_train.data_args.prompt = Some("q".to_owned());
    fixture.config.actor_train.data_args.ground_truth = "a".to_owned();
    fixture
}

fn pairs(content: &str) -> Vec<[String; 2]> {
    csv(content).each(|prompt| [prompt.text, prompt.ground_truth])
}

#[test]
fn csv_as_people_save_it_gives_the_clean_result() {
    let clean = "q,a\n\"1,\n2\",007\n3 + 4,7.5\n";
    for content in [
        clean,
        clean.trim_end(),
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        &clean.replace('\n', "\r"),
        "\n\nq,a\n\n\"1,\n2\",007\n,\n  \n3 + 4,7.5\n\n",
        "sep=;\nq;a\n\"1,\n2\";007\n3 + 4;7.5\n",
        "q\ta\n\"1,\n2\"\t007\n3 + 4\t7.5\n",
        "Sums, \"easy;;\nq\n;;\nq;a;\n\"1,\n2\";007;\n3 + 4;7.5;\n",
        "q , a\n\"1,\n2\", 007\n 3 + 4 , 7.5\n",
        "\"a\",\"q\"\n\"007\",\"1,\n2\"\na,q\n7.5,3 + 4\n",
    ] {
        assert_eq!(pairs(content), [["1,\n2", "007"], ["3 + 4", "7.5"]], "{content:?}");
    }
    let headed = "Tag,Question,Ground Truth\nsum,1,2\nTag,Question,Ground Truth\n";
    let mut fixture = Fixture::with_file("a.csv", headed).asking("question");
    assert_eq!(fixture.each(|prompt| [prompt.tag, prompt.ground_truth]), [["sum", "2"]]);
    let spread = "Title\r\n\r\nq,a\r\n\r\n\"1\r\n2\",1\r\n\r\n3,1";
    assert_eq!(csv(spread).each(|prompt| prompt.row_id), ["a.csv:5", "a.csv:8"]);
}

#[test]
fn any_cell_survives_quoting() {
    const PIECES: [&str; 8] = [",", ";", "\"", "\n", "\t", " ", "é", "|"];
    let cells: Vec<String> = (0..512)
        .map(|bits| [bits, bits >> 3, bits >> 6].map(|bits| PIECES[bits % 8]).join("") + "x")
        .collect();
    for delimiter in [",", ";", "\t"] {
        let row = |cell: &String| format!("\"{}\"{delimiter}1\n", cell.replace('"', "\"\""));
        let content = format!("q{delimiter}a\n{}", cells.iter().map(row).collect::<String>());
        assert_eq!(csv(content).each(|prompt| prompt.text), cells);
    }
}

#[test]
fn csv_that_could_be_misread_is_refused() {
    for (content, cause) in [
        ("", "a.csv: its first 20 lines hold no header"),
        ("q,a\n", "a.csv has no rows"),
        ("Title\nx,y\n1,1\n", "a.csv:2: column `q` is missing"),
        ("q,b\n1,1\n", "a.csv:2: column `a` is missing (the row has: q, b)"),
        ("q,a,q\n1,1,1\n", "a.csv:1: the header names column `q` twice"),
        ("q,a,\n\n1,1,234,\n", "a.csv:3: the header on line 1 has 2 columns, but this row has 4"),
        ("q,a\n1\n", "a.csv:2: the header on line 1 has 2 columns, but this row has 1"),
        ("a,q\n1,1\n1,\"2\n1,3\n", "a.csv:3: column `q`: a quote is not closed"),
        ("q,a\n\"1,1\n\"2\",1\n", "a.csv:2: column `q`: a quote is not closed"),
        ("a,q\n1, \"2\"\n", "a.csv:2: column `q`: a quote"),
        ("q,a\n1,#DIV/0!\n", "a.csv:2: column `a`: `#DIV/0!` stands for a missing value"),
        ("q;a\n1;1,234\n", "a.csv:2: column `a`: in a file with semicolons"),
        (&format!("q,a\n{},1", "x".repeat(17 << 20)), "a.csv:2: the row is larger"),
    ] {
        csv(content).assert_refused(cause);
    }
    csv(b"q,a\n\xe9,1").assert_refused("a.csv:2: this is not UTF-8");
    Fixture::with_file("a.csv", "messages,ground_truth\n\"[{'role': 'user'}]\",1")
        .assert_refused("write it with json.dumps");
}
