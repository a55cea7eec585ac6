//! A child process that answers each line of JSON with one.

use reroll_protocol::Job;
use reroll_sandbox::Trusted;
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

const REPLY_BYTES_MAX: u64 = 1 << 20;
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// After any of these the child must be dropped, since its next line could answer the wrong call.
pub enum Trouble {
    Broken(String),
    TimedOut(Duration),
    Cancelled,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(cause) => f.write_str(cause),
            Self::TimedOut(limit) => write!(f, "it gave no answer in {} s", limit.as_secs_f64()),
            Self::Cancelled => f.write_str("the task was cancelled"),
        }
    }
}

pub struct Child {
    _process: Trusted,
    requests: mpsc::Sender<String>,
    replies: mpsc::Receiver<Vec<u8>>,
    calls: u64,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self, Trouble> {
        let (process, mut input, output) = Trusted::spawn(command).map_err(Trouble::Broken)?;
        let mut output = BufReader::new(output);
        let ((requests, asked), (answered, replies)) = (mpsc::channel::<String>(), mpsc::channel());
        // Either pipe may block for ever, which only this thread must suffer.
        thread::spawn(move || -> io::Result<()> {
            for request in asked {
                input.write_all(request.as_bytes())?;
                let mut line = Vec::new();
                let read = output.by_ref().take(REPLY_BYTES_MAX).read_until(b'\n', &mut line)?;
                if read == 0 || answered.send(line).is_err() {
                    break;
                }
            }
            Ok(())
        });
        Ok(Self { _process: process, requests, replies, calls: 0 })
    }

    /// Adds an `id` to the request, and accepts only a reply that repeats it.
    pub fn call(
        &mut self,
        job: &Job<'_>,
        mut request: Value,
        timeout: Duration,
    ) -> Result<Value, Trouble> {
        job.check_cancelled().map_err(|_| Trouble::Cancelled)?;
        self.calls += 1;
        request["id"] = json!(self.calls);
        let _ = self.requests.send(format!("{request}\n"));
        let line = self.receive(job, timeout)?;
        let reply = serde_json::from_slice::<Value>(&line).ok();
        reply.filter(|reply| reply["id"] == self.calls).ok_or_else(|| {
            let line = String::from_utf8_lossy(&line);
            Trouble::Broken(format!(
                "it printed `{:.200}`, which is not a JSON object with the request's `id`",
                line.trim_end()
            ))
        })
    }

    fn receive(&mut self, job: &Job<'_>, timeout: Duration) -> Result<Vec<u8>, Trouble> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            job.check_cancelled().map_err(|_| Trouble::Cancelled)?;
            match self.replies.recv_timeout(CANCEL_POLL) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Trouble::Broken("it ended without an answer".to_owned()));
                }
            }
        }
        Err(Trouble::TimedOut(timeout))
    }
}
