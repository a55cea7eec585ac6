//! The sampler on real files and the tiny model's tokenizer.

mod columns;
mod delimited;
mod drawing;
mod formats;
mod parity;
mod reading;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use reroll_config::{Config, Reward};
use reroll_protocol::{
    Assignment, Cursors, Event, Failure, FailureKind, Inputs, Job, MemoryBlobs, Prompt, Prompts,
    Round, RunFolder, Service, Setup, Step, Task,
};
use reroll_sampler::{SamplerService, inspect, template_files, train_files, validation_files};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Fixture {
    config: Config,
    service: SamplerService,
    folder: TempDir,
}

struct Sampled {
    prompts: Vec<Prompt>,
    shard_sizes: Vec<usize>,
    cursors: Cursors,
}

fn fixture_path(name: &str) -> String {
    format!("{}/../../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn row(question: &str) -> Value {
    json!({"messages": [{"role": "user", "content": question}], "ground_truth": "1", "tag": "sum"})
}

fn with(mut row: Value, column: &str, value: Value) -> Value {
    row[column] = value;
    row
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

impl Fixture {
    /// One reward that takes every row, and one prompt a step.
    fn new() -> Self {
        let mut config = Config {
            rollout_batch_size: 1,
            prompt_length: 64,
            response_length: Some(8),
            ..Config::default()
        };
        config.actor_train.data_args.messages = Some("messages".to_owned());
        config.actor_train.data_args.file_name = vec![fixture_path("tiny-train.jsonl")];
        config.rewards.insert("math".to_owned(), Reward::default());
        Self { config, service: SamplerService::default(), folder: tempfile::tempdir().unwrap() }
    }

    /// Both splits read `content`.
    fn with_file(name: &str, content: impl AsRef<[u8]>) -> Self {
        let mut fixture = Self::new();
        let files = vec![fixture.write(name, content)];
        fixture.config.validation.data_args.file_name = files.clone();
        fixture.config.actor_train.data_args.file_name = files;
        fixture
    }

    fn with_path(path: String) -> Self {
        let mut fixture = Self::new();
        fixture.config.validation.data_args.file_name = vec![path.clone()];
        fixture.config.actor_train.data_args.file_name = vec![path];
        fixture
    }

    /// Reads plain questions from `column` in place of chats.
    fn asking(mut self, column: &str) -> Self {
        self.config.actor_train.data_args.messages = None;
        self.config.actor_train.data_args.question = Some(column.to_owned());
        self
    }

    fn with_rows(rows: &[Value]) -> Self {
        Self::with_file("data.jsonl", lines(rows))
    }

    /// A domain for each tag of the tiny data.
    fn with_domains(mut self) -> Self {
        self.config.rewards.clear();
        for (domain, tag, share) in [("plus", "sum", 0.75), ("minus", "difference", 0.25)] {
            let reward = Reward { tag_included: vec![tag.to_owned()], ..Reward::default() };
            self.config.rewards.insert(domain.to_owned(), reward);
            self.config
                .actor_train
                .data_args
                .domain_interleave_probs
                .insert(domain.to_owned(), share);
        }
        self.config.rollout_batch_size = 4;
        self
    }

    fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    fn inputs(&self) -> Result<Inputs, Failure> {
        let (train, validation) = (train_files(&self.config)?, validation_files(&self.config)?);
        let model = reroll_text::model_source(&fixture_path("tiny-chat"))?;
        Ok(Inputs {
            model,
            reference: None,
            critic: None,
            train,
            validation,
            templates: template_files(&self.config)?,
            ..Inputs::default()
        })
    }

    fn inspect(&self) -> Result<Vec<String>, Failure> {
        inspect(&self.config, &self.inputs()?, &|prompt| match &*prompt.ground_truth {
            "unusable" => Err("column `ground_truth` cannot be graded".to_owned()),
            gold => Ok(gold.ends_with('+').then_some("are odd")),
        })
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let failure = self.inspect().expect_err(cause);
        assert!(
            failure.kind == FailureKind::Invalid && failure.message.contains(cause),
            "{failure:?} lacks {cause}"
        );
    }

    fn serve(
        &mut self,
        inputs: Inputs,
        round: Round,
        cursors: Cursors,
    ) -> Result<Sampled, Failure> {
        let setup = Setup { config: self.config.clone(), inputs };
        let mut assignment = Assignment::standalone(
            Task::Sample { round, cursors, refill: None, streaks: Default::default() },
            setup,
            RunFolder("unused".into()),
        );
        assignment.started_ms = 86_400_000;
        let job = Job {
            assignment: &assignment,
            blobs: &MemoryBlobs::default(),
            cancelled: &AtomicBool::new(false),
        };
        let events = self.service.handle(&job)?;
        let [Event::PromptsSampled { round: answered, shards, cursors, .. }] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!(*answered, round);
        let shards: Vec<_> =
            shards.iter().map(|shard| job.get::<Prompts>(*shard).unwrap().0).collect();
        let mut prompts = shards.concat();
        prompts.iter_mut().for_each(|prompt| prompt.load_columns(job.blobs).unwrap());
        assert!(prompts.iter().zip(0..).all(|(prompt, index)| prompt.index == index));
        Ok(Sampled {
            prompts,
            shard_sizes: shards.iter().map(Vec::len).collect(),
            cursors: cursors.clone(),
        })
    }

    fn step(&mut self, cursors: Cursors) -> Sampled {
        self.serve(self.inputs().unwrap(), Round::train(Step(0)), cursors).unwrap()
    }

    fn validation(&mut self) -> Sampled {
        self.serve(self.inputs().unwrap(), Round::validation(Step(0)), Cursors::new()).unwrap()
    }

    fn each<T>(&mut self, part: impl Fn(Prompt) -> T) -> Vec<T> {
        self.validation().prompts.into_iter().map(part).collect()
    }
}
