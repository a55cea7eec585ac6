//! The shell around the state machine. Each turn takes what has arrived, logs its events with one
//! flush, and only then answers and hands out what is pending.

mod answers;
mod report;
mod requests;

use crate::dispatch::Dispatcher;
use crate::{Answer, Command, Control, State, Store, Validating, Waiting};
use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt};
use reroll_bus::{Bus, Incoming, message};
use reroll_protocol::*;
use reroll_telemetry::Pulse;
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_REPORT: u64 = 5;
const REQUESTS_PER_FLUSH_MAX: usize = 1024;
/// No turn takes this long unless the disk hangs.
const TURN_MAX: Duration = Duration::from_secs(60);

/// Workers announce themselves more often than this. No task goes out before all have had the time,
/// so that it is known whether another could take over from one that fails.
const DISCOVERY_WAIT: Duration = Duration::from_millis(600);
/// Batches of tickets beyond this are dropped, and the dispatcher later publishes them again.
const BATCHES_UNSENT_MAX: usize = 1024;
/// A terminal that is this far behind misses lines. The log has them all.
pub const UPDATES_UNSHOWN_MAX: usize = 1 << 14;

/// What the coordinator tells the terminal.
#[derive(Debug)]
pub enum Update {
    /// The record is durable. `setup` is the latest.
    Logged {
        record: Box<Record>,
        setup: Arc<Setup>,
        steps_planned: Step,
    },
    Waiting(Vec<Waiting>, Option<Validating>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    Stopped,
}

pub struct Coordinator<S> {
    state: State,
    store: S,
    bus: Arc<dyn Bus>,
    updates: mpsc::Sender<Update>,
    dispatcher: Dispatcher,
    staged: Staged,
    /// How often in a row rollout workers have missed weights that were just published.
    weight_misses: u32,
    first_tickets: Instant,
    /// Workers of another reroll version that have been reported, so that each is reported once.
    other_versions: BTreeSet<WorkerId>,
    /// The blob that last held setups too large for a message, so that it is not written again.
    stored_setups: Option<Digest>,
    /// The run is stopped once it has the validation after this many steps.
    last_validation: Option<Step>,
}

/// What one turn has decided. The state already includes the records; nothing has left the process.
#[derive(Default)]
struct Staged {
    records: Vec<Record>,
    replies: Vec<(String, Reply)>,
    answers: Vec<(oneshot::Sender<Answer>, Answer)>,
    /// The pending tasks may have changed.
    resync: bool,
    failure: Option<Failure>,
}

/// Tickets go out beside the main loop, so that a broker that is down cannot hold it up.
type Outbox = mpsc::Sender<(Queue, Vec<bytes::Bytes>)>;

/// Whether a coordinator answers for this run on the bus. The lease guards one folder, but a copy
/// of that folder has the same run id.
pub async fn is_coordinated(bus: &dyn Bus, run: &RunId) -> bool {
    let probe = Request {
        worker: WorkerId::default(),
        task: TaskId::default(),
        action: Action::Heartbeat,
        version: VERSION.to_owned(),
    };
    bus.request(run.result_subject(), message(&probe), Duration::from_secs(1)).await.is_ok()
}

impl<S: Store> Coordinator<S> {
    /// `state` is the fold of what `store` holds.
    pub fn new(state: State, store: S, bus: Arc<dyn Bus>, updates: mpsc::Sender<Update>) -> Self {
        let first_tickets =
            Instant::now() + bus.broker().map_or(Duration::ZERO, |_| DISCOVERY_WAIT);
        let staged = Staged { resync: true, ..Staged::default() };
        Self {
            state,
            store,
            bus,
            updates,
            dispatcher: Dispatcher::default(),
            staged,
            weight_misses: 0,
            first_tickets,
            other_versions: BTreeSet::new(),
            stored_setups: None,
            last_validation: None,
        }
    }

    pub fn stopping_after_validation(self, last_validation: Option<Step>) -> Self {
        Self { last_validation, ..self }
    }

    /// Runs until the run finishes, is stopped or cannot go on. It may be dropped at any point.
    pub async fn run(mut self, controls: mpsc::Receiver<Control>) -> Result<Ending> {
        let (outbox, mut outgoing) = mpsc::channel(BATCHES_UNSENT_MAX);
        let bus = self.bus.clone();
        let publish = async {
            while let Some((queue, tickets)) = outgoing.recv().await {
                // The dispatcher notices tickets that never arrive.
                let _ = bus.enqueue(&queue, tickets).await;
                let _ = bus.publish(DEMAND_SUBJECT.to_owned(), message(&queue)).await;
            }
        };
        let ending = tokio::select! {
            biased;
            ending = self.serve(controls, &outbox) => ending?,
            () = publish => unreachable!("the outbox outlives this select"),
        };
        report::ended(&self.state, &self.dispatcher, self.store.now_ms());
        self.store.close().await?;
        Ok(ending)
    }

