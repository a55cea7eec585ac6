use crate::AdvantageService;
use reroll_config::Config;
use reroll_protocol::*;
use serde_json::{Value, json};
use std::sync::atomic::AtomicBool;

struct Bench {
    config: Config,
    blobs: MemoryBlobs,
    groups: Vec<ScoredGroup>,
}

impl Bench {
    fn new(keys: Value) -> Self {
        let mut config: Config = serde_json::from_value(keys).unwrap();
        config.response_length = Some(4);
        Self { config, blobs: MemoryBlobs::default(), groups: Vec::new() }
    }

    /// Response i has i + 1 tokens, and the fourth is cut off.
    fn add(&mut self, prompt: Prompt, scores: &[Option<f64>]) -> &mut ScoredGroup {
        let response = |tokens| Response {
            routes: Vec::new(),
            ids: vec![7; tokens],
            log_probs: vec![-1.0; tokens],
            text: "é".repeat(1500),
            finish: if tokens == 4 { Finish::Length } else { Finish::EndToken },
        };
        let verdict = |score: &Option<f64>| match score {
            None => Verdict::GRADER_ERROR,
            Some(1.0) => Verdict::new(1.0, Reason::Correct),
            Some(score) => Verdict::new(*score, Reason::Wrong),
        };
        let (index, domain) = (self.groups.len() as u32, prompt.domain.clone());
        let responses = (1..=scores.len()).map(response).collect();
        let blob =
            self.put(&Group { episodes: Vec::new(), prompt, policy: PolicyVersion(1), responses });
        self.groups.push_mut(ScoredGroup {
            lessons: None,
            values: None,
            rejected: false,
            group: GroupRef { index, domain, blob },
            verdicts: scores.iter().map(verdict).collect(),
            reference: None,
        })
    }

    fn put(&self, group: &Group) -> Digest {
        self.blobs.put(&encode(group)).unwrap()
    }

    fn reference(&self, lists: Vec<Vec<f32>>) -> Option<Digest> {
        Some(self.blobs.put(&encode(&LogProbs(lists))).unwrap())
    }

    fn serve(&self, task: Task) -> Result<Event, Failure> {
        let setup = Setup { config: self.config.clone(), inputs: Inputs::default() };
        let assignment = Assignment::standalone(task, setup, RunFolder("unused".into()));
        let job =
            Job { assignment: &assignment, blobs: &self.blobs, cancelled: &AtomicBool::new(false) };
        let [event] = AdvantageService.handle(&job)?.try_into().unwrap();
        assert_eq!(encode(&[&event]), encode(&AdvantageService.handle(&job)?));
        assert!(encode(&event).len() < 200 * 1024);
        Ok(event)
    }

    fn step(&self, carry: Carry) -> Result<(Batch, Carry, Metrics), Failure> {
        let task =
            Task::Advantages { step: Step(3), groups: self.groups.clone(), rejected: 0, carry };
        let Event::AdvantagesComputed { batch, carry, metrics, .. } = self.serve(task)? else {
            panic!("another event")
        };
        assert!(metrics.values().all(|value| value.is_finite()));
        Ok((get_blob(&self.blobs, batch)?, carry, metrics))
    }

    fn evaluate(&self) -> Evaluation {
        match self.serve(Task::Evaluate { step: Step(3), groups: self.groups.clone() }).unwrap() {
            Event::Evaluated { step: Step(3), evaluation } => *evaluation,
            other => panic!("{other:?}"),
        }
    }
}

fn prompt(domain: &str, tag: &str) -> Prompt {
    Prompt { domain: domain.into(), tag: tag.into(), ids: vec![1; 6], ..Prompt::default() }
}

fn advantages(group: &BatchGroup) -> Vec<f32> {
    group.rows.iter().map(|row| row.advantages.at(0)).collect()
}

