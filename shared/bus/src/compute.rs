//! Runs a service on a thread of its own, so that heartbeats go on however long it computes.

use crate::{Bus, Executor, Outcome, RemoteBlobs};
use async_trait::async_trait;
use reroll_journal::{FileBlobs, holds_run};
use reroll_protocol::{
    Assignment, Blobs, Event, Failure, Job, PolicyReply, PolicyRequest, Service,
};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, atomic::AtomicBool, mpsc};
use std::{any::Any, io, thread};
use tokio::sync::oneshot;

/// Clones reach the same thread.
#[derive(Clone)]
pub struct ComputeThread {
    bus: Arc<dyn Bus>,
    calls: mpsc::Sender<Call>,
}

/// A call for the compute thread. It returns false after a panic, to have the service rebuilt.
type Call = Box<dyn FnOnce(&mut dyn Service) -> bool + Send>;

impl ComputeThread {
    /// `build` is called again after a panic, which may have left the service's caches half made.
    pub fn spawn(
        name: &str,
        bus: Arc<dyn Bus>,
        build: impl Fn() -> Box<dyn Service> + Send + 'static,
    ) -> io::Result<Self> {
        // Each caller waits for its answer, so the channel holds at most one call per caller.
        let (calls, inbox) = mpsc::channel::<Call>();
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            let mut service = build();
            for call in inbox {
                if !call(&mut *service) {
                    service = build();
                }
            }
        })?;
        Ok(Self { bus, calls })
    }

    pub(crate) async fn converse(
        &self,
        assignment: Arc<Assignment>,
        cancelled: Arc<AtomicBool>,
        cohort: u64,
        request: PolicyRequest,
    ) -> Result<PolicyReply, Failure> {
        // Only Begin checks the folder, since End must get through even if the folder is gone.
        let blobs = match request {
            PolicyRequest::Begin => folder_blobs(&assignment)?,
            _ => Box::new(FileBlobs(assignment.folder.clone())),
        };
        self.call(assignment, blobs, cancelled, move |service, job| {
            service.converse(job, cohort, request)
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        assignment: Arc<Assignment>,
        blobs: Box<dyn Blobs + Send>,
        cancelled: Arc<AtomicBool>,
        work: impl FnOnce(&mut dyn Service, &Job<'_>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (answer, outcome) = oneshot::channel();
        let _ = self.calls.send(Box::new(move |service| {
            let job = Job { assignment: &assignment, blobs: &*blobs, cancelled: &cancelled };
            let outcome = catch_unwind(AssertUnwindSafe(|| work(service, &job)));
            let is_fit = outcome.is_ok();
            let _ = answer.send(outcome.unwrap_or_else(|panic| {
                Err(Failure::transient(format!("the worker panicked: {}", first_line(&*panic))))
            }));
            is_fit
        }));
        outcome.await.map_err(|_| Failure::transient("the worker's compute thread has ended"))?
    }
}

fn folder_blobs(assignment: &Assignment) -> Result<Box<dyn Blobs + Send>, Failure> {
    if !holds_run(&assignment.folder) {
        let folder = assignment.folder.0.display();
        return Err(Failure::transient(format!(
            "this worker must see the run's folder at {folder}"
        )));
    }
    Ok(Box::new(FileBlobs(assignment.folder.clone())))
}

#[async_trait]
impl Executor for ComputeThread {
    async fn execute(&mut self, assignment: Assignment, cancelled: Arc<AtomicBool>) -> Outcome {
        let blobs = match assignment.task.queue_under(assignment.config()).shares_folder() {
            true => folder_blobs(&assignment)?,
            false => Box::new(
                RemoteBlobs::new(self.bus.clone(), assignment.run.clone())
                    .reading_first(FileBlobs(assignment.folder.clone())),
            ),
        };
        let handle = |service: &mut dyn Service, job: &Job<'_>| redacted(service.handle(job), job);
        self.call(Arc::new(assignment), blobs, cancelled, handle).await
    }
}

/// Reasons are logged, and a user's program may have put a secret in one.
fn redacted(mut outcome: Outcome, job: &Job<'_>) -> Outcome {
    let redact = |reason: &mut String| *reason = job.assignment.config().redact(reason);
    match &mut outcome {
        Ok(events) => events.iter_mut().for_each(|event| {
            if let Event::TaskFailed { reason, .. } = event {
                redact(reason);
            }
        }),
        Err(failure) => redact(&mut failure.message),
    }
    outcome
}

fn first_line(panic: &dyn Any) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    text.and_then(|text| text.lines().next()).unwrap_or("no message")
}
