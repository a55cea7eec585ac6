//! Statistics for reporting an evaluation.

use crate::stats::Spread;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// A mean over independent values. Without values there is none, and one value has no error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: Option<f64>,
    pub standard_error: Option<f64>,
}

impl Estimate {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values: Vec<_> = values.collect();
        let spread = Spread::of(values.iter().copied());
        let std = spread.as_ref().and_then(|spread| spread.std());
        Self {
            mean: spread.map(|spread| spread.mean),
            standard_error: std.map(|std| std / (values.len() as f64).sqrt()),
        }
    }
}

/// Student's 95% interval for the mean of independent values. It takes two or more.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let estimate = Estimate::of(values.iter().copied());
    let distribution = StudentsT::new(0.0, 1.0, values.len() as f64 - 1.0).ok()?;
    let (mean, margin) =
        (estimate.mean?, estimate.standard_error? * distribution.inverse_cdf(0.975));
    Some([mean - margin, mean + margin])
}

/// The chance that k of these responses, drawn without replacement, include a correct one: an
/// unbiased estimate of pass@k. None if there are fewer than k.
pub fn pass_at_k(responses: usize, correct: usize, k: usize) -> Option<f64> {
    let wrong = responses.saturating_sub(correct);
    let all_wrong = |drawn| wrong.saturating_sub(drawn) as f64 / (responses - drawn) as f64;
    (k <= responses).then(|| 1.0 - (0..k).map(all_wrong).product::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    #[test]
    fn pass_at_k_counts_the_draws_with_a_correct_response() {
        // Of the 6 pairs among 4 responses, 3 hold the one correct response.
        assert_eq!(
            [1, 2, 4, 5].map(|k| pass_at_k(4, 1, k)),
            [Some(0.25), Some(0.5), Some(1.0), None]
        );
        assert_eq!(pass_at_k(4, 0, 4), Some(0.0));
    }

    #[test]
    fn the_interval_of_paired_differences_covers_the_truth_95_times_in_100() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for rows in [40, 200] {
            let covers = |_: &u32| {
                // A row is as hard for both, and the second is right a tenth more often.
                let mut difference = |_| {
                    let chance = rng.random_range(0.0..0.9);
                    f64::from(rng.random_bool(chance + 0.1)) - f64::from(rng.random_bool(chance))
                };
                let [low, high] =
                    interval(&Vec::from_iter((0..rows).map(&mut difference))).unwrap();
                (low..=high).contains(&0.1)
            };
            let covered = (0..4000).filter(covers).count();
            assert!((93 * 40..=97 * 40).contains(&covered), "{covered} of 4000 with {rows} rows");
        }
        assert_eq!([interval(&[1.0]), interval(&[0.0, 0.0])], [None, Some([0.0, 0.0])]);
    }

    #[test]
    fn the_standard_error_of_two_values_is_half_their_distance() {
        let estimate = Estimate::of([0.0, 1.0].into_iter());
        assert!(
            estimate.mean == Some(0.5) && (estimate.standard_error.unwrap() - 0.5).abs() < 1e-12
        );
        assert_eq!(Estimate::of([1.0].into_iter()).standard_error, None);
    }
}
