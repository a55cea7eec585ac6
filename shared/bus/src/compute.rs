//! Runs a service on a thread of its own, so that heartbeats go on however long it computes.

use crate::{Bus, Executor, Outcome, RemoteBlobs};
use async_trait::async_trait;
use reroll_journal::{FileBlobs, holds_run};
use reroll_protocol::{Assignment, Blobs, Failure, Job, Service};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, atomic::AtomicBool, mpsc};
use std::{any::Any, io, thread};
use tokio::sync::oneshot;

pub struct ComputeThread {
    bus: Arc<dyn Bus>,
    orders: mpsc::Sender<Order>,
}

struct Order {
    assignment: Assignment,
    blobs: Box<dyn Blobs + Send>,
    cancelled: Arc<AtomicBool>,
    answer: oneshot::Sender<Outcome>,
}

impl ComputeThread {
    /// `build` is called again after a panic, which may have left the service's caches half made.
    pub fn spawn(
        name: &str,
        bus: Arc<dyn Bus>,
        build: impl Fn() -> Box<dyn Service> + Send + 'static,
    ) -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel::<Order>();
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            let mut service = build();
            for Order { assignment, blobs, cancelled, answer } in inbox {
                let job = Job { assignment: &assignment, blobs: &*blobs, cancelled: &cancelled };
                let outcome = catch_unwind(AssertUnwindSafe(|| service.handle(&job)));
                let _ = answer.send(outcome.unwrap_or_else(|panic| {
                    service = build();
                    Err(Failure::transient(format!("the worker panicked: {}", first_line(&*panic))))
                }));
            }
        })?;
        Ok(Self { bus, orders })
    }

    fn blobs(&self, assignment: &Assignment) -> Result<Box<dyn Blobs + Send>, Failure> {
        if !assignment.task.queue().shares_folder() {
            return Ok(Box::new(RemoteBlobs::new(self.bus.clone(), assignment.run.clone())));
        }
        if !holds_run(&assignment.folder) {
            let folder = assignment.folder.0.display();
            return Err(Failure::transient(format!(
                "this worker must see the run's folder at {folder}"
            )));
        }
        Ok(Box::new(FileBlobs(assignment.folder.clone())))
    }
}

#[async_trait]
impl Executor for ComputeThread {
    async fn execute(&mut self, assignment: Assignment, cancelled: Arc<AtomicBool>) -> Outcome {
        let blobs = self.blobs(&assignment)?;
        let (answer, outcome) = oneshot::channel();
        let _ = self.orders.send(Order { assignment, blobs, cancelled, answer });
        outcome.await.map_err(|_| Failure::transient("the worker's compute thread has ended"))?
    }
}

fn first_line(panic: &dyn Any) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    text.and_then(|text| text.lines().next()).unwrap_or("no message")
}
