use crate::harness::*;
use reroll_config::{JudgeKind, RewardWorker};
use reroll_protocol::{Digest, Event, Reason, Round, Step, Verdict};

#[test]
fn replay_names_the_first_tampered_verdict() {
    let run = Run::finished(&[]);
    run.command("replay", &[]).says(0, "replayed 6 steps with 96 responses");
    run.tamper(|event| {
        if let Event::GroupScored { round, group: 1, verdicts } = event
            && *round == Round::train(Step(2))
        {
            verdicts[3].score = Some(0.5);
        }
    });
    run.command("replay", &[]).says(1, "step 2, group 1, response 3: the logged verdict");
    run.command("replay", &["--steps", "..2"]).ok();
}

#[test]
fn replay_lists_every_verdict_of_older_rules_and_a_resume_rewrites_none() {
    let run = Run::finished(&[]);
    // An older grader took the first response of each step's first group for something else.
    run.tamper(|event| {
        if let Event::GroupScored { round, group: 0, verdicts } = event
            && *round == Round::train(round.step)
        {
            verdicts[0] = Verdict::binary(Reason::OverBudget);
        }
    });
    let replayed = run.command("replay", &[]).says(1, "today's graders would change 6 of 96");
    for step in 0..6 {
        let change = format!("step {step}, group 0, response 0: the logged verdict is over_budget");
        assert!(replayed.stdout.contains(&change), "{}", replayed.stdout);
    }

    let logged = run.events("GroupScored");
    run.launch(&["max_steps=7"]).wait().says(0, "resuming after 6 of 7 steps");
    assert_eq!(run.events("GroupScored")[..logged.len()], logged);
    run.command("replay", &[]).says(1, "today's graders would change 6 of 112");
}

#[test]
fn replay_names_tampered_advantages_and_weights() {
    let run = Run::finished(&[]);
    run.tamper(|event| {
        if let Event::StepTrained { step: Step(3), weights, .. } = event {
            *weights = Digest::default();
        }
    });
    run.command("replay", &[]).ok();
    run.command("replay", &["--weights"]).says(1, "step 3: the logged weights are 0000");
    run.tamper(|event| {
        if let Event::RunStarted { setup, .. } = event {
            setup.config.advantages.advantage_clip = Some(0.1);
        }
    });
    run.command("replay", &[]).says(1, "step 0, group 0, response 0: the logged advantage");
}

#[test]
fn replay_with_overrides_shows_what_would_have_changed_and_writes_nothing() {
    let run = Run::finished(&[]);
    let (before, blobs) = (run.records(), entries(run.folder().blobs()));
    run.command("replay", &["rewards.arithmetic.require_box=true"]).says(0, "changed 96 verdicts");
    run.command("replay", &["advantage_clip=0.1"])
        .says(0, "changed 0 verdicts")
        .says(0, "the replayed one 0.1");
    // The last step's rollouts do not depend on its learning rate, so a fork must agree.
    let faster = format!("{LEARNING_RATE}=1e-3");
    run.command("replay", &["--weights", "--steps", "5..", &faster])
        .says(0, &run.fork(5, &[&faster]).0.digest());
    run.command("replay", &["actor_infer.generating_args.temperature=0.5"])
        .says(2, "use `reroll fork`");
    assert!(run.records() == before && entries(run.folder().blobs()) == blobs);
}

#[test]
fn a_rebuild_that_ends_on_other_weights_is_logged_as_rebased() {
    let run = Run::finished(&["max_steps=5", "save_steps=100"]);
    let honest = run.digest();
    run.tamper(|event| match event {
        Event::StepTrained { step: Step(4), weights, .. } => *weights = Digest::default(),
        Event::CheckpointSaved(checkpoint) => checkpoint.policy.digest = Digest::default(),
        _ => {}
    });
    run.launch(&["max_steps=6"]).wait().says(0, "the rebuilt weights differ");
    assert_eq!(run.events("Rebased")[0]["policies"][0]["digest"], honest);
    assert_eq!(run.digest(), Run::finished(&[]).digest());
}

#[test]
fn a_judges_verdicts_come_from_the_log_unless_it_is_asked_again() {
    let run = Run::finished(&[]);
    run.tamper(|event| match event {
        Event::RunStarted { setup, .. } => {
            let reward = &mut setup.config.rewards[0];
            reward.worker_cls = RewardWorker::Judge;
            reward.judge_model_type = Some(JudgeKind::Inference);
            reward.judge_model.model_args.model_name_or_path = Some("absent".into());
        }
        Event::GroupScored { verdicts, .. } => verdicts[0].reason = Reason::OverBudget,
        _ => {}
    });
    run.command("replay", &["--weights"]).says(0, &run.digest());
    assert_ne!(run.command("replay", &["--regrade"]).status, Some(0));
}
