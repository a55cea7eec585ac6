//! The built-in engine, behind the interface that all engines have.

use reroll_config::{Config, ModelRole};
use reroll_model::{ActiveRole, AdamWSettings, Backend, Likeliest, Role, TokenValues, Work};
use reroll_protocol::{Failure, Sequence};

use crate::engine::{Engine, OnOutputs, Query};
use crate::microbatch::{budget, cut, join, runs, turns};

/// Activations beyond this are recomputed in the backward pass, which changes no result.
pub const KEPT_ACTIVATION_BYTES_MAX: usize = 3 << 30;

pub struct BuiltIn<'a> {
    pub config: &'a Config,
    pub model: ActiveRole<'a>,
    pub routes: Vec<u32>,
}

/// What a model is about to be used for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Forward passes only.
    Scoring,
    Training,
}

/// Puts `role`, which the config knows as `name`, on its backend.
pub fn activate<'a>(
    role: &'a mut Role,
    config: &Config,
    name: ModelRole,
    purpose: Purpose,
) -> Result<ActiveRole<'a>, Failure> {
    let tokens = budget(config).max(config.sequence_length());
    let (work, kept_bytes_max) = match purpose {
        Purpose::Scoring => (Work::Scoring { tokens }, 0),
        Purpose::Training => (Work::Training { tokens }, KEPT_ACTIVATION_BYTES_MAX),
    };
    Ok(role.activate(Backend::choose(config.placement(name))?, work, kept_bytes_max)?)
}

fn by_row(rows: &[&Sequence], of_turns: &[TokenValues]) -> Vec<TokenValues> {
    let log_probs = join(rows, of_turns.iter().map(|turn| &turn.log_probs));
    let entropies = join(rows, of_turns.iter().map(|turn| &turn.entropies));
    let pairs = log_probs.into_iter().zip(entropies);
    pairs.map(|(log_probs, entropies)| TokenValues { log_probs, entropies }).collect()
}

fn by_turn(query: Query, of_rows: &[TokenValues]) -> Vec<TokenValues> {
    let pairs = query.rows.iter().zip(of_rows).flat_map(|(row, values)| {
        let [log_probs, entropies] =
            [&values.log_probs, &values.entropies].map(|list| cut(row, query.width(), list));
        log_probs.into_iter().zip(entropies)
    });
    pairs.map(|(log_probs, entropies)| TokenValues { log_probs, entropies }).collect()
}

impl Engine for BuiltIn<'_> {
    fn score(&mut self, query: Query, take: OnOutputs<()>) -> Result<(), Failure> {
        for run in runs(self.config, query.rows) {
            let Query { rows, choices, temperature } = query.part(run.clone());
            take(run, by_row(rows, &self.model.score_at(&turns(rows), choices, temperature)?))?;
        }
        Ok(())
    }

    fn likeliest(
        &mut self,
        rows: &[&Sequence],
        width: usize,
        ids: usize,
    ) -> Result<Vec<Likeliest>, Failure> {
        let mut ranked = Vec::with_capacity(rows.len());
        for run in runs(self.config, rows) {
            ranked.extend(self.model.likeliest(&turns(&rows[run]), width, ids)?);
        }
        Ok(ranked)
    }

    fn train(
        &mut self,
        query: Query,
        loss: OnOutputs<Vec<TokenValues>>,
        settings: &AdamWSettings,
    ) -> Result<f64, Failure> {
        for run in runs(self.config, query.rows) {
            let part @ Query { rows, choices, temperature } = query.part(run.clone());
            self.model.backpropagate(&turns(rows), choices, temperature, |outputs| {
                Ok::<_, Failure>(by_turn(part, &loss(run, by_row(rows, outputs))?))
            })?;
        }
        self.routes = self.model.routes().to_vec();
        Ok(self.model.update(settings)?)
    }

    fn routes(&self) -> &[u32] {
        &self.routes
    }
}
