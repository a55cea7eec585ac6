//! Writing Hugging Face model folders and PEFT adapters, each into a new folder.

use std::fs;
use std::path::Path;

use reroll_engines::Probe;
use reroll_text::COMPANION_FILES;
use serde_json::{Map, Value, json};

use crate::description::{CONFIG_FILE, read_json};
use crate::weights::files::{WEIGHTS_FILE, write_by_rename};
use crate::{Durability, Error, Result, Weights};

const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const ADAPTER_FILE: &str = "adapter_model.safetensors";

/// Makes `folder` a Hugging Face model: `weights` in f32, with the config, tokenizer, template and
/// generation settings of the model in `source` that they were trained from. An adapter is merged in.
pub fn export(weights: &Weights, source: &Path, folder: &Path) -> Result<()> {
    weights.merged()?.save(&folder.join(WEIGHTS_FILE), Durability::Synced)?;
    describe_model(source, folder, "float32")
}

/// Copies what an outside engine wrote into `from`, a model or else an adapter, to `folder`.
pub fn export_folder(from: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::write(folder))?;
    for entry in fs::read_dir(from).map_err(Error::read(from))? {
        let name = entry.map_err(Error::read(from))?.file_name();
        if name != Probe::FILE {
            fs::copy(from.join(&name), folder.join(&name)).map_err(Error::write(folder))?;
        }
    }
    Ok(())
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
