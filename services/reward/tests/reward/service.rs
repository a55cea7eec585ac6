use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use reroll_config::Reward;
use reroll_protocol::{
    Assignment, Blobs, Event, Failure, FailureKind, Finish, Group, GroupRef, Job, MemoryBlobs,
    PolicyVersion, Prompt, Reason, Response, Round, RunFolder, Service, Setup, Step, Task, Verdict,
    encode,
};
use reroll_reward::{Grader, Grading, Outcome, RewardService};

/// Reads each response as the scores of its successive attempts; the last one repeats.
#[derive(Default)]
struct Scripted {
    attempts: BTreeMap<Vec<u32>, usize>,
}

impl Grader for Scripted {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        group.each(|response| self.attempt(response))
    }
}

impl Scripted {
    fn attempt(&mut self, response: &Response) -> Outcome {
        let attempts = self.attempts.entry(response.ids.clone()).or_default();
        *attempts += 1;
        match response.text.split(' ').take(*attempts).last().unwrap() {
            "down" => Err("the judge is down".repeat(100_000)),
            score => Ok(Verdict { score: score.parse().ok(), ..Verdict::binary(Reason::Wrong) }),
        }
    }
}

fn score(mut service: RewardService, domain: &str, texts: &[&str]) -> Result<Vec<Event>, Failure> {
    let response = |(text, id): (&&str, u32)| Response {
        routes: Vec::new(),
        ids: vec![id],
        log_probs: vec![0.0],
        text: (*text).to_owned(),
        finish: Finish::EndToken,
    };
    let prompt =
        Prompt { row_id: "r7".to_owned(), ground_truth: "12".to_owned(), ..Prompt::default() };
    let group = Group {
        episodes: Vec::new(),
        prompt,
        policy: PolicyVersion(0),
        responses: texts.iter().zip(0..).map(response).collect(),
    };
    let blobs = MemoryBlobs::default();
    let group = GroupRef { index: 5, domain: domain.to_owned(), blob: blobs.put(&encode(&group))? };
    let mut setup = Setup::default();
    setup.config.rewards.insert("math".to_owned(), Reward::default());
    let task = Task::Score { round: Round::train(Step(2)), group };
    let assignment = Assignment::standalone(task, setup, RunFolder("unused".into()));
    service.handle(&Job {
        assignment: &assignment,
        blobs: &blobs,
        cancelled: &AtomicBool::new(false),
    })
}

/// The scores, and the reason of the failure that comes before them.
fn scripted(texts: &[&str]) -> (Vec<Option<f64>>, Option<String>) {
    let events = score(RewardService::with_grader(Scripted::default()), "math", texts).unwrap();
    let (verdicts, failure) = match &events[..] {
        [Event::GroupScored { verdicts, .. }] => (verdicts, None),
        [Event::TaskFailed { step: Step(2), reason, .. }, Event::GroupScored { verdicts, .. }] => {
            (verdicts, Some(reason.clone()))
        }
        other => panic!("{other:?}"),
    };
    assert!(
        verdicts
            .iter()
            .all(|verdict| verdict.score.is_none() == (verdict.reason == Reason::GraderError))
    );
    (verdicts.iter().map(|verdict| verdict.score).collect(), failure)
}

#[test]
fn a_group_gets_one_verdict_for_each_response() {
    let verdicts = [(1.0, Reason::Correct), (0.0, Reason::Wrong), (0.0, Reason::NoAnswer)];
    let verdicts = verdicts.map(|(score, reason)| Verdict::new(score, reason)).to_vec();
    let expected = Event::GroupScored { round: Round::train(Step(2)), group: 5, verdicts };
    assert_eq!(score(RewardService::default(), "math", &["12", "13", "no"]).unwrap(), [expected]);
    assert_eq!(
        score(RewardService::default(), "code", &["12"]).unwrap_err().kind,
        FailureKind::Invalid
    );
}

#[test]
fn case_4_a_bad_score_is_reported_and_never_a_reward() {
    let (scores, failure) = scripted(&["1", "null", "0", "1"]);
    assert_eq!(scores, [Some(1.0), None, Some(0.0), Some(1.0)]);
    assert_eq!(
        failure.unwrap(),
        "the grader of `math` failed on 1 of 4 responses to row r7: it gave no score"
    );

    let (scores, failure) = scripted(&["NaN", "inf"]);
    assert_eq!(scores, [None, None]);
    assert!(failure.unwrap().ends_with("its score is NaN"));

    let (scores, failure) = scripted(&["null", "null", "null", "1"]);
    assert_eq!(scores, [None, None, None, Some(1.0)]);
    assert!(failure.unwrap().contains("3 of 4"));
}

#[test]
fn a_failing_grader_is_retried_three_times() {
    assert_eq!(scripted(&["down NaN null 1", "0 1"]), (vec![Some(1.0), Some(0.0)], None));
    let (scores, failure) = scripted(&["down down down down 1"]);
    assert_eq!(scores, [None]);
    assert!(
        failure.is_some_and(|reason| reason.contains("the judge is down") && reason.len() < 2000)
    );
}
