//! A child process that answers each line of JSON with one.

use reroll_protocol::Job;
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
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
    process: process::Child,
    requests: mpsc::Sender<String>,
    replies: mpsc::Receiver<Vec<u8>>,
    calls: u64,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self, Trouble> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        // A grader that hangs never reads the end of its input, so it would outlive a killed worker.
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` is async-signal-safe, and takes no pointers here.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let mut process = command.spawn().map_err(|error| {
            Trouble::Broken(format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        let mut input = process.stdin.take().expect("it is piped");
        let mut output = BufReader::new(process.stdout.take().expect("it is piped"));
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
        Ok(Self { process, requests, replies, calls: 0 })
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

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: `kill` takes no pointers, and the group's leader has not been reaped.
        unsafe { libc::kill(-(self.process.id() as i32), libc::SIGKILL) };
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
