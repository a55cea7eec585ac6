//! One split's rows, all checked. Only the files are kept: a row is tokenized again when it
//! is drawn, which costs little and keeps memory near the size of the files.

use crate::columns::missing;
use reroll_protocol::filled_column;
use reroll_protocol::{Columns, column};
use reroll_text::{PolicyText, Remark};
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, collections::BTreeMap};

use rayon::prelude::*;
use reroll_algorithms::split_mix;
use reroll_config::Config;
use reroll_protocol::{Digest, Failure, FileSource, Inputs, Prompt, RowKey, Split, encode};

use crate::index_cache::Entry;
use crate::progress::Progress;
use crate::recipe::{Recipe, Settings};
use crate::rows::DataFile;

/// Rows checked at once, so that a bad row early in a large file is refused early.
const CHUNK_ROWS: usize = 4096;

/// Refuses a row that its grader cannot use, or gives a remark that completes "3 of 100 rows …".
pub type RowCheck<'a> = &'a (dyn Fn(&Prompt) -> Result<Option<&'static str>, String> + Sync);

/// Everything that a [`Dataset`] is made from.
pub(crate) struct Source<'a> {
    settings: Settings,
    run: (&'a Config, &'a Inputs),
    files: &'a [FileSource],
    now_ms: u64,
    pub tokens_max: usize,
    /// For messages: the split, and the key that sets `tokens_max`.
    pub name: &'static str,
    pub limit_key: &'static str,
}

impl<'a> Source<'a> {
    pub fn new(config: &'a Config, inputs: &'a Inputs, split: Split, now_ms: u64) -> Self {
        let (name, files, mut tokens_max) = match split {
            Split::Train => ("training", &inputs.train, config.prompt_length),
            Split::Validation => ("validation", &inputs.validation, config.val_prompt_length()),
        };
        let own_limit = split == Split::Validation && config.val_prompt_length.is_some();
        let mut limit_key = if own_limit { "val_prompt_length" } else { "prompt_length" };
        if config.plan().records().is_some() {
            (limit_key, tokens_max) = ("sequence_length", config.sequence_length());
        }
        let settings = match split {
            Split::Train => Settings::new(config, &config.actor_train.data_args),
            Split::Validation => Settings::new(config, &config.val_data_args()),
        };
        Self { settings, run: (config, inputs), files, now_ms, tokens_max, name, limit_key }
    }

    /// A row is not tokenized beyond this, so that a huge one costs little. Up to here its length
    /// is known, for messages that help to choose a limit.
    fn counted_tokens(&self) -> usize {
        self.tokens_max.max(1 << 14)
    }

    /// A row's length, for a message.
    pub fn length(&self, tokens: usize) -> String {
        match self.counted_tokens() {
            counted if tokens > counted => format!("over {counted}"),
            _ => tokens.to_string(),
        }
    }

    pub fn key(&self) -> Digest {
        self.key_at(Some(self.now_ms))
    }

    fn key_at(&self, now_ms: Option<u64>) -> Digest {
        let files: Vec<_> = self.files.iter().map(|file| (file.name(), file.digest)).collect();
        let text = PolicyText::key(self.run.0, self.run.1);
        Digest::of(&encode(&(&self.settings, files, text, now_ms, self.tokens_max)))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub id: String,
    pub tokens: usize,
    pub domain: String,
    /// What the user should know about it. If it has no tokens, the first says why.
    pub remarks: Vec<Cow<'static, str>>,
    file: usize,
    index: usize,
}

pub(crate) struct Dataset {
    pub recipe: Recipe,
    files: Vec<DataFile>,
    /// Those that pass the length filter, in file order.
    pub rows: Vec<Row>,
    pub dropped: Vec<Row>,
    /// Positions in `rows`.
    pub domains: BTreeMap<String, Vec<usize>>,
}

impl Dataset {
    /// Without a `check` for each row, it takes what an earlier load of the same data has found.
    pub fn load(source: &Source<'_>, check: Option<RowCheck<'_>>) -> Result<Self, Failure> {
        let read = |file| DataFile::read(file, source.settings.wanted());
        let files: Vec<_> = source.files.par_iter().map(read).collect();
        let mut dataset = Self {
            files: files.into_iter().collect::<Result<_, _>>()?,
            recipe: Recipe::new(
                source.settings.clone(),
                source.run,
                source.now_ms,
                source.counted_tokens(),
            )?,
            rows: Vec::new(),
            dropped: Vec::new(),
            domains: BTreeMap::new(),
        };
        let entry =
            Entry::of(source.key_at(dataset.recipe.reads_the_time().then_some(source.now_ms)));
        // Records have no grader, and so no check.
        let known = entry.as_ref().filter(|_| check.is_none() || dataset.recipe.has_records());
        let rows = match known.and_then(Entry::read) {
            Some(rows) => rows,
            None => {
                let rows = dataset.check_all(source.name, check.unwrap_or(&|_| Ok(None)))?;
                entry.and_then(|entry| entry.write(&rows));
                rows
            }
        };
        rows.into_iter().for_each(|row| dataset.add(row, source.tokens_max));
        if dataset.rows.is_empty() {
            return Err(Failure::invalid(dataset.why_empty(source)));
        }
        Ok(dataset)
    }

