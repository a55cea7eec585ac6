//! Generate tasks on a tiny chat model.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use reroll_config::{Config, Dtype};
use reroll_model::{Model, Precision, Row, WeightStore, Weights};
use reroll_protocol::*;
use reroll_rollout::RolloutService;
use reroll_text::Tokenizer;

const RESPONSE_LEN: usize = 24;

struct Bench {
    setup: Setup,
    round: Round,
    policy: Policy,
    prompts: Vec<Prompt>,
    store: WeightStore,
    folder: tempfile::TempDir,
    cancelled: AtomicBool,
}

impl Bench {
    fn new() -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tiny-chat");
        let model = reroll_text::model_source(folder.to_str().unwrap()).unwrap();
        let mut config = Config { num_return_sequences_in_group: 6, ..Config::default() };
        config.response_length = Some(RESPONSE_LEN);
        config.actor_infer.model_args.dtype = Dtype::Fp32;
        let args = &mut config.actor_infer.generating_args.sampling;
        (args.temperature, args.top_p, args.top_k) = (1.5, 1.0, 0);
        let tokenizer = Tokenizer::load(&folder).unwrap();
        let prompts = (0..).zip(["What is 1 + 2?", "What is 3 - 1?", "Hello", "Hello"]).map(
            |(index, text)| Prompt {
                index,
                ids: tokenizer.encode_prompt(text).unwrap(),
                ..Prompt::default()
            },
        );
        Self {
            policy: Policy { version: PolicyVersion(0), digest: model.digest() },
            setup: Setup { config, inputs: Inputs { model, ..Inputs::default() } },
            round: Round::train(Step(0)),
            prompts: prompts.collect(),
            store: WeightStore::on_disk(),
            folder: tempfile::tempdir().unwrap(),
            cancelled: AtomicBool::new(false),
        }
    }

    fn assignment(&self, prompts: Digest) -> Assignment {
        let task = Task::Generate(reroll_protocol::Shard {
            round: self.round,
            shard: 0,
            prompts,
            policy: self.policy,
        });
        Assignment::standalone(task, self.setup.clone(), RunFolder(self.folder.path().to_owned()))
    }

    fn generate(&self) -> Result<Vec<Group>, Failure> {
        let blobs = MemoryBlobs::default();
        let assignment = self.assignment(blobs.put(&encode(&Prompts(self.prompts.clone())))?);
        let job = Job { assignment: &assignment, blobs: &blobs, cancelled: &self.cancelled };
        let events = RolloutService::new(self.store.clone()).handle(&job)?;
        let [Event::GroupsGenerated { groups, tokens, .. }] = &events[..] else {
            panic!("{events:?}")
        };
        let groups: Vec<Group> = groups.iter().map(|group| job.get(group.blob).unwrap()).collect();
        assert_eq!(
            *tokens as usize,
            groups.iter().flat_map(|g| &g.responses).map(|r| r.ids.len()).sum::<usize>()
        );
        Ok(groups)
    }

    fn ids(&self) -> Vec<Vec<u32>> {
        self.generate()
            .unwrap()
            .into_iter()
            .flat_map(|group| group.responses)
            .map(|response| response.ids)
            .collect()
    }

    fn weights(&self) -> Weights {
        Weights::read(&self.setup.inputs.model.folder).unwrap()
    }
}

#[test]
fn responses_end_rightly_and_carry_the_log_probs_that_the_trainer_computes() {
    let mut bench = Bench::new();
    bench.setup.config.num_return_sequences_in_group = 24;
    bench.setup.config.rollout_token_budget = 500;
    let tokenizer = Tokenizer::load(&bench.setup.inputs.model.folder).unwrap();
    let model = Model { weights: bench.weights(), precision: Precision::F32 };
    let mut finishes = Vec::new();
    for (scaled, temperature) in [(true, 1.5), (false, 1.0)] {
        bench.setup.config.temperature_scaled_log_probs = scaled;
        for group in bench.generate().unwrap() {
            assert_eq!(group.responses.len(), 24);
            for Response { ids, log_probs, text, finish, .. } in group.responses {
                let end = ids.iter().position(|id| tokenizer.eos_ids().contains(id));
                let expected =
                    end.map_or((RESPONSE_LEN, Finish::Length), |at| (at + 1, Finish::EndToken));
                assert_eq!((ids.len(), finish), expected);
                assert_eq!(text, tokenizer.decode(&ids[..end.unwrap_or(ids.len())]).unwrap());
                let scored = model
                    .score(&[Row { prompt: &group.prompt.ids, response: &ids }], temperature)
                    .unwrap();
                assert_eq!(log_probs.len(), ids.len());
                assert!(
                    log_probs.iter().zip(&scored[0].log_probs).all(|(a, b)| (a - b).abs() < 1e-4)
                );
                finishes.push(finish);
            }
        }
    }
    assert!(finishes.contains(&Finish::EndToken) && finishes.contains(&Finish::Length));
}

