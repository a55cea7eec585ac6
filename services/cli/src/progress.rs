//! What a live run shows: a bar, a line for each step, and anything that is going wrong.

use crate::terminal::{one_line, printable, say};
use crate::validating::Pace;
use indicatif::{ProgressBar, ProgressStyle};
use reroll_config::Config;
use reroll_coordinator::{History, State, Update, Validating, Validation, Waiting};
use reroll_protocol::{Evaluation, Event, Metrics, Record, RunFolder, Sample, Step};
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fs, path::Path, sync::Arc};

/// Workers that are starting get this long before their queue is called unserved.
const STALL_GRACE_S: f64 = 3.0;
/// Even a healthy wait is named once it has lasted this long.
const LONG_WAIT_S: f64 = 120.0;
const OFFLINE_LOSSES: [&str; 3] = ["sft_train/loss", "actor/loss", "train/loss"];
const REMINDER_PERIOD: Duration = Duration::from_secs(60);

pub struct Progress {
    bar: ProgressBar,
    history: History,
    folder: RunFolder,
    setup: Arc<reroll_protocol::Setup>,
    /// The waits that were last told of, and when.
    told: (Vec<String>, Instant),
    validation: Option<(Step, Pace)>,
}

impl Progress {
    pub fn new(state: &State, folder: RunFolder) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} steps{prefix} {wide_msg}");
        let bar = ProgressBar::new(state.steps_planned().0)
            .with_style(style.expect("the template is valid"))
            .with_position(state.steps_done().0);
        Self {
            bar,
            history: History::default(),
            folder,
            setup: state.latest().clone(),
            told: (Vec::new(), Instant::now()),
            validation: None,
        }
    }

    pub fn show(&mut self, update: Update) {
        match update {
            Update::Logged { record, setup, steps_planned } => {
                self.setup = setup;
                self.bar.set_length(steps_planned.0);
                self.history.absorb(&record);
                if let Some(line) = self.describe(&record, steps_planned) {
                    self.line(&line);
                }
            }
            Update::Waiting(mut waiting, Some(validating)) => {
                // Tasks are bound to queue behind a validation's, and its progress tells how long.
                waiting.retain(|wait| wait.worker.is_some() || wait.is_stalled());
                self.show_waiting(&waiting);
                self.show_validating(validating);
            }
            Update::Waiting(waiting, None) => {
                let first = waiting.first().map(|first| format!("({})", one_line(&first.task)));
                self.bar.set_message(first.unwrap_or_default());
                self.show_waiting(&waiting);
            }
        }
    }

    /// Writes a line to the terminal and to the run's text log.
    pub fn line(&self, line: &str) {
        self.bar.suspend(|| say(line));
        // The event log is the record; this copy may fail on a full disk without harm.
        let _ = append_line(&self.setup.config, &self.folder, line);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    fn describe(&self, record: &Record, steps_planned: Step) -> Option<String> {
        let run = self.folder.quoted();
        Some(match &record.event {
            Event::StepTrained { step, metrics, .. } => {
                self.bar.set_position(step.next().0);
                self.show_time_left(steps_planned.0.saturating_sub(step.next().0));
                if let Some(skipped) = metrics.get("actor/skipped_updates").filter(|count| **count > 0.0) {
                    self.line(&format!("warning: step {step} skipped {skipped} updates whose gradient was not finite"));
                }
                let due = step.next().0.is_multiple_of(self.setup.config.logging_steps);
                let metrics = self.history.steps.last().filter(|_| due)?;
                format!("step {:>3}/{steps_planned}  {}", step.next().0, step_line(&metrics))
            }
            Event::Evaluated { step, evaluation } => format!("validation after {step} steps: {}", validation_line(evaluation)),
            Event::CheckpointSaved(saved) => format!("saved a checkpoint after {} steps", saved.policy.version),
            Event::ConfigChanged { first_step, changes, .. } => {
                let settings: Vec<_> = changes.iter().map(|(key, value)| format!("{key}={value}")).collect();
                format!("after {first_step} steps: {}", settings.join(" "))
            }
            Event::AdvantagesComputed { step, metrics, .. } => {
                let unfilled = metrics.get("scheduler/unfilled_groups").filter(|count| **count > 0.0)?;
                format!("warning: after max_query_draws draws, the query filter leaves step {step} short of {unfilled} groups")
            }
            Event::TaskFailed { task, reason, .. } => format!("warning: failed to {task}: {reason}"),
            Event::CheckpointLost { reason, .. } => format!("warning: {reason}; rebuilding from an earlier point in the log"),
            Event::WeightsLost { reason, .. } => format!("note: asking the trainer for weights: {reason}"),
            Event::Rebased { .. } => "warning: the rebuilt weights differ from the logged ones, as they may on a GPU or another type of CPU; going on from the rebuilt ones".to_owned(),
            Event::Paused { reason } => format!("paused: {reason}\ngo on with `reroll resume {run}`"),
            Event::Resumed {} => "resumed".to_owned(),
            Event::StopRequested {} => "stopping after a checkpoint".to_owned(),
            _ => return None,
        })
    }

    fn show_time_left(&self, steps_left: u64) {
        let recent: Vec<f64> =
            self.history.steps.iter().rev().take(5).map(|step| step["time/step_total"]).collect();
        let left_s = recent.iter().sum::<f64>() / recent.len() as f64 * steps_left as f64;
        self.bar.set_prefix(format!(
            ", {} left",
            indicatif::HumanDuration(Duration::from_secs(left_s as u64))
        ));
    }

    fn show_validating(&mut self, Validating { step, done, all }: Validating) {
        self.validation.take_if(|(earlier, _)| *earlier != step);
        let (_, pace) = self.validation.get_or_insert((step, Pace::new(Instant::now(), done)));
        let (progress, is_due) = pace.describe(Instant::now(), done, all);
        self.bar.set_message(format!("(validating: {progress})"));
        if is_due {
            self.line(&format!("validating after {step} steps: {progress}"));
        }
    }

    fn show_waiting(&mut self, waiting: &[Waiting]) {
        let worrying = |wait: &&Waiting| {
            wait.waited_s >= if wait.is_stalled() { STALL_GRACE_S } else { LONG_WAIT_S }
        };
        let subject =
            |wait: &Waiting| wait.unreachable_broker.as_ref().unwrap_or(&wait.task).clone();
        let tasks: Vec<_> = waiting.iter().filter(worrying).map(subject).collect();
        let is_news = tasks.iter().any(|task| !self.told.0.contains(task));
        if is_news || self.told.1.elapsed() >= REMINDER_PERIOD {
            waiting
                .iter()
                .filter(worrying)
                .for_each(|wait| self.line(&format!("waiting to {wait}")));
            self.told = (tasks, Instant::now());
        }
    }
}

