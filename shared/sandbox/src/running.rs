//! A started program: its output, and the watch over its limits.

use crate::Limits;
use crate::launch::Launch;
use crate::usage::{ProcessTree, process_ids};
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{mem, thread};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    CpuTime,
    WallTime,
    Memory,
    Processes,
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A signal gives 128 and its number, as in a shell.
    Exited(i32),
    Exceeded(Limit),
    Cancelled,
}

#[derive(Debug)]
pub struct Output {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    /// One line on why a program failed.
    pub fn complaint(&self) -> String {
        match String::from_utf8_lossy(&self.stderr).trim().lines().next_back() {
            Some(line) => format!("{line:.300}"),
            None => format!("it ended without a message ({:?})", self.ending),
        }
    }
}

enum Chunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

/// Limits are watched only during its methods. Dropping it kills the program and its children.
pub struct Running {
    child: Child,
    launch: Launch,
    tree: ProcessTree,
    limits: Limits,
    chunks: Receiver<Chunk>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<i32>,
    ending: Option<Ending>,
    next_look: Instant,
    stage_start: Instant,
    cpu_time: Duration,
    cpu_time_before_stage: Duration,
}

impl Running {
    pub(crate) fn start(mut launch: Launch, input: Vec<u8>, limits: Limits) -> io::Result<Self> {
        let unrelated = process_ids();
        let command = launch.command.process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (sender, chunks) = mpsc::sync_channel(4);
        let running = Self {
            tree: ProcessTree::new(child.id(), unrelated),
            child,
            launch,
            limits,
            chunks,
            stdout: Vec::new(),
            stderr: Vec::new(),
            status: None,
            ending: None,
            next_look: Instant::now() + LOOK_INTERVAL,
            stage_start: Instant::now(),
            cpu_time: Duration::ZERO,
            cpu_time_before_stage: Duration::ZERO,
        };
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all three are piped");
        };
        // A program need not read its input.
        thread::Builder::new().spawn(move || stdin.write_all(&input).ok())?;
        forward(stdout, sender.clone(), Chunk::Stdout)?;
        forward(stderr, sender, Chunk::Stderr)?;
        Ok(running)
    }

    /// The next line of standard output, without its end. For a program that works in stages and
    /// reports each with a line: the limits on time and output then start anew.
    pub fn next_stage(&mut self, is_cancelled: impl Fn() -> bool) -> Result<Vec<u8>, Ending> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.stdout[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.stdout.split_off(searched + end + 1);
                self.stdout.pop();
                self.stderr.clear();
                self.stage_start = Instant::now();
                self.cpu_time_before_stage = self.cpu_time;
                return Ok(mem::replace(&mut self.stdout, rest));
            }
            searched = self.stdout.len();
            self.advance(&is_cancelled)?;
        }
    }

    /// Waits for the end, and gives the output since the last stage.
    pub fn finish(mut self, is_cancelled: impl Fn() -> bool) -> Output {
        loop {
            if let Err(ending) = self.advance(&is_cancelled) {
                let (stdout, stderr) = (mem::take(&mut self.stdout), mem::take(&mut self.stderr));
                return Output { ending, stdout, stderr };
            }
        }
    }

    fn advance(&mut self, is_cancelled: &dyn Fn() -> bool) -> Result<(), Ending> {
        if self.ending.is_none() {
            self.ending = if is_cancelled() { Some(Ending::Cancelled) } else { self.watch() };
        }
        let Some(ending) = self.ending else { return Ok(()) };
        self.kill();
        Err(ending)
    }

    /// Waits a moment for output.
    fn watch(&mut self) -> Option<Ending> {
        if (self.stdout.len() + self.stderr.len()) as u64 > self.limits.output_bytes {
            return Some(Ending::Exceeded(Limit::Output));
        }
        if Instant::now() >= self.next_look {
            if let Some(limit) = self.passed_limit() {
                return Some(Ending::Exceeded(limit));
            }
            self.reap();
            self.next_look = Instant::now() + LOOK_INTERVAL;
        }
        match self.chunks.recv_timeout(self.next_look.saturating_duration_since(Instant::now())) {
            Ok(Chunk::Stdout(bytes)) => self.stdout.extend(bytes),
            Ok(Chunk::Stderr(bytes)) => self.stderr.extend(bytes),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => match self.reap() {
                Some(status) => return Some(Ending::Exited(status)),
                None => thread::sleep(Duration::from_millis(1)),
            },
        }
        None
    }

    fn passed_limit(&mut self) -> Option<Limit> {
        let usage = self.tree.usage();
        self.cpu_time = usage.cpu_time();
        if usage.threads() > self.limits.processes + self.launch.helpers {
            Some(Limit::Processes)
        } else if usage.memory_exceeds(self.limits.memory_bytes) {
            Some(Limit::Memory)
        } else if self.cpu_time > self.cpu_time_before_stage + self.limits.cpu_time {
            Some(Limit::CpuTime)
        } else {
            (self.stage_start.elapsed() > self.limits.wall_time).then_some(Limit::WallTime)
        }
    }

    /// The program's status, if it has ended. Its children then end too.
    fn reap(&mut self) -> Option<i32> {
        if self.status.is_none() {
            let status = self.child.try_wait().ok()??;
            self.kill_tree();
            self.status = status.code().or(status.signal().map(|signal| 128 + signal));
        }
        self.status
    }

    fn kill(&mut self) {
        if self.status.is_none() {
            self.kill_tree();
            self.child.wait().ok();
            self.status = Some(128 + libc::SIGKILL);
        }
    }

    /// The group holds the sandbox's init, whose death ends all others. Unconfined, those that
    /// left the group have to be found.
    fn kill_tree(&mut self) {
        let mut targets = vec![-(self.child.id() as i32)];
        if self.launch.helpers == 0 {
            targets.extend(self.tree.usage().ids().map(|id| id as i32));
        }
        for target in targets {
            // SAFETY: `kill` touches no memory.
            unsafe { libc::kill(target, libc::SIGKILL) };
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

fn forward(
    mut pipe: impl Read + Send + 'static,
    sender: SyncSender<Chunk>,
    wrap: fn(Vec<u8>) -> Chunk,
) -> io::Result<()> {
    let pump = move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            match pipe.read(&mut buffer) {
                Ok(count @ 1..) if sender.send(wrap(buffer[..count].to_vec())).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    };
    thread::Builder::new().spawn(pump).map(drop)
}
