//! Makes an exported folder chat as the model did in training.

use std::fs;
use std::path::Path;

use reroll_config::Config;
use reroll_protocol::{Failure, Inputs};
use serde_json::Value;

use crate::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, OPTIONAL, TOKENIZER, TOKENIZER_CONFIG, read_json,
};
use crate::{Error, PolicyText, Result};

/// Settings with which `generate` changes the logits, and which no run samples with.
const UNTRAINED_SETTINGS: [&str; 7] = [
    "no_repeat_ngram_size",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "sequence_bias",
    "min_length",
    "min_new_tokens",
];

/// Gives `folder` the run's tokenizer, the template that it trained with, and its end tokens.
pub fn export_text(
    config: &Config,
    inputs: &Inputs,
    folder: &Path,
) -> std::result::Result<(), Failure> {
    let (text, source) = (PolicyText::load(config, inputs, 0)?, &inputs.model.folder);
    let write = |name: &str, content: &[u8]| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, content))
            .map_err(|error| Error::disk(&path, error))
    };
    for name in OPTIONAL.into_iter().chain([TOKENIZER]).filter(|it| !folder.join(it).exists()) {
        fs::read(source.join(name)).map_or(Ok(()), |bytes| write(name, &bytes))?;
    }
    let edit = |name: &str, change: &dyn Fn(&mut serde_json::Map<String, Value>)| -> Result<()> {
        let before = read_json(&folder.join(name))?.as_object().cloned().unwrap_or_default();
        let mut settings = before.clone();
        change(&mut settings);
        if settings == before {
            Ok(())
        } else {
            write(name, format!("{:#}\n", Value::from(settings)).as_bytes())
        }
    };

    let name = config.default_template();
    let is_raw = name == "empty" && config.plan().records().is_some();
    let template = text.template(name).ok().filter(|_| !is_raw);
    if let Some(jinja) = template.and_then(|it| it.source_for_export(&text.tokenizer)) {
        write(CHAT_TEMPLATE, jinja.as_bytes())?;
        edit(TOKENIZER_CONFIG, &|settings| drop(settings.shift_remove("chat_template")))?;
        // A processor would prefer this one.
        let _ = fs::remove_file(folder.join("chat_template.json"));
    }

    let (end_ids, model) = (text.tokenizer.eos_ids(), read_json(&source.join(CONFIG))?);
    let penalty =
        config.plan().reinforcement().map_or(1.0, |_| config.sampling().repetition_penalty);
    Ok(edit(GENERATION_CONFIG, &|settings| {
        // Without this file, transformers takes these from the model's config.
        if settings.is_empty() {
            let stated =
                ["bos_token_id", "pad_token_id"].into_iter().filter(|key| !model[*key].is_null());
            settings.extend(stated.map(|key| (key.into(), model[key].clone())));
        }
        if !end_ids.is_empty()
            && !matches!((end_ids, settings.get("eos_token_id")), ([only], Some(id)) if id == only)
        {
            settings.insert("eos_token_id".into(), end_ids.into());
        }
        settings.retain(|key, _| {
            key != "repetition_penalty" && !UNTRAINED_SETTINGS.contains(&key.as_str())
        });
        settings.extend((penalty != 1.0).then(|| ("repetition_penalty".into(), penalty.into())));
    })?)
}
