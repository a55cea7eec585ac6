//! Batches to new weights, with the built-in engine or an outside one; also the outputs of the
//! reference, the teachers and the critic.

mod built_in;
mod cache;
mod checkpoint;
mod critic;
mod data;
mod engine;
mod frozen;
mod head;
mod microbatch;
mod model;
mod outside;
mod policies;
mod records;
mod state;
mod step;
mod turn;

use reroll_model::{TaskThreads, WeightStore};
use reroll_protocol::{Event, Failure, Job, RunId, Service};
use std::sync::{Arc, Mutex};

pub use crate::built_in::KEPT_ACTIVATION_BYTES_MAX;
use crate::cache::RunCache;
pub use crate::head::{head_folder, head_weights};
pub use crate::microbatch::DEFAULT_TOKENS as DEFAULT_MICROBATCH_TOKENS;
use crate::turn::lock;

/// Small, because each cached run holds several copies of a model.
const CACHED_RUNS_MAX: usize = 2;

/// Serves every task that needs a forward pass, and those that publish and save.
pub struct TrainerService {
    store: WeightStore,
    /// The most recently served comes last.
    runs: Vec<(RunId, Arc<Mutex<RunCache>>)>,
}

impl TrainerService {
    pub fn new(store: WeightStore) -> Self {
        reroll_model::tune_allocator();
        Self { store, runs: Vec::new() }
    }
}

impl Service for TrainerService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let _threads = TaskThreads::start(job.assignment)?;
        let run = &job.assignment.run;
        // Taken out while it is in use, so that a panic cannot leave half an update behind.
        let position = self.runs.iter().position(|(id, _)| id == run);
        let cache = position.map(|index| self.runs.remove(index).1).unwrap_or_default();
        // Outside engines take whole GPUs, which leaves no room for another run's.
        let kept = if job.assignment.inputs().engines.is_empty() { CACHED_RUNS_MAX - 1 } else { 0 };
        self.runs.drain(..self.runs.len().saturating_sub(kept));
        let answer = {
            let mut held = lock(&cache);
            held.drop_unusable(job.assignment.setup());
            turn::take(&cache, &mut held, job).and_then(|()| held.serve(job, &self.store))
        };
        self.runs.push((run.clone(), cache));
        answer
    }
}
