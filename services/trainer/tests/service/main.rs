//! Trainer tasks on tiny models, driven as the coordinator drives them.

mod learning;
mod recovery;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use reroll_config::{Config, Dtype, LrScheduler};
use reroll_model::{Model, Precision, Row, WeightStore, Weights};
use reroll_protocol::*;
use reroll_trainer::TrainerService;

/// A trainer reads a batch's blobs only to train on it, so reads show whether it did.
#[derive(Default)]
struct CountedBlobs {
    blobs: MemoryBlobs,
    reads: AtomicUsize,
}

impl Blobs for CountedBlobs {
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.blobs.get(digest)
    }

    fn put(&self, bytes: &[u8]) -> Result<Digest, Failure> {
        self.blobs.put(bytes)
    }
}

struct Run {
    id: RunId,
    setup: Setup,
    lineage: Lineage,
    blobs: CountedBlobs,
    folder: tempfile::TempDir,
    cancelled: AtomicBool,
}

fn trainer() -> TrainerService {
    TrainerService::new(WeightStore::on_disk())
}

impl Run {
    fn new() -> Self {
        Self::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/models/qwen3"))
    }

    /// Two groups of four a step, in one update.
    fn of(folder: &Path) -> Self {
        let digest = |name: &str| (name.to_owned(), Digest::of_file(&folder.join(name)).unwrap());
        let files = ["config.json", "model.safetensors"].map(digest).into();
        let model = ModelSource { name: "tiny".into(), folder: folder.to_owned(), files };
        let mut config =
            Config { rollout_batch_size: 2, num_return_sequences_in_group: 4, ..Config::default() };
        config.actor_infer.generating_args.sampling.temperature = 1.0;
        config.actor_train.model_args.dtype = Dtype::Fp32;
        config.reference.model_args.dtype = Dtype::Fp32;
        let args = &mut config.actor_train.training_args;
        (args.learning_rate, args.lr_scheduler_type, args.per_device_train_batch_size) =
            (1e-3, LrScheduler::Constant, 8);
        let initial = Policy { version: PolicyVersion(0), digest: model.digest() };
        let inputs = Inputs { reference: Some(model.clone()), model, ..Inputs::default() };
        Self {
            id: RunId::default(),
            setup: Setup { config, inputs },
            lineage: Lineage { initial, checkpoint: None, steps: Vec::new() },
            blobs: CountedBlobs::default(),
            folder: tempfile::tempdir().unwrap(),
            cancelled: AtomicBool::new(false),
        }
    }

    fn folder(&self) -> RunFolder {
        RunFolder(self.folder.path().to_owned())
    }

    fn with_job<R>(&self, task: Task, work: impl FnOnce(&Job) -> R) -> R {
        let assignment = Assignment {
            run: self.id.clone(),
            ..Assignment::standalone(task, self.setup.clone(), self.folder())
        };
        work(&Job { assignment: &assignment, blobs: &self.blobs, cancelled: &self.cancelled })
    }

    fn ask(&self, trainer: &mut TrainerService, task: Task) -> Result<Vec<Event>, Failure> {
        self.with_job(task, |job| trainer.handle(job))
    }

    fn head_weights(&self) -> Weights {
        self.with_job(
            Task::Checkpoint { lineage: self.lineage.clone() },
            reroll_trainer::head_weights,
        )
        .unwrap()
    }

    /// The groups of `step`, as if the initial model had sampled them.
    fn groups(&self, step: Step) -> Vec<Group> {
        let weights = Weights::read(&self.setup.inputs.model.folder).unwrap();
        let model = Model { weights, precision: Precision::F32 };
        let group = |index: u32| {
            let prompt =
                Prompt { index, ids: vec![5, 2, 6 + index, step.0 as u32], ..Prompt::default() };
            let response = |sample: u32| {
                let ids: Vec<u32> =
                    (0..=sample).map(|at| 10 * sample + at + 8).chain([2]).collect();
                let scored = model.score(&[Row { prompt: &prompt.ids, response: &ids }], 1.0);
                Response {
                    routes: Vec::new(),
                    ids,
                    log_probs: scored.unwrap().remove(0).log_probs,
                    text: String::new(),
                    finish: Finish::EndToken,
                }
            };
            Group {
                episodes: Vec::new(),
                responses: (0..4).map(response).collect(),
                prompt,
                policy: PolicyVersion(0),
            }
        };
        (0..2).map(group).collect()
    }

    /// Only the first response of each group is right.
    fn batch(&self, groups: &[Group], kept: bool) -> Digest {
        let row = |sample| BatchRow {
            score: Some(if sample == 0 { 1.0 } else { 0.0 }),
            kept,
            advantages: Advantages::Uniform(if sample == 0 { 1.5 } else { -0.5 }),
        };
        let entry = |group: &Group| BatchGroup {
            lessons: None,
            critic: None,
            group: self.blobs.put(&encode(group)).unwrap(),
            reference: None,
            rows: (0..group.responses.len()).map(row).collect(),
        };
        self.blobs.put(&encode(&Batch { groups: groups.iter().map(entry).collect() })).unwrap()
    }

    fn train_task(&self, batch: Digest) -> Task {
        Task::Train {
            step: self.lineage.head().version.step(),
            lineage: self.lineage.clone(),
            batch,
        }
    }

    fn next_task(&self) -> Task {
        self.train_task(self.batch(&self.groups(self.lineage.head().version.step()), true))
    }

    /// Serves a train task and logs its result.
    fn complete(&mut self, trainer: &mut TrainerService, task: Task) -> Metrics {
        let Task::Train { batch, .. } = task else { panic!("{task}") };
        let events = self.ask(trainer, task).unwrap();
        let [Event::StepTrained { step, weights, metrics, .. }] = &events[..] else {
            panic!("{events:?}")
        };
        self.lineage.steps.push(LoggedStep {
            step: *step,
            config: ConfigVersion(0),
            batch,
            weights: *weights,
        });
        metrics.clone()
    }

    fn step(&mut self, trainer: &mut TrainerService) -> Metrics {
        self.complete(trainer, self.next_task())
    }
}
