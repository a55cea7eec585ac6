//! A model's tokenizer, with what the other files in its folder say about it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{AddedToken, Encoding, NormalizerWrapper};

use reroll_protocol::{Chat, Failure, ModelSource};
use serde_json::Value;

use crate::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, OPTIONAL, SPECIAL_TOKENS, TOKENIZER,
    TOKENIZER_CONFIG, TOOL_TEMPLATE, read_json, read_text,
};
use crate::{Error, Result};

type Offsets = Vec<(usize, usize)>;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What the tokenizer puts in front of any text.
    begin_ids: Vec<u32>,
    eos_ids: Vec<u32>,
    /// See [`Tokenizer::giving_up_after`].
    tokens_max: Option<usize>,
    pub(crate) folder: PathBuf,
    /// Such as `eos_token`, which transformers offers to a chat template by name.
    pub(crate) named_tokens: BTreeMap<String, String>,
    /// The model's chat templates by name. Most have only `default`.
    pub(crate) own_templates: BTreeMap<String, String>,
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

        let settings = read_json(&folder.join(TOKENIZER_CONFIG))?;
        if read_json(&folder.join(CONFIG))?["model_type"] == "llama" {
            mark_spaces_as_llama(&mut inner, &settings).map_err(bad)?;
        }

        let probe = inner.encode("0", true).map_err(bad)?;
        let added = probe.get_ids().iter().zip(probe.get_special_tokens_mask());
        let begin_ids = added.take_while(|(_, added)| **added == 1).map(|(id, _)| *id).collect();

        let older_settings = read_json(&folder.join(SPECIAL_TOKENS))?;
        let named_tokens = named_tokens([&older_settings, &settings]);
        add_listed_tokens(&mut inner, &settings, &named_tokens)
            .map_err(|cause| Error::bad_file(&folder.join(TOKENIZER_CONFIG), cause))?;

        let mut eos_ids = listed_eos_ids(&folder.join(CONFIG))?;
        eos_ids.extend(listed_eos_ids(&folder.join(GENERATION_CONFIG))?);
        eos_ids.extend(named_tokens.get("eos_token").and_then(|token| inner.token_to_id(token)));
        eos_ids.sort_unstable();
        eos_ids.dedup();

        let mut own_templates = listed_templates(&settings["chat_template"]);
        for (name, file) in [("default", CHAT_TEMPLATE), ("tool_use", TOOL_TEMPLATE)] {
            own_templates.extend(read_text(&folder.join(file))?.map(|it| (name.into(), it)));
        }
        Ok(Self {
            inner,
            begin_ids,
            eos_ids,
            tokens_max: None,
            folder: folder.to_owned(),
            named_tokens,
            own_templates,
        })
    }

    /// Loads a run's tokenizer, refusing files that have changed since the run started.
    pub fn load_verified(model: &ModelSource) -> std::result::Result<Self, Failure> {
        model.verify(|name| !name.ends_with(".safetensors"))?;
        // Logs of format 1 do not list the template for tools.
        let unlogged =
            |name: &&str| !model.files.contains_key(*name) && model.folder.join(name).exists();
        if let Some(name) = OPTIONAL.into_iter().filter(|it| *it != TOOL_TEMPLATE).find(unlogged) {
            let path = model.folder.join(name);
            return Err(Failure::invalid(format!(
                "{} has appeared since the run started",
                path.display()
            )));
        }
        Ok(Self::load(&model.folder)?)
    }

    /// Makes `id` end a response too.
    pub(crate) fn also_end_at(&mut self, id: u32) {
        if let Err(at) = self.eos_ids.binary_search(&id) {
            self.eos_ids.insert(at, id);
        }
    }

    /// The token that is added to a text to end it.
    pub(crate) fn end_token(&self) -> Option<u32> {
        let named = self.named_tokens.get("eos_token").and_then(|it| self.inner.token_to_id(it));
        named.or(self.eos_ids.first().copied())
    }

    /// The id of a token that was added to the vocabulary, as special tokens are.
    pub(crate) fn added_token(&self, text: &str) -> Option<u32> {
        self.inner.get_added_vocabulary().get_vocab().get(text).copied()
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
        Ok(self.encoding(text, |part| self.inner.encode_fast(part, false))?.get_ids().to_vec())
    }

    /// As [`Tokenizer::encode`], with the bytes of the text that each token begins and ends at.
    pub(crate) fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Offsets)> {
        let encoding = self.encoding(text, |part| self.inner.encode(part, false))?;
        Ok((encoding.get_ids().to_vec(), encoding.get_offsets().to_vec()))
    }

    fn encoding(
        &self,
        text: &str,
        encode: impl Fn(&str) -> tokenizers::Result<Encoding>,
    ) -> Result<Encoding> {
        /// A cut may split a word into this many more tokens than the whole word has.
        const CUT_TOKENS: usize = 64;
        let enough = self.tokens_max.map_or(usize::MAX, |tokens| tokens.saturating_add(CUT_TOKENS));
        let mut bytes = enough.saturating_mul(4);
        loop {
            let part = &text[..text.floor_char_boundary(bytes)];
            let encoding = encode(part).map_err(|error| self.failure(error))?;
            if bytes >= text.len() || encoding.len() > enough {
                return Ok(encoding);
            }
            bytes *= 2;
        }
    }

    /// As [`Tokenizer::encode`], but what spells a special token stays ordinary text.
    fn encode_literally(&mut self, text: &str) -> Result<Vec<u32>> {
        self.inner.set_encode_special_tokens(true);
        let ids = self.encode(text);
        self.inner.set_encode_special_tokens(false);
        ids
    }

    /// The ids of a prompt that has no template. The tokenizer's begin token comes first exactly
    /// once, whether or not the text spells it out; an end token is never added.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok([self.missing_begin(&ids), &ids].concat())
    }

    pub(crate) fn missing_begin(&self, ids: &[u32]) -> &[u32] {
        if ids.starts_with(&self.begin_ids) { &[] } else { &self.begin_ids }
    }

    /// The ids of what `render` makes of `chat`. The template's special tokens are tokens. Any that
    /// others than the assistant spell out are text, so that they cannot forge a turn.
    pub fn encode_chat(
        &mut self,
        chat: &Chat,
        render: impl Fn(&Chat) -> Result<String>,
    ) -> Result<Vec<u32>> {
        const SLOT: char = '\u{fdd2}';
        let (mut chat, mut literals) = (chat.clone(), Vec::new());
        for message in chat.messages.iter_mut().filter(|it| !it.is_assistants()) {
            let text = message.text();
            let literal = self.encode_literally(&text)?;
            // Encoding in pieces can split words at the seams, so it is done only when it must be.
            if literal != self.encode(&text)? || text.contains(SLOT) {
                message
                    .fields
                    .insert("content".into(), format!("{SLOT}{}{SLOT}", literals.len()).into());
                literals.push(literal);
            }
        }
        let (text, mut ids) = (render(&chat)?, Vec::new());
        for part in text.split(SLOT) {
            match part.parse().ok().and_then(|slot: usize| literals.get(slot)) {
                Some(literal) => ids.extend(literal),
                None => ids.extend(self.encode(part)?),
            }
        }
        Ok(ids)
    }

    /// One more than the highest id.
    pub fn id_count(&self) -> usize {
        self.inner.get_vocab_size(true)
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

/// For its class `LlamaTokenizer`, transformers ignores how `tokenizer.json` marks spaces. Older files
/// mark one after every special token, and transformers does so only with `legacy`.
fn mark_spaces_as_llama(
    tokenizer: &mut tokenizers::Tokenizer,
    settings: &Value,
) -> tokenizers::Result<()> {
    const SPACE: char = '▁';
    let class = settings["tokenizer_class"].as_str().unwrap_or_default();
    if class.starts_with("LlamaTokenizer") && tokenizer.token_to_id(&SPACE.to_string()).is_some() {
        let scheme = match (settings["add_prefix_space"] == false, settings["legacy"] == true) {
            (true, _) => PrependScheme::Never,
            (false, true) => PrependScheme::Always,
            (false, false) => PrependScheme::First,
        };
        tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
        tokenizer.with_pre_tokenizer(Some(Metaspace::new(SPACE, scheme, false)));
    }
    Ok(())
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

fn listed_templates(setting: &Value) -> BTreeMap<String, String> {
    let entry =
        |name: &Value, source: &Value| Some((name.as_str()?.into(), source.as_str()?.into()));
    match setting {
        Value::Array(named) => {
            named.iter().filter_map(|it| entry(&it["name"], &it["template"])).collect()
        }
        single => BTreeMap::from_iter(entry(&"default".into(), single)),
    }
}

/// The later file's settings win.
fn named_tokens(files: [&Value; 2]) -> BTreeMap<String, String> {
    let maps = files.into_iter().flat_map(|settings| [&settings["extra_special_tokens"], settings]);
    let entries = maps.filter_map(Value::as_object).flatten();
    let named = entries.filter(|(name, _)| name.ends_with("_token"));
    named.filter_map(|(name, token)| Some((name.clone(), token_text(token)?))).collect()
}

/// Adds the tokens that only `tokenizer_config.json` lists, as transformers does when it loads them.
fn add_listed_tokens(
    tokenizer: &mut tokenizers::Tokenizer,
    settings: &Value,
    named: &BTreeMap<String, String>,
) -> tokenizers::Result<()> {
    let numbered = settings["added_tokens_decoder"].as_object().into_iter().flatten();
    let numbered = BTreeMap::from_iter(
        numbered.filter_map(|(id, token)| Some((id.parse::<u32>().ok()?, token.clone()))),
    );
    let lists =
        ["additional_special_tokens", "extra_special_tokens"].map(|key| settings[key].as_array());
    let special = named
        .values()
        .map(|it| it.as_str().into())
        .chain(lists.into_iter().flatten().flatten().cloned());
    let mut missing = Vec::<AddedToken>::new();
    for token in numbered.into_values().chain(special) {
        let Some(text) = token_text(&token) else { continue };
        let is_known = tokenizer.get_added_vocabulary().get_vocab().contains_key(&text);
        if !is_known && missing.iter().all(|it| it.content != text) {
            let flag = |name: &str, usual| token[name].as_bool().unwrap_or(usual);
            let is_special = flag("special", token.is_string());
            let token = AddedToken::from(text, is_special)
                .lstrip(flag("lstrip", false))
                .rstrip(flag("rstrip", false));
            missing.push(
                token
                    .single_word(flag("single_word", false))
                    .normalized(flag("normalized", !is_special)),
            );
        }
    }
    if !missing.is_empty() {
        tokenizer.add_tokens(missing)?;
    }
    Ok(())
}
