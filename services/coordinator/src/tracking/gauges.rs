//! The training curves as Prometheus gauges. They are rebuilt from the log at each launch, so a
//! restart neither blanks them nor forgets the best reward.

use super::points::Point;
use metrics::{Label, gauge};
use reroll_config::Config;
use reroll_protocol::{Metrics, RunFolder, Split};
use reroll_telemetry::names;
use std::collections::{BTreeMap, VecDeque};

/// Gauges, and the metrics that they show.
const OF_STEP: [(&str, &str); 10] = [
    (names::STEP_DURATION, "time/step_total"),
    (names::TOKENS_PER_SECOND, "system/tps/tps"),
    (names::STALENESS, "scheduler/off_policy_ratio"),
    (names::SAMPLER_TRAINER_GAP, "actor/train_infer_gap_mean"),
    (names::LOSS, "actor/total_loss"),
    (names::REFERENCE_KL, "actor/kl_loss"),
    (names::UPDATE_KL, "actor/approxkl"),
    (names::ENTROPY, "critic/entropy/mean"),
    (names::GRADIENT_NORM, "actor_train/grad_norm"),
    (names::LEARNING_RATE, "actor/lr"),
];
/// An offline run's names for some of those metrics.
const SYNONYMS: [(&str, [&str; 3]); 3] = [
    ("actor/total_loss", ["sft_train/loss", "actor/loss", "train/loss"]),
    (
        "actor_train/grad_norm",
        ["sft_train/grad_norm", "actor_train/grad_norm", "student/grad_norm"],
    ),
    ("actor/lr", ["sft_train/lr", "actor/lr", "student/lr"]),
];
const SCORE: &str = "critic/score/mean";
const OF_DOMAIN: [(&str, &str); 3] = [
    (names::REWARD, SCORE),
    (names::ACCURACY, "critic/correct/mean"),
    (names::RESPONSE_LENGTH, "token/response_length/mean"),
];
const OF_VALIDATION: [(&str, &str); 2] = [
    (names::VALIDATION_ACCURACY, "val_correct/all/mean"),
    (names::VALIDATION_SCORE, "val_score/all/mean"),
];

/// Enough to tell a collapse from a hard batch.
const RECENT_STEPS: usize = 10;
/// A user's grader names its components, so their labels need bounds.
const COMPONENTS_PER_DOMAIN_MAX: usize = 32;
const COMPONENT_NAME_BYTES_MAX: usize = 64;

#[derive(Default)]
pub struct Gauges {
    overall: Values<&'static str>,
    domains: BTreeMap<String, Domain>,
}

#[derive(Default)]
struct Domain {
    values: Values<&'static str>,
    components: Values<String>,
    recent_scores: VecDeque<f64>,
    best_score: Option<f64>,
}

type Values<K> = BTreeMap<K, f64>;

/// A gauge cannot be withdrawn, and 0 would pass for a measurement. Graphs show this as a gap.
const ABSENT: f64 = f64::NAN;

/// A gauge appears with its first value, and is [`ABSENT`] when a later point lacks one.
fn update(values: &mut Values<&str>, table: &[(&'static str, &str)], from: &Metrics, prefix: &str) {
    for (gauge, source) in table {
        let synonyms = SYNONYMS.iter().filter(|(name, _)| name == source).flat_map(|(_, all)| all);
        let mut names = [source].into_iter().chain(synonyms);
        match names.find_map(|name| from.get(&format!("{prefix}{name}"))) {
            Some(value) => drop(values.insert(gauge, *value)),
            None => values.get_mut(gauge).into_iter().for_each(|value| *value = ABSENT),
        }
    }
}

fn is_label(name: &str) -> bool {
    name.len() <= COMPONENT_NAME_BYTES_MAX
        && name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c))
}

