//! One episode of an agent, through as many attempts as it takes: its calls, limits and result.

use super::record::{Asked, Record};
use super::transcript::Transcript;
use crate::environment::Fault;
use crate::episode::Finished;
use reroll_openai::{Begun, Order, Outbox, Token, Update};
use reroll_protocol::{
    AgentCall, Answer, Assignment, Call, CallId, Digest, Episode, EpisodeEnd, EpisodeId,
};
use reroll_protocol::{Finish, Prompt, Reason, Refusal, ResultReader, Verdict, encode};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub struct Play<'a> {
    pub id: EpisodeId,
    pub row: &'a Value,
    assignment: &'a Assignment,
    prompt: &'a Prompt,
    /// Why its earlier attempts failed.
    failures: Vec<String>,
    now: Attempt,
}

#[derive(Default)]
struct Attempt {
    transcript: Transcript,
    /// The calls that have had their answer or refusal.
    settled: BTreeSet<CallId>,
    pending: BTreeMap<CallId, Pending>,
    /// If its latest call was refused at a limit: which one, and in what words.
    limit: Option<(EpisodeEnd, String)>,
    /// The time in which it has not waited for the model.
    spent: Duration,
    /// The program is killed once this is dropped.
    life: Option<Arc<()>>,
}

/// One of an order's samples.
struct Pending {
    call: Call,
    outbox: Outbox,
    sample: usize,
}

impl Attempt {
    fn new() -> Self {
        Self { life: Some(Arc::new(())), ..Self::default() }
    }
}

impl<'a> Play<'a> {
    pub fn new(
        assignment: &'a Assignment,
        id: EpisodeId,
        prompt: &'a Prompt,
        row: &'a Value,
    ) -> Self {
        Self { id, row, assignment, prompt, failures: Vec::new(), now: Attempt::new() }
    }

    pub fn attempt(&self) -> usize {
        self.failures.len()
    }

    /// Says whether this attempt's program is to be killed.
    pub fn stop_signal(&self) -> impl Fn() -> bool + Send + use<> {
        let life = self.now.life.as_ref().map(Arc::downgrade).unwrap_or_default();
        move || life.strong_count() == 0
    }

    pub fn is_waiting(&self) -> bool {
        !self.now.pending.is_empty()
    }

    pub fn spend(&mut self, time: Duration) {
        self.forget_abandoned();
        self.now.spent += if self.is_waiting() { Duration::ZERO } else { time };
        if self.now.spent.as_secs_f64() > self.assignment.config().agent.timeout {
            self.now.life = None;
        }
    }

    /// A client that has given up and asks again gets the same call, and not a further one.
    fn forget_abandoned(&mut self) {
        self.now.pending.retain(|_, pending| !pending.outbox.is_closed());
    }

    /// Answers the order as far as the record can, and keeps the rest for the next batch.
    pub fn accept(&mut self, Order { call, count, wishes, outbox }: &Order, record: &Record<'_>) {
        self.forget_abandoned();
        let (config, now) = (self.assignment.config(), &mut self.now);
        if wishes.echo.is_some() || wishes.alternatives > 0 || call.max_tokens == Some(0) {
            let message =
                "in training, a call has to sample, and gets only the sampled tokens' log-probs";
            return outbox.refuse(Refusal::Invalid(message.to_owned()));
        }
        if now.settled.len() + now.pending.len() + count > config.agent.max_calls {
            let message = format!(
                "an episode may ask for {} replies (agent.max_calls)",
                config.agent.max_calls
            );
            now.limit = Some((EpisodeEnd::TurnLimit, message.clone()));
            return outbox.refuse(Refusal::Invalid(message));
        }
        // A call that was too long may fit once the user has raised the limit.
        let digest = Digest::of(&encode(&(call, config.sequence_length())));
        let mut id = CallId { episode: self.id, digest, repeat: 0 };
        for sample in 0..*count {
            while now.settled.contains(&id) || now.pending.contains_key(&id) {
                id.repeat += 1;
            }
            now.pending.insert(id, Pending { call: call.clone(), outbox: outbox.clone(), sample });
        }
        self.answer(record);
    }

    /// The calls that the record has no answer to.
    pub fn asked(&self) -> impl Iterator<Item = Asked> {
        self.now.pending.iter().map(|(&id, Pending { call, .. })| {
            let (after, extends) = self.now.transcript.extension(call).unzip();
            let tag = self.prompt.tag.clone();
            Asked { call: AgentCall { id, tag, call: call.clone(), extends }, after }
        })
    }

