//! Writing Hugging Face model folders and PEFT adapters.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use reroll_engines::Probe;
use serde_json::{Map, Value, json};

use crate::files::{CONFIG_FILE, INDEX_FILE, WEIGHTS_FILE, read_json, write_by_rename};
use crate::{Durability, Error, Result, Weights};

const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const ADAPTER_FILE: &str = "adapter_model.safetensors";

/// What transformers reads beside the config and the weights.
const COMPANION_FILES: [&str; 10] = [
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
];

/// Makes `folder` a Hugging Face model: `weights` in f32, with the config, tokenizer, template and
/// generation settings of the model in `source` that they were trained from. An adapter is merged in.
pub fn export(weights: &Weights, source: &Path, folder: &Path) -> Result<()> {
    check_target(source, folder, false)?;
    weights.merged()?.save(&folder.join(WEIGHTS_FILE), Durability::Synced)?;
    remove_shards(folder)?;
    describe_model(source, folder, "float32")
}

/// Copies what an outside engine wrote into `from`, a model or else an adapter, to `folder`.
pub fn export_folder(from: &Path, source: &Path, folder: &Path) -> Result<()> {
    let is_adapter = from.join(ADAPTER_CONFIG_FILE).exists();
    check_target(source, folder, is_adapter)?;
    if is_same_folder(from, folder) {
        return Err(Error::invalid(folder, "holds the run's own copy; export to another folder"));
    }
    let last = if is_adapter { ADAPTER_CONFIG_FILE } else { CONFIG_FILE };
    let names = file_names(from)?.into_iter().filter(|it| it != last && it != Probe::FILE);
    fs::create_dir_all(folder).map_err(Error::write(folder))?;
    if !is_adapter {
        // transformers would prefer an earlier export's single file to these shards.
        let _ = fs::remove_file(folder.join(WEIGHTS_FILE));
        remove_shards(folder)?;
    }
    for name in names.chain([last.into()]) {
        fs::copy(from.join(&name), folder.join(&name)).map_err(Error::write(folder))?;
    }
    Ok(())
}

/// Servers would load an earlier export's shards in place of the new weights, or on top of them.
fn remove_shards(folder: &Path) -> Result<()> {
    let is_shard = |name: &str| {
        name.starts_with("model-") && name.contains("-of-") && name.ends_with(".safetensors")
    };
    for name in file_names(folder)? {
        if name == INDEX_FILE || name.to_str().is_some_and(is_shard) {
            fs::remove_file(folder.join(name)).map_err(Error::write(folder))?;
        }
    }
    Ok(())
}

fn file_names(folder: &Path) -> Result<Vec<OsString>> {
    let entries = fs::read_dir(folder).map_err(Error::read(folder))?;
    entries.map(|entry| Ok(entry.map_err(Error::read(folder))?.file_name())).collect()
}

fn is_same_folder(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn check_target(source: &Path, folder: &Path, is_adapter: bool) -> Result<()> {
    if is_same_folder(source, folder) {
        return Err(Error::invalid(folder, "holds the initial model; export to another folder"));
    }
    refuse_mixing(folder, if is_adapter { CONFIG_FILE } else { ADAPTER_CONFIG_FILE })
}

/// Gives the weights in `folder`, which are of this `dtype`, all the other files of `source`.
pub fn describe_model(source: &Path, folder: &Path, dtype: &str) -> Result<()> {
    let mut config: Map<String, Value> = read_json(&source.join(CONFIG_FILE))?;
    // transformers 5 reads the first key, and earlier versions the second.
    for key in ["dtype", "torch_dtype"] {
        config.insert(key.into(), dtype.into());
    }
    for name in COMPANION_FILES {
        let original = source.join(name);
        if original.exists() {
            let bytes = fs::read(&original).map_err(Error::read(&original))?;
            write_by_rename(&folder.join(name), &[&bytes], Durability::Synced)?;
        }
    }
    // Last, so that an interrupted export does not pass for a model.
    let text = format!("{:#}\n", Value::Object(config));
    write_by_rename(&folder.join(CONFIG_FILE), &[text.as_bytes()], Durability::Synced)
}

/// Makes `folder` a PEFT adapter for the model that is named `base`.
pub fn export_adapter(weights: &Weights, base: &str, folder: &Path) -> Result<()> {
    let no_adapter = || Error::Input("the run has no adapter: it has no lora_target".into());
    let adapter = weights.adapter().ok_or_else(no_adapter)?;
    refuse_mixing(folder, CONFIG_FILE)?;
    weights.save(&folder.join(ADAPTER_FILE), Durability::Synced)?;
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": adapter.lora.rank,
        "lora_alpha": adapter.lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": Vec::from_iter(adapter.all_parts().map(|part| &part.module)),
    });
    let text = format!("{config:#}\n");
    write_by_rename(&folder.join(ADAPTER_CONFIG_FILE), &[text.as_bytes()], Durability::Synced)
}

/// transformers would apply an adapter to the merged model beside it.
fn refuse_mixing(folder: &Path, other_kind: &str) -> Result<()> {
    match folder.join(other_kind).exists() {
        true => Err(Error::invalid(
            folder,
            format!("has the file {other_kind}; a model and an adapter each need their own folder"),
        )),
        false => Ok(()),
    }
}
