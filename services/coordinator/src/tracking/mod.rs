//! What a run writes for other tools: TensorBoard's file, lines on stdout, rollout dumps, the
//! curves that Prometheus scrapes, and rows for W&B.
//!
//! All are derived from the log, on a thread of their own. Each launch first brings the files up to
//! the log's end, so a kill or a fork leaves no gap or repeat in them.

mod dumps;
mod event_file;
mod files;
mod gauges;
mod points;
mod wandb;

pub use files::check_tracking_folders;

use crate::{History, State};
use anyhow::Result;
use files::{Destinations, Files};
use gauges::{Gauges, publish_disk_space};
use points::{Lines, Point};
use reroll_config::{Config, Tracker};
use reroll_journal::Writer;
use reroll_protocol::{Event, Record, RunFolder};
use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use wandb::Wandb;

/// Catching up after a failure reads the whole log, so it is not tried at every step.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

const DISK_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// With this many records waiting for a stalled disk or pipe, the run waits too, since a curve must
/// have no gap.
const RECORDS_UNTRACKED_MAX: usize = 1 << 16;

type Warn = Arc<dyn Fn(String) + Send + Sync>;

/// The handle of the tracking thread.
pub struct Tracking {
    records: mpsc::SyncSender<Record>,
    ended: oneshot::Receiver<()>,
}

impl Tracking {
    /// `state` is the fold of `writer`'s log. `warn` is told what could not be written.
    pub fn start(
        writer: &Writer,
        state: &State,
        stdout: impl Write + Send + 'static,
        warn: fn(String),
    ) -> Result<Self> {
        let (records, inbox) = mpsc::sync_channel(RECORDS_UNTRACKED_MAX);
        let (done, ended) = oneshot::channel();
        let follower = Follower {
            folder: writer.folder().clone(),
            state: state.clone(),
            events: writer.head().events,
            destinations: Destinations::of(state, writer.folder()),
            files: None,
            failed: None,
            history: History::default(),
            lines: Lines::default(),
            gauges: Gauges::default(),
            stdout: Some(Box::new(stdout)),
            wandb: None,
            warn: Arc::new(warn),
        };
        thread::Builder::new().name("tracking".to_owned()).spawn(move || {
            follower.run(inbox);
            let _ = done.send(());
        })?;
        Ok(Self { records, ended })
    }

    /// Blocks only if the thread is far behind.
    pub fn send(&self, records: &[Record]) {
        records.iter().try_for_each(|record| self.records.send(record.clone()).ok());
    }

    /// Waits until every record has been tracked.
    pub async fn finish(self) {
        drop(self.records);
        let _ = self.ended.await;
    }
}

/// A change of where to track holds at once, and for the whole run, whichever step it names.
fn newest_config(state: &State) -> &Config {
    &state.latest().config
}

struct Follower {
    folder: RunFolder,
    /// The fold of the log's first `events` records. The log itself may be further.
    state: State,
    events: u64,
    destinations: Destinations,
    /// `None` if the log could not be read to bring the files up to date.
    files: Option<Files>,
    failed: Option<Instant>,
    history: History,
    lines: Lines,
    gauges: Gauges,
    /// `None` once it has failed.
    stdout: Option<Box<dyn Write + Send>>,
    /// `None` if it is not wanted, or has failed.
    wandb: Option<Wandb>,
    warn: Warn,
}

impl Follower {
    fn run(mut self, inbox: mpsc::Receiver<Record>) {
        self.catch_up();
        let mut disk_check = Instant::now();
        loop {
            if Instant::now() >= disk_check {
                publish_disk_space(&self.folder);
                disk_check = Instant::now() + DISK_CHECK_PERIOD;
            }
            let record = match inbox.recv_timeout(DISK_CHECK_PERIOD) {
                Ok(record) => record,
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            };
            if let Err(error) = self.follow(&record) {
                return (self.warn)(format!("tracking has stopped: {error:#}"));
            }
        }
        if self.failed.is_some() {
            self.catch_up();
        }
        self.wandb.into_iter().for_each(Wandb::finish);
    }

