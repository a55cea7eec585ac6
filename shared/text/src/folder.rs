//! The files of a Hugging Face model folder that matter.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Error, Result};

/// Whether transformers reads a file of this name beside the config and the weights: for the
/// tokenizer, a processor or generation.
pub fn is_companion_file(name: &str) -> bool {
    const OF_TOKENIZERS: [&str; 8] = [
        "added_tokens.json",
        "merges.txt",
        "sentencepiece.bpe.model",
        "spiece.model",
        "tekken.json",
        "tokenizer.model",
        "vocab.json",
        "vocab.txt",
    ];
    [&OF_TOKENIZERS[..], &OPTIONAL, &PROCESSOR_FILES, &[TOKENIZER]].concat().contains(&name)
        || name.ends_with("processor_config.json")
        || name.ends_with(".tiktoken")
}

pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
/// Only a model that also takes images or sound has these.
pub(crate) const PROCESSOR_FILES: [&str; 4] = [
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
];
pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
/// A BERT may have only this. transformers reads it, so such a model can still be a reward model.
pub(crate) const WORD_LIST: &str = "vocab.txt";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
pub(crate) const OPTIONAL: [&str; 5] =
    [GENERATION_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE, TOOL_TEMPLATE];

/// The model's `max_position_embeddings`, if it states one. GPT-2 has another name for it.
pub fn context_length(folder: &Path) -> Result<Option<u64>> {
    let config = read_json(&folder.join(CONFIG))?;
    Ok(config["max_position_embeddings"].as_u64().or(config["n_positions"].as_u64()))
}

/// Whether its config says so, under the name of transformers 5 or of earlier versions.
pub fn is_stored_in_bf16(folder: &Path) -> Result<bool> {
    let config = read_json(&folder.join(CONFIG))?;
    Ok([&config["dtype"], &config["torch_dtype"]].contains(&&"bfloat16".into()))
}

/// The transformers class that the model was saved from, if its config says.
pub fn class_name(folder: &Path) -> Result<Option<String>> {
    Ok(read_json(&folder.join(CONFIG))?["architectures"][0].as_str().map(str::to_owned))
}

/// The `pad_token_id` of the model's config.
pub fn padding_id(folder: &Path) -> Result<Option<u32>> {
    Ok(read_json(&folder.join(CONFIG))?["pad_token_id"].as_u64().and_then(|id| id.try_into().ok()))
}

/// The rows of the model's output head.
pub fn vocab_size(folder: &Path) -> Result<usize> {
    let path = folder.join(CONFIG);
    let config = read_json(&path)?;
    let size = config["vocab_size"].as_u64().or(config["text_config"]["vocab_size"].as_u64());
    size.map(|size| size as usize).ok_or_else(|| Error::bad_file(&path, "it has no vocab_size"))
}

/// The names of the weight files and their index, all of which are present.
pub(crate) fn weight_files(folder: &Path) -> Result<Vec<String>> {
    if folder.join(WEIGHTS).is_file() {
        return Ok(vec![WEIGHTS.to_owned()]);
    }
    if !folder.join(WEIGHTS_INDEX).is_file() {
        return Err(Error::bad_file(
            folder,
            format!("no weights: it has neither {WEIGHTS} nor {WEIGHTS_INDEX}"),
        ));
    }
    let mut files = shard_names(folder)?;
    if let Some(missing) = files.iter().find(|shard| !folder.join(shard).is_file()) {
        return Err(Error::bad_file(
            folder,
            format!("{missing} is missing, although {WEIGHTS_INDEX} lists it"),
        ));
    }
    files.push(WEIGHTS_INDEX.to_owned());
    Ok(files)
}

pub(crate) fn shard_names(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(WEIGHTS_INDEX);
    let index = read_json(&path)?;
    let Some(map) = index["weight_map"].as_object().filter(|map| !map.is_empty()) else {
        return Err(Error::bad_file(&path, "it has no weight_map"));
    };
    let mut names = BTreeSet::new();
    for shard in map.values() {
        match shard.as_str().filter(|name| is_plain_name(name)) {
            Some(name) => names.insert(name.to_owned()),
            None => {
                return Err(Error::bad_file(
                    &path,
                    format!("{shard} is not the name of a file beside it"),
                ));
            }
        };
    }
    Ok(names.into_iter().collect())
}

/// Whether `name` is safe as one component of both a path and a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}

pub(crate) fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    }
}

/// The text of a file without its byte order mark, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::bad_file(path, error)),
    }
}

/// A missing file reads as null, so every key of it is absent.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    read_text(path)?.map_or(Ok(Value::Null), |text| {
        serde_json::from_str(&text).map_err(|error| Error::bad_file(path, error))
    })
}