#[test]
fn a_response_depends_on_its_place_in_the_run_and_not_on_its_batch() {
    let mut bench = Bench::new();
    assert_eq!(bench.generate(), bench.generate());
    let together = bench.ids();
    assert_ne!(together[0], together[1]);
    assert_ne!(together[12..18], together[18..], "equal prompts have streams of their own");
    // Some of these preempt sequences, which then run their tokens again.
    for budget in [1, 100, 200, 300] {
        bench.setup.config.rollout_token_budget = budget;
        assert_eq!(bench.ids(), together);
    }
    bench.prompts.remove(0);
    assert_eq!(bench.ids(), together[6..]);

    bench.round = Round::train(Step(1));
    let later = bench.ids();
    assert_ne!(later, together[6..]);
    bench.setup.config.seed += 1;
    assert_ne!(bench.ids(), later);
}

#[test]
fn validation_has_its_own_settings_and_stream() {
    let mut bench = Bench::new();
    let training = bench.ids();
    bench.round = Round::validation(Step(0));
    let config = &mut bench.setup.config;
    config.validation.generating_args.sampling =
        config.actor_infer.generating_args.sampling.clone();
    config.validation.generating_args.num_return_sequences = 2;
    let validation = bench.ids();
    assert_eq!(validation.len(), 8);
    assert_ne!(validation[..2], training[..2]);
}

#[test]
fn a_stop_string_ends_the_response_at_the_token_that_completes_it() {
    let mut bench = Bench::new();
    bench.setup.config.actor_infer.generating_args.sampling.temperature = 1.0;
    let tokenizer = Tokenizer::load(&bench.setup.inputs.model.folder).unwrap();
    let free = bench.ids();
    let pairs =
        free.iter().filter_map(|ids| ids.get(7..ids.len() - 1)).flat_map(|ids| ids.windows(2));
    let stop =
        pairs.map(|pair| tokenizer.decode(pair).unwrap()).find(|text| text.is_ascii()).unwrap();
    bench.setup.config.actor_infer.generating_args.sampling.stop_strings = vec![stop.clone()];
    let responses = bench.generate().unwrap().into_iter().flat_map(|group| group.responses);
    let mut stopped = 0;
    for (response, free) in responses.zip(free) {
        let len =
            (1..free.len()).find(|&len| tokenizer.decode(&free[..len]).unwrap().contains(&stop));
        assert_eq!(response.ids, free[..len.unwrap_or(free.len())]);
        stopped +=
            usize::from(response.finish == Finish::StopString && response.text.contains(&stop));
    }
    assert!(stopped > 0);
}

#[test]
fn published_weights_are_used_and_lost_ones_reported() {
    for store in [WeightStore::in_memory(), WeightStore::on_disk()] {
        let mut bench = Bench { store, ..Bench::new() };
        let (initial, weights) = (bench.ids(), bench.weights());
        bench.policy = Policy { version: PolicyVersion(3), digest: weights.digest() };
        assert_eq!(bench.generate().unwrap_err().kind, FailureKind::WeightsMissing);
        let assignment = bench.assignment(Digest::default());
        bench.store.publish(&assignment, &[(bench.policy, weights)]).unwrap();
        assert_eq!(bench.ids(), initial);

        let path = assignment.folder.published(bench.policy);
        match std::fs::read(&path) {
            Ok(mut bytes) => {
                *bytes.last_mut().unwrap() ^= 1;
                std::fs::write(&path, bytes).unwrap();
            }
            Err(_) => bench.store.publish(&assignment, &[]).unwrap(),
        }
        assert_eq!(bench.generate().unwrap_err().kind, FailureKind::WeightsMissing);
        assert!(!path.exists());
    }
}

#[test]
fn a_changed_model_is_refused_and_a_cancelled_task_stops() {
    let mut bench = Bench::new();
    bench.setup.inputs.model.files.insert("model.safetensors".into(), Digest::default());
    let failure = bench.generate().unwrap_err();
    assert!(failure.kind == FailureKind::Invalid && failure.message.contains("model.safetensors"));

    let bench = Bench { cancelled: AtomicBool::new(true), ..Bench::new() };
    assert_eq!(bench.generate().unwrap_err().kind, FailureKind::Transient);
}
