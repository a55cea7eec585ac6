//! Writing Hugging Face model folders and PEFT adapters, each into a new folder.

use std::fs;
use std::path::Path;

use reroll_engines::Probe;
use reroll_text::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, is_companion_file};
pub use safetensors::Dtype;
use serde_json::{Map, Value, json};

use super::draft::write_by_rename;
use super::files::{EMBEDDING, HEAD, Planned, TensorFiles, WEIGHTS_FILE, is_float, write_planned};
use crate::description::{CONFIG_FILE, read_json};
use crate::{Error, Result, Weights};

pub enum Trained<'a> {
    /// An adapter is merged in.
    Weights(&'a Weights),
    /// A model folder that an outside engine wrote.
    Folder(&'a Path),
}

/// Makes `folder` a Hugging Face model: the one in `source`, with the tensors that were `trained` in
/// place of its own. Without a `dtype`, each tensor has the type that it has in the source.
pub fn export(
    trained: Trained<'_>,
    source: &Path,
    folder: &Path,
    dtype: Option<Dtype>,
) -> Result<()> {
    let original = TensorFiles::open_model(source)?;
    let of_source = original.all();
    let largest = of_source.values().max_by_key(|info| info.data_offsets.1 - info.data_offsets.0);
    let usual =
        dtype.or(largest.map(|info| info.dtype).filter(|it| is_float(*it))).unwrap_or(Dtype::F32);
    let dtype_of = |name: &str| {
        dtype.or(of_source.get(name).map(|it| it.dtype).filter(|it| is_float(*it))).unwrap_or(usual)
    };

    let files;
    let mut tensors: Vec<Planned<'_>> = match trained {
        Trained::Weights(weights) => {
            let plan = weights.base().layout().entries.iter().map(|it| {
                Planned::of_values(&it.name, dtype_of(&it.name), &it.shape, || weights.merged(it))
            });
            plan.collect()
        }
        Trained::Folder(from) => {
            files = TensorFiles::open_model(from)?;
            files
                .all()
                .keys()
                .map(|name| files.copy_of(name, Some(dtype_of(name))))
                .collect::<Result<_>>()?
        }
    };
    // If an engine has renamed tensors, the source's would be stale copies of those.
    let has_same_names =
        tensors.iter().all(|it| of_source.contains_key(&it.name) || it.name == HEAD);
    let is_untrained =
        |name: &&String| has_same_names && tensors.iter().all(|it| it.name != **name);
    for name in Vec::from_iter(of_source.keys().filter(is_untrained)) {
        if name != HEAD {
            tensors.push(original.copy_of(name, dtype)?);
        }
    }
    let path = folder.join(WEIGHTS_FILE);
    // The source's head was a copy of its embedding, so it becomes a copy of the trained one.
    let embedding = tensors.iter().position(|it| it.name == EMBEDDING);
    if let Some(at) = embedding
        .filter(|_| of_source.contains_key(HEAD) && tensors.iter().all(|it| it.name != HEAD))
    {
        let Planned { dtype, ref shape, ref bytes, .. } = tensors[at];
        let (shape, copy) = (shape.clone(), bytes()?);
        tensors.push(Planned {
            name: HEAD.to_owned(),
            dtype,
            shape,
            bytes: Box::new(move || Ok(copy.clone())),
        });
    }
    write_planned(&path, tensors)?;
    let name = match usual {
        Dtype::BF16 => "bfloat16",
        Dtype::F16 => "float16",
        _ => "float32",
    };
    describe_model(source, folder, name)
}

/// Copies the adapter that an outside engine wrote into `from`.
pub fn export_folder(from: &Path, folder: &Path) -> Result<()> {
    copy_files(from, folder, |name| name != Probe::FILE)
}

pub(crate) fn copy_files(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for entry in fs::read_dir(from).map_err(Error::read(from))? {
        let name = entry.map_err(Error::read(from))?.file_name();
        let original = from.join(&name);
        if wanted(&name.to_string_lossy()) && original.is_file() {
            let bytes = fs::read(&original).map_err(Error::read(&original))?;
            write_by_rename(&to.join(name), &[&bytes])?;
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
    if TensorFiles::open_model(folder)?.has_own_head()? {
        config.insert("tie_word_embeddings".into(), false.into());
    }
    // A config may name classes in the model's own Python files.
    let has_code = config.contains_key("auto_map");
    copy_files(source, folder, |name| {
        is_companion_file(name) || has_code && name.ends_with(".py")
    })?;
    // Last, so that an interrupted export does not pass for a model.
    write_json(&folder.join(CONFIG_FILE), &config.into())
}

pub(crate) fn write_json(path: &Path, content: &Value) -> Result<()> {
    write_by_rename(path, &[format!("{content:#}\n").as_bytes()])
}

/// Makes `folder` a PEFT adapter for the model that is named `base`.
pub fn export_adapter(weights: &Weights, base: &str, folder: &Path) -> Result<()> {
    let no_adapter = || Error::Input("the run has no adapter: it has no lora_target".into());
    let adapter = weights.adapter().ok_or_else(no_adapter)?;
    weights.save(&folder.join(ADAPTER_WEIGHTS))?;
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
    write_json(&folder.join(ADAPTER_CONFIG), &config)
}
