use crate::harness::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

fn check(more: &[&str]) -> Ended {
    reroll(&[&["check", TINY], more].concat())
}

/// A model of which only `config.json` exists, so that nothing can have read its weights.
fn model_of_width(folder: &Path, width: u64, layers: u64) -> String {
    let config = json!({
        "model_type": "llama", "vocab_size": 32000, "hidden_size": width, "intermediate_size": 4 * width,
        "num_hidden_layers": layers, "num_attention_heads": 8,
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    format!("pretrain={}", folder.display())
}

#[test]
fn check_gives_derived_values_and_says_what_it_cannot_estimate() {
    let ended =
        check(&["ppo_epochs=2", "actor_train.device_mapping=[0,1]", "pretrain=no/such-model"]);
    let ended =
        ended.says(0, "rows per update   8 (4 per device x 1 accumulated x 2 data-parallel)");
    let ended = ended.says(0, "updates per step  4\n").says(0, "prompts by domain arithmetic 4\n");
    ended.says(0, "no/such-model is neither a model folder nor in the hub cache");
}

#[test]
fn the_size_of_a_checkpoint_is_foreseen() {
    let run = Run::finished(&["max_steps=1"]);
    let files = entries(&entries(run.folder().checkpoints())[0]);
    let measured = files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64;
    let stdout = check(&[]).ok().stdout;
    let each = stdout.split_once("3 kept, of ").unwrap().1.split_whitespace();
    let [number, unit] = Vec::from_iter(each.take(2))[..] else { panic!("{stdout}") };
    let foreseen =
        number.parse::<f64>().unwrap() * if unit == "MiB" { 1024.0 * 1024.0 } else { 1024.0 };
    assert!((foreseen / measured - 1.0).abs() < 0.05, "{foreseen} against {measured}");
}

#[test]
fn a_run_that_cannot_fit_is_refused_with_overrides_that_do() {
    let run = Run::new(&["memory_limit_gib=4", "response_length=16384"]);
    let model = model_of_width(run.dir.path(), 512, 16);
    let refused = run.launch(&[&model]).wait().says(2, "memory_limit_gib allows 4.0 GiB");
    let advice = refused.stderr.split_once("would fit: ").unwrap().1.lines().next().unwrap();
    assert!(advice.contains("response_length=") && !advice.contains("use_kl_loss"), "{advice}");
    let advised = Vec::from_iter([model.as_str()].into_iter().chain(advice.split(' ')));
    // What stops it now is that the model has no weights.
    run.launch(&advised).wait().says(2, "safetensors");

    let run = Run::new(&[]);
    let model = model_of_width(run.dir.path(), 1 << 14, 1000);
    check(&[&model]).says(0, "`run` will refuse this: the built-in engine needs");
    run.launch(&[&model]).wait().says(2, "only a smaller model");
    run.launch(&[&model, "memory_limit_gib=1e9"]).wait().says(2, "safetensors");
    assert!(!run.folder().0.exists());
}

/// Text that `${now:...}` made differs in its digits alone.
fn without_clock(ours: &mut Value, theirs: &Value) {
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
    match (ours, theirs) {
        (Value::Object(ours), _) => {
            ours.iter_mut().for_each(|(key, value)| without_clock(value, &theirs[key]))
        }
        (Value::Array(ours), _) => ours
            .iter_mut()
            .enumerate()
            .for_each(|(index, value)| without_clock(value, &theirs[index])),
        (Value::String(ours), Value::String(theirs))
            if theirs.contains("20260102") && shape(ours) == shape(theirs) =>
        {
            ours.clone_from(theirs)
        }
        _ => {}
    }
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn check_json_parity_with_hydra_on_rolls_examples() {
    let reference =
        env::var_os("REROLL_REFERENCE").map_or("../shared/reference".into(), PathBuf::from);
    let folder = reference.join("configs");
    let read = |path: PathBuf| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let index = read(folder.join("index.json"));
    assert!(!index["files"].as_array().unwrap().is_empty());
    for entry in index["files"].as_array().unwrap() {
        let path = folder.join(entry["path"].as_str().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_reroll"));
        let output = command
            .args(["check", "--json"])
            .arg(&path)
            .env("WANDB_API_KEY", "PLACEHOLDER")
            .output()
            .unwrap();
        let context = format!("{}: {}", path.display(), String::from_utf8_lossy(&output.stderr));
        let Some(resolved) = entry["resolved"].as_str() else {
            assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{context}");
            continue;
        };
        let (mut ours, theirs) =
            (serde_json::from_slice(&output.stdout).expect(&context), read(folder.join(resolved)));
        without_clock(&mut ours, &theirs);
        // As text, so that the order of keys counts.
        assert_eq!(ours.to_string(), theirs.to_string(), "{context}");
        let is_whole = entry["kind"] != "fragment" && theirs != json!({});
        // The config crate's tests show that these name exactly what is missing.
        let lacks_part = theirs["custom_envs"].is_object() && context.contains("` is not built");
        let expected = if is_whole && !lacks_part { 0 } else { 2 };
        assert_eq!(output.status.code(), Some(expected), "{context}");
    }
}

#[test]
fn a_run_that_stands_for_a_model_is_estimated_like_its_own() {
    let run = Run::finished(&["max_steps=1"]);
    let of_run = reroll(&["check", TINY, &format!("pretrain={}", run.path)]).says(0, "at the peak");
    assert_eq!(of_run.stdout, reroll(&["check", TINY]).ok().stdout);
}
