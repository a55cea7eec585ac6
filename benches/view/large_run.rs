//! A run in the stored format, with made-up responses and the settings and metrics of a real step.

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use reroll_coordinator::read_log;
use reroll_journal::{Lease, Writer};
use reroll_protocol::*;
use reroll_text::Tokenizer;
use std::fs;
use std::process::{Command, Stdio};

const GROUPS: u32 = 250;
const GROUP_SIZE: usize = 8;
const GROUPS_PER_SHARD: usize = 8;
const DATA_ROWS: u64 = 5_000;
/// Each is in one response of step 0, the last place that a search comes to.
pub const RARE_WORDS: [&str; 2] = ["zeppelin", "quagmire"];

/// Returns the number of responses.
pub fn write(folder: &RunFolder, steps: u64) -> u64 {
    let mut real = one_step(&RunFolder(folder.0.with_file_name("seed")));
    let Event::RunStarted { setup, .. } = &mut real[0].event else { unreachable!() };
    setup.config.max_steps = steps;
    let tokenizer = Tokenizer::load(&setup.inputs.model.folder).unwrap();
    let mut writer = Writer::create(Lease::acquire(folder).unwrap(), &real[..1]).unwrap();
    let (random, time_ms) = (ChaCha8Rng::seed_from_u64(7), real[0].time_ms);
    let mut maker =
        Maker { folder, tokenizer, random, time_ms, pool: Vec::new(), records: Vec::new() };
    maker.pool = (0..4096).map(|_| maker.response("")).collect();
    for step in 0..steps {
        maker.step(Step(step), 0.2 + 0.6 * (step as f64 / steps as f64).sqrt(), &real);
        writer.append(&std::mem::take(&mut maker.records)).unwrap();
    }
    let event = Event::RunFinished { steps: Step(steps) };
    writer.append(&[Record { time_ms: maker.time_ms, event, work: None }]).unwrap();
    steps * u64::from(GROUPS) * GROUP_SIZE as u64
}

fn one_step(folder: &RunFolder) -> Vec<Record> {
    let mut run = Command::new(env!("CARGO_BIN_EXE_reroll"));
    run.args([
        "run",
        "tests/fixtures/tiny.yaml",
        "max_steps=1",
        "~validation",
        "use_kl_loss=false",
    ]);
    run.arg(format!("output_dir={}", folder.0.display()));
    assert!(run.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    let mut records = Vec::new();
    let keep = |_: Option<&_>, record: &Record| {
        records.push(record.clone());
        Ok(())
    };
    read_log(folder, keep).unwrap();
    records
}

struct Maker<'a> {
    folder: &'a RunFolder,
    tokenizer: Tokenizer,
    random: ChaCha8Rng,
    time_ms: u64,
    /// Tokenizing a million responses would take longer than all the rest.
    pool: Vec<Response>,
    records: Vec<Record>,
}

