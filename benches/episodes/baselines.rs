//! Plays a config's validation seeds with fixed and with random moves.

use rand::{SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use reroll_environment::EnvironmentService;
use reroll_protocol::*;
use reroll_sampler::SamplerService;
use std::sync::atomic::AtomicBool;

const MOVES: [&str; 4] = ["Left", "Down", "Right", "Up"];
const RANDOM_ROUNDS: u64 = 50;

/// Picks among these moves, from this seed.
#[derive(Clone)]
struct RandomPolicy(Vec<&'static str>, ChaCha8Rng);

impl Rollouts for RandomPolicy {
    fn open(&self, _: &Job<'_>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Conversation for RandomPolicy {
    fn ask(&mut self, _: &Job<'_>, request: PolicyRequest) -> Result<PolicyReply, Failure> {
        let PolicyRequest::Turn { cues, .. } = request else {
            return Ok(PolicyReply::Begun { is_exact: true });
        };
        let pick = |_| {
            let text = self.0.choose(&mut self.1)?.to_string();
            let (spoken, finish) = (text.clone(), Finish::EndToken);
            let response =
                Response { ids: vec![0], log_probs: vec![0.0], text, finish, routes: Vec::new() };
            Some(Move { prompt_ids: vec![0], response, spoken })
        };
        Ok(PolicyReply::Moves(cues.iter().map(pick).collect()))
    }
}

fn success(setup: &Setup, policy: RandomPolicy) -> f64 {
    let (blobs, round) = (MemoryBlobs::default(), Round::validation(Step(0)));
    let serve = |service: &mut dyn Service, task| {
        let assignment = &Assignment::standalone(task, setup.clone(), RunFolder(".".into()));
        let job = Job { assignment, blobs: &blobs, cancelled: &AtomicBool::new(false) };
        service.handle(&job).unwrap().pop()
    };
    let sample = Task::sample(round);
    let Some(Event::PromptsSampled { shards, .. }) = serve(&mut SamplerService::default(), sample)
    else {
        panic!("the sampler gave no seeds")
    };
    let (mut environment, mut verdicts) = (EnvironmentService::new(policy), Vec::new());
    let policy = Policy { version: PolicyVersion(0), digest: Digest::default() };
    for prompts in shards {
        let task = Task::Play(reroll_protocol::Shard { round, shard: 0, prompts, policy });
        for blob in serve(&mut environment, task).unwrap().blobs() {
            verdicts.extend(
                get_blob::<Group>(&blobs, blob).unwrap().episodes.iter().map(Episode::verdict),
            );
        }
    }
    verdicts.iter().filter(|it| it.reason == Reason::Correct).count() as f64 / verdicts.len() as f64
}

pub fn print(recipe: &str) {
    let config = reroll_config::load(recipe, &[]).unwrap().config;
    let setup = Setup { config, inputs: Inputs::default() };
    let play = |moves: &[_], seed| {
        success(&setup, RandomPolicy(moves.to_vec(), ChaCha8Rng::seed_from_u64(seed)))
    };
    for word in MOVES {
        println!("{recipe}: always {word} wins {:.3}", play(&[word], 0));
    }
    let random: f64 = (0..RANDOM_ROUNDS).map(|seed| play(&MOVES, seed)).sum();
    println!("{recipe}: random valid moves win {:.3}", random / RANDOM_ROUNDS as f64);
}
