//! SFT, DPO and distillation. `Position` does an engine's part: logits to log-probs, and back.

use super::{Case, cases_in, list, number, numbers};
use crate::advantage::{TokenRow, tokens};
use crate::offline::divergence::{self, log_softmax};
use crate::{DomainAdvantages, RecordLoss, Teacher, likeliest};
use reroll_config::{Config, Pipeline};
use serde_json::{Value, json};

const IGNORED: f64 = -100.0;

fn offline(function: &str, pipeline: Pipeline) -> impl Iterator<Item = (Case, Config)> {
    cases_in("offline", function).into_iter().map(move |case| {
        let config = Config { pipeline, ..serde_json::from_value(case.params.clone()).unwrap() };
        (case, config)
    })
}

fn floats(value: &Value) -> Vec<f32> {
    numbers(value).into_iter().map(|number| number as f32).collect()
}

impl Case {
    /// Within these files' own tolerance.
    #[track_caller]
    fn expect_closely(&self, output: &str, got: impl Into<Value>) {
        fn flat(value: &Value) -> Vec<f64> {
            value
                .as_array()
                .map_or_else(|| vec![number(value)], |it| it.iter().flat_map(flat).collect())
        }
        let (got, want) = (flat(&got.into()), flat(&self.want[output]));
        // A NaN records a defect of ROLL's, and any finite number is better.
        let is_close = |(got, want): (&f64, &f64)| {
            want.is_nan() || (got - want).abs() <= 1e-5 * (1.0 + want.abs())
        };
        let agree = got.len() == want.len() && got.iter().zip(&want).all(is_close);
        assert!(agree, "{}: {output} is {got:?}, not {want:?}", self.name);
    }
}

struct Position {
    log_probs: Vec<f64>,
    gradient: Vec<f64>,
}

impl Position {
    fn grid(logits: &Value) -> Vec<Vec<Self>> {
        let one = |logits: &Value| {
            let log_probs = log_softmax(&floats(logits), 1.0);
            Self { gradient: vec![0.0; log_probs.len()], log_probs }
        };
        list(logits).map(|row| list(row).map(one).collect()).collect()
    }

    fn at(&self, ids: &[u32]) -> Vec<f32> {
        ids.iter().map(|&id| self.log_probs[id as usize] as f32).collect()
    }

    fn backward(&mut self, ids: &[u32], slopes: &[f32]) {
        for (&id, &slope) in ids.iter().zip(slopes) {
            self.gradient[id as usize] += f64::from(slope);
            let all = self.gradient.iter_mut().zip(&self.log_probs);
            all.for_each(|(sum, log_prob)| *sum -= f64::from(slope) * log_prob.exp());
        }
    }

    fn gradients(grid: &[Vec<Self>]) -> Value {
        grid.iter().map(|row| row.iter().map(|it| json!(it.gradient)).collect::<Value>()).collect()
    }
}

/// The row, position and id of each label.
fn labels(padded: &Value) -> Vec<(usize, usize, u32)> {
    let rows = list(padded).enumerate();
    let all =
        rows.flat_map(|(row, ids)| (0..).zip(numbers(ids)).map(move |(at, id)| (row, at, id)));
    all.filter(|&(.., id)| id != IGNORED).map(|(row, at, id)| (row, at, id as u32)).collect()
}

fn objective(config: &Config) -> reroll_config::RecordObjective<'_> {
    config.plan().records().unwrap().1
}

#[test]
fn sft_loss() {
    for (case, config) in offline("sft_loss", Pipeline::Sft) {
        let mut grid = Position::grid(&case.inputs["logits"]);
        let mut loss =
            RecordLoss::new(objective(&config), number(&case.params["batch_num_tokens"]) as usize);
        for (row, at, id) in labels(&case.inputs["shifted_labels"]) {
            let slopes = loss.imitate(&grid[row][at].at(&[id]));
            grid[row][at].backward(&[id], &slopes);
        }
        case.expect_closely("loss", loss.loss());
        case.expect_closely("grad_logits", Position::gradients(&grid));
    }
}

