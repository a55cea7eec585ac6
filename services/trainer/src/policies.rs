//! The policies that a trainer holds, in the forms that rollouts and checkpoints need.

use reroll_config::{Dtype, ModelRole};
use reroll_engines::{PolicyFolder, Probe};
use reroll_model::{Role, Weights};
use reroll_protocol::{Assignment, Failure, Policy, Sequence};
use reroll_text::Tokenizer;

use crate::built_in::Purpose;
use crate::engine::Query;
use crate::model::Model;

pub struct HeldPolicy {
    pub policy: Policy,
    /// None if an outside engine trains the policy.
    pub weights: Option<Weights>,
    /// The policy as a Hugging Face folder, written on first use. An outside engine can write it
    /// only for its current policy.
    pub folder: Option<PolicyFolder>,
    probe: Option<Vec<f32>>,
    pub parent_probe: Option<Vec<f32>>,
}

impl HeldPolicy {
    pub fn new(policy: Policy, weights: Option<Weights>, folder: Option<PolicyFolder>) -> Self {
        Self { policy, weights, folder, probe: None, parent_probe: None }
    }

    /// The log-probs of a fixed text, with which rollout checks that a server has loaded this
    /// policy. `model` must hold the policy.
    pub fn probe(
        &mut self,
        assignment: &Assignment,
        model: &mut Model,
    ) -> Result<Vec<f32>, Failure> {
        if let Some(known) = &self.probe {
            return Ok(known.clone());
        }
        let (config, tokenizer) =
            (assignment.config(), Tokenizer::load_verified(&assignment.inputs().model)?);
        let ids = Probe::ids(config.sequence_length(), |text| tokenizer.encode_prompt(text))?;
        let (span, sampled) = (1..ids.len(), 0..ids.len() - 1);
        let row = Sequence { ids, spans: vec![span], response: 0, sampled };
        let query = Query { rows: &[&row], choices: None, temperature: 1.0 };
        let mut engine = model.engine(config, ModelRole::ActorTrain, Purpose::Scoring)?;
        Ok(self.probe.insert(engine.log_probs(query, &|| Ok(()))?.concat()).clone())
    }

    /// `current` is the trained model, if that holds this policy.
    pub fn folder(
        &mut self,
        assignment: &Assignment,
        current: Option<&mut Model>,
    ) -> Result<PolicyFolder, Failure> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        let (config, source) = (assignment.config(), &assignment.inputs().model);
        let mut earlier = self.weights.clone().map(|weights| Model::BuiltIn(Role::frozen(weights)));
        let gone =
            || Failure::fatal(format!("the trainer has lost policy {}", self.policy.version));
        let model = current.or(earlier.as_mut()).ok_or_else(gone)?;
        let folder = PolicyFolder::new(&assignment.folder)?;
        let (log_probs, parent) = (self.probe(assignment, model)?, self.parent_probe.clone());
        Probe { log_probs, parent }.write(&folder)?;
        match model {
            Model::Outside(ranks) => ranks.export(assignment, folder.path())?,
            Model::BuiltIn(role) if config.has_lora() => {
                reroll_model::export_adapter(
                    &role.weights()?,
                    &source.folder.to_string_lossy(),
                    folder.path(),
                )?;
            }
            Model::BuiltIn(role) => reroll_model::export(
                reroll_model::Trained::Weights(&role.weights()?),
                &source.folder,
                folder.path(),
                Some(match config.placement(ModelRole::ActorInfer).dtype {
                    Dtype::Bf16 => reroll_model::Dtype::BF16,
                    _ => reroll_model::Dtype::F32,
                }),
            )?,
        }
        Ok(self.folder.insert(folder).clone())
    }
}
