//! Plays the episodes of one task. Each attempt at one waits for its program on a thread of its own,
//! and their calls are batched into requests to the rollout worker.

use super::gate::Gate;
use super::play::Play;
use super::program::Program;
use super::record::Record;
use crate::cohort::{GATHERING_SHARE, POLL_PERIOD};
use crate::environment::Fault;
use crate::episode::Finished;
use reroll_openai::Order;
use reroll_protocol::{Conversation, EpisodeId, Failure, Job, Prompt};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

enum Message {
    /// With the number of the attempt that has made it.
    Order(EpisodeId, usize, Box<Order>),
    Ended(EpisodeId, Result<Value, Fault>),
}

struct Cohort<'scope, 'a> {
    job: &'a Job<'a>,
    scope: &'scope Scope<'scope, 'a>,
    gate: &'a Gate,
    program: &'a Program,
    record: Record<'a>,
    outbox: Sender<Message>,
    playing: BTreeMap<EpisodeId, Play<'a>>,
    /// Those that have ended since the last batch.
    ended: Vec<EpisodeId>,
    finished: BTreeMap<EpisodeId, Finished>,
}

pub fn play(
    job: &Job<'_>,
    conversation: &mut dyn Conversation,
    (gate, program): (&Gate, &Program),
    group_size: usize,
    prompts: &[Prompt],
) -> Result<Vec<Vec<Finished>>, Failure> {
    let row = |prompt: &Prompt| {
        let mut prompt = prompt.clone();
        prompt.load_columns(job.blobs).map(|()| Value::Object(prompt.columns))
    };
    let rows = prompts.iter().map(row).collect::<Result<Vec<_>, _>>()?;
    let mut playing = BTreeMap::new();
    for (prompt, row) in prompts.iter().zip(&rows) {
        let ids = (0..group_size as u32).map(|member| EpisodeId { group: prompt.index, member });
        playing.extend(ids.map(|id| (id, Play::new(job.assignment, id, prompt, row))));
    }
    let (record, (outbox, inbox)) = (Record::open(job, conversation)?, mpsc::channel());
    // However this ends, the episodes are dropped, and that ends their programs and threads.
    let finished = thread::scope(|scope| {
        let (ended, finished) = Default::default();
        Cohort { job, scope, gate, program, record, outbox, playing, ended, finished }.run(inbox)
    })?;
    let mut finished = finished.into_values();
    Ok(prompts.iter().map(|_| finished.by_ref().take(group_size).collect()).collect())
}

impl Cohort<'_, '_> {
    fn run(mut self, inbox: Receiver<Message>) -> Result<BTreeMap<EpisodeId, Finished>, Failure> {
        self.playing.values().try_for_each(|play| self.start(play))?;
        let (mut gathering, mut gathered) = (POLL_PERIOD, Duration::ZERO);
        while !self.playing.is_empty() {
            self.job.check_cancelled()?;
            let started = Instant::now();
            let messages =
                Vec::from_iter(inbox.recv_timeout(POLL_PERIOD).into_iter().chain(inbox.try_iter()));
            // The calls that an agent makes in parallel arrive one by one.
            let is_quiet = messages.is_empty();
            messages.into_iter().try_for_each(|message| self.receive(message))?;
            self.playing.values_mut().for_each(|play| play.spend(started.elapsed()));

            let waiting = self.playing.values().filter(|play| play.is_waiting()).count();
            gathered = if waiting == 0 { Duration::ZERO } else { gathered + started.elapsed() };
            let is_overdue = !self.record.is_exact && gathered >= gathering;
            if waiting > 0 && (waiting == self.playing.len() && is_quiet || is_overdue) {
                let started = Instant::now();
                self.sample()?;
                (gathering, gathered) =
                    (POLL_PERIOD.max(started.elapsed() / GATHERING_SHARE), Duration::ZERO);
            }
        }
        Ok(self.finished)
    }

    fn receive(&mut self, message: Message) -> Result<(), Failure> {
        match message {
            Message::Order(id, attempt, order) => {
                let play = self.playing.get_mut(&id).filter(|play| play.attempt() == attempt);
                play.into_iter().for_each(|play| play.accept(&order, &self.record));
            }
            Message::Ended(id, outcome) => {
                let Some(mut play) = self.playing.remove(&id) else { return Ok(()) };
                if let Some(finished) = play.end(outcome) {
                    self.finished.insert(id, finished);
                    self.ended.push(id);
                } else {
                    self.start(&play)?;
                    self.playing.insert(id, play);
                }
            }
        }
        Ok(())
    }

    fn sample(&mut self) -> Result<(), Failure> {
        let asked = self.playing.values().flat_map(Play::asked).collect();
        self.record.sample(asked, std::mem::take(&mut self.ended))?;
        self.playing.values_mut().for_each(|play| play.answer(&self.record));
        Ok(())
    }
}

impl<'a> Cohort<'_, 'a> {
    fn start(&self, play: &Play<'a>) -> Result<(), Failure> {
        let (gate, program, outbox) = (self.gate, self.program, self.outbox.clone());
        let (id, attempt, row, is_stopped) =
            (play.id, play.attempt(), play.row, play.stop_signal());
        let orders = outbox.clone();
        let desk = move |order| drop(orders.send(Message::Order(id, attempt, Box::new(order))));
        let attempt = move || {
            let outcome =
                program.run((gate, &gate.admit(id, Arc::new(desk)).address), row, &is_stopped);
            let _ = outbox.send(Message::Ended(id, outcome));
        };
        let started = thread::Builder::new().spawn_scoped(self.scope, attempt);
        started
            .map(drop)
            .map_err(|error| Failure::transient(format!("cannot start an episode: {error}")))
    }
}