    fn follow(&mut self, record: &Record) -> Result<()> {
        let point = Point::of(record, &mut self.history);
        if let Some(files) = &mut self.files {
            files.add(&self.state, record, point.as_ref());
        }
        if let Some(point) = &point {
            self.gauges.absorb(point, newest_config(&self.state));
            self.gauges.publish();
        }
        self.note_failures();
        self.state.apply(record)?;
        self.events += 1;
        for line in self.lines.due(point, &self.state) {
            self.print(&line);
            self.tell_wandb(|wandb, _| wandb.add_row(&line));
        }
        if matches!(record.event, Event::ConfigChanged { .. }) {
            self.tell_wandb(Wandb::set_config);
        }
        let destinations = Destinations::of(&self.state, &self.folder);
        if destinations != self.destinations
            || self.failed.is_some_and(|at| at.elapsed() >= RETRY_PERIOD)
        {
            self.destinations = destinations;
            self.catch_up();
        }
        Ok(())
    }

    fn catch_up(&mut self) {
        (self.files, self.failed) = (None, None);
        self.rewind_wandb();
        let mut files = Files::open(&self.destinations, &self.folder);
        let (mut history, mut lines) = (History::default(), Lines::default());
        let (mut gauges, mut left) = (Gauges::default(), self.events);
        let read = crate::read_log(&self.folder.clone(), |state, record| {
            if left > 0 {
                left -= 1;
                let point = Point::of(record, &mut history);
                if let Some(state) = state {
                    files.add(state, record, point.as_ref());
                    point.iter().for_each(|point| gauges.absorb(point, newest_config(state)));
                    // These were printed before, but a validation may still await its step.
                    for line in lines.due(point, state) {
                        self.tell_wandb(|wandb, _| wandb.add_row(&line));
                    }
                }
            }
            Ok(())
        });
        match read.and_then(|folded| if left > 0 { folded.whole().map(drop) } else { Ok(()) }) {
            Ok(()) => {
                files.caught_up();
                gauges.publish();
                self.gauges = gauges;
                (self.files, self.history, self.lines) = (Some(files), history, lines);
                self.note_failures();
            }
            Err(error) => {
                // Only part of the log was read, so W&B's count of rows is no longer right.
                self.wandb = None;
                self.fail(&error);
            }
        }
    }

    /// Readies W&B for the log from its start. A client that has the right target goes on.
    fn rewind_wandb(&mut self) {
        self.wandb.take_if(|wandb| Some(&wandb.target) != self.destinations.wandb.as_ref());
        match (&mut self.wandb, self.destinations.wandb.clone()) {
            (Some(wandb), _) => wandb.rewind(),
            (None, Some(target)) => match Wandb::start(target, &self.folder, self.warn.clone()) {
                Ok(wandb) => self.wandb = Some(wandb),
                Err(error) => self.fail(&error),
            },
            (None, None) => {}
        }
        self.tell_wandb(Wandb::set_config);
    }

    fn tell_wandb(&mut self, tell: impl FnOnce(&mut Wandb, &Config) -> Result<()>) {
        let config = newest_config(&self.state);
        if let Some(Err(error)) = self.wandb.as_mut().map(|wandb| tell(wandb, config)) {
            self.wandb = None;
            self.fail(&error);
        }
    }

    fn note_failures(&mut self) {
        let failures = self.files.as_mut().map(Files::take_failures).unwrap_or_default();
        failures.iter().for_each(|error| self.fail(error));
    }

    fn fail(&mut self, error: &anyhow::Error) {
        (self.warn)(format!("{error:#}; the log has it all, and a later attempt fills the gap"));
        self.failed = Some(Instant::now());
    }

    fn print(&mut self, line: &str) {
        if newest_config(&self.state).track_with == Tracker::Stdout
            && let Some(Err(error)) = self.stdout.as_mut().map(|out| out.write_all(line.as_bytes()))
        {
            self.stdout = None;
            (self.warn)(format!("cannot print metrics: {error}; `reroll status --json` has them"));
        }
    }
}
