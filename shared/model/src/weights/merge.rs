//! Folds someone's PEFT adapter into its base, whatever the architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reroll_text::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, is_companion_file};
use serde_json::Value;

use super::export::{copy_files, write_json};
use super::files::{EMBEDDING, HEAD, Planned, TensorFiles, WEIGHTS_FILE, is_float, write_planned};
use crate::description::{CONFIG_FILE, read_json};
use crate::{Error, Result};

/// How a tensor's name begins once transformers has loaded it, and how it may begin in the files:
/// those of GPT-2 and other bare models, of Qwen3.5, and of Gemma 3 with its vision tower.
const STORED_PREFIXES: [(&str, &str); 4] = [
    ("transformer.", ""),
    ("model.", ""),
    ("model.", "model.language_model."),
    ("model.language_model.", "language_model.model."),
];

/// What an adapter does to one tensor of its base.
#[derive(Default)]
struct Change {
    /// The names of its two factors in the adapter.
    down: Option<String>,
    up: Option<String>,
    /// The adapter's tensor that takes its place.
    whole: Option<String>,
    /// The base stores it as inputs by outputs.
    is_transposed: bool,
}

/// Writes into `folder` what PEFT's `merge_and_unload` makes of the two, in the base's precision.
pub fn merge_adapter(adapter: &Path, base: &Path, folder: &Path) -> Result<()> {
    let path = adapter.join(ADAPTER_CONFIG);
    let (settings, mut config) =
        (read_json::<Value>(&path)?, read_json::<Value>(&base.join(CONFIG_FILE))?);
    let unsupported = |what: String| Error::Unsupported {
        path: path.clone(),
        feature: format!("an adapter with {what} (merge it with PEFT first)"),
    };
    let is_set = |key: &&str| match &settings[*key] {
        Value::Object(entries) => !entries.is_empty(),
        other => !other.is_null() && *other != false,
    };
    // These ways of starting change the base itself.
    let start = settings["init_lora_weights"]
        .as_str()
        .filter(|it| !["gaussian", "eva", "orthogonal"].contains(it));
    let others = [
        "use_dora",
        "alpha_pattern",
        "layer_replication",
        "target_parameters",
        "trainable_token_indices",
        "alora_invocation_tokens",
    ];
    let mut refused = others.into_iter().filter(is_set).chain(start.map(|_| "init_lora_weights"));
    if let Some(key) = refused.next().or((settings["peft_type"] != "LORA").then_some("peft_type")) {
        return Err(unsupported(format!("`{key}`: {}", settings[key])));
    }

    let (own, original) =
        (TensorFiles::open(&adapter.join(ADAPTER_WEIGHTS))?, TensorFiles::open_model(base)?);
    let changes =
        changes(own.all().into_keys(), settings["fan_in_fan_out"] == true).map_err(unsupported)?;
    let of_base = original.all();
    let as_stored = |name: String| {
        let renamed = STORED_PREFIXES
            .iter()
            .filter_map(|(loaded, stored)| Some(format!("{stored}{}", name.strip_prefix(loaded)?)));
        [name.clone()]
            .into_iter()
            .chain(renamed)
            .find(|it| of_base.contains_key(it))
            .unwrap_or(name.clone())
    };
    let changes = BTreeMap::from_iter(changes.into_iter().map(|(name, it)| (as_stored(name), it)));
    // An adapter changes a tied head and the embedding apart from each other.
    let unties = !of_base.contains_key(HEAD)
        && of_base.contains_key(EMBEDDING)
        && [HEAD, EMBEDDING].iter().any(|it| changes.contains_key(*it));
    let names =
        of_base.keys().chain(changes.keys()).map(String::as_str).chain(unties.then_some(HEAD));
    let (unchanged, mut tensors) = (Change::default(), Vec::new());
    for name in BTreeSet::from_iter(names) {
        let (change, from) = (
            changes.get(name).unwrap_or(&unchanged),
            if unties && name == HEAD { EMBEDDING } else { name },
        );
        let (files, from) =
            change.whole.as_deref().map_or((&original, from), |whole| (&own, whole));
        let misfit = || {
            Error::invalid(
                &path,
                format!("the adapter does not fit the tensor {name} of {}", base.display()),
            )
        };
        // An adapter that was trained with added tokens brings longer embeddings.
        let has_token_rows = [HEAD, EMBEDDING].contains(&name);
        let fits = |it: &&[usize]| {
            has_token_rows || of_base.get(name).is_none_or(|info| info.shape == *it)
        };
        let shape = files.shape(from).filter(fits).ok_or_else(misfit)?;
        if name == EMBEDDING && config["vocab_size"].is_number() {
            config["vocab_size"] = shape.first().copied().into();
        }
        let mut tensor = Planned {
            name: name.to_owned(),
            ..files.copy_of(from, of_base.get(name).map(|it| it.dtype))?
        };
        if change.down.is_some() || change.up.is_some() {
            let [down, up] = [&change.down, &change.up].map(|it| it.as_deref().unwrap_or_default());
            let (Some(&[rank, inputs]), Some(&[outputs, inner])) = (own.shape(down), own.shape(up))
            else {
                return Err(misfit());
            };
            let wanted = if change.is_transposed { [inputs, outputs] } else { [outputs, inputs] };
            if inner != rank || rank == 0 || shape != wanted || !is_float(tensor.dtype) {
                return Err(misfit());
            }
            let divisor =
                if settings["use_rslora"] == true { (rank as f64).sqrt() } else { rank as f64 };
            let (scale, own) =
                ((settings["lora_alpha"].as_f64().unwrap_or(8.0) / divisor) as f32, &own);
            tensor = Planned::of_values(name, tensor.dtype, shape, move || {
                let mut values = files.values(from)?;
                add_product(
                    &mut values,
                    (&own.values(up)?, &own.values(down)?),
                    rank,
                    scale,
                    change.is_transposed,
                );
                Ok(values)
            });
        }
        tensors.push(tensor);
    }
    write_planned(&folder.join(WEIGHTS_FILE), tensors)?;

    // A tokenizer that was saved with the adapter is the one that it was trained with.
    let has_template =
        ["chat_template.jinja", "tokenizer_config.json"].iter().any(|it| adapter.join(it).exists());
    copy_files(base, folder, |name| {
        let is_code = config.get("auto_map").is_some() && name.ends_with(".py");
        is_code || is_companion_file(name) && !(has_template && name.starts_with("chat_template"))
    })?;
    copy_files(adapter, folder, is_companion_file)?;
    if let Some(class) =
        config["architectures"][0].as_str().filter(|_| settings["task_type"] == "SEQ_CLS")
    {
        config["architectures"] =
            [class.replace("ForCausalLM", "ForSequenceClassification")].into();
    }
    write_json(&folder.join(CONFIG_FILE), &config)
}

