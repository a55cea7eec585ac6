//! One split's rows, all checked. Only the files' text is kept: a row is tokenized again when it
//! is drawn, which costs little and keeps memory near the size of the files.

use std::collections::BTreeMap;

use rayon::prelude::*;
use reroll_config::Config;
use reroll_protocol::{Digest, Failure, FileSource, Inputs, Prompt, Split, encode};

use crate::recipe::{Recipe, Settings};
use crate::rows::{DataFile, Place, file_name};

/// Rows checked at once, so that a bad row early in a large file is refused early.
const CHUNK_ROWS: usize = 4096;

/// Everything that a [`Dataset`] is made from.
pub(crate) struct Source<'a> {
    settings: Settings,
    inputs: &'a Inputs,
    files: &'a [FileSource],
    now_ms: u64,
    pub tokens_max: usize,
    /// For messages: the split, and the key that sets `tokens_max`.
    pub name: &'static str,
    pub limit_key: &'static str,
}

impl<'a> Source<'a> {
    pub fn new(config: &Config, inputs: &'a Inputs, split: Split, now_ms: u64) -> Self {
        let (name, files, tokens_max) = match split {
            Split::Train => ("training", &inputs.train, config.prompt_length),
            Split::Validation => ("validation", &inputs.validation, config.val_prompt_length()),
        };
        let own_limit = split == Split::Validation && config.val_prompt_length.is_some();
        let limit_key = if own_limit { "val_prompt_length" } else { "prompt_length" };
        Self { settings: Settings::new(config), inputs, files, now_ms, tokens_max, name, limit_key }
    }

    pub fn key(&self) -> Digest {
        let files: Vec<_> =
            self.files.iter().map(|file| (file_name(&file.path), file.digest)).collect();
        let templates: Vec<_> =
            self.inputs.templates.iter().map(|(name, file)| (name, file.digest)).collect();
        let model = self.inputs.model.digest();
        Digest::of(&encode(&(
            &self.settings,
            files,
            templates,
            model,
            self.now_ms,
            self.tokens_max,
        )))
    }
}

pub(crate) struct Row {
    pub id: String,
    pub tokens: usize,
    pub is_chat: bool,
    domain: String,
    file: usize,
    place: Place,
}

pub(crate) struct Dataset {
    recipe: Recipe,
    files: Vec<DataFile>,
    /// Those that pass the length filter, in file order.
    pub rows: Vec<Row>,
    pub dropped: Vec<Row>,
    /// Positions in `rows`.
    pub domains: BTreeMap<String, Vec<usize>>,
}

impl Dataset {
    pub fn load(source: &Source<'_>) -> Result<Self, Failure> {
        let mut dataset = Self {
            recipe: Recipe::new(source.settings.clone(), source.inputs, source.now_ms)?,
            files: source.files.iter().map(DataFile::read).collect::<Result<_, _>>()?,
            rows: Vec::new(),
            dropped: Vec::new(),
            domains: BTreeMap::new(),
        };
        for file in 0..dataset.files.len() {
            for places in dataset.files[file].places()?.chunks(CHUNK_ROWS) {
                // Collected whole, so that the error is that of the first bad row.
                let rows: Vec<_> =
                    places.par_iter().map(|place| dataset.check(file, place)).collect();
                for row in rows {
                    dataset.add(row?, source.tokens_max);
                }
            }
        }
        if dataset.rows.is_empty() {
            let Source { name, limit_key, tokens_max, .. } = source;
            let lengths = dataset.dropped.iter().map(|row| row.tokens).filter(|tokens| *tokens > 0);
            return Err(Failure::invalid(match lengths.min() {
                Some(shortest) => format!(
                    "no {name} row is left: {limit_key} is {tokens_max}, and the shortest prompt has {shortest} tokens"
                ),
                None => format!("no {name} row has a prompt"),
            }));
        }
        Ok(dataset)
    }

    /// The prompts of `rows`, numbered in that order.
    pub fn prompts(&self, rows: &[&Row]) -> Result<Vec<Prompt>, Failure> {
        let numbered = |(index, row): (usize, &&Row)| {
            let index = u32::try_from(index)
                .map_err(|_| Failure::invalid("a round has too many prompts"))?;
            Ok(Prompt { index, ..self.prompt(row.file, &row.place)? })
        };
        rows.par_iter().enumerate().map(numbered).collect()
    }

    fn prompt(&self, file: usize, place: &Place) -> Result<Prompt, Failure> {
        let file = &self.files[file];
        self.recipe
            .prompt(file.columns(place)?, || file.default_id(place))
            .map_err(|cause| file.refuse(place, cause))
    }

    fn check(&self, file: usize, place: &Place) -> Result<Row, Failure> {
        let Prompt { row_id, domain, ids, columns, .. } = self.prompt(file, place)?;
        let is_chat = self.recipe.settings.chat(&columns).is_some();
        Ok(Row { id: row_id, tokens: ids.len(), is_chat, domain, file, place: place.clone() })
    }

    fn add(&mut self, row: Row, tokens_max: usize) {
        if (1..=tokens_max).contains(&row.tokens) {
            self.domains.entry(row.domain.clone()).or_default().push(self.rows.len());
            self.rows.push(row);
        } else {
            self.dropped.push(row);
        }
    }
}
