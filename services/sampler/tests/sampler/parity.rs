//! Records to tokens, against ROLL's encodings with SmolLM2's tokenizer.

use super::*;
use reroll_config::Pipeline;
use reroll_protocol::{Group, Policy, get_blob};
use reroll_text::Tokenizer;
use std::path::PathBuf;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const END: u32 = 2;
const NEWLINE: u32 = 198;

/// Each case, with the group that training would get. None if its record is dropped.
fn encoded(function: &str, pipeline: Pipeline) -> Vec<(Value, Option<Group>)> {
    let model = reroll_text::model_source(MODEL).unwrap();
    let shipped = || PathBuf::from(fixture_path("../reference"));
    let folder = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let file = std::fs::read(folder.join(format!("offline/{function}.json"))).unwrap();
    let cases =
        serde_json::from_slice::<Value>(&file).unwrap()["cases"].as_array().unwrap().clone();
    let encode = |case: Value| {
        let mut config =
            Config { pipeline, ..serde_json::from_value(case["params"].clone()).unwrap() };
        config.sequence_length.get_or_insert(512);
        config.global_template = case["params"]["template"].as_str().map(String::from);
        config.actor_train.training_args.per_device_train_batch_size = 1;
        let fixture = Fixture::with_rows(&[case["inputs"].clone()]);
        let inputs = Inputs {
            model: model.clone(),
            train: train_files(&fixture.config).unwrap(),
            ..Inputs::default()
        };
        (case, only_group(Setup { config, inputs }))
    };
    cases.into_iter().map(encode).collect()
}

fn only_group(setup: Setup) -> Option<Group> {
    let (mut service, blobs, round) =
        (SamplerService::default(), MemoryBlobs::default(), Round::train(Step(0)));
    let mut compute = |task| {
        let assignment = Assignment::standalone(task, setup.clone(), RunFolder(".".into()));
        let job =
            Job { assignment: &assignment, blobs: &blobs, cancelled: &AtomicBool::new(false) };
        service.handle(&job).map(|events| events[0].blobs()[0])
    };
    let sampled = compute(Task::sample(round));
    let prompts = sampled
        .map_err(|it| assert!(it.message.contains("no training row is left"), "{it}"))
        .ok()?;
    let policy = Policy { version: Step(0).policy(), digest: Default::default() };
    Some(
        get_blob(
            &blobs,
            compute(Task::Read(reroll_protocol::Shard { round, shard: 0, prompts, policy }))
                .unwrap(),
        )
        .unwrap(),
    )
}

fn ids(value: &Value) -> Vec<u32> {
    serde_json::from_value(value.clone()).unwrap()
}

fn tokenizer() -> Tokenizer {
    Tokenizer::load(&reroll_text::resolve_model(MODEL).unwrap()).unwrap()
}

/// The ids that have a label.
fn labelled(case: &Value) -> Vec<u32> {
    let labels = case["outputs"]["labels"].as_array().unwrap().iter();
    labels.filter_map(Value::as_u64).map(|id| id as u32).collect()
}

#[test]
fn sft_records() {
    for (case, group) in encoded("sft_encode", Pipeline::Sft) {
        let response =
            case["inputs"][case["params"]["response_key"].as_str().unwrap()].as_str().unwrap();
        let is_dropped = case["note"] == "S1" || response.is_empty();
        assert_eq!(group.is_none(), is_dropped, "{}", case["name"]);
        let Some(group) = group else { continue };
        let (whole, target) = (&group.sequences()[0].ids, &group.responses[0].ids);
        if case["note"] == "S3" {
            assert_eq!(tokenizer().decode(whole).unwrap(), case["outputs"]["text"]);
            // The response's newline and the header's are one token, as in transformers, and it is taught.
            assert_eq!(*whole, ids(&case["outputs"]["input_ids"]));
            assert_eq!(
                tokenizer().decode(target).unwrap(),
                format!("\n{response}<|im_end|>\n").trim_end()
            );
        } else {
            assert_eq!((whole, target), (&ids(&case["outputs"]["input_ids"]), &labelled(&case)));
        }
    }
}

#[test]
fn dpo_records() {
    for (case, group) in encoded("dpo_encode", Pipeline::Dpo) {
        let group = group.unwrap();
        for (side, name) in ["chosen", "rejected"].into_iter().enumerate() {
            // Unlike in ROLL, neither the assistant's header nor the newline after the end token is scored.
            let whole = [&group.sequences()[side].ids[..], &[NEWLINE]].concat();
            assert_eq!(whole, ids(&case["outputs"][format!("{name}_ids")]));
            let scored = format!("{}<|im_end|>", case["inputs"][name].as_str().unwrap());
            assert_eq!(tokenizer().decode(&group.responses[side].ids).unwrap(), scored);
        }
    }
}

#[test]
fn distillation_records() {
    for (case, group) in encoded("distill_encode", Pipeline::Distill) {
        assert_eq!(group.is_none(), labelled(&case).is_empty(), "{}", case["name"]);
        let Some(group) = group else { continue };
        // Unlike in ROLL, the question gets no newline, and the end token has a label.
        let (outputs, tokenizer) = (&case["outputs"], tokenizer());
        let real = ids(&outputs["attention_mask"]).iter().sum::<u32>() as usize;
        let mut theirs = ids(&outputs["input_ids"])[..real].to_vec();
        theirs.remove(theirs.windows(2).position(|pair| pair == [NEWLINE; 2]).unwrap());
        let answer = tokenizer.encode(case["inputs"]["answer"].as_str().unwrap()).unwrap();
        let row = &group.sequences()[0];
        let first = row.spans[0].start;
        assert!(row.ids.starts_with(&theirs), "{}", case["name"]);
        let limit = case["params"]["sequence_length"].as_u64().unwrap() as usize;
        assert!(row.ids.len() == limit || row.ids.ends_with(&[&answer[..], &[END]].concat()));
        match case["params"]["distill_on_prompt"] == true {
            true => assert_eq!(first, 1),
            false => assert!(row.ids[first..].starts_with(&labelled(&case)), "{}", case["name"]),
        }
    }
}