#[test]
fn domains_are_normalised_apart_and_the_batch_keeps_sample_order() {
    let mut bench = Bench::new(json!({"adv_estimator": "reinforce", "norm_mean_type": "batch"}));
    bench.add(prompt("math", ""), &[1.0, 0.0, 0.0, 0.0].map(Some));
    bench.add(prompt("code", ""), &[1.0; 4].map(Some));
    bench.add(prompt("math", ""), &[0.0; 4].map(Some));
    let (batch, carry, metrics) = bench.step(Carry::default()).unwrap();
    let expected = [[0.875, -0.125, -0.125, -0.125], [0.0; 4], [-0.125; 4]];
    assert_eq!(batch.groups.iter().map(advantages).collect::<Vec<_>>(), expected);
    assert_eq!(batch.groups[1].group, bench.groups[1].group.blob);
    assert_eq!(batch.groups[2].rows[3].advantages, Advantages::Uniform(-0.125));
    assert_eq!(carry, Carry::default());
    for (name, value) in [
        ("critic/score/mean", 5.0 / 12.0),
        ("math/critic/correct/mean", 0.125),
        ("code/critic/score/min", 1.0),
        ("critic/advantages/max", 0.875),
        ("math/actor/samples_used", 8.0),
        ("token/response_length/mean", 2.5),
        ("token/total_length/max", 10.0),
        ("token/response_tokens", 30.0),
        ("token/cut_off_ratio", 0.25),
        ("token/total_response_length/clip", 3.0),
        ("group/mixed_groups_ratio", 1.0 / 3.0),
        ("math/group/all_incorrect_groups_ratio", 0.5),
        ("scheduler/off_policy_ratio", 2.0),
        ("reward/verdict/wrong", 7.0),
        ("reward/verdict/no_answer", 0.0),
        ("mask/final_mask_sum_eq_0", 0.0),
    ] {
        assert_eq!(metrics.get(name), Some(&value), "{name}");
    }
}

#[test]
fn case_4_bad_scores_are_counted_and_kept_out_of_the_batch() {
    let mut bench = Bench::new(json!({"adv_estimator": "grpo"}));
    bench.add(prompt("math", ""), &[Some(1.0), None, Some(0.0), Some(1.0)]);
    bench.add(prompt("math", ""), &[Some(f64::NAN), Some(1.0), Some(1.0), Some(1.0)]);
    bench.add(prompt("math", ""), &[None, None, None, Some(1.0)]);
    let (batch, _, metrics) = bench.step(Carry::default()).unwrap();
    assert_eq!(metrics["reward/verdict/grader_error"], 5.0);
    assert_eq!(metrics["critic/score/mean"], 6.0 / 7.0);
    let rows = || batch.groups.iter().flat_map(|group| &group.rows);
    assert!(rows().all(|row| row.kept == row.score.is_some()));
    assert_eq!(rows().filter(|row| row.kept).count(), 7);

    bench.groups.clear();
    bench.add(prompt("math", ""), &[None; 4]);
    assert_eq!(bench.step(Carry::default()).unwrap().2["mask/final_mask_sum_eq_0"], 1.0);
}

#[test]
fn the_carry_passes_through_domains_in_quota_order_and_on_to_the_next_step() {
    let mut bench = Bench::new(json!({
        "adv_estimator": "reinforce", "norm_mean_type": "running",
        "add_token_level_kl": true, "init_kl_coef": 0.5, "target_kl": 0.1, "kl_horizon": 2,
        "actor_train": {"data_args": {"domain_interleave_probs": {"math": 0.5, "code": 0.5}}},
    }));
    let reference = bench.reference(vec![vec![-2.0], vec![-2.0; 2]]);
    bench.add(prompt("code", ""), &[Some(1.0), Some(1.0)]).reference = reference;
    bench.add(prompt("math", ""), &[Some(1.0), Some(0.0)]).reference = reference;
    let (batch, carry, metrics) = bench.step(Carry::default()).unwrap();
    assert_eq!((metrics["math/critic/kl_coef"], metrics["code/critic/kl_coef"]), (0.5, 0.6));
    assert_eq!(batch.groups[1].reference, reference);
    assert_eq!(batch.groups[1].rows[1].advantages, Advantages::PerToken(vec![-1.5, -1.0]));
    let (_, next, metrics) = bench.step(carry).unwrap();
    assert_eq!(metrics["math/critic/kl_coef"], 0.72);
    assert_eq!(next.moments["math"], Moments { mean: 0.5, variance: 0.25, count: 4.0 });
    assert_eq!(next.moments["code"].mean, 1.0);
}

