//! The LLM judge: a language model reads the response, and its reply is the verdict.

mod api;
mod reply;
mod template;

use crate::text::after_reasoning;
use crate::{Grader, Grading, Outcome, RowCheck};
use api::Api;
use reroll_config::Reward;
use reroll_protocol::{ChatReply, Failure, Prompt, Reason, Response, Verdict};
use template::Template;

/// Holds the judge's API, or None to ask the local model.
struct Judge(Option<Api>);

enum Answer {
    Given(Outcome),
    /// The judge will not read this request, for its length or its content.
    Refused(String),
}

type Read<'a> = &'a (dyn Fn(&ChatReply) -> Outcome + Sync);

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    grading.job.assignment.config().check_judge(grading.domain).map_err(Failure::invalid)?;
    let api = (!grading.settings.has_local_judge()).then(|| Api::open(grading));
    Ok(Box::new(Judge(api.transpose()?)))
}

pub fn check_row(settings: &Reward, prompt: &Prompt) -> RowCheck {
    Template::new(settings).check(prompt).map(|()| None)
}

impl Grader for Judge {
    fn try_out(&mut self, example: &Grading<'_>) -> Result<(), Failure> {
        self.0.as_ref().map_or(Ok(()), |api| api.check_reachable(example))
    }

    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let template = Template::new(group.settings);
        if let Err(flaw) = template.check(group.prompt) {
            return Ok(group.fail_all(flaw));
        }
        let read = |reply: &ChatReply| reply::verdict(template.parser, reply);
        let has_text = |text: &str| !text.trim().is_empty();

        let mut outcomes = vec![Ok(Verdict::binary(Reason::NoAnswer)); group.responses.len()];
        let responses = group.responses.iter().cloned().enumerate();
        let mut open: Vec<_> = responses.filter(|(_, response)| has_text(&response.text)).collect();
        let mut refused = Vec::new();
        while !open.is_empty() {
            let (indices, shown): (Vec<_>, Vec<_>) = std::mem::take(&mut open).into_iter().unzip();
            let answers = self.ask(&Grading { responses: &shown, ..*group }, &read)?;
            for ((index, response), answer) in indices.into_iter().zip(shown).zip(answers) {
                let shorter = after_reasoning("", &response.text)
                    .filter(|text| has_text(text) && text.len() < response.text.len());
                match (answer, shorter.map(str::to_owned)) {
                    (Answer::Given(outcome), _) => outcomes[index] = outcome,
                    (_, Some(text)) => open.push((index, Response { text, ..response })),
                    (_, None) => refused.push(index),
                }
            }
        }
        if !refused.is_empty() {
            let outcome = self.outcome_of_refusal(group)?;
            refused.into_iter().for_each(|index| outcomes[index] = outcome.clone());
        }
        Ok(outcomes)
    }
}

impl Judge {
    /// An error is masked, so a policy could learn to escape bad verdicts by being refused. If the
    /// judge takes the same request without a response, the response is to blame, and scores 0.
    fn outcome_of_refusal(&self, group: &Grading<'_>) -> Result<Outcome, Failure> {
        let blank = [Response { text: String::new(), ..group.responses[0].clone() }];
        let over_budget = |_: &ChatReply| Ok(Verdict::binary(Reason::OverBudget));
        Ok(match self.ask(&Grading { responses: &blank, ..*group }, &over_budget)?.remove(0) {
            Answer::Given(outcome) => outcome,
            Answer::Refused(cause) => {
                Err(format!("the judge refuses this row even without a response: {cause}"))
            }
        })
    }

    /// One answer for each response.
    fn ask(&self, group: &Grading<'_>, read: Read<'_>) -> Result<Vec<Answer>, Failure> {
        let template = Template::new(group.settings);
        let question = group.prompt.question(group.job.assignment.config());
        let request = |text: &str| template.fill(group.prompt, &question, text);
        if let Some(api) = &self.0 {
            return group.concurrently(|response| api.ask(group, &request(&response.text), read));
        }
        let Some(chat) = group.chat else {
            let cause = "a local judge needs the rollout service, in a reroll built with libtorch";
            return Err(group.invalid("judge_model_type", cause));
        };
        let requests = Vec::from_iter(group.responses.iter().map(|each| request(&each.text)));
        let answer = |reply: Option<ChatReply>| match reply {
            Some(reply) => Answer::Given(read(&reply)),
            None => Answer::Refused("the request and a reply do not fit in its context".to_owned()),
        };
        let replies = chat.replies(group.job, group.domain, &requests, &template.choices())?;
        Ok(replies.into_iter().map(answer).collect())
    }
}
