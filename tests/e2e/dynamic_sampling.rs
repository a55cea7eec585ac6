use crate::harness::*;
use crate::nats::Nats;

fn filter(arguments: &str) -> String {
    format!(
        "rewards.arithmetic.query_filter_config={{type:std_filter,filter_args:{{{arguments}}}}}"
    )
}

#[test]
fn filtered_groups_are_replaced_in_sample_order_whatever_is_killed() {
    let settings = [&filter("std_threshold:0"), "async_generation_ratio=1"];
    let (run, nats) = (Run::new(&settings), Nats::start());
    let (_grader, killed) = (TestGrader::allowing(3, &nats), run.launch_without_reward(&nats));
    run.wait_for_steps(2);
    drop(killed);
    run.launch(&[]).wait().ok();

    let rows = run.command("rollouts", &[]).ok().lines();
    assert_eq!(rows.len(), 6 * 16);
    assert!(rows.chunks(4).all(|group| group.iter().any(|row| row["score"] != group[0]["score"])));
    assert!(rows.chunks(16).all(|step| step.is_sorted_by_key(|row| row["group"].as_u64())));
    let metrics = run.status()["metrics"].clone();
    assert!(
        metrics
            .as_array()
            .unwrap()
            .iter()
            .any(|step| step["scheduler/rejected_groups"].as_f64() > Some(0.0))
    );
    assert_eq!(run.digest(), Run::finished(&settings).digest());
    assert_eq!(run.fork(2, &[]).0.digest(), run.digest());
    run.command("replay", &["--weights"]).says(0, &run.digest());
}

#[test]
fn a_filter_that_rejects_everything_gives_up_and_trains_on_nothing() {
    let run =
        Run::new(&[&filter("std_threshold:9"), "max_query_draws=3", "max_steps=2", "~validation"]);
    run.launch(&[]).wait().says(0, "leaves step 0 short of 4 groups");
    assert_eq!(run.events("PromptsSampled").len(), 6);
    assert_eq!(run.status()["metrics"][1]["scheduler/rejected_groups"], 12.0);
    let trained = run.events("StepTrained");
    assert_eq!(trained[0]["weights"], trained[1]["weights"]);
}
