//! What the losses ask of an engine, and the models that can answer.

use std::ops::Range;

use reroll_config::Config;
use reroll_model::{AdamWSettings, Choices, Likeliest, TokenValues};
use reroll_protocol::{Failure, Sequence};

/// Rows, and what to compute at their sampled tokens.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub rows: &'a [&'a Sequence],
    /// Ids to score in place of the sampled ones. Each row must then have a single turn.
    pub choices: Option<Choices<'a>>,
    pub temperature: f32,
}

impl<'a> Query<'a> {
    /// Asks for the log-probs of the sampled ids.
    pub fn of(config: &Config, rows: &'a [&'a Sequence]) -> Self {
        Self { rows, choices: None, temperature: config.log_prob_temperature() as f32 }
    }

    pub fn part(self, run: Range<usize>) -> Self {
        let choices = self.choices.map(|all| Choices { ids: &all.ids[run.clone()], ..all });
        Self { rows: &self.rows[run], choices, ..self }
    }

    /// How many outputs each sampled token has.
    pub fn width(self) -> usize {
        self.choices.map_or(1, |choices| choices.width)
    }
}

/// Called for each micro-batch in order, with the range of its rows and their outputs.
pub type OnOutputs<'a, T> = &'a mut dyn FnMut(Range<usize>, Vec<TokenValues>) -> Result<T, Failure>;

pub trait Engine {
    fn score(&mut self, query: Query, take: OnOutputs<()>) -> Result<(), Failure>;

    /// For rows of one turn: the `width` likeliest among the first `ids` ids.
    fn likeliest(
        &mut self,
        rows: &[&Sequence],
        width: usize,
        ids: usize,
    ) -> Result<Vec<Likeliest>, Failure>;

    /// One update, by the gradient of Σ output · what `loss` returns for it. Gives that gradient's
    /// norm before clipping. If it is not finite, nothing has changed.
    fn train(
        &mut self,
        query: Query,
        loss: OnOutputs<Vec<TokenValues>>,
        settings: &AdamWSettings,
    ) -> Result<f64, Failure>;

    /// For each sampled token of the last update, a checksum of the experts behind it. Empty if the
    /// model has none, or the engine does not tell.
    fn routes(&self) -> &[u32] {
        &[]
    }

    /// Each row's log-probs. `check` is asked after each micro-batch.
    fn log_probs(
        &mut self,
        query: Query,
        check: &dyn Fn() -> Result<(), Failure>,
    ) -> Result<Vec<Vec<f32>>, Failure> {
        let mut lists = Vec::with_capacity(query.rows.len());
        self.score(query, &mut |_, outputs| {
            lists.extend(outputs.into_iter().map(|row| row.log_probs));
            check()
        })?;
        Ok(lists)
    }
}