/// Each pair is the policy's two sides, and the reference's. Returns each side's gradient.
fn prefer_all(case: &Case, config: &Config, pairs: &[[Vec<f32>; 4]]) -> Vec<[Vec<f32>; 2]> {
    let add = |loss: &mut RecordLoss, [a, b, c, d]: &[Vec<f32>; 4]| {
        loss.prefer(&config.dpo, [a, b], [c, d])
    };
    let mut loss = RecordLoss::new(objective(config), pairs.len());
    let gradients = pairs.iter().map(|pair| add(&mut loss, pair)).collect();
    case.expect_closely("loss", loss.loss());
    if case.want.get("metrics").is_some() {
        case.expect_metrics(&loss.metrics(0.0, 0.0));
        return gradients;
    }
    case.expect_closely("acc", loss.metrics(0.0, 0.0)["actor/acc"]);
    for (output, metric) in
        [("chosen_rewards", "actor/chosen_reward"), ("rejected_rewards", "actor/reject_reward")]
    {
        let alone = pairs.iter().map(|pair| {
            let mut loss = RecordLoss::new(objective(config), 1);
            add(&mut loss, pair);
            loss.metrics(0.0, 0.0)[metric]
        });
        case.expect_closely(output, Vec::from_iter(alone));
    }
    gradients
}

#[test]
fn dpo_loss() {
    for (case, config) in offline("dpo_loss", Pipeline::Dpo) {
        let columns = ["policy_chosen", "policy_rejected", "ref_chosen", "ref_rejected"]
            .map(|name| floats(&case.inputs[name]));
        let pairs =
            (0..columns[0].len()).map(|at| columns.each_ref().map(|column| vec![column[at]]));
        let gradients = prefer_all(&case, &config, &Vec::from_iter(pairs));
        for (side, output) in ["grad_policy_chosen", "grad_policy_rejected"].into_iter().enumerate()
        {
            case.expect_closely(output, Vec::from_iter(gradients.iter().map(|it| it[side][0])));
        }
    }
}

#[test]
fn dpo_from_logits() {
    for (case, config) in offline("dpo_from_logits", Pipeline::Dpo) {
        let (inputs, mut grid) = (&case.inputs, Position::grid(&case.inputs["logits"]));
        let scored = |row: usize| {
            let first = number(&inputs["prompt_lens"][row]) as usize;
            let end = numbers(&inputs["attention_mask"][row]).iter().sum::<f64>() as usize;
            (first..end).map(move |at| (at - 1, number(&inputs["input_ids"][row][at]) as u32))
        };
        let policy =
            |row: usize| scored(row).flat_map(|(at, id)| grid[row][at].at(&[id])).collect();
        let reference = |row: usize| {
            scored(row).map(|(at, _)| floats(&inputs["reference_log_probs"][row])[at]).collect()
        };
        let pairs = (0..grid.len())
            .step_by(2)
            .map(|row| [policy(row), policy(row + 1), reference(row), reference(row + 1)]);
        let gradients = prefer_all(&case, &config, &Vec::from_iter(pairs));
        for (row, slopes) in gradients.into_iter().flatten().enumerate() {
            scored(row)
                .zip(slopes)
                .for_each(|((at, id), slope)| grid[row][at].backward(&[id], &[slope]));
        }
        case.expect_closely("grad_logits", Position::gradients(&grid));
    }
}

/// The teacher's ids and logits, among the first `shared` ids.
fn lesson(config: &Config, logits: &[f32], shared: usize) -> (Vec<u32>, Vec<f32>) {
    let ids = likeliest(&logits[..shared], config.distill.likeliest_count(shared));
    let logits = ids.iter().map(|&id| logits[id as usize]).collect();
    (ids, logits)
}

