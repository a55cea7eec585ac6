//! A user's grader or environment: a child process that takes calls as lines of JSON, and may answer
//! them in any order.

use crate::Trusted;
use serde_json::Value;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdout, Command};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const REPLY_MIB_MAX: u64 = 16;
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// Why a call has no reply.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unanswered {
    /// The program has ended, or has been ended for breaking the protocol.
    #[error("{0}")]
    Ended(String),
    #[error("it gave no answer in {} s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("the task was cancelled")]
    Cancelled,
}

/// Dropping it kills the program.
pub struct Process {
    lines: Sender<String>,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    child: Option<Trusted>,
    /// Why it has ended, once it has.
    end: Option<String>,
    waiting: HashMap<u64, Sender<Value>>,
    calls: u64,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn end(&mut self, cause: &str) {
        self.end.get_or_insert_with(|| cause.to_owned());
        self.child = None;
        self.waiting.clear();
    }
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self, Unanswered> {
        let (lines, outgoing) = mpsc::channel::<String>();
        let (shared, (failed, failure)) = (Arc::<Mutex<Shared>>::default(), mpsc::channel());
        let own = shared.clone();
        // The child dies with the thread that starts it, and this one lasts as long as it is needed.
        thread::spawn(move || {
            let (child, mut input, output) = match Trusted::spawn(&mut command) {
                Ok(started) => started,
                Err(cause) => return drop(failed.send(cause)),
            };
            lock(&own).child = Some(child);
            drop(failed);
            thread::spawn(move || {
                outgoing.iter().try_for_each(|line| input.write_all(line.as_bytes()))
            });
            let cause = route_replies(output, &own);
            lock(&own).end(&cause);
        });
        failure.recv().map_or(Ok(Self { lines, shared }), |cause| Err(Unanswered::Ended(cause)))
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.shared).end.is_some()
    }

    /// Kills it. Calls that wait fail with `cause`.
    pub fn end(&self, cause: &str) {
        lock(&self.shared).end(cause);
    }

    /// For a request that needs no answer.
    pub fn tell(&self, request: Value) {
        self.send(request, None);
    }

    fn send(&self, mut request: Value, reply: Option<Sender<Value>>) -> u64 {
        let mut shared = lock(&self.shared);
        shared.calls += 1;
        let id = shared.calls;
        request["id"] = id.into();
        if shared.end.is_none() {
            shared.waiting.extend(reply.map(|reply| (id, reply)));
            let _ = self.lines.send(format!("{request}\n"));
        }
        id
    }

    /// Adds an `id` to the request, and waits for the reply that repeats it.
    pub fn call(
        &self,
        request: Value,
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Value, Unanswered> {
        let ((reply, replied), started) = (mpsc::channel(), Instant::now());
        let id = self.send(request, Some(reply));
        let outcome = loop {
            match replied.recv_timeout(CANCEL_POLL) {
                Ok(reply) => break Ok(reply),
                Err(RecvTimeoutError::Disconnected) => {
                    break Err(Unanswered::Ended(
                        lock(&self.shared).end.clone().unwrap_or_default(),
                    ));
                }
                Err(_) if is_cancelled() => break Err(Unanswered::Cancelled),
                Err(_) if started.elapsed() >= timeout => break Err(Unanswered::TimedOut(timeout)),
                Err(_) => {}
            }
        };
        lock(&self.shared).waiting.remove(&id);
        outcome
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end("it is no longer needed");
    }
}

/// Hands each reply to its caller until the program ends or breaks the protocol, and says which.
fn route_replies(output: ChildStdout, shared: &Mutex<Shared>) -> String {
    let mut output = BufReader::new(output);
    loop {
        let (mut line, limit) = (Vec::new(), REPLY_MIB_MAX << 20);
        match output.by_ref().take(limit).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => return "it ended without an answer".into(),
            Ok(read) if read as u64 == limit => {
                return format!("a reply is past the limit of {REPLY_MIB_MAX} MiB");
            }
            Ok(_) => {}
        }
        let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
        let Some(id) = reply["id"].as_u64().filter(|id| (1..=lock(shared).calls).contains(id))
        else {
            let line = String::from_utf8_lossy(&line);
            return format!(
                "it printed `{:.200}`, which is not a JSON object with the request's `id`",
                line.trim_end()
            );
        };
        // Nobody waits for the reply to a call that was given up, or to one sent with `tell`.
        let _ = lock(shared).waiting.remove(&id).map(|taker| taker.send(reply));
    }
}
