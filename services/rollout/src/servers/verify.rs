//! Whether a server that says it has reloaded holds the policy.
//!
//! Closeness to the trainer is not enough: one step moves log-probs less than bf16 rounds them. But
//! a server that has kept its weights repeats its own earlier answer to the last digit.

use reroll_engines::Probe;
use reroll_protocol::Policy;

/// Answers this close came from the same weights.
const SAME: f32 = 1e-7;
/// A step that moves the trainer's answer this far moves a server's too.
const MOVED: f32 = 1e-4;
/// Rounding alone never brings an answer this many times closer to the parent's than to the policy's.
const CLOSER: f32 = 4.0;
const KEPT: usize = 8;

fn gap(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.len() as f32
}

/// One server's answers to the probe: the first, and the latest few.
#[derive(Default)]
pub struct Answers(Vec<(Policy, Vec<f32>)>);

impl Answers {
    pub fn repeats(&self, policy: Policy, answer: &[f32]) -> bool {
        self.0.iter().any(|(held, known)| *held == policy && gap(known, answer) <= SAME)
    }

    /// Notes `answer`, unless it shows that the server does not hold `policy`. The initial model
    /// has no `probe`.
    pub fn accept(
        &mut self,
        policy: Policy,
        answer: Vec<f32>,
        probe: Option<&Probe>,
        tolerance: f32,
    ) -> Result<(), String> {
        if let Some(probe) = probe {
            self.verify(policy, &answer, probe, tolerance)?;
        }
        self.0.retain(|(held, _)| *held != policy);
        if self.0.len() == KEPT {
            self.0.remove(1);
        }
        self.0.push((policy, answer));
        Ok(())
    }

    fn verify(
        &self,
        policy: Policy,
        answer: &[f32],
        probe: &Probe,
        tolerance: f32,
    ) -> Result<(), String> {
        let (version, error) = (policy.version, gap(answer, &probe.log_probs));
        let stale = |held| {
            Err(format!(
                "it is stale: after a reload of policy {version} it answers as policy {held}"
            ))
        };
        if let Some(parent) = probe.parent.as_ref().filter(|it| gap(it, &probe.log_probs) > MOVED) {
            let is_repeat = |(held, known): &&(Policy, Vec<f32>)| {
                held.version != version && gap(known, answer) <= SAME
            };
            if let Some((held, _)) = self.0.iter().rev().find(is_repeat) {
                return stale(held.version.0);
            }
            if error > 10.0 * MOVED && CLOSER * gap(answer, parent) < error {
                return stale(version.0 - 1);
            }
        }
        if error > tolerance {
            return Err(format!(
                "its log-probs for policy {version} are {error:.3} from the trainer's, and \
                 actor_infer.probe_tolerance is {tolerance}"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reroll_protocol::{Digest, PolicyVersion};

    use super::*;

    fn policy(version: u64) -> Policy {
        Policy { version: PolicyVersion(version), digest: Digest::of(&[]) }
    }

    #[test]
    fn a_stale_server_is_caught_even_where_rounding_outweighs_the_step() {
        let probe = Probe { log_probs: vec![-1.001, -2.0], parent: Some(vec![-1.0, -2.0]) };
        let mut answers = Answers::default();
        answers.accept(policy(0), vec![-1.03, -1.98], None, 0.25).unwrap();
        let mut accept =
            |answer: [f32; 2], probe| answers.accept(policy(1), answer.into(), Some(probe), 0.25);
        assert!(accept([-1.03, -1.98], &probe).unwrap_err().contains("answers as policy 0"));
        assert!(accept([-3.0, -3.0], &probe).unwrap_err().contains("probe_tolerance"));
        accept([-0.98, -2.02], &probe).unwrap();

        // A step at a learning rate of 0 leaves the answer as it was.
        let still = Probe { parent: Some(probe.log_probs.clone()), ..probe.clone() };
        accept([-1.03, -1.98], &still).unwrap();
        // A server that is new to this worker has no earlier answers.
        let far = Probe { log_probs: vec![-1.1, -2.1], ..probe.clone() };
        assert!(Answers::default().accept(policy(1), vec![-1.0, -2.0], Some(&far), 0.25).is_err());
    }
}
