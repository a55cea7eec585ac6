//! A model's tokenizer, with what the other files in its folder say about it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use reroll_protocol::{Failure, ModelSource};
use serde_json::Value;

use crate::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, OPTIONAL, SPECIAL_TOKENS, TOKENIZER,
    TOKENIZER_CONFIG, read_json, read_text,
};
use crate::{Error, Result};

/// The tokens that transformers offers to a chat template by name.
const NAMED_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What the tokenizer puts in front of any text.
    begin_ids: Vec<u32>,
    eos_ids: Vec<u32>,
    /// See [`Tokenizer::giving_up_after`].
    tokens_max: Option<usize>,
    pub(crate) folder: PathBuf,
    pub(crate) named_tokens: BTreeMap<&'static str, String>,
    pub(crate) own_template: Option<String>,
}

impl Tokenizer {
    /// Loads the tokenizer of a Hugging Face model folder.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(TOKENIZER);
        let bad = |error| Error::bad_file(&path, error);
        let text =
            read_text(&path)?.ok_or_else(|| Error::bad_file(folder, "it has no tokenizer.json"))?;
        let mut inner: tokenizers::Tokenizer = text.parse().map_err(bad)?;
        // These are left over from whichever call came last before the file was saved.
        inner.with_padding(None).with_truncation(None).map_err(bad)?;

        let probe = inner.encode("0", true).map_err(bad)?;
        let added = probe.get_ids().iter().zip(probe.get_special_tokens_mask());
        let begin_ids = added.take_while(|(_, added)| **added == 1).map(|(id, _)| *id).collect();

        let settings = read_json(&folder.join(TOKENIZER_CONFIG))?;
        let older_settings = read_json(&folder.join(SPECIAL_TOKENS))?;
        let named_tokens: BTreeMap<_, _> = NAMED_TOKENS
            .into_iter()
            .filter_map(|name| {
                Some((
                    name,
                    token_text(&settings[name]).or_else(|| token_text(&older_settings[name]))?,
                ))
            })
            .collect();

        let mut eos_ids = listed_eos_ids(&folder.join(CONFIG))?;
        eos_ids.extend(listed_eos_ids(&folder.join(GENERATION_CONFIG))?);
        eos_ids.extend(named_tokens.get("eos_token").and_then(|token| inner.token_to_id(token)));
        eos_ids.sort_unstable();
        eos_ids.dedup();

        let own_template = read_text(&folder.join(CHAT_TEMPLATE))?
            .or_else(|| default_template(&settings["chat_template"]));
        Ok(Self {
            inner,
            begin_ids,
            eos_ids,
            tokens_max: None,
            folder: folder.to_owned(),
            named_tokens,
            own_template,
        })
    }

    /// Loads a run's tokenizer, refusing files that have changed since the run started.
    pub fn load_verified(model: &ModelSource) -> std::result::Result<Self, Failure> {
        model.verify(|name| !name.ends_with(".safetensors"))?;
        let unlogged =
            |name: &&str| !model.files.contains_key(*name) && model.folder.join(name).exists();
        if let Some(name) = OPTIONAL.into_iter().find(unlogged) {
            let path = model.folder.join(name);
            return Err(Failure::invalid(format!(
                "{} has appeared since the run started",
                path.display()
            )));
        }
        Ok(Self::load(&model.folder)?)
    }

    /// Every id that ends a response, in ascending order.
    pub fn eos_ids(&self) -> &[u32] {
        &self.eos_ids
    }

    /// Of a text with more than `tokens_max` tokens, it then gives only a beginning that has more
    /// too. Tokenizing takes some hundred times a text's size in memory.
    pub fn giving_up_after(self, tokens_max: usize) -> Self {
        Self { tokens_max: Some(tokens_max), ..self }
    }

    /// The ids of `text`, with nothing added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        /// A cut may split a word into this many more tokens than the whole word has.
        const CUT_TOKENS: usize = 64;
        let enough = self.tokens_max.map_or(usize::MAX, |tokens| tokens.saturating_add(CUT_TOKENS));
        let mut bytes = enough.saturating_mul(4);
        loop {
            let ids = self.encode_whole(&text[..text.floor_char_boundary(bytes)])?;
            if bytes >= text.len() || ids.len() > enough {
                return Ok(ids);
            }
            bytes *= 2;
        }
    }

    fn encode_whole(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, false).map_err(|error| self.failure(error))?;
        Ok(encoding.get_ids().to_vec())
    }

    /// As [`Tokenizer::encode`], but what spells a special token stays ordinary text.
    fn encode_literally(&mut self, text: &str) -> Result<Vec<u32>> {
        self.inner.set_encode_special_tokens(true);
        let ids = self.encode(text);
        self.inner.set_encode_special_tokens(false);
        ids
    }

    /// The ids of a prompt, plain or rendered from a chat. The tokenizer's begin token comes first
    /// exactly once, whether or not the text spells it out; an end token is never added.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok(if ids.starts_with(&self.begin_ids) {
            ids
        } else {
            [self.begin_ids.as_slice(), &ids].concat()
        })
    }

    /// The ids of what `frame` makes of `content`. The frame's special tokens are tokens, and any
    /// that the content spells out are text, so it cannot forge a turn.
    pub fn encode_framed(
        &mut self,
        content: &str,
        frame: impl Fn(&str) -> Result<String>,
        is_prompt: bool,
    ) -> Result<Vec<u32>> {
        const SLOT: &str = "\u{e000}content\u{e000}";
        let literal = self.encode_literally(content)?;
        let opening =
            |text: &str| if is_prompt { self.encode_prompt(text) } else { self.encode(text) };
        // Encoding in pieces can split words at the seams, so it is done only when it must be.
        if literal == self.encode(content)? {
            return opening(&frame(content)?);
        }
        let framed = frame(SLOT)?;
        let (before, after) = framed
            .split_once(SLOT)
            .ok_or_else(|| Error::Input("the chat template leaves out a message".into()))?;
        Ok([opening(before)?, literal, self.encode(after)?].concat())
    }

    /// The text of `ids`, special tokens included.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(|error| self.failure(error))
    }

    /// The text of a response without its end token. Other special tokens stay, since some
    /// models mark their reasoning with them.
    pub fn decode_response(&self, ids: &[u32]) -> Result<String> {
        match ids.split_last() {
            Some((last, text)) if self.eos_ids.contains(last) => self.decode(text),
            _ => self.decode(ids),
        }
    }

    fn failure(&self, error: tokenizers::Error) -> Error {
        Error::bad_file(&self.folder.join(TOKENIZER), error)
    }
}

/// A token is saved either as its text or as an object that holds it.
fn token_text(token: &Value) -> Option<String> {
    token.as_str().or_else(|| token["content"].as_str()).map(str::to_owned)
}

fn listed_eos_ids(path: &Path) -> Result<Vec<u32>> {
    let settings = read_json(path)?;
    let ids = match &settings["eos_token_id"] {
        Value::Null => &[],
        Value::Array(ids) => ids.as_slice(),
        id => std::slice::from_ref(id),
    };
    let parse = |id: &Value| {
        let parsed = id.as_u64().and_then(|id| u32::try_from(id).ok());
        parsed.ok_or_else(|| {
            Error::bad_file(path, format!("eos_token_id holds {id}, which is not a token id"))
        })
    };
    ids.iter().map(parse).collect()
}

fn default_template(setting: &Value) -> Option<String> {
    let template = match setting {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == "default")?["template"],
        single => single,
    };
    template.as_str().map(str::to_owned)
}
