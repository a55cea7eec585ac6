mod content;
mod published;

use crate::math::corpus;
use crate::{Bench, prompt, row};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reroll_config::{Reward, RewardWorker};
use reroll_protocol::Reason::{NoAnswer, Wrong};
use reroll_protocol::{Followed, Prompt, Verdict};
use reroll_reward::check_row;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

fn settings() -> Reward {
    Reward { worker_cls: RewardWorker::Ifeval, ..Reward::default() }
}

fn verdict(prompt: &Prompt, text: &str) -> Verdict {
    Bench::new(settings()).one(prompt, text).unwrap()
}

/// Names with a colon are Google's, and the others ROLL's.
fn constrained(name: &str, mut arguments: Value) -> Prompt {
    if name.contains(':') {
        return row(json!({"instruction_id_list": [name], "kwargs": [arguments]}));
    }
    arguments["func_name"] = name.into();
    prompt(&arguments.to_string())
}

#[track_caller]
fn assert_sorts(name: &str, arguments: Value, passing: &[&str], failing: &[&str]) {
    let prompt = constrained(name, arguments);
    for (texts, passes) in [(passing, true), (failing, false)] {
        for text in texts {
            let Verdict { score, reason, .. } = verdict(&prompt, text);
            let expected = (Some(f64::from(passes)), !passes);
            assert_eq!((score, reason == Wrong), expected, "{name}: {text:?}");
        }
    }
}

