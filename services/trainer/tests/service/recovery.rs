//! A trainer's answer never depends on what it happens to hold.

use std::fs;

use super::*;

impl Run {
    fn after(steps: usize, staleness: f64, trainer: &mut TrainerService) -> Self {
        let mut run = Self::new();
        run.setup.config.async_generation_ratio = staleness;
        for _ in 0..steps {
            run.step(trainer);
        }
        run
    }

    /// Saves a checkpoint, and starts the lineage from it.
    fn checkpoint(&mut self, trainer: &mut TrainerService) -> Checkpoint {
        let events = self.ask(trainer, Task::Checkpoint { lineage: self.lineage.clone() }).unwrap();
        let [Event::CheckpointSaved(saved)] = &events[..] else { panic!("{events:?}") };
        self.lineage =
            Lineage { checkpoint: Some(saved.clone()), steps: Vec::new(), ..self.lineage };
        saved.clone()
    }

    /// The answer, and the number of steps trained to give it.
    fn ask_counting(&self, trainer: &mut TrainerService, task: &Task) -> (Vec<Event>, usize) {
        const BLOBS_PER_STEP: usize = 3;
        self.blobs.reads.store(0, Ordering::Relaxed);
        let events = self.ask(trainer, task.clone()).unwrap();
        (events, self.blobs.reads.load(Ordering::Relaxed) / BLOBS_PER_STEP)
    }
}

#[test]
fn trainers_catch_up_from_wherever_they_are_and_repeat_without_training() {
    let (mut first, mut behind) = (trainer(), trainer());
    let mut run = Run::after(1, 0.0, &mut behind);
    run.step(&mut first);
    let task = run.next_task();
    let (answer, trained) = run.ask_counting(&mut first, &task);
    assert_eq!(trained, 1);
    assert_eq!(run.ask_counting(&mut behind, &task), (answer.clone(), 2));
    assert_eq!(run.ask_counting(&mut trainer(), &task), (answer.clone(), 3));

    fs::remove_dir_all(run.folder().weights()).unwrap();
    assert_eq!(run.ask_counting(&mut first, &task), (answer.clone(), 0));
    assert_eq!(fs::read_dir(run.folder().weights()).unwrap().count(), 1);

    // This takes a trainer that is ahead back to the head, and its remembered answer with it.
    run.checkpoint(&mut first);
    assert_eq!(run.ask_counting(&mut first, &run.next_task()), (answer.clone(), 1));
    assert_eq!(run.ask_counting(&mut trainer(), &run.next_task()), (answer, 1));
}

#[test]
fn a_checkpoint_restores_the_earlier_policies_that_rollouts_need() {
    let mut first = trainer();
    let mut run = Run::after(4, 2.0, &mut first);
    let policies: Vec<_> = run.lineage.steps.iter().map(LoggedStep::policy).collect();
    let saved = run.checkpoint(&mut first);
    assert_eq!((&saved.earlier[..], saved.optimizer_step), (&policies[1..3], OptimizerStep(4)));

    fs::remove_dir_all(run.folder().weights()).unwrap();
    let events = run.ask(&mut trainer(), Task::Publish { lineage: run.lineage.clone(), loss: 1 });
    assert_eq!(events.unwrap(), [Event::WeightsPublished { policy: PolicyVersion(4) }]);
    let published: Vec<_> =
        policies.iter().map(|&policy| run.folder().published(policy).exists()).collect();
    assert_eq!(published, [false, true, true, true]);
}

#[test]
fn a_damaged_checkpoint_is_named_and_can_be_replaced() {
    let mut first = trainer();
    let mut run = Run::after(2, 1.0, &mut first);
    let from_the_start = run.lineage.clone();
    let saved = run.checkpoint(&mut first);
    assert_eq!(saved.files.len(), 3);
    for (index, name) in saved.files.keys().enumerate() {
        let path = run.folder().checkpoint(saved.policy).join(name);
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        if index == 0 { fs::remove_file(&path) } else { fs::write(&path, bytes) }.unwrap();
        let failure = run.ask(&mut trainer(), run.next_task()).unwrap_err();
        assert!(
            failure.kind == FailureKind::CheckpointDamaged && failure.message.contains(name),
            "{failure}"
        );

        run.lineage = from_the_start.clone();
        assert_eq!(run.checkpoint(&mut trainer()), saved);
    }
    assert_eq!(run.checkpoint(&mut trainer()), saved);
    assert_eq!(fs::read_dir(run.folder().checkpoints()).unwrap().count(), 1);
}

#[test]
fn a_rebuild_that_ends_elsewhere_says_so() {
    let mut run = Run::after(3, 1.0, &mut trainer());
    let policies: Vec<_> = run.lineage.steps[1..].iter().map(LoggedStep::policy).collect();
    let mut expected = run.ask(&mut trainer(), run.next_task()).unwrap();
    expected.insert(0, Event::Rebased { policies });
    run.lineage.steps[2].weights = Digest::of(b"from another CPU");
    let mut rebuilt = trainer();
    assert_eq!(run.ask_counting(&mut rebuilt, &run.next_task()), (expected.clone(), 4));
    assert_eq!(run.ask_counting(&mut rebuilt, &run.next_task()), (expected, 0));
}

#[test]
fn a_cancelled_task_keeps_the_state() {
    let mut trainer = trainer();
    let run = Run::after(2, 0.0, &mut trainer);
    run.cancelled.store(true, Ordering::Relaxed);
    assert_eq!(run.ask(&mut trainer, run.next_task()).unwrap_err().kind, FailureKind::Transient);
    run.cancelled.store(false, Ordering::Relaxed);
    assert_eq!(run.ask_counting(&mut trainer, &run.next_task()).1, 1);
}

#[test]
fn the_two_most_recent_runs_stay_cached() {
    let mut trainer = trainer();
    let mut runs = ["a", "b", "c"].map(|id| Run { id: RunId(id.into()), ..Run::new() });
    for run in &mut runs {
        run.step(&mut trainer);
    }
    let trained =
        [1, 2, 0].map(|index| runs[index].ask_counting(&mut trainer, &runs[index].next_task()).1);
    assert_eq!(trained, [1, 1, 2]);
}

#[test]
fn head_weights_come_from_any_source_and_write_nothing() {
    let mut first = trainer();
    let mut run = Run::after(2, 0.0, &mut first);
    let (from_the_start, head) = (run.lineage.clone(), run.lineage.head());
    run.checkpoint(&mut first);
    run.lineage = from_the_start;
    run.blobs.reads.store(0, Ordering::Relaxed);
    for source in [run.folder().weights(), run.folder().checkpoints()] {
        assert_eq!(run.head_weights().digest(), head.digest);
        fs::remove_dir_all(source).unwrap();
    }
    assert_eq!(run.blobs.reads.load(Ordering::Relaxed), 0);
    assert_eq!(run.head_weights().digest(), head.digest);
    assert_eq!(fs::read_dir(run.folder.path()).unwrap().count(), 0);
}
