//! Who worked when, and so where each step's time went.

use reroll_protocol::{Event, Record, Split, WorkerId};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// A lane's tasks are drawn as one bar if less than this share of the step lies between them.
const GAPS_PER_STEP_MAX: u64 = 500;

/// Where phases overlap, the moment counts for the first in this order: the one that most likely
/// holds the run up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Train,
    Checkpoint,
    Forward,
    Generate,
    Validate,
    Advantages,
    Score,
    Sample,
    /// No task that reached the log was running.
    Waiting,
}

struct Span {
    phase: Phase,
    worker: usize,
    ms: Range<u64>,
}

#[derive(Default)]
pub struct Timeline {
    spans: Vec<Span>,
    workers: HashMap<WorkerId, usize>,
    /// A step lasts from the end of the update before it to the end of its own.
    steps: Vec<Range<u64>>,
    /// The step in progress, or what follows the last one.
    open: Option<Range<u64>>,
}

/// One worker's tasks of one phase.
#[derive(Serialize)]
pub struct Lane {
    phase: Phase,
    worker: WorkerId,
    tasks: usize,
    busy_ms: u64,
    /// From the step's start.
    bars_ms: Vec<[u64; 2]>,
}

impl Phase {
    fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::PromptsSampled { round, .. }
            | Event::GroupsGenerated { round, .. }
            | Event::GroupScored { round, .. }
                if round.split == Split::Validation =>
            {
                Self::Validate
            }
            Event::Evaluated { .. } => Self::Validate,
            Event::PromptsSampled { .. } => Self::Sample,
            Event::GroupsGenerated { .. } => Self::Generate,
            Event::GroupScored { .. } => Self::Score,
            Event::LogProbsComputed { .. } => Self::Forward,
            Event::AdvantagesComputed { .. } => Self::Advantages,
            Event::StepTrained { .. } | Event::WeightsPublished { .. } => Self::Train,
            Event::CheckpointSaved(_) => Self::Checkpoint,
            _ => return None,
        })
    }
}

impl Timeline {
    pub fn absorb(&mut self, record: &Record) {
        let now = record.time_ms;
        if let (Some(phase), Some(work)) = (Phase::of(&record.event), &record.work) {
            let start = now.saturating_sub((work.seconds * 1000.0).round() as u64);
            let worker = self.workers.get(&work.worker).copied().unwrap_or_else(|| {
                self.workers.insert(work.worker.clone(), self.workers.len());
                self.workers.len() - 1
            });
            self.spans.push(Span { phase, worker, ms: start..now });
            let open = self.open.get_or_insert(start..now);
            open.end = open.end.max(now);
        }
        match record.event {
            Event::StepTrained { .. } => {
                let step = self.open.take().unwrap_or(now..now);
                self.open = Some(step.end..step.end);
                self.steps.push(step);
            }
            // The time since the parent's step is not the fork's.
            Event::Forked { .. } => self.open = None,
            _ => {}
        }
    }

    fn windows(&self) -> impl Iterator<Item = &Range<u64>> {
        self.steps.iter().chain(self.open.iter().filter(|open| !open.is_empty()))
    }

    /// For each step, its milliseconds by phase. They add up to its time on the clock.
    pub fn breakdown(&self) -> Vec<BTreeMap<Phase, u64>> {
        let edges_of =
            |span: &Span| [(span.ms.start, 1, span.phase), (span.ms.end, -1, span.phase)];
        let mut edges = Vec::from_iter(self.spans.iter().flat_map(edges_of));
        // Spans come nearly in order, which the stable sort makes use of.
        edges.sort_by_key(|(time, ..)| *time);
        let mut edges = edges.into_iter().peekable();
        let mut running = BTreeMap::<Phase, i64>::new();
        let share_out = |window: &Range<u64>| {
            let (mut spent, mut now) = (BTreeMap::new(), window.start);
            while now < window.end {
                while let Some((_, change, phase)) = edges.next_if(|(time, ..)| *time <= now) {
                    *running.entry(phase).or_default() += change;
                }
                let until = edges.peek().map_or(window.end, |(time, ..)| window.end.min(*time));
                let first = running.iter().find(|(_, tasks)| **tasks > 0);
                let phase = first.map_or(Phase::Waiting, |(phase, _)| *phase);
                *spent.entry(phase).or_default() += until - now;
                now = until;
            }
            spent
        };
        self.windows().map(share_out).collect()
    }

