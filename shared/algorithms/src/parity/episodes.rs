use super::losses::check_loss;
use super::{Case, Mask, cases_in, list, number, numbers};
use crate::advantage::TokenRow;
use crate::advantage::episodes::row_rewards;
use crate::{Minibatch, Played, PlayedTurn, Row, episode_advantages, minibatch_plan};
use reroll_config::{AdvEstimator, Config, Pipeline, RatioType};
use reroll_protocol::{Advantages, BatchRow, Carry, Digest, Step};
use serde_json::{Value, json};
use std::collections::BTreeSet;

fn cases(function: &str) -> Vec<Case> {
    cases_in("agentic", function)
}

fn agentic(case: &Case) -> Config {
    Config { pipeline: Pipeline::Agentic, ..case.config() }
}

/// A token's mask as one of slots, each of which predicts the next token.
fn slots(case: &Case) -> Value {
    list(&case.inputs["response_mask"])
        .map(|row| list(row).skip(1).cloned().collect::<Value>())
        .collect()
}

/// The case's rows as episodes, and the rows in the order of those episodes' turns.
fn episodes(case: &Case, segments: &[Vec<usize>]) -> (Vec<Played>, Vec<usize>) {
    let column = |name: &str, row: usize| &case.inputs[name][row];
    let id = |row: usize| column("traj_id", row).as_str().map_or(row.to_string(), String::from);
    let mut order = Vec::from_iter(0..segments.len());
    order.sort_by_key(|&row| (id(row), column("step", row).as_u64()));
    let episode = |rows: &[usize]| {
        let turns = rows.iter().flat_map(|&row| {
            let reward = column("step_scores", row).as_f64().unwrap_or(0.0);
            let state = Digest::of(column("state_hash", row).to_string().as_bytes());
            segments[row].iter().map(move |&tokens| PlayedTurn { tokens, reward, state })
        });
        let groups = case.inputs["traj_group_id"].as_array();
        let same = |group: &Value| group == column("traj_group_id", rows[0]);
        let score =
            column("episode_scores", rows[0]).as_f64().or(column("scores", rows[0]).as_f64());
        Played {
            group: groups.and_then(|groups| groups.iter().position(same)).unwrap_or(0),
            tag: column("tags", rows[0]).to_string(),
            score: Some(score.unwrap_or(0.0)),
            turns: turns.collect(),
            ..Played::default()
        }
    };
    (order.chunk_by(|&a, &b| id(a) == id(b)).map(episode).collect(), order)
}

/// From the order of episodes' turns back to the case's.
fn restore<T>(order: &[usize], values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut placed = Vec::from_iter(order.iter().zip(values));
    placed.sort_by_key(|(row, _)| **row);
    placed.into_iter().map(|(_, value)| value).collect()
}

#[test]
fn parity_reward_norm() {
    for case in cases("reward_norm") {
        let config = json!({"pipeline": "agentic", "reward_normalization": case.params});
        let config = serde_json::from_value::<Config>(config);
        if case.want.get("error").is_some() {
            assert!(config.is_err(), "{} is accepted", case.name);
            continue;
        }
        let config = config.unwrap();
        let settings = config.normalization();
        assert_eq!(json!(settings.mean), case.want["norm_mean_type"], "{}", case.name);
        assert_eq!(json!(settings.std), case.want["norm_std_type"], "{}", case.name);
        let (played, order) = episodes(&case, &vec![vec![1]; list(&case.inputs["scores"]).count()]);
        let rewards =
            row_rewards(config.advantage_plan(), &played).into_iter().map(|row| row.reward);
        case.expect("normalized", restore(&order, rewards));
    }
}

#[test]
fn parity_step_returns() {
    for case in cases("step_returns") {
        let mut config = agentic(&case);
        config.advantages.adv_estimator = AdvEstimator::StepReinforce;
        let (played, order) = episodes(&case, &vec![vec![1]; list(&case.inputs["step"]).count()]);
        let returns =
            row_rewards(config.advantage_plan(), &played).into_iter().map(|row| row.step_return);
        case.expect("step_returns", restore(&order, returns));
    }
}

#[test]
fn parity_segments() {
    for case in cases("segments") {
        let (config, mask) = (agentic(&case), case.mask("mask"));
        let (mut means, mut returns) = (Vec::new(), Vec::new());
        for (x, segments) in case.ragged("x", &mask).unwrap().into_iter().zip(mask.segments()) {
            // The case reads only each run's last slot, where ours sums the run.
            let (mut signal, mut end) = (vec![0.0; x.len()], 0);
            for tokens in &segments {
                end += tokens;
                signal[end - 1] = x[end - 1];
            }
            let mut row = TokenRow { signal, segments: segments.clone(), ..TokenRow::default() };
            let by_turn = reroll_config::AdvantageKeys {
                adv_estimator: AdvEstimator::AgenticReinforce,
                ..config.advantages.clone()
            };
            crate::advantage::estimators::of(&by_turn).token_advantages(&by_turn, &mut row);
            returns.push(row.signal);
            means.push(segment_means(&x, &segments));
        }
        case.expect("segment_return", mask.pad(returns));
        case.expect("segment_mean", mask.pad(means));
    }
}

