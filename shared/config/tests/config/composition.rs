//! The YAML dialect, includes, interpolation and overrides.

use reroll_config::ConfigError;
use serde_json::{Value, json};

use crate::{MINIMAL, assert_says, folder_with, owned};

fn compose_first(files: &[(&str, &str)], overrides: &[&str]) -> Result<Value, ConfigError> {
    reroll_config::compose(folder_with(files).path().join(files[0].0), &owned(overrides))
}

fn compose(text: &str, overrides: &[&str]) -> Result<Value, ConfigError> {
    compose_first(&[("main.yaml", text)], overrides)
}

#[test]
fn scalars_follow_rolls_dialect() {
    let cases = [
        ("[1.0e-6, 1e-6, 1e6, 1.0e6, 1., .5]", json!([1e-6, 1e-6, 1e6, 1e6, 1.0, 0.5])),
        ("[~, null, Null, None, none]", json!([null, null, null, "None", "none"])),
        ("", json!(null)),
        ("|\n  é\n  y", json!("é\ny")),
        ("|\n  é\nb: 1", json!("é\n")),
        (">\n  x\n  y\n", json!("x y\n")),
        ("| # é\n  x\n# é", json!("x\n")),
        ("| # é\n  x", json!("x")),
        ("[True, yes, no, on, off, y]", json!([true, true, false, true, false, "y"])),
        ("[1_000, 010, 0x1F, 1:30, 0o10, -0b11, 09]", json!([1000, 8, 31, 90, "0o10", -3, "09"])),
        ("['1', !!str 2, 2026-01-02]", json!(["1", "2", "2026-01-02"])),
        ("{0: W, 1: .}", json!({"0": "W", "1": "."})),
    ];
    for (text, expected) in cases {
        assert_eq!(compose(&format!("a: {text}"), &[]).unwrap()["a"], expected, "{text}");
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_maps_over_later() {
    let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}";
    assert_eq!(compose(text, &[]).unwrap()["c"], json!({"x": 3, "y": 1, "z": 2}));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = format!("{MINIMAL}text: |\n  one\n\n  two\nquoted: \"a\n  b\"\n");
    let saved = format!("\u{feff}\n{clean}\n").replace('\n', "\r\n");
    assert_eq!(compose(&saved, &[]).unwrap(), compose(&clean, &[]).unwrap());
}

#[test]
fn includes_merge_in_order_and_see_the_main_files_values() {
    let main =
        "defaults: [../parts/one@_here_, two]\nhydra: {run: {dir: .}}\nm: {b: 3}\nn: ~\nname: x";
    let files = [
        ("app/main.yaml", main),
        ("parts/one.yaml", "m: {a: 1, b: 1, list: [1, 2]}\nn: {a: 1}\nuses: ${name}"),
        ("app/two.yaml", "m: {list: [3]}"),
    ];
    let expected = json!({"m": {"a": 1, "b": 3, "list": [3]}, "n": null, "uses": "x", "name": "x"});
    assert_eq!(compose_first(&files, &[]).unwrap().to_string(), expected.to_string());

    let files = [("main.yaml", "defaults: [_self_, v1.5]\na: 1"), ("v1.5.yaml", "a: 2")];
    assert_eq!(compose_first(&files, &[]).unwrap(), json!({"a": 2}));
}

#[test]
fn interpolations_keep_types_and_print_as_python_does() {
    let values = "m: {flag: true, rate: 1.0e-6, big: 1e16, none: ~, list: [4, x]}\nalias: ${m}\nwhich: rate\n";
    let cases = [
        ("${m.list}", json!([4, "x"])),
        ("${alias.list[0]}", json!(4)),
        ("${m.${which}}", json!(1e-6)),
        ("{x: 1, y: '${.x}', z: '${..which}'}", json!({"x": 1, "y": 1, "z": "rate"})),
        ("${m.flag} ${m.rate} ${m.big} ${m.none}", json!("True 1e-06 1e+16 None")),
        (r"\${which} \\${which} $ {which}", json!(r"${which} \rate $ {which}")),
        ("${oc.env:CARGO_PKG_NAME}", json!("reroll-config")),
        ("${oc.env:REROLL_NOT_SET,'7'}", json!("7")),
    ];
    for (text, expected) in cases {
        assert_eq!(compose(&format!("{values}a: {text}"), &[]).unwrap()["a"], expected, "{text}");
    }
}

#[test]
fn override_values_follow_hydra() {
    let cases = [
        ("1e-6", json!(1e-6)),
        ("-1_000", json!(-1000)),
        ("010", json!("010")),
        ("TRUE", json!(true)),
        ("yes", json!("yes")),
        ("null", json!(null)),
        ("", json!("")),
        ("org/model-1.5B", json!("org/model-1.5B")),
        ("[1, 'a,b', [x]]", json!([1, "a,b", ["x"]])),
        ("{k:v, n: {m:1}}", json!({"k": "v", "n": {"m": 1}})),
        ("'list(range(0,4))'", json!("list(range(0,4))")),
        (r"'it\'s \n'", json!(r"it's \n")),
        (r"a\,b", json!("a,b")),
        ("./${b}/é", json!("./2/é")),
    ];
    for (text, expected) in cases {
        assert_eq!(
            compose("a: 1\nb: 2", &[&format!("a={text}")]).unwrap()["a"],
            expected,
            "{text}"
        );
    }
}

#[test]
fn overrides_set_add_merge_and_delete_before_interpolation() {
    let overrides = ["a=5", "+c.d=1", "++e=2", "m={y:3}", "~gone", "list.1=9"];
    let composed = compose("a: 1\nb: ${a}\nm: {x: 1}\ngone: 1\nlist: [1, 2]", &overrides).unwrap();
    let expected =
        json!({"a": 5, "b": 5, "m": {"x": 1, "y": 3}, "list": [1, 9], "c": {"d": 1}, "e": 2});
    assert_eq!(composed, expected);
}

#[test]
fn bad_overrides_are_named() {
    let cases = [
        ("a=1,2", "sweep"),
        ("a=list(range(0,4))", "parenthesis"),
        ("a=[1", "not closed"),
        ("a='x", "not closed"),
        ("a", "not an override"),
        ("+a=2", "has a value already"),
        ("~aa", "did you mean `a`?"),
        ("~a=2", "another value"),
        ("a.b=2", "as a whole"),
    ];
    for (argument, expected) in cases {
        assert_says(compose("a: 1", &[argument]).unwrap_err(), expected);
    }
}

#[test]
fn bad_files_are_refused_with_their_line() {
    let cases = [
        ("a: 1\nb: [1\nc: 2", "main.yaml:3: invalid YAML"),
        (
            "a: 1\nb: 2\na: 3",
            "main.yaml:3: a: this key appears twice in one map; remove it here or on line 1",
        ),
        ("a: 1\n---\nb: 2", "main.yaml:3: a second YAML document"),
        ("- a", "is not a config"),
        ("a: !!python/object:os.system x", "tag"),
        ("a: &x [*x]", "inside the value that it names"),
        ("\ndefaults: [absent]", "main.yaml:2: defaults: "),
        ("defaults: [main]", "including itself"),
        ("defaults: [{db: mysql}]", "groups"),
        (
            "seed: 1\na: ${sed}",
            "main.yaml:2: a: `${sed}` names no key of the file; did you mean `seed`?",
        ),
        ("a: ${b}\nb: {c: '${a}'}", "leads back to itself"),
        ("a: ${oc.env:REROLL_NOT_SET}\nb: ${eval:1}", "2 problems"),
        ("a: ${b", "never closed"),
    ];
    for (text, expected) in cases {
        assert_says(compose(text, &[]).unwrap_err(), expected);
    }
    assert_says(
        reroll_config::compose("absent.yaml", &[]).unwrap_err(),
        "absent.yaml: cannot be read",
    );
}

#[test]
fn files_past_the_limits_are_refused() {
    let doubling = |line: fn(usize, usize) -> String| {
        (1..30).fold("k0: &k0 x\n".to_owned(), |text, level| text + &line(level, level - 1))
    };
    let cases = [
        (doubling(|n, m| format!("k{n}: &k{n} [*k{m}, *k{m}]\n")), "aliases expanded"),
        (doubling(|n, m| format!("k{n}: ${{k{m}}}${{k{m}}}\n")), "interpolations expand"),
        (format!("a: {}", "[".repeat(100)) + &"]".repeat(100), "nested more than 64"),
        (format!("a:\n {}x", "- ".repeat(50_000)), "nested more than 64"),
        (format!("a: {}{}", "${".repeat(50_000), "}".repeat(50_000)), "nest more than 64"),
        ("#".repeat(2 << 20), "larger than 1 MiB"),
    ];
    for (text, expected) in cases {
        assert_says(compose(&text, &[]).unwrap_err(), expected);
    }
    assert_says(compose("", &[&format!("a={}", "[".repeat(50_000))]).unwrap_err(), "too deep");
    let many = format!("defaults: [{}]", "b, ".repeat(100));
    assert_says(compose_first(&[("a.yaml", &many), ("b.yaml", "")], &[]).unwrap_err(), "64 files");
}
