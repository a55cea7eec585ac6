//! Comparisons with values that ROLL computed, for the stages before and after the network.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::rows::lay_out;
use crate::{Row, Softmax};

fn cases(function: &str) -> Vec<Value> {
    let shipped = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let folder = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let path = folder.join(format!("algorithms/{function}.json"));
    let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let cases: Vec<Value> = read(&serde_json::from_slice::<Value>(&bytes).unwrap()["cases"]);
    assert!(!cases.is_empty(), "{} has no cases", path.display());
    cases
}

fn read<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

/// Compares one row of an output, as corrected if it holds a defect of ROLL's.
#[track_caller]
fn expect(case: &Value, output: &str, row: usize, got: &[f32]) {
    fn flatten(value: &Value) -> Vec<f32> {
        match value {
            Value::Array(items) => items.iter().flat_map(flatten).collect(),
            number => vec![read(number)],
        }
    }
    let want = flatten(&case.get("corrected").unwrap_or(&case["outputs"])[output][row]);
    let is_close = |(got, want): (&f32, &f32)| (got - want).abs() <= 1e-5 + 1e-4 * want.abs();
    assert!(
        got.len() == want.len() && got.iter().zip(&want).all(is_close),
        "{}: {output}[{row}] is {got:?}, not {want:?}",
        case["name"]
    );
}

#[test]
fn parity_log_probs() {
    for case in cases("log_probs") {
        let logits: Vec<Vec<Vec<f32>>> = read(&case["inputs"]["logits"]);
        let [ids, mask]: [Vec<Vec<u32>>; 2] =
            ["input_ids", "mask"].map(|name| read(&case["inputs"][name]));
        for (row, logits) in logits.iter().enumerate() {
            let (mut log_probs, mut entropies) =
                (vec![0.0; mask[row].len()], vec![0.0; mask[row].len()]);
            let zeros = vec![vec![0.0; logits[0].len()]; logits.len()];
            let (mut of_log_probs, mut of_entropy) = (zeros.clone(), zeros);
            for at in (0..mask[row].len()).filter(|&at| mask[row][at] == 1) {
                let (logits, token) = (&logits[at], ids[row][at + 1]);
                let softmax = Softmax::new(logits, 1.0);
                log_probs[at] = softmax.log_prob(logits[token as usize]);
                entropies[at] = softmax.entropy();
                let gradient = |log_prob, entropy| {
                    let mut gradient = logits.clone();
                    softmax.backward(&mut gradient, &[(token, log_prob)], entropy);
                    gradient
                };
                (of_log_probs[at], of_entropy[at]) = (gradient(1.0, 0.0), gradient(0.0, 1.0));
            }
            expect(&case, "log_probs", row, &log_probs);
            expect(&case, "entropy", row, &entropies);
            expect(&case, "grad_logits_of_log_probs", row, &of_log_probs.concat());
            expect(&case, "grad_logits_of_entropy", row, &of_entropy.concat());
        }
    }
}

/// ROLL's padded rows are read back from the tree of tokens that the network runs.
#[test]
fn parity_layout() {
    for case in cases("layout") {
        let [prompts, responses]: [Vec<Vec<u32>>; 2] =
            ["prompts", "responses"].map(|name| read(&case["inputs"][name]));
        let sampled: Vec<Vec<f32>> = read(&case["inputs"]["response_log_probs"]);
        let width: usize = read(&case["params"]["sequence_length"]);
        let rows =
            prompts.iter().zip(&responses).map(|(prompt, response)| Row { prompt, response });
        let (pack, sites) = lay_out(&rows.collect::<Vec<_>>());
        let attended = |site: usize| {
            let segment = pack.segments.iter().find(|segment| segment.rows.contains(&site));
            segment.unwrap().path[..=pack.positions[site]].iter().map(|&at| pack.tokens[at])
        };
        for (row, sampled) in sampled.iter().enumerate() {
            let (mut mask, mut aligned) = (vec![0.0; width - 1], vec![0.0; width - 1]);
            let mut ids = Vec::new();
            for (site, targets) in &sites {
                for target in targets.iter().filter(|target| target.response == row) {
                    mask[pack.positions[*site]] = 1.0;
                    aligned[pack.positions[*site]] = sampled[target.index];
                    ids = attended(*site).chain([target.token]).collect();
                }
            }
            let want = &case.get("corrected").unwrap_or(&case["outputs"])["input_ids"][row];
            assert_eq!(ids, read::<Vec<u32>>(want), "{}: row {row}", case["name"]);
            let attention: Vec<f32> =
                (0..width).map(|at| u8::from(at < ids.len()).into()).collect();
            expect(&case, "attention_mask", row, &attention);
            expect(&case, "mask", row, &mask);
            expect(&case, "infer_log_probs", row, &aligned);
        }
    }
}
