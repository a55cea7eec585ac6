//! The usual ways in which RL goes wrong, read from a run's curves.

use crate::{Curves, Validation};
use reroll_protocol::Step;
use serde::Serialize;

/// A symptom must last this many steps, up to the latest.
const LASTING_STEPS: usize = 5;
const ENTROPY_SHARE_MIN: f64 = 0.05;
const CUT_OFF_SHARE_MAX: f64 = 0.95;
const LENGTH_SHARE_MIN: f64 = 0.25;
const FEW_TOKENS: f64 = 16.0;
/// A smaller change in a mean score is taken for noise.
const SCORE_CHANGE_MIN: f64 = 0.1;

#[derive(Debug, PartialEq, Serialize)]
pub struct Collapse {
    pub symptom: &'static str,
    /// The last step that was without it.
    pub fork_step: Step,
}

/// `validations` are the best and the latest.
pub fn collapses(
    curves: &Curves,
    validations: Option<(&Validation, &Validation)>,
) -> Vec<Collapse> {
    // Each is given a step's value and the first step's.
    type IsIll = fn(f64, f64) -> bool;
    let symptoms: [(_, _, IsIll); 3] = [
        ("the entropy is gone", "critic/entropy/mean", |it, first| it < ENTROPY_SHARE_MIN * first),
        ("nearly every response is cut off", "token/cut_off_ratio", |it, _| it > CUT_OFF_SHARE_MAX),
        ("responses have shrunk to a few tokens", "token/response_length/mean", |it, first| {
            it < FEW_TOKENS.min(LENGTH_SHARE_MIN * first)
        }),
    ];
    let lasting = symptoms.into_iter().filter_map(|(symptom, name, is_ill)| {
        let values = curves.of(name);
        let known = values.iter().enumerate().filter(|(_, it)| !it.is_nan());
        let first = *known.clone().next()?.1;
        let well = known.clone().rfind(|(_, it)| !is_ill(**it, first))?.0;
        let has_lasted = known.filter(|(step, _)| *step > well).count() >= LASTING_STEPS;
        has_lasted.then_some(Collapse { symptom, fork_step: Step(well as u64) })
    });
    let overfits = validations.filter(|(best, latest)| {
        let scores = curves.of("critic/score/mean");
        let around = |step: Step| {
            let start = (step.0 as usize).saturating_sub(LASTING_STEPS);
            let near = scores.get(start..start + LASTING_STEPS)?;
            Some(near.iter().sum::<f64>() / LASTING_STEPS as f64)
        };
        let gain = around(latest.step).zip(around(best.step)).map(|(now, then)| now - then);
        let fall = best.evaluation.score() - latest.evaluation.score();
        gain > Some(SCORE_CHANGE_MIN) && fall > SCORE_CHANGE_MIN
    });
    let symptom = "the reward rises while validation falls";
    lasting.chain(overfits.map(|(best, _)| Collapse { symptom, fork_step: best.step })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use reroll_protocol::Evaluation;

    fn curves(name: &str, values: &[f64]) -> Curves {
        let mut curves = Curves::default();
        for value in values {
            let part = curves.pack(&[(name.to_owned(), *value)].into());
            curves.push(vec![part]);
        }
        curves
    }

    #[test]
    fn a_symptom_counts_if_it_is_new_and_has_lasted() {
        for (name, well, ill) in [
            ("critic/entropy/mean", 1.2, 0.01),
            ("token/cut_off_ratio", 0.3, 1.0),
            ("token/response_length/mean", 74.0, 14.0),
        ] {
            let forks = |values: &[&[f64]]| {
                let found = collapses(&curves(name, &values.concat()), None);
                Vec::from_iter(found.iter().map(|it| it.fork_step.0))
            };
            assert_eq!(forks(&[&[well, ill, well], &[ill; 5]]), [2], "{name}");
            for harmless in
                [&[&[well][..], &[ill; 4]][..], &[&[ill; 9]], &[&[well], &[ill; 6], &[well]]]
            {
                assert!(forks(harmless).is_empty(), "{name}");
            }
        }
    }

    #[test]
    fn a_falling_validation_counts_if_the_reward_rises() {
        let at = |step, accuracy| Validation {
            step: Step(step),
            evaluation: Evaluation {
                responses: 1,
                accuracy,
                cut_off_rate: 0.0,
                loss: None,
                metrics: Default::default(),
                sample: Default::default(),
            },
        };
        let found = |reward, validation| {
            let scores = curves("critic/score/mean", &[[0.3; 5], [reward; 5]].concat());
            collapses(&scores, Some((&at(5, 0.6), &at(10, validation))))
                .pop()
                .map(|it| it.fork_step)
        };
        assert_eq!(
            [found(0.9, 0.3), found(0.3, 0.3), found(0.9, 0.58)],
            [Some(Step(5)), None, None]
        );
    }
}