/// By the name of the base's tensor. The error describes a tensor that is not LoRA's.
fn changes(
    names: impl Iterator<Item = String>,
    is_transposed: bool,
) -> std::result::Result<BTreeMap<String, Change>, String> {
    let mut changes = BTreeMap::<String, Change>::new();
    for name in names {
        let inner = name.trim_start_matches("base_model.model.");
        let Some((module, factor)) = inner.split_once(".lora_") else {
            changes.entry(inner.replace(".base_layer", "")).or_default().whole = Some(name.clone());
            continue;
        };
        let change = changes.entry(format!("{module}.weight")).or_default();
        change.is_transposed = is_transposed || factor.starts_with("embedding");
        match factor {
            "A.weight" | "embedding_A" => change.down = Some(name.clone()),
            "B.weight" | "embedding_B" => change.up = Some(name.clone()),
            _ => return Err(format!("the tensor {name}")),
        }
    }
    Ok(changes)
}

/// Adds scale · `up` · `down`. The order of the sums is fixed, so every machine gets the same bits.
fn add_product(
    values: &mut [f32],
    (up, down): (&[f32], &[f32]),
    rank: usize,
    scale: f32,
    is_transposed: bool,
) {
    let (outputs, inputs) = (up.len() / rank, down.len() / rank);
    for (output, factors) in up.chunks(rank).enumerate() {
        let mut row = vec![0.0; inputs];
        for (factor, terms) in factors.iter().zip(down.chunks(inputs.max(1))) {
            row.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
        for (input, sum) in row.into_iter().enumerate() {
            values
                [if is_transposed { input * outputs + output } else { output * inputs + input }] +=
                scale * sum;
        }
    }
}