    /// The step's milliseconds, and all work that ran in them, for whichever step it was.
    pub fn lanes(&self, step: usize) -> Option<(u64, Vec<Lane>)> {
        let window = self.windows().nth(step)?;
        let length = window.end - window.start;
        let from_start = |time: u64| time.clamp(window.start, window.end) - window.start;
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for Span { phase, worker, ms } in &self.spans {
            if ms.end > window.start && ms.start < window.end {
                tasks
                    .entry((*phase, *worker))
                    .or_default()
                    .push([ms.start, ms.end].map(from_start));
            }
        }
        let names: HashMap<_, _> = self.workers.iter().map(|(name, id)| (id, name)).collect();
        let lane = |((phase, worker), mut bars_ms): ((Phase, usize), Vec<[u64; 2]>)| {
            bars_ms.sort_unstable();
            let (tasks, busy_ms) = (bars_ms.len(), bars_ms.iter().map(|bar| bar[1] - bar[0]).sum());
            bars_ms.dedup_by(|[start, end], [_, last_end]| {
                let joins = *start <= *last_end + length / GAPS_PER_STEP_MAX;
                if joins {
                    *last_end = (*last_end).max(*end);
                }
                joins
            });
            Lane { phase, worker: names[&worker].clone(), tasks, busy_ms, bars_ms }
        };
        Some((length, tasks.into_iter().map(lane).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};
    use reroll_protocol::{Metrics, Round, Step, Work};

    fn timeline(tasks: &[(Phase, u64, u64)]) -> Timeline {
        let mut timeline = Timeline::default();
        let (step, round) = (Step(0), Round::train(Step(0)));
        for &(phase, start, time_ms) in tasks {
            let event = match phase {
                Score => Event::GroupScored { round, group: 0, verdicts: Vec::new() },
                Generate => Event::GroupsGenerated {
                    round,
                    shard: 0,
                    policy: step.policy(),
                    groups: Vec::new(),
                    tokens: 0,
                },
                _ => Event::StepTrained {
                    step,
                    weights: Default::default(),
                    optimizer_step: Default::default(),
                    metrics: Metrics::new(),
                },
            };
            let seconds = (time_ms - start) as f64 / 1000.0;
            let work = Work { task: Default::default(), worker: Default::default(), seconds };
            timeline.absorb(&Record { time_ms, event, work: Some(work) });
        }
        timeline
    }

    #[test]
    fn overlapping_work_counts_once_and_gaps_count_as_waiting() {
        // The second step's generation begins while the first step trains.
        let timeline = timeline(&[
            (Generate, 100, 200),
            (Score, 200, 220),
            (Generate, 200, 300),
            (Score, 300, 330),
            (Train, 350, 500),
            (Generate, 400, 700),
            (Train, 700, 800),
        ]);
        let first = BTreeMap::from([(Generate, 200), (Score, 30), (Waiting, 20), (Train, 150)]);
        assert_eq!(timeline.breakdown(), [first, BTreeMap::from([(Generate, 200), (Train, 100)])]);

        let (length, lanes) = timeline.lanes(0).unwrap();
        let generate = lanes.iter().find(|lane| lane.phase == Generate).unwrap();
        assert_eq!((length, generate.tasks, generate.busy_ms), (400, 3, 300));
        assert_eq!(generate.bars_ms, [[0, 200], [300, 400]]);
        assert!(timeline.lanes(2).is_none());
    }
}
