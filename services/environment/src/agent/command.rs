//! One run of an agent's command.

use crate::environment::Fault;
use crate::program::child::broken;
use reroll_sandbox::Trusted;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{thread, time::Duration};

const POLL_PERIOD: Duration = Duration::from_millis(10);
/// A longer line is read in parts, and only its end is kept.
const LINE_BYTES_MAX: u64 = 1 << 20;
/// Only a descendant that has escaped being killed holds a pipe open for so long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives it `input`, waits for its end, and returns the last line that it printed.
pub fn run(
    mut command: Command,
    input: String,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<String, Fault> {
    let (mut child, mut stdin, stdout) =
        Trusted::spawn(command.stderr(Stdio::piped())).map_err(broken)?;
    thread::spawn(move || stdin.write_all(input.as_bytes()));
    let result = last_line(stdout, io::sink());
    let complaint = child.take_stderr().map(|stderr| last_line(stderr, io::stderr()));
    let status = loop {
        match child.exit_status() {
            Some(status) => break status,
            None if is_cancelled() => return Err(Fault::Cancelled),
            None => thread::sleep(POLL_PERIOD),
        }
    };
    // This ends what the agent has left running, and so closes the pipes.
    drop(child);
    let line = |line: Receiver<String>| line.recv_timeout(DRAIN_TIMEOUT).unwrap_or_default();
    if status.success() {
        return Ok(line(result));
    }
    Err(broken(match complaint.map(line).filter(|it| !it.is_empty()) {
        Some(complaint) => format!("it ended with {status}, after `{complaint:.500}`"),
        None => format!("it ended with {status}"),
    }))
}

/// Passes `stream` on to `copy`, and at its end sends its last line that is not blank.
fn last_line(
    stream: impl Read + Send + 'static,
    mut copy: impl Write + Send + 'static,
) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (mut stream, mut line, mut last) = (BufReader::new(stream), Vec::new(), Vec::new());
        while let Ok(1..) = stream.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line) {
            let _ = copy.write_all(&line);
            if !line.trim_ascii().is_empty() {
                std::mem::swap(&mut last, &mut line);
            }
            line.clear();
        }
        sender.send(String::from_utf8_lossy(last.trim_ascii()).into_owned())
    });
    receiver
}
