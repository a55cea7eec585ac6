//! The four accuracies that IFEval and IFBench publish.

use reroll_algorithms::Estimate;
use reroll_protocol::Followed;
use serde::Serialize;

#[derive(Serialize)]
pub struct InstructionScores {
    pub prompt_strict: Estimate,
    pub instruction_strict: Estimate,
    pub prompt_loose: Estimate,
    pub instruction_loose: Estimate,
}

impl InstructionScores {
    /// From each prompt's responses. `None` if no prompt has instructions.
    pub fn of<'a>(prompts: impl Iterator<Item = &'a [Followed]>) -> Option<Self> {
        let prompts = Vec::from_iter(prompts.filter(|responses| !responses.is_empty()));
        let means = |value: &dyn Fn(&Followed) -> f64| {
            let mean = |of: &&[Followed]| of.iter().map(value).sum::<f64>() / of.len() as f64;
            Vec::from_iter(prompts.iter().map(mean))
        };
        let by_prompt = |share: fn(&Followed) -> f64| {
            Estimate::of(means(&|it| f64::from(share(it) == 1.0)).into_iter())
        };
        let by_instruction = |share: fn(&Followed) -> f64| {
            ratio_of_sums(&means(&|it| share(it) * it.asked), &means(&|it| it.asked))
        };
        (!prompts.is_empty()).then(|| Self {
            prompt_strict: by_prompt(|it| it.strict),
            instruction_strict: by_instruction(|it| it.strict),
            prompt_loose: by_prompt(|it| it.loose),
            instruction_loose: by_instruction(|it| it.loose),
        })
    }

    pub fn named(&self) -> [(&'static str, &Estimate); 4] {
        [
            ("strict by prompt", &self.prompt_strict),
            ("strict by instruction", &self.instruction_strict),
            ("loose by prompt", &self.prompt_loose),
            ("loose by instruction", &self.instruction_loose),
        ]
    }
}

/// A prompt's instructions pass or fail together, so the error is over prompts: the delta method.
fn ratio_of_sums(met: &[f64], asked: &[f64]) -> Estimate {
    let total: f64 = asked.iter().sum();
    let (ratio, mean_asked) = (met.iter().sum::<f64>() / total, total / asked.len() as f64);
    let residuals = met.iter().zip(asked).map(|(met, asked)| (met - ratio * asked) / mean_asked);
    Estimate { mean: Some(ratio), ..Estimate::of(residuals) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_weighs_the_same() {
        let one = [Followed { asked: 1.0, strict: 1.0, loose: 1.0 }];
        let four = [0.5, 1.0].map(|loose| Followed { asked: 4.0, strict: 0.25, loose });
        let scores = InstructionScores::of([&one[..], &[], &four].into_iter()).unwrap();
        assert_eq!(scores.named().map(|(_, it)| it.mean.unwrap()), [0.5, 0.4, 0.75, 0.8]);
        // The residuals are ±0.6 instructions, and a prompt has 2.5 on average.
        assert!((scores.instruction_strict.standard_error.unwrap() - 0.24).abs() < 1e-12);
        assert!(InstructionScores::of([&[][..]].into_iter()).is_none());
    }
}