    fn check_all(&self, name: &'static str, check: RowCheck<'_>) -> Result<Vec<Row>, Failure> {
        let counts: Vec<_> = self.files.iter().map(DataFile::row_count).collect();
        let (mut progress, mut all) = (Progress::new(name, counts.iter().sum()), Vec::new());
        for (file, count) in counts.into_iter().enumerate() {
            for start in (0..count).step_by(CHUNK_ROWS) {
                let chunk = (start..count.min(start + CHUNK_ROWS)).into_par_iter();
                // Collected whole, so that the error is that of the first bad row.
                let rows: Vec<_> = chunk.map(|index| self.check(file, index, check)).collect();
                progress.advance(rows.len());
                all.extend(rows.into_iter().collect::<Result<Vec<_>, _>>()?);
            }
        }
        Ok(all)
    }

    fn why_empty(&self, source: &Source<'_>) -> String {
        let Source { name, limit_key, tokens_max, .. } = source;
        let lengths = self.dropped.iter().map(|row| row.tokens).filter(|tokens| *tokens > 0);
        let what = if self.recipe.has_records() { "record" } else { "prompt" };
        match lengths.min().map(|tokens| source.length(tokens)) {
            Some(shortest) => format!(
                "no {name} row is left: {limit_key} is {tokens_max}, and the shortest {what} has {shortest} tokens"
            ),
            None if self.recipe.has_records() => {
                let why = self
                    .dropped
                    .iter()
                    .find_map(|row| row.remarks.first().cloned())
                    .unwrap_or_default();
                format!("no {name} row is left after dropping those {why}")
            }
            None => format!("no {name} row has a prompt"),
        }
    }

    pub fn check_as_typed(&self, Source { settings, .. }: &Source<'_>) -> Result<(), Failure> {
        self.files
            .iter()
            .try_for_each(|file| file.check_as_typed(settings.wanted(), settings.answers()))
    }

    /// Every row of the files, used or not.
    pub fn all_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().chain(&self.dropped)
    }

    /// Unlike its id, this differs between two rows, and between two versions of a file.
    pub fn key(&self, row: &Row) -> RowKey {
        split_mix(self.files[row.file].digest.as_seed(), row.index as u64)
    }

    pub fn place(&self, row: &Row) -> String {
        self.files[row.file].place(row.index)
    }

    /// The prompts of `rows`, numbered in that order.
    pub fn prompts(&self, rows: &[&Row]) -> Result<Vec<Prompt>, Failure> {
        let numbered = |(index, row): (usize, &&Row)| {
            let index = u32::try_from(index)
                .map_err(|_| Failure::invalid("a round has too many prompts"))?;
            let (prompt, _) = self.files[row.file].with_row(row.index, |columns, default_id| {
                self.recipe.prompt(columns, default_id)
            })?;
            Ok(Prompt { index, ..prompt })
        };
        rows.par_iter().enumerate().map(numbered).collect()
    }

    fn check(&self, file: usize, index: usize, check: RowCheck<'_>) -> Result<Row, Failure> {
        self.files[file].with_row(index, |columns, default_id| {
            let unused = unused_columns(&columns);
            let (mut prompt, mut remarks) = self.recipe.prompt(columns, default_id)?;
            // An agent's row has no prompt yet, and passes the length filter.
            let mut tokens = if self.recipe.has_agent() { 1 } else { prompt.ids.len() };
            if self.recipe.has_records() {
                let record = self.recipe.record(prompt)?;
                (prompt, tokens, remarks) = (record.group.prompt, record.tokens, record.remarks);
                remarks.extend(unused);
            } else {
                remarks.extend(check(&prompt)?);
            }
            let remarks = remarks.into_iter().map(Cow::from).collect();
            Ok(Row { id: prompt.row_id, tokens, domain: prompt.domain, remarks, file, index })
        })
    }

    /// Refuses a key that names a column which no row has. It would otherwise pass for a column that
    /// is only empty here and there. `is_meant` tells the keys that are meant for these files.
    pub fn check_named_columns(
        &self,
        source: &Source<'_>,
        is_meant: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        for (key, name) in
            source.settings.named_columns().into_iter().filter(|(key, _)| is_meant(key))
        {
            let find = |row: &Row| {
                self.files[row.file].with_row(row.index, |columns, _| {
                    let none = || {
                        format!(
                            "{}, and no other row has it, although {key} names it",
                            missing(&columns, name)
                        )
                    };
                    let find = if key == "ground_truth" { filled_column } else { column };
                    find(&columns, name).map(drop).ok_or_else(none)
                })
            };
            if self.all_rows().all(|row| find(row).is_err()) {
                return find(&self.rows[0]);
            }
        }
        Ok(())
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

/// Columns that other tools would act on. With records, no grader receives them.
fn unused_columns(columns: &Columns) -> Vec<Remark> {
    let is_weighted = filled_column(columns, "weight").is_some_and(|it| it.as_f64() != Some(1.0));
    let split = filled_column(columns, "split").and_then(|it| it.as_str());
    let is_held_out =
        split.is_some_and(|it| crate::splits::has_split(it.as_ref()) && !it.contains("train"));
    let remarks = [
        (is_weighted, "have a column `weight`, which is not used: all rows count alike"),
        (
            is_held_out,
            "have a column `split` that is not `train`, which is not used: a file is read whole",
        ),
    ];
    remarks.into_iter().filter_map(|(holds, remark)| holds.then_some(remark)).collect()
}