    /// Sends every answer that is awaited and in the record.
    pub fn answer(&mut self, record: &Record<'_>) {
        self.forget_abandoned();
        let (now, round) = (&mut self.now, self.assignment.task.round());
        for (id, pending) in now.pending.extract_if(.., |id, _| record.get(id).is_some()) {
            now.settled.insert(id);
            now.limit = None;
            match record.get(&id).cloned() {
                Some(Ok(answer)) => {
                    pending.send(&answer, Digest::of(&encode(&(round, id))));
                    now.transcript.add(id, pending.call, answer);
                }
                Some(Err(refusal)) => {
                    let is_too_long = matches!(refusal, Refusal::TooLong { .. });
                    now.limit = is_too_long.then(|| (EpisodeEnd::ContextFull, refusal.to_string()));
                    pending.outbox.refuse(refusal);
                }
                None => {}
            }
        }
    }

    /// Takes what the attempt's program has ended with. None if another attempt is to be started.
    pub fn end(&mut self, outcome: Result<Value, Fault>) -> Option<Finished> {
        let (config, attempt) =
            (self.assignment.config(), std::mem::replace(&mut self.now, Attempt::new()));
        let (agent, scores_itself) = (&config.agent, config.rewards.is_empty());
        let final_observation =
            outcome.iter().filter(|_| scores_itself).map(Value::to_string).collect();
        // A program that has run out of time once would only hold up the step again.
        let is_last =
            outcome == Err(Fault::Cancelled) || self.attempt() + 1 >= agent.max_attempts as usize;
        let result = match outcome {
            Ok(_) if attempt.transcript.is_empty() => {
                Err("it had no reply from the model".to_owned())
            }
            Ok(result) => scores_itself.then(|| self.verdict(result)).transpose(),
            Err(Fault::Broken(cause)) => Err(cause),
            Err(Fault::Cancelled) => {
                Err(format!("it did not end in {} s (agent.timeout)", agent.timeout))
            }
        };
        let (end, verdict) = match (result, attempt.limit) {
            (Ok(verdict), _) => (EpisodeEnd::Terminated, verdict),
            // The model has talked until the limit. If that were masked, it would never learn to stop.
            (Err(_), Some((end, _))) if !attempt.transcript.is_empty() => (
                end,
                scores_itself.then(|| Verdict::new(agent.over_budget_score, Reason::OverBudget)),
            ),
            (Err(cause), limit) => {
                let cause = limit
                    .map_or(cause, |(_, refusal)| format!("its first call was refused: {refusal}"));
                self.failures.push(format!("{}: {cause}", self.prompt.row_id));
                (is_last.then_some(EpisodeEnd::Failed(cause))?, None)
            }
        };
        let ((response, turns), member) = (attempt.transcript.into_turns(), self.id.member);
        let metrics = Default::default();
        let episode =
            Episode { member, is_stepwise: false, turns, final_observation, end, metrics, verdict };
        Some(Finished { response, episode, failures: std::mem::take(&mut self.failures) })
    }

    fn verdict(&self, result: Value) -> Result<Verdict, String> {
        if result.is_null() || result.is_string() {
            return Err(format!(
                "its result is {:.200}, not a number or an object in JSON",
                result.to_string()
            ));
        }
        let weights = &self.assignment.config().agent.component_weights;
        let verdict =
            ResultReader { weights, sums_components: false, is_trls: false }.read(result)?;
        verdict
            .is_usable()
            .then_some(verdict)
            .ok_or_else(|| "its reward is out of range".to_owned())
    }
}

impl Pending {
    fn send(
        &self,
        Answer { prompt_ids, starts_in_reasoning, response, pieces }: &Answer,
        salt: Digest,
    ) {
        let (prompt_ids, starts_in_reasoning) = (prompt_ids.clone(), *starts_in_reasoning);
        let begun =
            Update::Begun(Begun { prompt_ids, starts_in_reasoning, echo: Vec::new(), salt });
        let tokens = response.ids.iter().zip(&response.log_probs).zip(pieces).zip(1..);
        let tokens = tokens.map(|(((&id, &log_prob), text), count)| {
            let is_end = count == response.ids.len() && response.finish == Finish::EndToken;
            Update::Token(Token {
                id,
                text: text.clone(),
                is_end,
                log_prob: Some(log_prob),
                alternatives: Vec::new(),
            })
        });
        for update in [begun].into_iter().chain(tokens).chain([Update::Finished(response.finish)]) {
            self.outbox.send(self.sample, update);
        }
    }
}