impl Maker<'_> {
    /// About 100 tokens.
    fn response(&mut self, word: &str) -> Response {
        let [a, b, c] = [(); 3].map(|()| self.random.random_range(10..1000));
        let (sum, product) = (a + b, (a + b) * c);
        let text = format!(
            "First add {a} and {b}, which gives {sum}.{word}\nThen multiply {sum} by {c}, so the answer is \\boxed{{{product}}}."
        );
        let ids = self.tokenizer.encode(&text).unwrap();
        let log_probs = ids.iter().map(|_| -5.0 * self.random.random::<f32>().powi(8)).collect();
        Response { ids, log_probs, text, finish: Finish::StopString, routes: Vec::new() }
    }

    /// Without the fsyncs of `FileBlobs`.
    fn put(&self, bytes: &[u8]) -> Digest {
        let digest = Digest::of(bytes);
        let path = self.folder.blob(digest);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        digest
    }

    fn log(&mut self, worker: &str, usual_ms: u64, event: Event) {
        let ms = self.random.random_range(usual_ms..usual_ms * 3 / 2);
        self.time_ms += ms;
        let (task, worker) = (TaskId(Digest::default().short()), WorkerId(worker.to_owned()));
        let work = Some(Work { task, worker, seconds: ms as f64 / 1000.0 });
        self.records.push(Record { time_ms: self.time_ms, event, work });
    }

    fn step(&mut self, step: Step, accuracy: f64, real: &[Record]) {
        let (round, policy) = (Round::train(step), step.policy());
        let prompts = Vec::from_iter((0..GROUPS).map(|index| prompt(step, index)));
        let shards = || prompts.chunks(GROUPS_PER_SHARD);
        let sampled = shards().map(|shard| self.put(&encode(&Prompts(shard.to_vec())))).collect();
        self.log(
            "sampler",
            40,
            Event::PromptsSampled {
                columns: Vec::new(),
                rows: Vec::new(),
                round,
                shards: sampled,
                cursors: [].into(),
            },
        );

        let mut batch = Batch { groups: Vec::new() };
        for (shard, prompts) in (0..).zip(shards()) {
            let groups = Vec::from_iter(prompts.iter().map(|prompt| self.group(step, prompt)));
            let generated = Event::GroupsGenerated {
                round,
                shard,
                policy,
                groups: groups.clone(),
                tokens: 6400,
            };
            self.log("rollout", 900, generated);
            batch.groups.extend(groups.iter().map(|group| self.score(round, group, accuracy)));
        }
        let scores = batch.groups.iter().flat_map(|group| &group.rows).flat_map(|row| row.score);
        let mean_score = scores.sum::<f64>() / f64::from(GROUPS) / GROUP_SIZE as f64;
        let digest = self.put(&encode(&batch));
        for mut event in real.iter().map(|record| record.event.clone()) {
            match &mut event {
                Event::AdvantagesComputed { step: number, batch, metrics, .. } => {
                    (*number, *batch) = (step, digest);
                    metrics.insert("critic/score/mean".to_owned(), mean_score);
                    self.log("advantage", 200, event);
                }
                Event::StepTrained { step: number, .. } => {
                    *number = step;
                    self.log("trainer", 20_000, event);
                }
                _ => {}
            }
        }
    }

    fn group(&mut self, step: Step, prompt: &Prompt) -> GroupRef {
        let mut responses = Vec::from_iter(self.pool.sample(&mut self.random, GROUP_SIZE).cloned());
        if let (Step(0), Some(word)) = (step, RARE_WORDS.get(prompt.index as usize)) {
            responses[0] = self.response(word);
        }
        let group = Group {
            episodes: Vec::new(),
            prompt: prompt.clone(),
            policy: step.policy(),
            responses,
        };
        let blob = self.put(&encode(&group));
        GroupRef { index: prompt.index, domain: prompt.domain.clone(), blob }
    }

    fn score(&mut self, round: Round, group: &GroupRef, accuracy: f64) -> BatchGroup {
        let reasons = [(); GROUP_SIZE].map(|()| {
            if self.random.random_bool(accuracy) { Reason::Correct } else { Reason::Wrong }
        });
        let verdicts = Vec::from(reasons.map(Verdict::binary));
        let row = |Verdict { score, .. }: &Verdict| BatchRow {
            score: *score,
            kept: true,
            advantages: Advantages::Uniform((score.unwrap() - accuracy) as f32),
        };
        let rows = verdicts.iter().map(row).collect();
        self.log("reward", 10, Event::GroupScored { round, group: group.index, verdicts });
        BatchGroup { lessons: None, group: group.blob, reference: None, rows, critic: None }
    }
}

fn prompt(step: Step, index: u32) -> Prompt {
    let row = (step.0 * u64::from(GROUPS) + u64::from(index)) % DATA_ROWS;
    let question = format!("What is ({} + {}) * {}?", row / 7 + 10, row % 977, row % 89 + 10);
    let messages = serde_json::json!([{"role": "user", "content": question}]);
    Prompt {
        index,
        row_id: format!("row-{row}"),
        domain: "arithmetic".to_owned(),
        text: format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"),
        ids: (0..32).collect(),
        ground_truth: row.to_string(),
        columns: [("messages".to_owned(), messages)].into_iter().collect(),
        ..Prompt::default()
    }
}