#[test]
fn a_rejected_group_is_masked_before_whitening_and_the_metrics() {
    let mut bench = Bench::new(json!({"adv_estimator": "grpo", "whiten_advantages": true}));
    bench.add(prompt("math", ""), &[1.0, 0.0].map(Some));
    let (alone, _, metrics_alone) = bench.step(Carry::default()).unwrap();
    bench.add(prompt("math", ""), &[0.0, 0.0, 1.0].map(Some)).rejected = true;
    let (batch, _, metrics) = bench.step(Carry::default()).unwrap();
    assert_eq!(batch.groups[0], alone.groups[0]);
    assert!(batch.groups[1].rows.iter().all(|row| !row.kept && row.advantages.mean() == 0.0));
    assert_eq!(metrics["critic/advantages/max"], metrics_alone["critic/advantages/max"]);
    assert_eq!(metrics["math/actor/final_mask_ratio"], 0.4);
}

#[test]
fn gae_gives_the_critic_its_returns() {
    let mut bench = Bench::new(json!({"adv_estimator": "gae", "lambd": 0.5}));
    let values = bench.reference(vec![vec![0.5], vec![0.25, 0.5]]);
    bench.add(prompt("math", ""), &[None, Some(1.0)]).values = values;
    let (batch, _, metrics) = bench.step(Carry::default()).unwrap();
    assert_eq!(batch.groups[0].rows[1].advantages, Advantages::Uniform(0.5));
    let returns = vec![vec![], vec![0.75, 1.0]];
    assert_eq!(batch.groups[0].critic, values.map(|values| CriticTargets { values, returns }));
    assert_eq!((metrics["critic/values/mean"], metrics["critic/returns/max"]), (0.375, 1.0));
}

#[test]
fn inputs_that_do_not_line_up_are_refused_by_group() {
    let mut bench = Bench::new(json!({"adv_estimator": "grpo", "add_token_level_kl": true}));
    let refusal = |bench: &Bench| bench.step(Carry::default()).unwrap_err().message;
    bench.add(prompt("math", ""), &[Some(1.0), Some(0.0)]);
    assert!(refusal(&bench).starts_with("group 0 of step 3 has no reference log-probs"));
    bench.groups[0].reference = bench.reference(vec![vec![-2.0], vec![-2.0]]);
    assert!(refusal(&bench).contains("reference log-probs that do not match"));
    bench.groups[0].verdicts.pop();
    assert!(refusal(&bench).contains("2 responses but 1 verdicts"));
}

#[test]
fn validation_is_summed_up_by_tag_without_failed_graders() {
    let mut bench = Bench::new(json!({"actor_train": {"data_args": {"messages": "chat"}}}));
    let chat = json!([
        {"role": "user", "content": "Hello"},
        {"role": "user", "content": "2 + 2?"},
        {"role": "assistant", "content": "It is"},
    ]);
    for column in [Value::String(chat.to_string()), chat] {
        let mut first = prompt("math", "sums");
        first.columns.insert("chat".into(), column);
        bench.groups.clear();
        bench.add(first, &[Some(1.0), None, Some(0.5), Some(1.0)]);
        bench.add(prompt("math", "all"), &[Some(0.0)]);
        let Evaluation { loss: _, responses, accuracy, cut_off_rate, metrics, sample } =
            bench.evaluate();
        assert_eq!((responses, accuracy, cut_off_rate), (4, 0.5, 0.25));
        assert_eq!(metrics["val_correct/all/mean"], 0.5);
        assert_eq!(metrics["val_correct/sums/mean"], 2.0 / 3.0);
        assert_eq!(metrics["val_score/all/mean"], 0.625);
        assert_eq!(metrics["val_reward/verdict/grader_error"], 1.0);
        assert_eq!((sample.question.as_str(), sample.score), ("2 + 2?", Some(1.0)));
        assert_eq!(sample.response.chars().count(), 1000);
    }
}

#[test]
fn events_stay_small_with_any_number_of_tags_and_domains() {
    let mut bench = Bench::new(json!({"adv_estimator": "grpo"}));
    for index in 0..300 {
        bench.add(prompt(&format!("d{index}"), &format!("{index:0500}")), &[Some(1.0)]);
    }
    bench.add(prompt("d0", "the largest"), &[Some(0.0); 2]);
    let metrics = bench.evaluate().metrics;
    assert_eq!(metrics["val_correct/the largest/mean"], 0.0);
    assert!(metrics["system/omitted_metric_sets"] > 100.0);
    let (batch, _, metrics) = bench.step(Carry::default()).unwrap();
    assert!(batch.groups.iter().all(|group| !group.rows.is_empty()));
    assert_eq!(metrics["reward/verdict/correct"], 300.0);
}
