//! The answers that a task's agents have been given, by this attempt at the task or an earlier one.

use crate::cohort::unexpected_reply;
use reroll_protocol::{AgentCall, Answer, AnsweredCall, AnsweredCalls, CallId, Conversation};
use reroll_protocol::{EpisodeId, Failure, Job, PolicyReply, PolicyRequest, Refusal};
use std::collections::BTreeMap;

pub struct Record<'a> {
    job: &'a Job<'a>,
    conversation: &'a mut dyn Conversation,
    /// Whether the answers depend on nothing but which calls are sampled together.
    pub is_exact: bool,
    answers: BTreeMap<CallId, Result<Answer, Refusal>>,
    /// How many batches of them are logged.
    batches: usize,
}

/// A call that is to be sampled.
pub struct Asked {
    pub call: AgentCall,
    /// The call that it extends.
    pub after: Option<CallId>,
}

impl<'a> Record<'a> {
    pub fn open(job: &'a Job<'a>, conversation: &'a mut dyn Conversation) -> Result<Self, Failure> {
        let PolicyReply::Begun { is_exact } = conversation.ask(job, PolicyRequest::Begin)? else {
            return Err(unexpected_reply());
        };
        let mut record = Self { job, conversation, is_exact, answers: BTreeMap::new(), batches: 0 };
        for &blob in &job.assignment.answered {
            record.add(job.get(blob)?);
        }
        Ok(record)
    }

    pub fn get(&self, id: &CallId) -> Option<&Result<Answer, Refusal>> {
        self.answers.get(id)
    }

    /// The prompt of an answered call, and what was sampled after it.
    pub fn ids(&self, id: &CallId) -> Option<Vec<u32>> {
        let answer = self.get(id)?.as_ref().ok()?;
        Some([&answer.prompt_ids[..], &answer.response.ids].concat())
    }

    /// Samples the calls, and returns once their answers are in the log.
    pub fn sample(&mut self, asked: Vec<Asked>, ended: Vec<EpisodeId>) -> Result<(), Failure> {
        let places = Vec::from_iter(asked.iter().map(|it| (it.call.id, it.after)));
        let answers = self.ask(asked.into_iter().map(|it| it.call).collect(), ended)?;
        let stored =
            |((id, after), mut answer): ((CallId, Option<CallId>), Result<Answer, Refusal>)| {
                let after = after.filter(|earlier| {
                    let Some((answer, ids)) = answer.as_mut().ok().zip(self.ids(earlier)) else {
                        return false;
                    };
                    answer.prompt_ids.starts_with(&ids)
                        && answer.prompt_ids.drain(..ids.len()).count() > 0
                });
                AnsweredCall { id, after, answer }
            };
        let calls = AnsweredCalls(places.into_iter().zip(answers).map(stored).collect());
        self.conversation.record(self.job, self.batches, self.job.put(&calls)?)?;
        self.add(calls);
        Ok(())
    }

    fn add(&mut self, AnsweredCalls(calls): AnsweredCalls) {
        self.batches += 1;
        for AnsweredCall { id, after, mut answer } in calls {
            if let Some((answer, ids)) =
                answer.as_mut().ok().zip(after.and_then(|it| self.ids(&it)))
            {
                answer.prompt_ids.splice(..0, ids);
            }
            self.answers.insert(id, answer);
        }
    }

    fn ask(
        &mut self,
        calls: Vec<AgentCall>,
        ended: Vec<EpisodeId>,
    ) -> Result<Vec<Result<Answer, Refusal>>, Failure> {
        let count = calls.len();
        match self.conversation.ask(self.job, PolicyRequest::Calls { calls, ended })? {
            PolicyReply::Answers(answers) if answers.len() == count => {
                let mut sampled = answers.iter().flatten();
                sampled
                    .try_for_each(|it| crate::cohort::check_ids(&it.prompt_ids, &it.response))?;
                Ok(answers)
            }
            _ => Err(unexpected_reply()),
        }
    }
}
