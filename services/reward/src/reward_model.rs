//! A reward model: a classifier whose one output is the score.

use crate::{Grader, Grading, Outcome};
use reroll_protocol::{Failure, Reason, Verdict};

struct RewardModel;

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    grading.job.assignment.config().check_judge(grading.domain).map_err(Failure::invalid)?;
    Ok(Box::new(RewardModel))
}

impl Grader for RewardModel {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let absent =
            || group.invalid("worker_cls", "a reward model needs a reroll that has libtorch");
        let asked = group.prompt.asked(group.job.assignment.config());
        let texts = Vec::from_iter(group.responses.iter().map(|it| it.text.as_str()));
        let ratings =
            group.chat.ok_or_else(absent)?.ratings(group.job, group.domain, &asked, &texts)?;
        let verdict = |rating: Option<f32>| {
            let score =
                rating.ok_or("the chat is empty, or longer than the reward model's context")?;
            Ok(Verdict::new(
                score.into(),
                if score > 0.0 { Reason::Correct } else { Reason::Wrong },
            ))
        };
        Ok(ratings.into_iter().map(verdict).collect())
    }
}
