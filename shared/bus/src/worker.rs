//! The loop that every worker runs: draw a ticket, claim its task, compute, report.

use crate::{Bus, BusError, RETRY_PAUSE, RemoteBlobs, Timeouts, ask, message};
use async_trait::async_trait;
use metrics::{Histogram, Label};
use reroll_protocol::{
    Action, Assignment, Digest, Event, Failure, PRESENCE_SUBJECT, Parcel, Presence,
};
use reroll_protocol::{Queue, Reply, Request, Ticket, VERSION, WorkerId, decode};
use reroll_telemetry::{Pulse, names};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const PRESENCE_PERIOD: Duration = Duration::from_millis(500);
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// A worker that cannot take tasks for this long is unhealthy.
const SILENCE_MAX: Duration = Duration::from_secs(30);

pub type Outcome = Result<Vec<Event>, Failure>;

/// Where a worker's tasks are computed.
#[async_trait]
pub trait Executor: Send {
    async fn execute(&mut self, assignment: Assignment, cancelled: Arc<AtomicBool>) -> Outcome;
}

pub struct Worker {
    id: WorkerId,
    queue: Queue,
    bus: Arc<dyn Bus>,
    /// Set while a cancelled task still runs. The worker may be stuck, so it stays unannounced.
    winding_down: AtomicBool,
    /// Whether the broker failed the last draw.
    cut_off: AtomicBool,
    durations: Histogram,
}

/// Tells the compute thread to stop when nobody waits for its task any more.
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Worker {
    pub fn new(id: WorkerId, queue: Queue, bus: Arc<dyn Bus>) -> Self {
        let domain = queue.domain().map(|domain| Label::new("domain", domain.to_owned()));
        let labels = [Label::new("service", queue.service())].into_iter().chain(domain);
        let durations = metrics::histogram!(names::TASK_DURATION, Vec::from_iter(labels));
        Self { id, queue, bus, winding_down: false.into(), cut_off: false.into(), durations }
    }

    /// Serves the queue until `leave`, and then hands back the task it holds.
    pub async fn run(self, mut executor: impl Executor, leave: CancellationToken) {
        let serve = async {
            while let Some(ticket) = leave.run_until_cancelled(self.draw()).await {
                if leave.run_until_cancelled(self.serve(&ticket, &mut executor)).await.is_none() {
                    let _ =
                        self.ask(&ticket, Action::Release, Timeouts::once(RELEASE_TIMEOUT)).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = serve => {}
            () = self.announce() => {}
        }
    }

    async fn announce(&self) {
        let (worker, queue) = (self.id.clone(), self.queue.clone());
        let presence = message(&Presence { worker, queue, version: VERSION.to_owned() });
        let pulse = Pulse::new(format!("the {} worker", self.queue), SILENCE_MAX);
        loop {
            if self.winding_down.load(Ordering::Relaxed) {
                pulse.skip("has been stuck in a cancelled task");
            } else {
                let _ = self.bus.publish(PRESENCE_SUBJECT.to_owned(), presence.clone()).await;
                if self.cut_off.load(Ordering::Relaxed) {
                    pulse.skip("has been unable to draw from its queue");
                } else {
                    pulse.beat();
                }
            }
            sleep(PRESENCE_PERIOD).await;
        }
    }

    async fn draw(&self) -> Ticket {
        loop {
            let drawn = self.bus.dequeue(&self.queue).await;
            self.cut_off.store(drawn.is_err(), Ordering::Relaxed);
            match drawn.map(|drawn| decode(&drawn?).ok()) {
                Ok(Some(ticket)) => return ticket,
                Ok(None) => {}
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Giving up is safe at any point: the coordinator reissues what it does not hear about.
    async fn serve(&self, ticket: &Ticket, executor: &mut impl Executor) {
        let claim = self.ask(ticket, Action::Claim, Timeouts::once(CLAIM_TIMEOUT)).await;
        let Ok(Reply::Assigned { assignment, setups, heartbeat_ms }) = claim else { return };
        let started = Instant::now();
        let cancelled = Arc::new(AtomicBool::new(false));
        let _on_leaving = CancelOnDrop(cancelled.clone());
        let blobs = RemoteBlobs::new(self.bus.clone(), ticket.run.clone());
        let mut work = Box::pin(async {
            let assignment = receive(&blobs, assignment, setups).await?;
            let outcome = executor.execute(assignment, cancelled.clone()).await;
            Parcel::pack(outcome, |bytes| blobs.store(bytes)).await
        });
        let outcome = tokio::select! {
            biased;
            outcome = &mut work => outcome,
            () = self.beat_until_dropped(ticket, Duration::from_millis(heartbeat_ms)) => {
                cancelled.store(true, Ordering::Relaxed);
                self.winding_down.store(true, Ordering::Relaxed);
                let _ = work.await;
                self.winding_down.store(false, Ordering::Relaxed);
                return;
            }
        };
        let seconds = started.elapsed().as_secs_f64();
        self.durations.record(seconds);
        let outcome = outcome.unwrap_or_else(|failure| Parcel::Inline(Box::new(Err(failure))));
        let _ =
            self.ask(ticket, Action::Report { outcome, seconds }, Timeouts::ACROSS_RESTART).await;
    }

    /// Sends heartbeats until the coordinator takes the task away. No answer is no reason to stop,
    /// since a coordinator that comes back takes the heartbeat as a claim.
    async fn beat_until_dropped(&self, ticket: &Ticket, period: Duration) {
        loop {
            sleep(period).await;
            if let Ok(Reply::Dropped) =
                self.ask(ticket, Action::Heartbeat, Timeouts::once(period)).await
            {
                return;
            }
        }
    }

    async fn ask(
        &self,
        ticket: &Ticket,
        action: Action,
        timeouts: Timeouts,
    ) -> Result<Reply, BusError> {
        let (worker, task) = (self.id.clone(), ticket.task.clone());
        let request = Request { worker, task, action, version: VERSION.to_owned() };
        ask(&*self.bus, ticket.run.result_subject(), message(&request), timeouts).await
    }
}

async fn receive(
    blobs: &RemoteBlobs,
    assignment: Parcel<Assignment>,
    setups: Option<Digest>,
) -> Result<Assignment, Failure> {
    let mut assignment: Assignment = match assignment {
        Parcel::Inline(assignment) => *assignment,
        Parcel::Blob(digest) => decode(&blobs.fetch(digest).await?).map_err(Failure::transient)?,
    };
    if let Some(digest) = setups {
        assignment.setups = decode(&blobs.fetch(digest).await?).map_err(Failure::transient)?;
    }
    Ok(assignment)
}
