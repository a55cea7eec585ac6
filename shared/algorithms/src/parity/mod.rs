//! Comparisons with values that ROLL computed. Its arrays are padded, and ours are ragged.

mod advantages;
mod episodes;
mod losses;
mod offline;

use reroll_config::Config;
use reroll_protocol::Metrics;
use serde_json::{Value, json};
use std::path::PathBuf;

struct Case {
    name: String,
    params: Value,
    inputs: Value,
    /// The result with ROLL's defect corrected, where there is one. Null where ROLL raised.
    want: Value,
    /// Names a defect that `want` still has.
    uncorrected: Option<String>,
}

/// Which columns of each row are response tokens.
struct Mask(Vec<Vec<bool>>);

fn cases(function: &str) -> Vec<Case> {
    cases_in("algorithms", function)
}

fn cases_in(subject: &str, function: &str) -> Vec<Case> {
    let shipped = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let folder = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let path = folder.join(format!("{subject}/{function}.json"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    let file: Value = serde_json::from_str(&text).unwrap();
    let case = |case: &Value| Case {
        name: format!("{function}: {}", case["name"].as_str().unwrap()),
        params: case["params"].clone(),
        inputs: case["inputs"].clone(),
        want: match (subject, &case["outputs"], case.get("corrected")) {
            // These corrections hold only the outputs that change.
            ("agentic" | "offline", Value::Object(outputs), Some(Value::Object(corrected))) => {
                outputs.clone().into_iter().chain(corrected.clone()).collect()
            }
            (_, outputs, corrected) => corrected.unwrap_or(outputs).clone(),
        },
        uncorrected: case["note"]
            .as_str()
            .filter(|_| case.get("corrected").is_none())
            .map(String::from),
    };
    let cases: Vec<Case> = list(&file["cases"]).map(case).collect();
    assert!(!cases.is_empty(), "{} has no cases", path.display());
    cases
}

fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list")).iter()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().expect("a number").parse().unwrap())
}

fn numbers(value: &Value) -> Vec<f64> {
    list(value).map(number).collect()
}

impl Case {
    fn config(&self) -> Config {
        let mut config: Config = serde_json::from_value(self.params.clone())
            .unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let mask = self.inputs.get("mask").unwrap_or(&self.inputs["final_mask"]);
        let length = mask[0].as_array().map_or(1, Vec::len) + 1;
        config.sequence_length = Some(length);
        config.prompt_length =
            length - self.params["max_new_tokens"].as_u64().unwrap_or(1) as usize;
        config
    }

    fn mask(&self, name: &str) -> Mask {
        Mask::new(&self.inputs[name])
    }

    /// The input of that name, if the case has it, without its padding.
    fn ragged(&self, name: &str, mask: &Mask) -> Option<Vec<Vec<f32>>> {
        self.inputs.get(name).map(|padded| mask.select(padded))
    }

    #[track_caller]
    fn check(&self, what: &str, got: Value, want: &Value) {
        if let Value::Array(got) = got {
            assert_eq!(got.len(), list(want).count(), "{}: the length of {what}", self.name);
            for (index, (got, want)) in got.into_iter().zip(list(want)).enumerate() {
                self.check(&format!("{what}[{index}]"), got, want);
            }
            return;
        }
        let want = number(want);
        let is_close = |got: f64| (got - want).abs() <= 1e-5 + 1e-4 * want.abs();
        assert!(got.as_f64().is_some_and(is_close), "{}: {what} is {got}, not {want}", self.name);
    }

    #[track_caller]
    fn expect(&self, output: &str, got: impl Into<Value>) {
        self.check(output, got.into(), &self.want[output]);
    }

    #[track_caller]
    fn expect_metrics(&self, got: &Metrics) {
        for (name, want) in self.want["metrics"].as_object().unwrap() {
            self.check(name, json!(got.get(name.trim_end_matches("@sum"))), want);
        }
    }
}

impl Mask {
    fn new(padded: &Value) -> Self {
        Self(list(padded).map(|row| list(row).map(|bit| number(bit) != 0.0).collect()).collect())
    }

    fn lengths(&self) -> Vec<usize> {
        self.0.iter().map(|row| row.iter().filter(|&&bit| bit).count()).collect()
    }

    /// The lengths of each row's unbroken runs.
    fn segments(&self) -> Vec<Vec<usize>> {
        let runs =
            |bits: &Vec<bool>| bits.split(|bit| !bit).map(<[_]>::len).filter(|n| *n > 0).collect();
        self.0.iter().map(runs).collect()
    }

    fn select(&self, padded: &Value) -> Vec<Vec<f32>> {
        let row = |(mask, row): (&Vec<bool>, &Value)| {
            list(row).zip(mask).filter(|(_, bit)| **bit).map(|(x, _)| number(x) as f32).collect()
        };
        self.0.iter().zip(list(padded)).map(row).collect()
    }

    /// With 0 outside the mask.
    fn pad(&self, ragged: impl IntoIterator<Item = Vec<f32>>) -> Vec<Vec<f32>> {
        let row = |(mask, row): (&Vec<bool>, Vec<f32>)| {
            let mut row = row.into_iter();
            mask.iter().map(|&bit| if bit { row.next().unwrap() } else { 0.0 }).collect()
        };
        self.0.iter().zip(ragged).map(row).collect()
    }
}
