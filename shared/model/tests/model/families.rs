//! Each family against transformers, on a random model with all of its features.

use std::{fs, process::Command};

use reroll_model::{Architecture, Backend, Role, Trained, export, model_types};
use serde::Deserialize;
use serde_json::json;

use super::*;

#[derive(Deserialize)]
struct Expected {
    prompt: Vec<u32>,
    response: Vec<u32>,
    log_probs: Vec<f32>,
    values: Vec<f32>,
    /// From whole passes, without a cache: the ids and their log-probs.
    greedy: (Vec<u32>, Vec<f32>),
}

fn transformers(order: &str, folder: &Path) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/model/families.py");
    let output = Command::new("python3").args([script, order]).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn check(name: &str, folder: &Path, backend: Backend) {
    let expected: Vec<Expected> =
        serde_json::from_slice(&fs::read(folder.join("rows.json")).unwrap()).unwrap();
    let rows = Vec::from_iter(
        expected.iter().map(|it| Row { prompt: &it.prompt, response: &it.response }),
    );
    let mut role = device::trained(&model_in(&folder.join("model")).weights);
    let mut active = device::turn(&mut role, backend);
    for (found, expected) in active.score(&rows, 1.0).unwrap().iter().zip(&expected) {
        assert_close(&found.log_probs, &expected.log_probs, 1e-4, name);
    }

    device::add_gradient(&mut active, &rows, (1.0, 0.0));
    let (found, theirs) =
        (active.gradients().unwrap(), model_in(&folder.join("gradients")).weights);
    for ((tensor, found), (_, theirs)) in found.tensors().zip(theirs.tensors().unwrap()) {
        let gap = norm(found.iter().zip(theirs).map(|(a, b)| a - b));
        // A bias on the keys of a layer without a rope has no gradient but for rounding.
        assert!(gap <= 1e-3 * norm(theirs.iter().copied()) + 2e-5, "{name}: {tensor} is {gap} off");
    }

    if backend.device.is_some() {
        let prompts = Vec::from_iter(rows.iter().map(|row| row.prompt));
        let found = device::greedy(&active, &prompts, expected[0].greedy.0.len());
        for ((ids, log_probs), expected) in found.iter().zip(&expected) {
            assert_eq!(*ids, expected.greedy.0, "{name}");
            assert_close(log_probs, &expected.greedy.1, 1e-4, name);
        }
    }
    drop(active);

    let mut critic = Role::frozen(Weights::read_critic(&folder.join("critic")).unwrap());
    for (found, expected) in
        device::turn(&mut critic, backend).values(&rows).unwrap().iter().zip(&expected)
    {
        assert_close(found, &expected.values, 1e-3, name);
    }
}

#[test]
fn every_family_computes_what_transformers_does_and_exports_to_it() {
    let root = tempfile::tempdir().unwrap();
    transformers("make", root.path());
    assert!(model_types().all(|name| root.path().join(name).exists()));
    let usual = Backend { device: None, precision: Precision::F32 };
    let backends = [device::devices(), vec![usual]].concat();
    for entry in fs::read_dir(root.path()).unwrap().map(Result::unwrap) {
        let (name, folder) = (entry.file_name().into_string().unwrap(), entry.path());
        backends.iter().for_each(|&backend| check(&name, &folder, backend));
        let (source, exported) = (folder.join("model"), folder.join("export"));
        export(Trained::Weights(&model_in(&source).weights), &source, &exported, None).unwrap();
    }
    transformers("load", root.path());
}

#[test]
fn weights_that_stay_in_bf16_give_the_same_bits_as_widened_ones() {
    let folder = fixtures().join("qwen2-sharded-bf16");
    let rows = [Row { prompt: &[5, 6, 7], response: &[8, 9, 10] }];
    let both = [model_in(&folder).weights, Weights::read_frozen(&folder).unwrap()];
    for device in device::devices().into_iter().map(|it| it.device).chain([None]) {
        for precision in [Precision::F32, Precision::choose(true)] {
            let [wide, narrow] = both.clone().map(|weights| {
                let mut role = Role::frozen(weights);
                device::turn(&mut role, Backend { device, precision }).score(&rows, 1.0).unwrap()
            });
            assert_eq!(wide, narrow);
        }
    }
}

#[test]
fn the_generated_table_of_families_is_up_to_date() {
    let folder = tempfile::tempdir().unwrap();
    let row = |model_type| {
        let config = json!({
            "model_type": model_type, "vocab_size": 8, "hidden_size": 64, "intermediate_size": 8,
            "num_hidden_layers": 8, "num_attention_heads": 8,
        });
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let beyond = Architecture::read(folder.path()).unwrap().beyond_kernels();
        let backend =
            beyond.map_or("The fused kernels".into(), |why| format!("libtorch, for its {why}"));
        format!("| `{model_type}` | {backend} | libtorch |\n")
    };
    let header = "| `model_type` | On the CPU | On a GPU |\n|---|---|---|\n";
    let table = header.to_owned() + &String::from_iter(model_types().map(row));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/models.md");
    let page = fs::read_to_string(path).unwrap();
    let start = page.find(header).unwrap();
    let end = start + page[start..].find("\n\n").unwrap() + 1;
    if std::env::var_os("REROLL_UPDATE_DOCS").is_some() {
        return fs::write(path, [&page[..start], &table, &page[end..]].concat()).unwrap();
    }
    assert_eq!(page[start..end], table, "run `REROLL_UPDATE_DOCS=1 ops/test generated`");
}