    async fn serve(
        &mut self,
        mut controls: mpsc::Receiver<Control>,
        outbox: &Outbox,
    ) -> Result<Ending> {
        let mut requests = self.bus.subscribe(self.state.run().result_subject()).await?;
        let mut presences = self.bus.subscribe(PRESENCE_SUBJECT.to_owned()).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut tick_count = 0;
        let pulse = Pulse::new("the coordinator's loop".to_owned(), TURN_MAX);
        report::launched(&self.state, self.store.now_ms());
        loop {
            pulse.beat();
            if let Some(ending) = self.commit(outbox).await? {
                return Ok(ending);
            }
            tokio::select! {
                biased;
                Some(control) = controls.recv() => self.on_control(control)?,
                _ = ticks.tick() => {
                    // Heartbeats that waited during a slow flush count before anything expires.
                    self.drain(&mut requests).await?;
                    self.on_tick(tick_count, outbox)?;
                    tick_count += 1;
                }
                request = requests.next() => {
                    self.on_request(request.context("the bus has closed")?).await?;
                    self.drain(&mut requests).await?;
                }
                Some(incoming) = presences.next() => {
                    if let Ok(presence) = decode::<Presence>(&incoming.message)
                        && presence.version == VERSION
                    {
                        self.dispatcher.saw(presence, Instant::now());
                    }
                }
            }
        }
    }

    async fn drain(
        &mut self,
        requests: &mut (impl StreamExt<Item = Incoming> + Unpin),
    ) -> Result<()> {
        for _ in 0..REQUESTS_PER_FLUSH_MAX {
            let Some(Some(request)) = requests.next().now_or_never() else { break };
            self.on_request(request).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, outbox: &Outbox) -> Result<Option<Ending>> {
        while self.staged.resync
            && let Some(event) = self.state.due()
        {
            self.stage(event, None)?;
        }
        let state = &self.state;
        let goes_on = !(state.is_ending() || state.is_at_end() || state.has_stalled());
        let has_it = |step: &mut Step| goes_on && Some(*step) <= state.last_validated();
        if self.last_validation.take_if(has_it).is_some() {
            self.stage(Event::StopRequested {}, None)?;
            return Box::pin(self.commit(outbox)).await;
        }
        let Staged { records, replies, answers, resync, failure } =
            std::mem::take(&mut self.staged);
        if !records.is_empty() {
            self.store.append(&records, &self.state).await?;
        }
        for record in records {
            report::logged(&record);
            let (setup, steps_planned) = (self.state.latest().clone(), self.state.steps_planned());
            let _ = self.updates.try_send(Update::Logged {
                record: Box::new(record),
                setup,
                steps_planned,
            });
        }
        for (reply_to, reply) in replies {
            // A worker that gets no reply asks again, or its task is reissued.
            let _ = self.bus.publish(reply_to, message(&reply)).await;
        }
        for (client, answer) in answers {
            let _ = client.send(answer);
        }
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        if resync {
            self.dispatcher.sync(self.state.run(), self.state.pending(), Instant::now());
            self.publish_tickets(outbox);
        }
        let finished = self.state.is_finished().then_some(Ending::Finished);
        Ok(finished.or(self.state.is_stopped().then_some(Ending::Stopped)))
    }

    fn stage(&mut self, event: Event, work: Option<Work>) -> Result<()> {
        let record = Record { time_ms: self.store.now_ms(), event, work };
        self.state.apply(&record).context("a result contradicts the log")?;
        self.staged.resync |= match &record.event {
            // A step may have thousands of these, and only the last leads to a new task.
            Event::GroupScored { round, .. } => !self.state.awaits_scores(*round),
            Event::CallsAnswered { .. } => false,
            _ => true,
        };
        self.staged.records.push(record);
        Ok(())
    }

    fn publish_tickets(&mut self, outbox: &Outbox) {
        if self.state.is_halted() || Instant::now() < self.first_tickets {
            return;
        }
        for (queue, ids) in self.dispatcher.tickets(Instant::now()) {
            let ticket = |task| message(&Ticket { run: self.state.run().clone(), task });
            let _ = outbox.try_send((queue, ids.into_iter().map(ticket).collect()));
        }
    }

    fn on_tick(&mut self, count: u64, outbox: &Outbox) -> Result<()> {
        if self.unreachable_broker().is_some() {
            self.dispatcher.reset_heartbeats(Instant::now());
        }
        for attempt in self.dispatcher.expire(&self.state.latest().config, Instant::now()) {
            self.on_failed_attempt(attempt)?;
        }
        self.publish_tickets(outbox);
        if !count.is_multiple_of(TICKS_PER_REPORT) {
            return Ok(());
        }
        let waiting = self.waiting();
        let unserved = waiting.iter().filter(|waiting| waiting.workers == 0);
        for domain in unserved.filter_map(|waiting| waiting.domain.clone()) {
            // No tickets: this only repeats the demand, for reward workers that have just started.
            let _ = outbox.try_send((Queue::Reward(domain), Vec::new()));
        }
        let _ = self.updates.try_send(Update::Waiting(waiting, self.state.validating()));
        report::gauges(&self.state, &self.dispatcher);
        Ok(())
    }

    fn waiting(&self) -> Vec<Waiting> {
        let mut waiting = self.dispatcher.waiting(Instant::now());
        waiting.retain(|waiting| waiting.worker.is_some() || !self.state.is_halted());
        waiting.iter_mut().for_each(|it| it.unreachable_broker = self.unreachable_broker());
        waiting
    }

    fn unreachable_broker(&self) -> Option<String> {
        self.bus.broker().filter(|broker| !broker.is_connected).map(|broker| broker.address)
    }

    fn on_control(&mut self, Control { command, client }: Control) -> Result<()> {
        let answer = match command {
            None => Answer::Waiting(self.waiting()),
            Some(command) => {
                if matches!(command, Command::Resume | Command::Stop) {
                    self.dispatcher.reset_failures(Instant::now());
                    self.weight_misses = 0;
                }
                let (event, answer) = command.decide(&self.state);
                event.map_or(Ok(()), |event| self.stage(event, None))?;
                answer
            }
        };
        self.staged.answers.push((client, answer));
        Ok(())
    }
}
