//! What follows from the agentic keys: the layout of environments, and each round's seeds.

use super::{Config, CustomEnv, EnvManager, GeneratingArgs, Grouping, Manager, Source};
use num_integer::Integer;

use super::{AGENT_DOMAIN, AGENT_PROGRAM, EnvKind, NormScope, Sampling, TurnGeneratingArgs};

/// ROLL's default for `tags`.
const DEFAULT_TAG: &str = "SimpleSokoban";

/// One of the two managers, with what the rest of the config adds to it.
#[derive(Clone, Copy)]
pub struct EnvLayout<'a> {
    config: &'a Config,
    /// Its key.
    pub name: &'static str,
    /// Its settings.
    pub manager: &'a EnvManager,
    /// Episodes in a round. `None` plays each row of the data once.
    pub episodes: Option<usize>,
}

/// [`RewardNormalization`](super::RewardNormalization) without its gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Normalization {
    /// The rows that count as one group.
    pub grouping: Grouping,
    /// Where the mean comes from, if one is subtracted.
    pub mean: Option<NormScope>,
    /// Where the standard deviation comes from, if one is divided by.
    pub std: Option<NormScope>,
}

impl<'a> EnvLayout<'a> {
    /// The tags that are played.
    pub fn tags(&self) -> Vec<&'a str> {
        match &self.manager.tags[..] {
            [] if self.config.custom_envs.contains_key(DEFAULT_TAG) => vec![DEFAULT_TAG],
            tags => tags.iter().map(String::as_str).collect(),
        }
    }

    /// Each tag with its number of groups.
    pub fn partition(&self) -> Vec<(&'a str, usize)> {
        let (tags, groups) = (self.tags(), self.manager.num_env_groups);
        let even = |index| groups / tags.len() + usize::from(index < groups % tags.len());
        let share = |index| self.manager.num_groups_partition.get(index).copied();
        (0..tags.len()).map(|at| (tags[at], share(at).unwrap_or_else(|| even(at)))).collect()
    }

    /// Members of a group, the spare ones included.
    pub fn members(&self) -> usize {
        self.manager.group_size + self.manager.group_size_redundancy
    }

    /// Which of ROLL's workers holds this member. A group is played with those of its first.
    pub fn worker(&self, group: usize, member: usize) -> usize {
        let size = usize::try_from(self.manager.max_env_num_per_worker).unwrap_or(0);
        (group * self.members() + member).checked_div(size).unwrap_or(0)
    }

    /// The most episodes that an environment has to play in a round.
    pub(crate) fn episodes_per_env(&self) -> usize {
        let envs = self.manager.num_env_groups.saturating_mul(self.manager.group_size);
        self.episodes.unwrap_or(0).div_ceil(envs.max(1))
    }

    /// The most that it may: `max_traj_per_env`, as ROLL derives it.
    pub fn episodes_per_env_max(&self) -> usize {
        let stated = usize::try_from(self.manager.max_traj_per_env).ok();
        stated.filter(|_| self.config.staleness() == 0).unwrap_or(self.episodes_per_env())
    }
}

impl TurnGeneratingArgs {
    fn over(&self, base: GeneratingArgs) -> GeneratingArgs {
        GeneratingArgs {
            temperature: self.temperature.unwrap_or(base.temperature),
            top_p: self.top_p.unwrap_or(base.top_p),
            top_k: self.top_k.unwrap_or(base.top_k),
            repetition_penalty: self.repetition_penalty.unwrap_or(base.repetition_penalty),
            stop_strings: self.stop_strings.clone().unwrap_or(base.stop_strings),
        }
    }
}

