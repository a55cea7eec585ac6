//! Every chat template that TRL ships, against transformers. `templates.py` makes the cases.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use regex::Regex;
use reroll_protocol::{Chat, Message};
use reroll_text::{ChatTemplate, Tokenizer};
use serde_json::Value;

const MODEL: &str = "../../tests/fixtures/tiny-chat";

/// What became of the case, or what is wrong.
fn check(
    template: &ChatTemplate,
    tokenizer: &Tokenizer,
    case: &Value,
) -> Result<&'static str, String> {
    let (row, expected) = (case["row"].as_object().unwrap(), &case["expected"]);
    let chat = Chat::of_row(Message::list(&row["messages"])?, row)?;
    let found = template.transcript(&chat, tokenizer);
    let Some(text) = expected["text"].as_str() else {
        return found
            .map_or(Ok("refused, as by transformers"), |_| Err("transformers refuses it".into()));
    };
    let word = Regex::new(r"[ASUT]w\d{3}x").unwrap();
    let words = |text: &str| Vec::from_iter(word.find_iter(text).map(|it| it.as_str().to_owned()));
    let lost = Vec::from_iter(
        words(&row["messages"].to_string()).into_iter().filter(|it| !text.contains(it)),
    );
    let loses_tools = !chat.tools.is_empty() && !text.contains("Finds a word");
    let found = match found {
        Err(error)
            if error.to_string().contains("leaves out") && !lost.is_empty()
                || error.to_string().contains("`tools`") && loses_tools =>
        {
            return Ok("refused, since transformers drops a part");
        }
        other => other.map_err(|error| error.to_string())?,
    };
    if loses_tools
        || lost.iter().any(|it| !it.starts_with('A'))
        || !lost.is_empty() && found.remarks.is_empty()
    {
        return Err(format!("{lost:?} or the tools are lost in silence"));
    }

    let decoded = |ids: &[u32]| tokenizer.decode(ids).unwrap();
    let ids: Vec<u32> = serde_json::from_value(expected["ids"].clone()).unwrap();
    // A template that closes the last turn with nothing gets the end token.
    let own = found
        .ids
        .strip_suffix(&tokenizer.eos_ids()[..1])
        .filter(|_| found.ids != ids)
        .unwrap_or(&found.ids);
    if own != ids && !(own.len() < found.ids.len() && decoded(own) == text.trim_end()) {
        return Err(difference(&decoded(&found.ids), text));
    }
    let before =
        Chat { messages: chat.messages[..chat.messages.len() - 1].to_vec(), ..chat.clone() };
    let (prompt, wanted) = (
        template.prompt(&before).map_err(|it| it.to_string())?.0,
        expected["prompt"].as_str().unwrap(),
    );
    if prompt != wanted {
        return Err(format!("prompt: {}", difference(&prompt, wanted)));
    }

    let taught = Vec::from_iter(found.spans.iter().map(|span| decoded(&found.ids[span.clone()])));
    if let Some(mask) = expected["mask"].as_array() {
        let is_taught = |at: usize| found.spans.iter().any(|span| span.contains(&at));
        return match (1..mask.len()).find(|&at| is_taught(at) != (mask[at] == 1)) {
            Some(at) => {
                Err(format!("the mask differs at {:?}", decoded(&ids[at..ids.len().min(at + 20)])))
            }
            None => Ok("equal, with transformers' mask"),
        };
    }
    let assistants = Vec::from_iter(words(text).into_iter().filter(|it| it.starts_with('A')));
    let last_start = decoded(&found.ids[..found.spans.last().ok_or("nothing is taught")?.start]);
    let has_header = Regex::new(r"(?i)(assistant|user)\b").unwrap();
    if words(&taught.concat()) != assistants
        || text.starts_with(&prompt) && !prompt.starts_with(&last_start)
        || taught.iter().any(|it| {
            has_header.is_match(&it.replace("<|start|>assistant", "").replace("to=user", ""))
        })
    {
        return Err(format!("taught {taught:?}"));
    }
    Ok("equal, with the assistant's words")
}

fn difference(ours: &str, theirs: &str) -> String {
    let same = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
    let from = ours.floor_char_boundary(same.saturating_sub(25));
    format!(
        "ours {:?}, theirs {:?}",
        format!("{:.70}", &ours[from..]),
        format!("{:.70}", &theirs[from..])
    )
}

#[test]
#[ignore = "needs transformers and TRL"]
fn parity_of_every_template_of_trls_with_transformers() {
    let seed = std::env::var("REROLL_TEMPLATE_SEED").unwrap_or_else(|_| "0".into());
    let mut python = Command::new("python3");
    let output = python
        .args(["tests/templates.py", MODEL, "8", &seed])
        .env("TZ", "UTC")
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success());
    let tokenizer = Tokenizer::load(MODEL.as_ref()).unwrap();
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let (mut outcomes, mut faults) = (BTreeMap::<_, usize>::new(), Vec::new());
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        let checked =
            ChatTemplate::from_jinja(entry["source"].as_str().unwrap(), &tokenizer, now_ms)
                .map_err(|it| it.to_string())
                .and_then(|template| {
                    entry["cases"].as_array().unwrap().iter().try_for_each(|case| {
                        check(&template, &tokenizer, case)
                            .map(|outcome| *outcomes.entry(outcome).or_default() += 1)
                    })
                });
        faults.extend(checked.err().map(|fault| format!("{}: {fault}", entry["name"])));
        *outcomes.entry("templates").or_default() += 1;
    }
    println!("{outcomes:#?}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(outcomes["templates"] > 100);
}