fn append_line(config: &Config, folder: &RunFolder, line: &str) -> io::Result<()> {
    let dir = match &config.logging_dir {
        Some(root) => Path::new(root).join(&config.exp_name),
        None => folder.0.clone(),
    };
    fs::create_dir_all(&dir)?;
    let mut file = fs::File::options().create(true).append(true).open(dir.join("reroll.log"))?;
    file.write_all(format!("{:.0} {}\n", jiff::Timestamp::now(), printable(line)).as_bytes())
}

/// A step's main metrics on one line. Those that it did not measure are left out.
pub fn step_line(metrics: &Metrics) -> String {
    let get = |name: &str| metrics.get(name);
    let speed = get("system/tps/tps").map(|speed| format!("{speed:4.0} tokens/s"));
    let time = get("time/step_total").map(|seconds| format!("{seconds:.1} s"));
    let cells = match (get("critic/score/mean"), OFFLINE_LOSSES.into_iter().find_map(get)) {
        (None, Some(loss)) => vec![
            Some(format!("loss {loss:.4}")),
            get("actor/acc").map(|share| format!("accuracy {share:.3}")),
            speed,
            time,
        ],
        (score, _) => vec![
            score.map(|score| reward_cells(*score, metrics)),
            get("token/response_length/mean").map(|length| format!("length {length:5.1}")),
            speed,
            get("actor/train_infer_gap_mean").map(|gap| format!("gap {gap:.4}")),
            time,
        ],
    };
    Vec::from_iter(cells.into_iter().flatten()).join("  ")
}

