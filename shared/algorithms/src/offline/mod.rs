//! The losses of SFT, DPO and distillation.

pub(crate) mod divergence;

use crate::stats::widen;
use reroll_config::{DistillKeys, DpoKeys, RecordObjective};
use reroll_protocol::{Evaluation, Metrics};

/// The ids of the `count` largest logits, largest first. Of equal ones, the lower id comes first.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    let order =
        |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
    let mut ids = Vec::from_iter(0..logits.len() as u32);
    if count < ids.len() {
        ids.select_nth_unstable_by(count, order);
        ids.truncate(count);
    }
    ids.sort_unstable_by(order);
    ids
}

/// The loss of one update, or of one validation. Each method adds some rows' share, and returns the
/// gradient with respect to what it was given.
pub struct RecordLoss<'a> {
    objective: RecordObjective<'a>,
    /// One over the number of pairs in DPO, and otherwise over the number of labelled tokens.
    weight: f64,
    cross_entropy: f64,
    divergence: f64,
    preference: f64,
    accuracy: f64,
    /// DPO's implicit rewards for the chosen and the rejected response.
    rewards: [f64; 2],
}

impl<'a> RecordLoss<'a> {
    /// `count` is the whole update's number of pairs in DPO, and otherwise of labelled tokens.
    pub fn new(objective: RecordObjective<'a>, count: usize) -> Self {
        let weight = (count.max(1) as f64).recip();
        let (cross_entropy, divergence, preference, accuracy, rewards) = Default::default();
        Self { objective, weight, cross_entropy, divergence, preference, accuracy, rewards }
    }

    /// SFT, from the log-probs of a row's labels.
    pub fn imitate(&mut self, log_probs: &[f32]) -> Vec<f32> {
        self.cross_entropy -= self.weight * widen(log_probs).sum::<f64>();
        vec![-self.weight as f32; log_probs.len()]
    }

    /// DPO, from the log-probs of the chosen and of the rejected response.
    pub fn prefer(
        &mut self,
        keys: &DpoKeys,
        policy: [&[f32]; 2],
        reference: [&[f32]; 2],
    ) -> [Vec<f32>; 2] {
        let DpoKeys { beta, label_smoothing: flipped, ipo } = *keys;
        let gain =
            |side: usize| widen(policy[side]).sum::<f64>() - widen(reference[side]).sum::<f64>();
        let gains = [gain(0), gain(1)];
        let margin = gains[0] - gains[1];
        let (loss, slope) = if ipo {
            let miss = margin - 0.5 / beta;
            (miss * miss, 2.0 * miss)
        } else {
            let (right, wrong) = (log_sigmoid(beta * margin), log_sigmoid(-beta * margin));
            (
                -(1.0 - flipped) * right - flipped * wrong,
                beta * (flipped * right.exp() - (1.0 - flipped) * wrong.exp()),
            )
        };
        self.preference += self.weight * loss;
        self.accuracy += self.weight * f64::from(margin > 0.0);
        self.rewards = [0, 1].map(|side| self.rewards[side] + self.weight * beta * gains[side]);
        [(0, slope), (1, -slope)]
            .map(|(side, slope)| vec![(self.weight * slope) as f32; policy[side].len()])
    }

    /// Distillation. For each token, `teacher` has `width` logits, and `student` has the log-prob
    /// of the label and then those of the teacher's ids.
    pub fn distil(
        &mut self,
        keys: &DistillKeys,
        student: &[f32],
        teacher: &[f32],
        width: usize,
    ) -> Vec<f32> {
        let share = keys.distill_loss_weight;
        let mut gradient = Vec::with_capacity(student.len());
        for (student, teacher) in student.chunks(width + 1).zip(teacher.chunks(width)) {
            let (value, slopes) = divergence::between(keys, &student[1..], teacher);
            self.divergence += self.weight * value;
            gradient.push((1.0 - share) as f32 * self.imitate(&student[..1])[0]);
            gradient.extend(slopes.iter().map(|slope| (share * self.weight * slope) as f32));
        }
        gradient
    }

    /// The loss over all rows added so far.
    pub(crate) fn loss(&self) -> f64 {
        match self.objective {
            RecordObjective::Sft => self.cross_entropy,
            RecordObjective::Dpo(_) => self.preference,
            RecordObjective::Distill(&DistillKeys { distill_loss_weight: share, .. }) => {
                (1.0 - share) * self.cross_entropy + share * self.divergence
            }
        }
    }

    fn of_pairs(&self, prefix: &str) -> Metrics {
        let values = [self.preference, self.accuracy, self.rewards[0], self.rewards[1]];
        let names = ["loss", "acc", "chosen_reward", "reject_reward"];
        names.iter().map(|name| format!("{prefix}actor/{name}")).zip(values).collect()
    }

    /// The metrics of an update at this learning `rate`, under ROLL's names.
    pub fn metrics(&self, rate: f64, grad_norm: f64) -> Metrics {
        let loss = self.loss();
        let mut metrics = match self.objective {
            RecordObjective::Dpo(_) => {
                let mut metrics =
                    named(&[("actor/lr", rate), ("actor_train/grad_norm", grad_norm)]);
                metrics.extend(self.of_pairs(""));
                metrics
            }
            RecordObjective::Distill(_) => named(&[
                ("train/loss", loss),
                ("train/train_distill_loss", self.divergence),
                ("train/train_student_loss", self.cross_entropy),
                ("student/lr", rate),
                ("student/grad_norm", grad_norm),
            ]),
            RecordObjective::Sft => named(&[
                ("sft_train/loss", loss),
                ("sft_train/lr", rate),
                ("sft_train/grad_norm", grad_norm),
            ]),
        };
        metrics.retain(|_, value| value.is_finite());
        metrics
    }

    /// The result of a validation on this many records.
    pub fn evaluation(&self, records: usize) -> Evaluation {
        let mut metrics = match self.objective {
            RecordObjective::Dpo(_) => self.of_pairs("val/"),
            RecordObjective::Distill(_) => named(&[
                ("student/val_loss", self.cross_entropy),
                ("student/val_distill_loss", self.divergence),
            ]),
            RecordObjective::Sft => named(&[("sft_train/val_loss", self.cross_entropy)]),
        };
        metrics.retain(|_, value| value.is_finite());
        let (responses, accuracy, loss) = (records as u64, self.accuracy, Some(self.loss()));
        Evaluation { responses, accuracy, loss, metrics, ..Evaluation::default() }
    }
}

fn named(values: &[(&str, f64)]) -> Metrics {
    values.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}

fn log_sigmoid(x: f64) -> f64 {
    x.min(0.0) - (-x.abs()).exp().ln_1p()
}
