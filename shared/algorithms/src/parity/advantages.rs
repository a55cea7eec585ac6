use super::{Case, Mask, cases, list, losses, number, numbers};
use crate::advantage::normalise::{absorb, spread};
use crate::advantage::{TokenRow, tokens};
use crate::stats::Spread;
use crate::{DomainAdvantages, Grade, Scored, Teacher, domain_advantages, kl, passes_query_filter};
use reroll_config::{AdvEstimator, Config, KlPenalty};
use reroll_protocol::{BatchRow, Carry, Metrics};
use serde_json::{Value, json};

fn scored(tokens: usize, score: f64, reward: f64) -> Scored {
    Scored { tokens, grade: Some(Grade { score, reward }), ..Scored::default() }
}

fn run(config: &Config, domain: &str, rows: &[Scored], carry: &mut Carry) -> DomainAdvantages {
    let groups = rows.chunks(config.num_return_sequences_in_group).map(<[_]>::to_vec).collect();
    domain_advantages(config.advantage_plan(), domain, groups, carry).unwrap()
}

fn token_rows(signals: Vec<Vec<f32>>) -> Vec<TokenRow> {
    let row =
        |signal: Vec<f32>| TokenRow { kept: !signal.is_empty(), signal, ..TokenRow::default() };
    signals.into_iter().map(row).collect()
}

fn signals(rows: &[TokenRow]) -> Vec<Vec<f32>> {
    rows.iter().map(|row| row.signal.clone()).collect()
}

/// The old log-probs minus those of the input named `base`.
fn log_ratios(case: &Case, base: &str, mask: &Mask) -> Vec<Vec<f32>> {
    let [old, reference] = ["old_log_probs", base].map(|x| case.ragged(x, mask).unwrap());
    let row = |(old, reference): (&Vec<f32>, Vec<f32>)| {
        old.iter().zip(reference).map(|(old, reference)| old - reference).collect()
    };
    old.iter().zip(reference).map(row).collect()
}

fn by_token(mask: &Mask, rows: &[BatchRow], at: fn(&BatchRow, usize) -> f32) -> Vec<Vec<f32>> {
    let row = |(row, tokens)| (0..tokens).map(|token| at(row, token)).collect();
    mask.pad(rows.iter().zip(mask.lengths()).map(row))
}

fn final_mask(mask: &Mask, rows: &[BatchRow]) -> Vec<Vec<f32>> {
    by_token(mask, rows, |row, _| u8::from(row.kept).into())
}

#[test]
fn parity_query_filter() {
    for case in cases("query_filter") {
        let filter = serde_json::from_value(case.params.clone()).unwrap();
        let passes = |group: &Value| {
            let rewards: Vec<_> = list(group).map(|reward| Some(number(reward))).collect();
            u8::from(passes_query_filter(&filter, &rewards))
        };
        case.expect("keep", list(&case.inputs["groups"]).map(passes).collect::<Value>());
    }
}

#[test]
fn parity_sample_mask() {
    for case in cases("sample_mask") {
        let mut config = case.config();
        config.advantages.adv_estimator = AdvEstimator::Reinforce;
        let mask = case.mask("mask");
        let rows = mask.lengths().into_iter().zip(numbers(&case.inputs["scores"]));
        let rows: Vec<_> = rows.map(|(tokens, score)| scored(tokens, score, 0.0)).collect();
        let result = run(&config, "math", &rows, &mut Carry::default());
        case.expect("final_mask", final_mask(&mask, &result.rows));
        case.expect_metrics(&result.metrics);
    }
}

#[test]
fn parity_reward_norm() {
    for case in cases("reward_norm") {
        let (config, mut carry) = (case.config(), Carry::default());
        let (mut rewards, mut clipped) = (Vec::new(), Vec::new());
        for batch in list(&case.inputs["batches"]) {
            // The advantage of a one-token response is its normalised reward.
            let rows: Vec<_> = list(batch).map(|reward| scored(1, 0.0, number(reward))).collect();
            let result = run(&config, "math", &rows, &mut carry);
            rewards.push(result.rows.iter().map(|row| row.advantages.at(0)).collect::<Value>());
            clipped.push(result.metrics["critic/reward_clip_frac"]);
        }
        case.expect("rewards", rewards);
        case.expect("clip_frac", clipped);
    }
}

#[test]
fn parity_running_moments() {
    for case in cases("running_moments") {
        let mut seen = None;
        for (index, batch) in list(&case.inputs["batches"]).enumerate() {
            let moments = absorb(seen.as_ref(), Spread::of(list(batch).map(number)).unwrap());
            case.check("mean", json!(moments.mean), &case.want["mean"][index]);
            case.check("var", json!(moments.variance), &case.want["var"][index]);
            match spread(&moments).std() {
                Some(std) => case.check("std", json!(std), &case.want["std"][index]),
                None => assert!(!number(&case.want["std"][index]).is_finite(), "{}", case.name),
            }
            seen = Some(moments);
        }
    }
}

#[test]
fn parity_kl() {
    for case in cases("kl") {
        let kind = serde_json::from_value::<KlPenalty>(case.params["kind"].clone());
        if case.params["kind"] == "full" {
            assert!(kind.is_err(), "token log-probs cannot give a full KL");
            continue;
        }
        let estimate = |log_ratio: f64| {
            let Ok(kind) = kind else { return kl::k3(log_ratio) };
            // A penalty enters only rewards, so it has no gradient of its own.
            let rise = kl::penalty(kind, log_ratio + 1e-7) - kl::penalty(kind, log_ratio - 1e-7);
            (kl::penalty(kind, log_ratio), rise / 2e-7)
        };
        for (row, log_probs) in list(&case.inputs["log_probs"]).enumerate() {
            for (at, log_prob) in list(log_probs).enumerate() {
                if case.inputs["mask"][row][at].as_f64() == Some(0.0) {
                    continue;
                }
                let base = number(&case.inputs["base_log_probs"][row][at]);
                let (value, slope) = estimate(number(log_prob) - base);
                case.check("kl", json!(value), &case.want["kl"][row][at]);
                case.check("gradient", json!(slope), &case.want["grad_log_probs"][row][at]);
            }
        }
    }
}