fn reference_cases() -> Vec<Value> {
    let shipped = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let root = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let text = std::fs::read_to_string(root.join("ifeval/cases.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One valid row for each of ROLL's constraints.
fn one_row_of_each() -> Vec<Prompt> {
    let valid = reference_cases().into_iter().filter(|case| !case["expected"].is_null());
    let by_name = valid.map(|case| {
        let gold = case["ground_truth"].as_str().unwrap();
        (serde_json::from_str::<Value>(gold).unwrap()["func_name"].to_string(), prompt(gold))
    });
    BTreeMap::from_iter(by_name).into_values().collect()
}

#[test]
fn parity_of_ifeval_verdicts_and_repetition() {
    let cases = reference_cases();
    assert!(!cases.is_empty());
    for case in cases {
        let prompt = prompt(case["ground_truth"].as_str().unwrap());
        let expected = case["expected"].as_bool();
        assert_eq!(check_row(&settings(), &prompt).is_ok(), expected.is_some(), "{case}");
        let Some(expected) = expected else { continue };
        let verdict = verdict(&prompt, case["response"].as_str().unwrap());
        assert_eq!(verdict.score, Some(f64::from(expected)), "{case}");
        let penalty = case["repetition_penalty"].as_f64().unwrap();
        let earned = f64::from(expected && verdict.reason != NoAnswer);
        assert!((verdict.reward().unwrap() - earned - penalty).abs() < 1e-6, "{case}");
    }
}

#[test]
fn silence_and_open_reasoning_earn_nothing() {
    let google = constrained("punctuation:no_comma", json!({}));
    for prompt in one_row_of_each().iter().chain([&google]) {
        for text in ["", " \n<|im_end|>", "<think>plan</think>\n", "<think>plan"] {
            let verdict = verdict(prompt, text);
            assert_eq!((verdict.reason, verdict.reward()), (NoAnswer, Some(0.0)), "{prompt:?}");
        }
    }
    assert_eq!(verdict(&google, "").score, Some(0.0));
}

#[test]
fn words_are_whole_in_any_script() {
    let words = |list: &[&str]| json!({"keyword_list": list});
    assert_sorts("verify_keywords", words(&["café"]), &["_CAFÉ_!", "café's"], &["cafés"]);
    assert_sorts("verify_keywords", words(&["猫", "C++"]), &["我的猫用C++写"], &["猫 ABC++"]);
    assert_sorts("verify_keywords", words(&["कम"]), &["बहुत कम है"], &["कमी", "कम्बल"]);
    assert_sorts("validate_end", json!({"end_phrase": "end."}), &["The end."], &["My friend."]);
    assert_sorts("validate_no_commas", json!({}), &["好。"], &["好，好", "نعم، لا"]);
    assert_sorts("validate_uppercase", json!({}), &["ПРИВЕТ 你好"], &["你好", "STRAßE"]);
    assert_sorts(
        "validate_frequency_capital_words",
        json!({"N": 1, "quantifier": "at most"}),
        &["DON'T go", "the U.S.A. is", "42 and ÉCOLE"],
        &["NASA's ÉCOLE"],
    );
}

#[test]
fn sentences_are_counted_as_a_reader_would() {
    let table = [
        ("Hi. Go. No.", 3),
        ("It costs 3.50 at a.com, e.g. Monday.", 1),
        ("J. K. Rowling met Prof. Lee at 5 p.m. today", 1),
        ("She left the U.S. Then she came back.", 2),
        ("So do I. Really?! Yes.", 3),
        ("\"Run!\" she said. \"Now.\" We ran.", 3),
        ("Well... maybe. it is. all lowercase", 3),
        ("1. Mix it.\n2. Bake it.", 2),
        ("**Stop.**\n\n* * *\n\nGo.", 2),
        ("下雨了。我们走吧！好吗？", 3),
        ("बारिश हुई। हम चले।", 2),
    ];
    for (text, count) in table {
        for quantifier in ["at least", "at most"] {
            let arguments = json!({"N": count, "quantifier": quantifier});
            assert_sorts("verify_sentence_constraint", arguments, &[text], &[]);
        }
    }
}

#[test]
fn layout_is_read_as_markdown() {
    let two = || json!({"N": 2});
    assert_sorts("verify_bullet_points", two(), &["* a\r\n* * *\r\n- b\n-5 C\n*c*"], &["* a\n*"]);
    assert_sorts(
        "validate_highlighted_sections",
        two(),
        &["* one *a*\n* ***b***"],
        &["2 * 3 * 4 * 5 * 6", "***a***"],
    );
    assert_sorts("validate_placeholders", two(), &["[[a]] [b c]"], &["[ ] [x]"]);
    assert_sorts(
        "validate_title",
        json!({}),
        &["<<>> <<Sea>>"],
        &["<< >>", "<<>> a <<>>", "<<<>>>"],
    );
    assert_sorts(
        "validate_sections",
        json!({"N": 2, "section_splitter": "Section"}),
        &["## Section 1\nSee Section 2.\n**Section 2**\nB", "Section 1 a Section 2 b"],
        &["Section 1\nSectional sofas"],
    );
    assert_sorts(
        "validate_paragraphs",
        json!({"N": 2, "i": 2, "first_word": "So"}),
        &["A\r\n \r\n\r\n**So**, b"],
        &["A\n\nso b", "A\n\nSoon"],
    );
    assert_sorts(
        "verify_postscript",
        json!({"postscript_marker": "P.S."}),
        &["Bye. P.S. Call.", "Bye\n\n**P. S.** Call"],
        &["Add a P.S. to it", "Bye\nP.P.S. Call", "P.S. Call\n\nDear Al", "Bye\n**P.S.**"],
    );
    assert_sorts(
        "validate_json_format",
        json!({}),
        &["```\n[1e999]\n```", "```JSON\n{}```"],
        &["```json\n{}", "Here: ```json\n{}\n```", "[Infinity]"],
    );
    assert_sorts("validate_two_responses", json!({}), &[], &["a\n*******\na", "******\na"]);
}

#[test]
fn exactly_one_option_is_given() {
    let options = |options: Value| json!({"options": options});
    let nested = options(json!(["yes", "yes please"]));
    assert_sorts("validate_choice", nested, &["yes please", "Oh yes."], &["Yes", "eyes"]);
    let slashes = options(json!("yes/no/maybe"));
    assert_sorts("validate_choice", slashes, &["Yes."], &["yes or no", "I know"]);
    let knowing = options(json!("I know or I don't know"));
    assert_sorts("validate_choice", knowing, &["I don’t know."], &["know"]);
    assert_sorts("validate_choice", options(json!("a), b), c), d)")), &["c) iron"], &["e)"]);
}

#[test]
fn an_everyday_word_is_not_an_option() {
    let given = ["A", "A.", "(A) a cat", "A is right", "A cat, so B", "I pick A because it purrs"];
    let not_given = ["A cat sat on the mat.", "A “cat”", "An A-frame", "U.S.A.", "A B", "A vs B"];
    for options in [json!(["A", "B", "C"]), json!("A/B/C")] {
        assert_sorts("validate_choice", json!({"options": options}), &given, &not_given);
    }
    let words = json!({"options": "yes/no/maybe"});
    assert_sorts("validate_choice", words, &["No it is not", "Yes, no doubt"], &["No idea"]);
}

#[test]
fn the_loose_reading_forgives_asterisks_and_the_first_and_last_line() {
    let ids = ["startend:quotation", "punctuation:no_comma"];
    let prompt = row(json!({"instruction_id_list": ids, "kwargs": [{}, {}]}));
    let table = [
        ("\"Rain falls\"", 1.0, 1.0),
        ("**\"Rain falls\"**", 0.5, 1.0),
        ("Sure, here:\n\"Rain falls\"\nWell, enjoy", 0.0, 1.0),
        ("Here:\n\"Rain, hail\"", 0.0, 1.0),
        ("Sure, here:\nRain, hail\nWell, enjoy", 0.0, 0.0),
        ("Rain, hail", 0.0, 0.0),
        ("", 0.0, 0.0),
    ];
    for (text, strict, loose) in table {
        let expected = Followed { asked: 2.0, strict, loose };
        assert_eq!(Followed::of(&verdict(&prompt, text)), Some(expected), "{text}");
    }
}

#[test]
fn every_language_of_googles_rows_is_told_from_the_others() {
    let samples = [
        ("ar", "الطقس جميل اليوم وسوف نذهب للمشي على ضفة النهر مع الأصدقاء."),
        ("bg", "Днес времето е хубаво и ще отидем на разходка край реката с приятелите си."),
        ("bn", "আজ আবহাওয়া খুব সুন্দর এবং আমরা নদীর ধারে হাঁটতে যাব।"),
        ("de", "Heute ist das Wetter schön, und wir gehen am Fluss spazieren."),
        ("en", "THE WEATHER IS FINE TODAY, AND WE WILL WALK BY THE RIVER."),
        ("fa", "امروز هوا خیلی خوب است و ما با دوستان برای پیاده‌روی به کنار رودخانه می‌رویم."),
        ("fi", "Tänään on kaunis sää, ja me lähdemme kävelylle joen rantaan."),
        ("gu", "આજે હવામાન સરસ છે અને અમે નદી કિનારે ફરવા જઈશું."),
        ("hi", "आज मौसम बहुत अच्छा है और हम नदी के किनारे टहलने जा रहे हैं।"),
        ("it", "Oggi il tempo è bello e andiamo a fare una passeggiata lungo il fiume."),
        ("ja", "今日は天気がいいので、川沿いを散歩します。"),
        ("kn", "ಇಂದು ಹವಾಮಾನ ಚೆನ್ನಾಗಿದೆ ಮತ್ತು ನಾವು ನದಿಯ ಬಳಿ ನಡೆಯಲು ಹೋಗುತ್ತೇವೆ."),
        ("ko", "오늘은 날씨가 좋아서 Seoul 강가를 산책할 것입니다."),
        ("mr", "आज हवामान खूप छान आहे आणि आम्ही नदीच्या काठी फिरायला जाणार आहोत."),
        ("ne", "आज मौसम धेरै राम्रो छ र हामी नदीको किनारमा घुम्न जाँदैछौं।"),
        ("pa", "ਅੱਜ ਮੌਸਮ ਬਹੁਤ ਵਧੀਆ ਹੈ ਅਤੇ ਅਸੀਂ ਦਰਿਆ ਕੰਢੇ ਸੈਰ ਕਰਨ ਜਾਵਾਂਗੇ।"),
        ("pt", "Hoje o tempo está bom e nós vamos dar um passeio à beira do rio."),
        ("ru", "Сегодня хорошая погода, и мы пойдём гулять вдоль реки с друзьями."),
        ("sw", "Leo hali ya hewa ni nzuri na tutaenda kutembea kando ya mto."),
        ("ta", "இன்று வானிலை நன்றாக இருக்கிறது, நாங்கள் ஆற்றங்கரையில் நடக்கப் போகிறோம்."),
        ("te", "ఈ రోజు వాతావరణం బాగుంది మరియు మేము నది ఒడ్డున నడవడానికి వెళ్తాము."),
        ("th", "วันนี้อากาศดีมากและเราจะไปเดินเล่นริมแม่น้ำ"),
        ("ur", "آج موسم بہت اچھا ہے اور ہم دریا کے کنارے سیر کرنے جا رہے ہیں۔"),
        ("vi", "Hôm nay thời tiết rất đẹp và chúng tôi sẽ đi dạo bên bờ sông."),
        ("zh-TW", "今天天氣很好，我們一起去河邊散步。"),
    ];
    for (language, sample) in samples {
        let others = Vec::from_iter(samples.iter().map(|s| s.1).filter(|other| *other != sample));
        let arguments = json!({"language": language});
        assert_sorts("language:response_language", arguments, &[sample], &others);
    }
}

#[test]
fn googles_instructions_have_googles_meanings() {
    let none = || json!({});
    let table: [(&str, Value, &str, &str); 25] = [
        ("keywords:existence", json!({"keywords": ["cat", "river"]}), "Cats, RIVERS", "cat driver"),
        (
            "keywords:frequency",
            json!({"keyword": "war", "relation": "less than", "frequency": 2}),
            "toward war",
            "War, wars",
        ),
        ("keywords:forbidden_words", json!({"forbidden_words": ["can"]}), "candle", "I CAN"),
        (
            "keywords:letter_frequency",
            json!({"letter": "#", "let_relation": "at least", "let_frequency": 2}),
            "#a #b #c",
            "#a",
        ),
        ("language:response_language", json!({"language": "de"}), "Das ist nicht schön.", "123"),
        (
            "length_constraints:number_sentences",
            json!({"relation": "less than", "num_sentences": 2}),
            "One.",
            "One. Two.",
        ),
        (
            "length_constraints:number_paragraphs",
            json!({"num_paragraphs": 2}),
            "***\na\n***\nb\n***",
            "a\n***\n***\nb",
        ),
        (
            "length_constraints:number_words",
            json!({"relation": "at least", "num_words": 3}),
            "well-known fact",
            "a * b",
        ),
        (
            "length_constraints:nth_paragraph_first_word",
            json!({"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "elm"}),
            "a\n\n\"Elm, oak\"",
            "Elm\n\nElms",
        ),
        ("detectable_content:number_placeholders", json!({"num_placeholders": 1}), "[a] [b]", "[]"),
        (
            "detectable_content:postscript",
            json!({"postscript_marker": "P.P.S"}),
            "bye\np.p.s. call",
            "Bye\nP.S. Call",
        ),
        ("detectable_format:number_bullet_lists", json!({"num_bullets": 1}), "- a", "- a\n- b"),
        ("detectable_format:constrained_response", none(), "Hm. My answer is no.", "No."),
        ("detectable_format:number_highlighted_sections", json!({"num_highlights": 1}), "*a*", "*"),
        (
            "detectable_format:multiple_sections",
            json!({"section_spliter": "Day", "num_sections": 2}),
            "Day 1 a Day 2 b Day 3 c",
            "Day 1 a\nDay two b",
        ),
        ("detectable_format:json_format", none(), "```json\n{}\n```", "{"),
        ("detectable_format:title", none(), "<<a>>", "<a>"),
        ("combination:two_responses", none(), "a\n******\nb\n******", "a\n******\na"),
        ("combination:repeat_prompt", json!({"prompt_to_repeat": "Hi. "}), "HI. Yes", "Hi."),
        ("startend:end_checker", json!({"end_phrase": "Peace!"}), "\"so, peace!\"", "Peace! Bye"),
        ("startend:quotation", none(), "\"a\"", "\"a"),
        (
            "change_case:capital_word_frequency",
            json!({"capital_relation": "less than", "capital_frequency": 2}),
            "WELL-KNOWN fact",
            "WELL KNOWN",
        ),
        ("change_case:english_capital", none(), "OK, A NICE IDEA", "DAS IST NICHT SCHÖN GEWORDEN"),
        ("change_case:english_lowercase", none(), "hello, no problem", "hola, ¿cómo estás hoy?"),
        ("punctuation:no_comma", Value::Null, "a b", "a, b"),
    ];
    for (id, arguments, passing, failing) in table {
        assert_sorts(id, arguments, &[passing], &[failing]);
    }
}

#[test]
fn all_of_a_rows_instructions_must_hold_wherever_they_are_written() {
    let ids = json!(["punctuation:no_comma", "detectable_format:number_bullet_lists"]);
    let kwargs =
        json!([{"num_bullets": null, "letter": null}, {"num_bullets": 1.0, "letter": null}]);
    let columns = json!({"instruction_id_list": ids, "kwargs": kwargs});
    for prompt in [
        row(columns.clone()),
        row(json!({"instruction_id_list": ids.to_string(), "kwargs": kwargs.to_string()})),
        row(json!({"instruction_id_list": null, "ground_truth": columns.to_string()})),
        prompt(
            "[{'instruction_id': ['punctuation:no_comma', 'detectable_format:number_bullet_lists'], \
             'kwargs': [None, {'num_bullets': 1, 'note': \"it's \\x41\", 'flag': True}]}]",
        ),
    ] {
        assert_eq!(verdict(&prompt, "* rain").reward(), Some(1.0));
        let half = verdict(&prompt, "* a, b");
        assert_eq!((half.reward(), half.components["constraints_met"]), (Some(0.0), 0.5));
    }
}

#[test]
fn an_invalid_row_is_refused_with_its_column_and_cause() {
    let table = [
        (prompt(""), "neither a ground_truth nor an instruction_id_list"),
        (prompt("{"), "ground_truth is not JSON"),
        (prompt("[1]"), "ground_truth: expected an object"),
        (constrained("validate_rhyme", json!({})), "ground_truth: validate_rhyme: no constraint"),
        (constrained("verify_bullet_points", json!({"N": null})), "`N` is missing"),
        (constrained("verify_bullet_points", json!({"N": -1})), "`N` must be a whole number"),
        (constrained("verify_keywords", json!({"keyword_list": [""]})), "`keyword_list` must be"),
        (constrained("validate_response_language", json!({"language": "tlh"})), "is `tlh`"),
        (
            constrained("validate_paragraphs", json!({"N": 2, "i": 3, "first_word": "a"})),
            "`i` must be from 1 to 2",
        ),
        (
            constrained("a:b", json!({})),
            "instruction_id_list[0] and its kwargs: a:b: no instruction",
        ),
        (constrained("count:words_japanese", json!({"N": 0})), "`N` must be a whole number from 1"),
        (constrained("ratio:stop_words", json!({"percentage": 101})), "a number from 0 to 100"),
        (
            constrained("count:word_count_range", json!({"min_words": 3, "max_words": 2})),
            "`max_words` must be at least `min_words`",
        ),
        (constrained("copy:copy", json!({})), "copy:copy: `prompt_to_repeat` is missing"),
        (row(json!({"instruction_id_list": ["startend:quotation"]})), "kwargs must be a list"),
        (row(json!({"instruction_id_list": ["startend:quotation"], "kwargs": []})), "1 and 0"),
    ];
    for (prompt, expected) in table {
        let error = check_row(&settings(), &prompt).unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert_eq!(Bench::new(settings()).one(&prompt, "text"), Err(error));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_of_googles_rows_loads() {
    let rows = corpus("data/ifeval/input_data.jsonl");
    assert_eq!(rows.len(), 541);
    for columns in rows {
        assert_eq!(check_row(&settings(), &row(columns.clone())), Ok(None), "{columns}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn reasoning_padding_and_end_tokens_change_no_score(
        text in r#"([*\-\[\]<>".!?。 \n]|\* \* \*|P\.S\.|Section|tea|so|İ|ß|é|猫|.){0,24}"#,
    ) {
        let wrapped = format!("<think>A, b.</think>\n {text} \n<|im_end|>");
        for prompt in one_row_of_each() {
            prop_assert_eq!(verdict(&prompt, &text).score, verdict(&prompt, &wrapped).score);
        }
    }
}