/// Read off the loss: with an advantage of -1 and no clip, a token's gradient is its turn's ratio.
fn segment_means(log_ratios: &[f32], segments: &[usize]) -> Vec<f32> {
    let mut config = Config::default();
    config.loss.ratio_type = RatioType::Segment;
    config.loss.pg_clip = 1e9;
    let outcome = BatchRow { score: Some(0.0), kept: true, advantages: Advantages::Uniform(-1.0) };
    let old = vec![0.0; log_ratios.len()];
    let row = Row {
        outcome: &outcome,
        sampler_log_probs: &old,
        old_log_probs: Some(&old),
        reference_log_probs: None,
        weight: 1.0,
        segments,
    };
    let loss = Minibatch::new(config.loss_plan(), vec![row])
        .unwrap()
        .row_loss(0, log_ratios, None)
        .unwrap();
    loss.log_prob_gradient.iter().map(|slope| (slope * old.len() as f32).ln()).collect()
}

/// Each row's advantages and returns.
fn advantages(case: &Case, config: &Config, mask: &Mask) -> [Vec<Vec<f32>>; 2] {
    let (mut played, order) = episodes(case, &mask.segments());
    let lengths = mask.lengths();
    let [old, reference, values] =
        ["old_log_probs", "ref_log_probs", "values"].map(|name| case.ragged(name, mask));
    // Only cases with one row for each episode have these.
    for (episode, &row) in played.iter_mut().zip(&order) {
        let ratios = |(old, reference): (&Vec<Vec<f32>>, &Vec<Vec<f32>>)| {
            old[row].iter().zip(&reference[row]).map(|(old, reference)| old - reference).collect()
        };
        episode.log_ratios = old.as_ref().zip(reference.as_ref()).map(ratios);
        episode.values = values.as_ref().map(|values| values[row].clone());
    }
    let result =
        episode_advantages(config.advantage_plan(), &played, &mut Carry::default()).unwrap();
    let tokens = |episode: &Played| episode.turns.iter().map(|turn| turn.tokens).sum::<usize>();
    let rows = played.iter().zip(&result.rows);
    let advantages =
        rows.flat_map(|(episode, row)| (0..tokens(episode)).map(|at| row.advantages.at(at)));
    [advantages.collect(), result.returns.concat()].map(|all: Vec<f32>| {
        let mut all = all.into_iter();
        restore(&order, order.iter().map(|&row| all.by_ref().take(lengths[row]).collect()))
    })
}

/// Recursions by their definitions, over sampled tokens alone, from the case's token rewards.
fn right_advantages(case: &Case, config: &Config, mask: &Mask) -> Vec<Vec<f32>> {
    let rewards = mask.select(&case.want["token_level_rewards"]);
    let mut rows: Vec<Vec<f32>> = Vec::new();
    for (row, (rewards, segments)) in rewards.iter().zip(mask.segments()).enumerate() {
        let turn_of =
            Vec::from_iter((0..).zip(segments).flat_map(|(turn, tokens)| vec![turn; tokens]));
        let (gamma, lambd) = (config.advantages.gamma as f32, config.advantages.lambd as f32);
        let at = |at: usize| -> f32 {
            let Some(values) = case.ragged("values", mask) else {
                let later = (0..rewards.len()).filter(|&t| turn_of[t] >= turn_of[at]);
                return later.map(|t| gamma.powi(turn_of[t] - turn_of[at]) * rewards[t]).sum();
            };
            let value = |t: usize| values[row].get(t).copied().unwrap_or(0.0);
            let surprise = |t: usize| rewards[t] + gamma * value(t + 1) - value(t);
            (at..rewards.len()).map(|t| (gamma * lambd).powi((t - at) as i32) * surprise(t)).sum()
        };
        rows.push((0..rewards.len()).map(at).collect());
    }
    if config.advantages.whiten_advantages {
        let all = rows.concat();
        let mean = all.iter().sum::<f32>() / all.len() as f32;
        let squares: f32 = all.iter().map(|value| (value - mean).powi(2)).sum();
        let std = (squares / (all.len() - 1) as f32).sqrt();
        rows.iter_mut().flatten().for_each(|value| *value = (*value - mean) / std);
    }
    rows
}