impl Config {
    /// The episodes of a training step.
    pub fn train_episodes(&self) -> EnvLayout<'_> {
        let (name, episodes) = ("train_env_manager", Some(self.rollout_batch_size));
        EnvLayout { config: self, name, manager: &self.train_env_manager, episodes }
    }

    /// The episodes of a validation.
    pub fn val_episodes(&self) -> EnvLayout<'_> {
        let (name, episodes) = ("val_env_manager", usize::try_from(self.val_batch_size).ok());
        EnvLayout { config: self, name, manager: &self.val_env_manager, episodes }
    }

    /// Whether an agentic run validates.
    pub fn validates_episodes(&self) -> bool {
        self.source() == Source::Episodes
            && self.val_batch_size != 0
            && !self.val_episodes().tags().is_empty()
    }

    /// Whether it names held-out data or episodes.
    pub fn has_validation(&self) -> bool {
        !self.validation.data_args.file_name.is_empty() || self.validates_episodes()
    }

    /// The entries of `custom_envs` that are played, by their tags.
    pub fn played_envs(&self) -> impl Iterator<Item = (&String, &CustomEnv)> {
        let mut tags = self.train_episodes().tags();
        tags.extend(self.val_episodes().tags().into_iter().filter(|_| self.validates_episodes()));
        self.custom_envs.iter().filter(move |(tag, _)| tags.contains(&tag.as_str()))
    }

    /// What scores are reported by: the domains of `rewards`, the tags that are played, or the agent.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        let named = self.rewards.keys().chain(self.played_envs().map(|(tag, _)| tag));
        let scores_itself = self.has_agent() && self.rewards.is_empty();
        named.map(String::as_str).chain(scores_itself.then_some(AGENT_DOMAIN))
    }

    /// The user's own files that a run stores: each one's domain or tag, key and path.
    pub fn own_files(&self) -> impl Iterator<Item = (&str, String, &String)> {
        let graders = self.rewards.iter().filter_map(|(domain, reward)| {
            let path = reward.grader_file.as_ref().filter(|_| reward.worker_cls.is_own())?;
            Some((domain.as_str(), format!("rewards.{domain}.grader_file"), path))
        });
        let agent = self.agent.stored_file().map(|(key, path)| (AGENT_PROGRAM, key.into(), path));
        graders.chain(agent).chain(self.played_envs().filter_map(|(tag, env)| {
            let is_own = matches!(env.kind(), Some(EnvKind::Python | EnvKind::Command));
            let path = env.env_file.as_ref().filter(|_| is_own)?;
            Some((tag.as_str(), format!("custom_envs.{tag}.env_file"), path))
        }))
    }

    /// Whether each turn is a row of its own, which the estimator decides.
    pub fn trains_on_turns(&self) -> bool {
        self.source() == Source::Episodes && self.advantages.adv_estimator.needs().row_per_turn
    }

    /// Whether the estimator can train on this manager's rows.
    pub(crate) fn pairs_with(&self, manager: Manager) -> bool {
        self.trains_on_turns() == (manager != Manager::Trajectory)
    }

    /// The sampling keys of a turn, and its longest response.
    pub(super) fn turn_generating_args(&self, validates: bool) -> (GeneratingArgs, usize) {
        let infer = &self.actor_infer.generating_args;
        let managers = [&self.train_env_manager, &self.val_env_manager];
        let (mut args, mut longest) = (infer.sampling.clone(), infer.max_new_tokens);
        for EnvManager { generating_args: own, .. } in &managers[..1 + usize::from(validates)] {
            (args, longest) = (own.over(args), own.max_new_tokens.or(longest));
        }
        let by_env = self.played_envs().map(|(_, env)| env.max_tokens_per_step).max();
        let limits = longest.into_iter().chain(by_env);
        (args, limits.fold(self.sequence_length(), usize::min))
    }

    /// The most tokens of a turn after a `context` of so many. `None` if that leaves no room.
    pub fn turn_room(&self, sampling: &Sampling, context: usize, per_step: usize) -> Option<usize> {
        let room = self.sequence_length().saturating_sub(context);
        Some(room.min(per_step).min(sampling.max_new_tokens)).filter(|tokens| *tokens > 0)
    }

    /// How episodes' rewards are normalised.
    pub fn normalization(&self) -> Normalization {
        let set = &self.advantages.reward_normalization;
        let of_estimator = self.advantages.adv_estimator.needs().group_method;
        let usual_grouping = of_estimator.map_or(Grouping::Batch, |_| Grouping::TrajGroupId);
        let grouping = set.grouping.unwrap_or(usual_grouping);
        let usual_method =
            of_estimator.filter(|_| set.norm_mean_type.or(set.norm_std_type).is_none());
        let method = set.method.as_deref().or(usual_method).unwrap_or_default();
        let scope = if grouping == Grouping::Batch { NormScope::Batch } else { NormScope::Group };
        let scales = ["mean_std", "asym_clip"].contains(&method);
        Normalization {
            grouping,
            mean: set.norm_mean_type.or((scales || method == "mean").then_some(scope)),
            std: set.norm_std_type.or(scales.then_some(scope)),
        }
    }

    /// What `batch_adjust_mode` makes a step's rows a multiple of: whole updates and, as in ROLL,
    /// whole forward passes of each role.
    pub fn row_multiple(&self) -> usize {
        let (actor, critic) = (self.trained_actor(), self.trained_critic());
        let mut sizes =
            vec![actor.rows_per_update(), self.actor_train.infer_batch_size * actor.ranks()];
        if self.reference_model().is_some() {
            let reference = &self.reference;
            sizes.push(reference.infer_batch_size * reference.device_mapping.len().max(1));
        }
        if self.has_critic() {
            sizes.extend([critic.rows_per_update(), self.critic.infer_batch_size * critic.ranks()]);
        }
        let lcm = |a: usize, b: usize| (a / a.gcd(&b).max(1)).saturating_mul(b);
        sizes.into_iter().fold(1, lcm)
    }
}