impl Domain {
    fn absorb(&mut self, name: &str, metrics: &Metrics) {
        update(&mut self.values, &OF_DOMAIN, metrics, &format!("{name}/"));
        self.components.values_mut().for_each(|value| *value = ABSENT);
        let prefix = format!("{name}/reward/component/");
        for (key, value) in metrics.range(prefix.clone()..) {
            let Some(component) = key.strip_prefix(&prefix) else { break };
            let Some(component) = component.strip_suffix("/mean") else { continue };
            let has_room = self.components.len() < COMPONENTS_PER_DOMAIN_MAX;
            if self.components.contains_key(component) || (has_room && is_label(component)) {
                self.components.insert(component.to_owned(), *value);
            }
        }
        if let Some(score) = metrics.get(&format!("{name}/{SCORE}")) {
            self.add_score(*score);
        }
    }

    fn add_score(&mut self, score: f64) {
        self.recent_scores.push_front(score);
        self.recent_scores.truncate(RECENT_STEPS);
        let recent = self.recent_scores.iter().sum::<f64>() / self.recent_scores.len() as f64;
        if self.recent_scores.len() == RECENT_STEPS {
            self.best_score = Some(self.best_score.map_or(recent, |best| best.max(recent)));
        }
        self.values.insert(names::REWARD_RECENT, recent);
        self.values.insert(names::REWARD_BEST, self.best_score.unwrap_or(ABSENT));
    }
}

impl Gauges {
    pub fn absorb(&mut self, point: &Point, config: &Config) {
        if point.split == Split::Validation {
            return update(&mut self.overall, &OF_VALIDATION, &point.metrics, "");
        }
        update(&mut self.overall, &OF_STEP, &point.metrics, "");
        for name in config.domains() {
            self.domains.entry(name.to_owned()).or_default().absorb(name, &point.metrics);
        }
    }

    pub fn publish(&self) {
        self.overall.iter().for_each(|(name, value)| gauge!(*name).set(*value));
        for (name, domain) in &self.domains {
            let label = Label::new("domain", name.clone());
            for (name, value) in &domain.values {
                gauge!(*name, vec![label.clone()]).set(*value);
            }
            for (component, value) in &domain.components {
                let labels = vec![label.clone(), Label::new("component", component.clone())];
                gauge!(names::REWARD_COMPONENT, labels).set(*value);
            }
        }
    }
}

pub fn publish_disk_space(folder: &RunFolder) {
    if let Ok(disk) = rustix::fs::statvfs(&folder.0) {
        gauge!(names::DISK_AVAILABLE).set(disk.f_bavail as f64 * disk.f_frsize as f64);
        gauge!(names::DISK_SIZE).set(disk.f_blocks as f64 * disk.f_frsize as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_without_the_domain_has_no_reward_and_is_no_collapse() {
        let mut domain = Domain::default();
        let scored = |score| Metrics::from([(format!("math/{SCORE}"), score)]);
        (0..RECENT_STEPS).for_each(|_| domain.absorb("math", &scored(0.75)));
        domain.absorb("math", &Metrics::new());
        let shown = |domain: &Domain| {
            [names::REWARD, names::REWARD_RECENT, names::REWARD_BEST]
                .map(|name| Some(domain.values[name]).filter(|value| !value.is_nan()))
        };
        assert_eq!(shown(&domain), [None, Some(0.75), Some(0.75)]);
        (0..RECENT_STEPS).for_each(|_| domain.absorb("math", &scored(0.25)));
        assert_eq!(shown(&domain), [0.25, 0.25, 0.75].map(Some));
    }

    #[test]
    fn components_are_bounded_and_do_not_linger() {
        let mut domain = Domain::default();
        for step in 0..100 {
            let names = ["format".to_owned(), format!("row_{step}"), "free \"text\"".to_owned()];
            let metrics = names.map(|name| (format!("math/reward/component/{name}/mean"), 1.0));
            domain.absorb("math", &metrics.into());
        }
        assert_eq!(domain.components.len(), COMPONENTS_PER_DOMAIN_MAX);
        domain.components.retain(|_, value| !value.is_nan());
        assert_eq!(Vec::from_iter(domain.components.keys()), ["format"]);
    }
}