#[test]
fn kd_divergence() {
    for (case, config) in offline("kd_divergence", Pipeline::Distill) {
        let (mut values, mut gradients) = (Vec::new(), Vec::new());
        for (student, teacher) in
            list(&case.inputs["student_logits"]).zip(list(&case.inputs["teacher_logits"]))
        {
            let (student, teacher) = (floats(student), floats(teacher));
            // The crop stands for the narrower model's width.
            let crop =
                case.params["target_vocab_size"].as_u64().map_or(usize::MAX, |size| size as usize);
            let (ids, logits) =
                lesson(&config, &teacher, crop.min(student.len()).min(teacher.len()));
            let own = Vec::from_iter(ids.iter().map(|&id| student[id as usize]));
            let (value, slopes) = divergence::between(&config.distill, &own, &logits);
            let mut gradient = vec![0.0; student.len()];
            ids.iter().zip(slopes).for_each(|(&id, slope)| gradient[id as usize] = slope);
            assert!(gradient.iter().chain([&value]).all(|it| it.is_finite()), "{}", case.name);
            if student == teacher && config.distill.teacher_temperature == 1.0 {
                assert!(gradient.iter().chain([&value]).all(|it| it.abs() < 1e-7), "{}", case.name);
            }
            values.push(value);
            gradients.push(gradient);
        }
        if case.want.get("error").is_some() {
            assert!(values.iter().all(|value| *value > 0.0), "{}", case.name);
            continue;
        }
        case.expect_closely("divergence", values);
        case.expect_closely("grad_student_logits", gradients);
    }
}

#[test]
fn distill_loss() {
    for (case, config) in offline("distill_loss", Pipeline::Distill) {
        let (mut grid, labels) =
            (Position::grid(&case.inputs["student_logits"]), labels(&case.inputs["labels"]));
        let mut loss = RecordLoss::new(objective(&config), labels.len());
        for (row, at, label) in labels.into_iter().filter(|&(_, at, _)| at > 0) {
            let teacher = floats(&case.inputs["teacher_logits"][row][at - 1]);
            let (ids, logits) = lesson(&config, &teacher, teacher.len());
            let (ids, position) = ([vec![label], ids].concat(), &mut grid[row][at - 1]);
            let slopes = loss.distil(&config.distill, &position.at(&ids), &logits, logits.len());
            position.backward(&ids, &slopes);
        }
        let metrics = loss.metrics(0.0, 0.0);
        case.expect_closely("loss", metrics["train/loss"]);
        case.expect_closely("kd_loss", metrics["train/train_distill_loss"]);
        case.expect_closely("ce_loss", metrics["train/train_student_loss"]);
        case.expect_closely("grad_student_logits", Position::gradients(&grid));
    }
}

#[test]
fn opd_advantage() {
    for (case, config) in offline("opd_advantage", Pipeline::Rlvr) {
        let mut mask = case.mask("response_mask");
        mask.0.iter_mut().for_each(|row| drop(row.drain(..1)));
        let student = mask.select(&case.inputs["student_log_probs"]);
        let row = |(row, signal): (usize, Vec<f32>)| {
            let covering = list(&case.inputs["teachers"]).filter(|it| it["rows"][row] == 1);
            let teachers = covering.map(|teacher| {
                let pairs = student[row].iter().zip(mask.select(&teacher["log_probs"]).remove(row));
                Teacher {
                    kl_coef: number(&teacher["opd_kl_coef"]),
                    log_ratios: pairs.map(|(own, its)| own - its).collect(),
                }
            });
            TokenRow { kept: true, signal, teachers: teachers.collect(), ..TokenRow::default() }
        };
        let rewards = mask.select(&case.inputs["token_level_rewards"]);
        let mut rows = Vec::from_iter(rewards.into_iter().enumerate().map(row));
        tokens::estimate(config.advantage_plan(), &mut rows, &mut DomainAdvantages::default());
        case.expect_closely("advantages", mask.pad(rows.into_iter().map(|row| row.signal)));
    }
}