#[test]
fn parity_kl_controller() {
    for case in cases("kl_controller") {
        let (config, mut carried) = (case.config(), None);
        let update = |(kl, rows): (&Value, &Value)| {
            carried = kl::adapt(&config.advantages, carried, number(kl), number(rows) as usize);
            kl::coefficient(&config.advantages, carried)
        };
        let updates = list(&case.inputs["kl"]).zip(list(&case.inputs["n"]));
        case.expect("coef_after", updates.map(update).collect::<Value>());
    }
}

#[test]
fn parity_token_reward() {
    for case in cases("token_reward") {
        let (config, mask) = (case.config(), case.mask("mask"));
        let mut rows = token_rows(log_ratios(&case, "ref_log_probs", &mask));
        let (mut carried, mut metrics) = (None, Metrics::new());
        let rewards = numbers(&case.inputs["rewards"]);
        tokens::reward(config.advantage_plan(), &mut rows, &rewards, &mut carried, &mut metrics);
        case.expect("token_rewards", mask.pad(signals(&rows)));
        case.expect("kl_coef_after", kl::coefficient(&config.advantages, carried));
        case.expect_metrics(&metrics);
    }
}

#[test]
fn parity_whiten() {
    for case in cases("whiten") {
        let mask = case.mask("mask");
        let mut rows = token_rows(case.ragged("values", &mask).unwrap());
        tokens::whiten(&mut rows);
        // Where ROLL raises for want of tokens, the values stay as they are.
        let want = case.want.get("whitened").unwrap_or(&case.inputs["values"]);
        case.check("whitened", json!(signals(&rows)), &json!(mask.select(want)));
    }
}

#[test]
fn parity_advantage() {
    for case in cases("advantage") {
        if case.want.is_null() {
            let config = serde_json::from_value::<Config>(case.params.clone());
            let is_refused = |config: Config| {
                config.validate().is_err_and(|error| error.to_string().contains("adv_estimator:"))
            };
            assert!(config.ok().is_none_or(is_refused), "{} is accepted", case.name);
            continue;
        }
        let (config, mask) = (case.config(), case.mask("final_mask"));
        let is_pure = case.params["is_pure_opd"] == true;
        let estimate = |config: &Config, taught: bool| {
            let mut rows = token_rows(case.ragged("token_rewards", &mask).unwrap());
            let values = case.ragged("values", &mask).unwrap_or_default();
            rows.iter_mut().zip(values).for_each(|(row, values)| row.values = values);
            if taught {
                let kl_coef = number(&case.params["opd_kl_coef"]);
                let lists = log_ratios(&case, "teacher_log_probs", &mask);
                for (row, log_ratios) in rows.iter_mut().zip(lists) {
                    row.teachers.push(Teacher { kl_coef, log_ratios });
                }
            }
            let mut report = DomainAdvantages::default();
            tokens::estimate(
                reroll_config::AdvantagePlan {
                    is_pure_distillation: is_pure,
                    ..config.advantage_plan()
                },
                &mut rows,
                &mut report,
            );
            (rows, report.metrics)
        };
        let (rows, metrics) = estimate(&config, is_pure || case.params["use_opd"] == true);
        case.expect("advantages", mask.pad(signals(&rows)));
        case.expect_metrics(&metrics);
        let returns = if config.advantages.adv_estimator == AdvEstimator::Gae {
            rows.into_iter().map(|row| row.returns).collect()
        } else {
            // Only a critic's returns are stored. Others are the advantages before the last stages.
            let mut raw = config;
            raw.advantages.whiten_advantages = false;
            raw.advantages.advantage_clip = None;
            signals(&estimate(&raw, is_pure).0)
        };
        case.check("returns", json!(returns), &json!(mask.select(&case.want["returns"])));
    }
}

#[test]
fn parity_step() {
    for case in cases("step") {
        let (config, mask) = (case.config(), case.mask("mask"));
        let values = case.ragged("values", &mask);
        let response = |(index, log_ratios): (usize, Vec<f32>)| {
            let [score, reward] = ["scores", "rewards"].map(|x| number(&case.inputs[x][index]));
            let plain = scored(log_ratios.len(), score, reward);
            let values = values.as_ref().map(|values| values[index].clone());
            Scored { log_ratios: Some(log_ratios), values, ..plain }
        };
        let mut responses =
            log_ratios(&case, "ref_log_probs", &mask).into_iter().enumerate().map(response);
        let (mut carry, mut rows) = (Carry::default(), Vec::new());
        for domain in case.inputs["domain"].as_array().unwrap().chunk_by(|a, b| a == b) {
            let responses: Vec<_> = responses.by_ref().take(domain.len()).collect();
            rows.extend(run(&config, domain[0].as_str().unwrap(), &responses, &mut carry).rows);
        }
        case.expect("final_mask", final_mask(&mask, &rows));
        case.expect("advantages", by_token(&mask, &rows, |row, at| row.advantages.at(at)));
        case.expect("kl_coef_after", kl::coefficient(&config.advantages, carry.kl_coef));
        losses::check_loss(&case, config, &rows);
    }
}