/// With components, the score is only a part of the reward.
fn reward_cells(score: f64, metrics: &Metrics) -> String {
    let components = String::from_iter(metrics.iter().filter_map(|(name, mean)| {
        let name = name.strip_prefix("reward/component/")?.strip_suffix("/mean")?;
        Some(format!("  {name} {mean:.3}"))
    }));
    let label = if components.is_empty() { "reward" } else { "score" };
    format!("{label} {score:.3}{components}")
}

pub fn validation_line(evaluation: &Evaluation) -> String {
    let Evaluation { accuracy, cut_off_rate, responses, loss, metrics, .. } = evaluation;
    if let Some(loss) = loss {
        let parts = [
            ("accuracy", "val/actor/acc"),
            ("cross-entropy", "student/val_loss"),
            ("divergence", "student/val_distill_loss"),
        ];
        let part = |(label, name)| Some(format!(", {label} {:.4}", metrics.get(name)?));
        let parts = String::from_iter(parts.into_iter().filter_map(part));
        return format!("loss {loss:.4}{parts} ({responses} records)");
    }
    // Accuracy counts the scores of 1, which says little of a reward that has other values.
    let score = metrics.get("val_score/all/mean").filter(|score| (**score - accuracy).abs() > 1e-6);
    let score = score.map(|score| format!(", score {score:.3}")).unwrap_or_default();
    format!("accuracy {accuracy:.3}{score}, cut off {cut_off_rate:.3} ({responses} responses)")
}

/// The last validation, and the first that measured the same, each with a sample answer.
pub fn before_and_after(validations: &[Validation], state: &State) -> String {
    let mut text = String::new();
    let Some((last, earlier)) = validations.split_last() else { return text };
    let first = earlier.iter().find(|it| state.validates_alike(it.step, last.step));
    for (label, validation) in [("before", first), ("after", Some(last))] {
        let Some(Validation { step, evaluation }) = validation else { continue };
        text += &format!("{label:<6} ({step} steps): {}\n", validation_line(evaluation));
        if evaluation.loss.is_none() {
            text += &format!("{}\n", sample_lines(&evaluation.sample));
        }
    }
    let is_best = |it: &&Validation| Some(it.step) == state.best_step() && it.step != last.step;
    if let Some(Validation { step, evaluation }) = validations.iter().find(is_best) {
        text += &format!("best   ({step} steps): {}\n", validation_line(evaluation));
    }
    text
}

pub fn sample_lines(sample: &Sample) -> String {
    let verdict = match (sample.is_won, sample.score) {
        (Some(true), _) | (None, Some(1.0)) => "right".to_owned(),
        (None, Some(score)) if score != 0.0 => format!("score {score:.3}"),
        _ => "wrong".to_owned(),
    };
    format!("  Q: {}\n  A: {}  [{verdict}]", one_line(&sample.question), one_line(&sample.response))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_line_leaves_out_what_was_not_measured() {
        let line = |own: &[(&str, f64)]| {
            let all = own.iter().chain(&[("system/tps/tps", 120.0), ("time/step_total", 2.0)]);
            step_line(&all.map(|(name, value)| (name.to_string(), *value)).collect())
        };
        let scored = [
            ("critic/score/mean", 0.0),
            ("token/response_length/mean", 7.5),
            ("actor/train_infer_gap_mean", 0.0),
        ];
        assert_eq!(line(&scored), "reward 0.000  length   7.5   120 tokens/s  gap 0.0000  2.0 s");
        assert_eq!(line(&scored[..2]), "reward 0.000  length   7.5   120 tokens/s  2.0 s");
        let in_parts = [scored[0], ("reward/component/style/mean", 0.5)];
        assert_eq!(line(&in_parts), "score 0.000  style 0.500   120 tokens/s  2.0 s");
        assert_eq!(line(&[("sft_train/loss", 1.5)]), "loss 1.5000   120 tokens/s  2.0 s");
    }
}