#[test]
fn parity_episode_advantages() {
    for case in cases("advantages") {
        let (config, mask) = (agentic(&case), Mask::new(&slots(&case)));
        if case.uncorrected.as_deref() == Some("A8") {
            let mut config = config;
            let env = json!({"A": {"env_type": "sokoban", "env_manager_cls": "step"}});
            config.custom_envs = serde_json::from_value(env).unwrap();
            config.train_env_manager.tags = vec!["A".into()];
            let refusal = config.validate().unwrap_err().to_string();
            assert!(refusal.contains("cannot train on this manager's rows"), "{refusal}");
            continue;
        }
        let (played, order) = episodes(&case, &mask.segments());
        let rows = restore(&order, row_rewards(config.advantage_plan(), &played));
        let bound = config.advantages.reward_clip.unwrap_or(f64::INFINITY);
        let rewards = rows.iter().map(|row| row.reward.clamp(-bound, bound));
        let given = numbers(&case.want["response_level_rewards"]);
        case.check(
            "rewards",
            rewards.collect(),
            &given.iter().map(|x| x.clamp(-bound, bound)).collect(),
        );
        for (name, values) in [
            ("step_returns", Vec::from_iter(rows.iter().map(|row| row.step_return))),
            ("episode_rewards_norm", rows.iter().map(|row| row.episode_part).collect()),
            ("step_rewards_norm", rows.iter().map(|row| row.step_part).collect()),
        ] {
            case.want.get(name).inspect(|_| case.expect(name, values));
        }

        let [found, returns] = advantages(&case, &config, &mask);
        if case.uncorrected.is_some() {
            case.check("advantages", json!(found), &json!(right_advantages(&case, &config, &mask)));
        } else {
            case.expect("advantages", mask.pad(found));
            let want = case.want.get("returns").map(|returns| json!(mask.select(returns)));
            want.inspect(|want| case.check("returns", json!(returns), want));
        }

        // Without a discount, advantages are token rewards. GiGPO's corrections leave those out.
        if config.advantages.adv_estimator != AdvEstimator::Gigpo {
            let adv_estimator = if config.trains_on_turns() {
                config.advantages.adv_estimator
            } else {
                AdvEstimator::Reinforce
            };
            let mut plain = config;
            plain.advantages.adv_estimator = adv_estimator;
            plain.advantages.gamma = 0.0;
            plain.advantages.whiten_advantages = false;
            plain.advantages.advantage_clip = None;
            let [rewards, _] = advantages(&case, &plain, &mask);
            case.expect("token_level_rewards", mask.pad(rewards));
        }
    }
}

#[test]
fn parity_episode_loss() {
    for mut case in cases("policy_loss") {
        case.inputs["mask"] = slots(&case);
        let advantages = case.ragged("advantages", &case.mask("mask")).unwrap();
        case.params["micro_batch_size"] = advantages.len().into();
        let outcome = |advantages| BatchRow {
            score: Some(0.0),
            kept: true,
            advantages: Advantages::PerToken(advantages),
        };
        check_loss(&case, agentic(&case), &Vec::from_iter(advantages.into_iter().map(outcome)));
    }
}

#[test]
fn parity_batch_adjust() {
    for case in cases("batch_adjust") {
        let mut config = agentic(&case);
        config.advantages.adv_estimator = AdvEstimator::Grpo;
        let actor = &mut config.actor_train;
        actor.training_args = serde_json::from_value(case.params.clone()).unwrap();
        actor.infer_batch_size = number(&case.params["infer_batch_size"]) as usize;
        actor.device_mapping = (0..number(&case.params["dp_size"]) as u32).collect();
        let given = number(&case.inputs["rows"]) as usize;
        let plan = minibatch_plan(&config, Step(3), 0, &[1, given - 1]);
        assert!(plan.iter().all(|rows| rows.len() == config.rows_per_update()), "{}", case.name);
        let rows = plan.concat();
        case.expect("rows", rows.len());
        case.expect("distinct_rows", BTreeSet::from_iter(&rows).len());
        let count = |name| case.want[name].as_u64().unwrap_or(0) as usize;
        assert_eq!(rows.len().saturating_sub(given), count("batch_add_count"));
        assert_eq!(given.saturating_sub(rows.len()), count("batch_remove_count"));
    }
}

#[test]
fn rewards_on_their_own_turns_credit_only_the_turns_up_to_them() {
    let turn = |reward| PlayedTurn { tokens: 2, reward, state: Digest::default() };
    let episode = |rewards: [f64; 2]| Played {
        score: Some(rewards.iter().sum()),
        turns: rewards.map(turn).into(),
        ..Played::default()
    };
    let failed = Played { score: None, ..episode([100.0, 0.0]) };
    let episodes = [episode([4.0, 0.0]), failed, episode([0.0, 0.0])];
    let mut config = Config { pipeline: Pipeline::Agentic, ..Config::default() };
    (config.advantages.adv_estimator, config.advantages.per_turn_rewards) =
        (AdvEstimator::AgenticReinforce, true);
    config.advantages.reward_normalization.method = Some("mean".into());
    let rows =
        episode_advantages(config.advantage_plan(), &episodes, &mut Carry::default()).unwrap().rows;
    assert_eq!(rows[0].advantages, Advantages::PerToken(vec![2.0, 2.0, -2.0, -2.0]));
    assert_eq!((rows[1].kept, &rows[2].advantages), (false, &Advantages::Uniform(-2.0)));
}
