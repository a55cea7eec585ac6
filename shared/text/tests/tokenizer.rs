use reroll_protocol::{Chat, Message};
use std::path::{Path, PathBuf};

use reroll_text::{ChatTemplate, Tokenizer, model_source, resolve_model};
use serde_json::{Value, json};
use tempfile::TempDir;

const BEGIN: u32 = 0;
const WORDS: [&str; 6] = ["<s>", "</s>", "<end>", "?", "a", "b"];

/// A tokenizer that wraps text in `<s>` and `</s>`, and was saved with truncation and padding on.
fn folder(files: &[(&str, Value)]) -> TempDir {
    let special = |id: usize| json!({"id": id, "content": WORDS[id], "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false});
    let tokenizer = json!({
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 1, "pad_type_id": 0, "pad_token": "</s>"},
        "added_tokens": [special(0), special(1), special(2)],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": Value::from_iter(WORDS.into_iter().zip(0..))},
    });
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.iter().chain(&[("tokenizer.json", tokenizer)]) {
        let text = content.as_str().map_or_else(|| content.to_string(), str::to_owned);
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn with_template(template: Value) -> Tokenizer {
    let settings = json!({"bos_token": {"content": "<s>"}, "chat_template": template});
    Tokenizer::load(folder(&[("tokenizer_config.json", settings)]).path()).unwrap()
}

fn chat(messages: &[Value]) -> Chat {
    Chat { messages: Message::list(&json!(messages)).unwrap(), ..Chat::default() }
}

fn user(content: &str) -> Value {
    json!({"role": "user", "content": content})
}

fn render(name: &str, tokenizer: &Tokenizer, messages: &[Value]) -> reroll_text::Result<String> {
    const LEAP_DAY_MS: u64 = 1_709_208_000_000;
    let chat =
        Chat { messages: Message::list(&json!(messages)).unwrap_or_default(), ..Chat::default() };
    ChatTemplate::named(name, tokenizer, LEAP_DAY_MS)?.new_turn(&chat)
}

#[test]
fn case_6_a_prompt_has_exactly_one_begin_token() {
    let tokenizer = with_template(json!("{{ bos_token }}{{ messages[0].content }}"));
    let chat = render("native", &tokenizer, &[user("a b a b")]).unwrap();
    assert_eq!(chat, "<s>a b a b");
    assert_eq!(tokenizer.encode_prompt(&chat).unwrap(), [BEGIN, 4, 5, 4, 5]);
    assert_eq!(tokenizer.encode_prompt("a b a b").unwrap(), [BEGIN, 4, 5, 4, 5]);
    assert_eq!(tokenizer.encode("a b a b").unwrap(), [4, 5, 4, 5]);
}

#[test]
fn end_ids_come_from_every_file() {
    let files = folder(&[
        ("config.json", json!({"eos_token_id": 3})),
        ("generation_config.json", json!("\u{feff}{\"eos_token_id\": [3, 1]}\r\n")),
        ("tokenizer_config.json", json!({"eos_token": "<end>"})),
    ]);
    let tokenizer = Tokenizer::load(files.path()).unwrap();
    assert_eq!(tokenizer.eos_ids(), [1, 2, 3]);
    assert_eq!(tokenizer.decode_response(&[4, BEGIN, 2]).unwrap(), "a <s>");

    let files = folder(&[("config.json", json!({"eos_token_id": "</s>"}))]);
    assert!(
        Tokenizer::load(files.path())
            .err()
            .unwrap()
            .to_string()
            .contains("config.json: eos_token_id")
    );
}

#[test]
fn the_models_template_may_be_in_a_list_or_in_a_file() {
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]);
    assert_eq!(render("native", &with_template(named), &[]).unwrap(), "listed");

    let files = folder(&[
        ("tokenizer_config.json", json!({"chat_template": "older"})),
        ("chat_template.jinja", json!("\u{feff}  {% if true %}\r\none\r\ntwo{% endif %}\r\n")),
    ]);
    assert_eq!(render("native", &Tokenizer::load(files.path()).unwrap(), &[]).unwrap(), "one\ntwo");

    let error = render("native", &with_template(Value::Null), &[]).unwrap_err();
    assert!(error.to_string().contains("has no chat template"), "{error}");
}

#[test]
fn templates_by_name() {
    let tokenizer =
        with_template(json!("{% if enable_thinking %}think {% endif %}{{ messages[0].content }}"));
    let chatml = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n";
    let expected = ["a", "a", "think a", "a<think>\n", chatml, chatml, chatml];
    assert_eq!(
        ChatTemplate::NAMES.map(|name| render(name, &tokenizer, &[user("a")]).unwrap()),
        expected
    );

    let two = render("empty", &tokenizer, &[user("a"), user("b")]).unwrap_err();
    assert!(two.to_string().contains("exactly one user message"), "{two}");
    assert!(render("qwen", &tokenizer, &[]).unwrap_err().to_string().contains("qwen2_5"));
}

#[test]
fn templates_have_the_helpers_of_transformers() {
    let table = [
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": "<é> "}]"#),
        (
            "{{ {'b': [1, []], 'a': none} | tojson(indent=1) }}",
            "{\n \"b\": [\n  1,\n  []\n ],\n \"a\": null\n}",
        ),
        (
            "{{ {'b': 'é', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
            r#"{"a":1,"b":"\u00e9"}"#,
        ),
        ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
        ("{{ strftime_now('%d %b %Y') }}", "29 Feb 2024"),
        ("{{ messages[0]['content'].strip().upper() }}", "<É>"),
        ("a {%- generation -%} b {%- endgeneration %}\nc", "abc"),
        ("{{ tools is none }} {{ eos_token is defined }}", "True False"),
    ];
    for (source, expected) in table {
        assert_eq!(
            render("native", &with_template(json!(source)), &[user("<é> ")]).unwrap(),
            expected
        );
    }
    let error =
        render("native", &with_template(json!("\n{{ raise_exception('no system role') }}")), &[]);
    assert_eq!(
        error.unwrap_err().to_string(),
        "the chat template fails on its line 2: no system role"
    );
}

#[test]
fn a_folder_is_checked_and_pinned() {
    let files = folder(&[]);
    let name = files.path().to_str().unwrap();
    let write = |file: &str, text: &str| std::fs::write(files.path().join(file), text).unwrap();
    let refusal = |name: &str| {
        resolve_model(name).map_err(|error| (error.is_input(), error.to_string())).unwrap_err()
    };
    let assert_refused = |name: &str, cause: &str| {
        assert!(matches!(refusal(name), (true, text) if text.contains(cause)), "{cause}")
    };

    assert_refused(&format!("{name}/absent"), "does not exist");
    assert_refused(&format!("{name}/tokenizer.json"), "this is a file");
    assert_refused(name, "no config.json");
    write("config.json", "{}");
    assert_refused(name, "no weights");
    write("model.safetensors.index.json", r#"{"weight_map": {"a": "one.safetensors"}}"#);
    assert_refused(name, "one.safetensors is missing");
    write("one.safetensors", "");
    write("README.md", "");

    let source = model_source(name).unwrap();
    let names =
        ["config.json", "model.safetensors.index.json", "one.safetensors", "tokenizer.json"];
    assert!(source.files.keys().eq(names));
    assert!(Tokenizer::load_verified(&source).is_ok());
    write("chat_template.jinja", "new");
    assert!(
        Tokenizer::load_verified(&source)
            .err()
            .unwrap()
            .message
            .contains("chat_template.jinja has appeared")
    );
    write("config.json", "{ }");
    assert!(
        Tokenizer::load_verified(&source)
            .err()
            .unwrap()
            .message
            .contains("config.json has changed")
    );
}

#[test]
fn parity_of_smollm2_prompts() {
    let usual = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let root = std::env::var_os("REROLL_REFERENCE").map_or_else(usual, PathBuf::from);
    let text = std::fs::read_to_string(root.join("models/smollm2-135m-instruct.json")).unwrap();
    let reference: Value = serde_json::from_str(&text).unwrap();
    let tokenizer =
        Tokenizer::load(&resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap()).unwrap();
    let template = ChatTemplate::named("native", &tokenizer, 0).unwrap();
    assert_eq!(tokenizer.eos_ids(), [2]);

    let cases = reference["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let ids = |key: &str| serde_json::from_value::<Vec<u32>>(case[key].clone()).unwrap();
        let mut messages = case["messages"].as_array().unwrap().clone();
        let prompt = template.prompt(&chat(&messages)).unwrap().0;
        assert_eq!(prompt, case["prompt_text"]);
        assert_eq!(tokenizer.encode_prompt(&prompt).unwrap(), ids("prompt_ids"));

        messages.push(json!({"role": "assistant", "content": case["response"]}));
        let full = template.text(&chat(&messages)).unwrap();
        assert_eq!(full, case["full_text"]);
        assert_eq!(tokenizer.encode_prompt(&full).unwrap(), ids("full_ids"));
        assert_eq!(tokenizer.decode_response(&ids("response_ids")).unwrap(), case["response"]);
        assert_eq!(tokenizer.decode(&ids("greedy_ids")).unwrap(), case["greedy_text"]);
    }
}
