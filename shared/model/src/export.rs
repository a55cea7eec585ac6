use std::fs;
use std::path::Path;

use serde_json::{Map, Value};

use crate::files::{CONFIG_FILE, WEIGHTS_FILE, read_json, write_by_rename};
use crate::{Durability, Error, Result, Weights};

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
/// generation settings of the model in `source` that they were trained from.
pub fn export(weights: &Weights, source: &Path, folder: &Path) -> Result<()> {
    if folder.canonicalize().is_ok_and(|f| source.canonicalize().is_ok_and(|s| s == f)) {
        return Err(Error::invalid(folder, "holds the initial model; export to another folder"));
    }
    let mut config: Map<String, Value> = read_json(&source.join(CONFIG_FILE))?;
    // transformers 5 reads the first key, and earlier versions the second.
    for key in ["dtype", "torch_dtype"] {
        config.insert(key.into(), "float32".into());
    }
    weights.save(&folder.join(WEIGHTS_FILE), Durability::Synced)?;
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
