//! Keeps W&B's client running, and says when it fails or falls behind.

use crate::tracking::Warn;
use reroll_config::{WANDB_KEY_VARIABLE, is_secret_name};
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs::File, path::PathBuf};

const SENDER: &str = include_str!("sender.py");
const POLL_PERIOD: Duration = Duration::from_millis(200);
const RESTART_PAUSE_MIN: Duration = Duration::from_secs(1);
const RESTART_PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
struct Timeouts {
    /// After this long without taking a row, the client is reported.
    lag: Duration,
    /// This long after the run's end, it is killed.
    ending: Duration,
}

const TIMEOUTS: Timeouts =
    Timeouts { lag: Duration::from_secs(30), ending: Duration::from_secs(60) };

enum News {
    Spooled,
    Complete,
    Said(String),
    Exited,
}

/// Dropping it lets the client finish in the background.
pub struct Supervisor {
    news: Sender<News>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn start(spool: PathBuf, warn: Warn) -> io::Result<Self> {
        let python = env::var_os("REROLL_WANDB_PYTHON").filter(|python| !python.is_empty());
        Self::start_with(python.unwrap_or("python3".into()).into(), spool, TIMEOUTS, warn)
    }

    fn start_with(
        python: PathBuf,
        spool: PathBuf,
        timeouts: Timeouts,
        warn: Warn,
    ) -> io::Result<Self> {
        let (news, inbox) = mpsc::channel();
        let watcher = Watcher {
            python,
            spool,
            timeouts,
            warn,
            news: news.clone(),
            inbox,
            spooled: 0,
            deadline: None,
        };
        let thread = thread::Builder::new().name("wandb".into()).spawn(|| watcher.run())?;
        Ok(Self { news, thread: Some(thread) })
    }

    pub fn expect_row(&self) {
        let _ = self.news.send(News::Spooled);
    }

    pub fn finish(mut self) {
        let thread = self.thread.take();
        drop(self);
        let _ = thread.map(JoinHandle::join);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.news.send(News::Complete);
    }
}

struct Watcher {
    python: PathBuf,
    spool: PathBuf,
    timeouts: Timeouts,
    warn: Warn,
    news: Sender<News>,
    inbox: Receiver<News>,
    spooled: u64,
    /// Set once the spool is complete.
    deadline: Option<Instant>,
}

impl Watcher {
    fn run(mut self) {
        let (mut pause, mut reported) = (RESTART_PAUSE_MIN, String::new());
        loop {
            let is_last_try = self.deadline.is_some();
            let Err(reason) = self.spawn().and_then(|client| self.watch(client)) else { return };
            if is_last_try || self.is_overdue() {
                return (self.warn)(format!(
                    "W&B may lack steps ({reason}); running the run again sends them, even if it has finished"
                ));
            }
            if reason != reported {
                (self.warn)(format!("W&B's client failed ({reason}); it will be started again"));
                reported = reason;
            }
            let restart = Instant::now() + pause;
            while Instant::now() < restart && self.deadline.is_none() {
                self.listen();
            }
            pause = RESTART_PAUSE_MAX.min(pause * 2);
        }
    }

    fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn output(&self) -> PathBuf {
        self.spool.with_file_name("client.log")
    }

    /// Notes what concerns the spool, and passes on what comes from the client.
    fn listen(&mut self) -> Option<News> {
        match self.inbox.recv_timeout(POLL_PERIOD).ok()? {
            News::Spooled => self.spooled += 1,
            News::Complete => self.deadline = Some(Instant::now() + self.timeouts.ending),
            from_client => return Some(from_client),
        }
        None
    }

    fn spawn(&self) -> Result<Child, String> {
        let output = File::options().create(true).append(true).open(self.output());
        let output = output.map_err(|error| format!("{}: {error}", self.output().display()))?;
        let mut command = Command::new(&self.python);
        command.args(["-c", SENDER]).arg(&self.spool);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(output);
        reroll_config::withhold_logins(&mut command);
        let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in inherited.filter(|name| is_secret_name(name) && !name.starts_with("WANDB_")) {
            command.env_remove(name);
        }
        command
            .envs(reroll_config::variable(WANDB_KEY_VARIABLE).map(|key| (WANDB_KEY_VARIABLE, key)));
        // Out of Ctrl-C's reach, so that it stores what it has been given.
        let mut client = command.process_group(0).spawn().map_err(|error| {
            let python = self.python.display();
            format!("cannot start {python}: {error}; REROLL_WANDB_PYTHON names a Python with wandb")
        })?;
        let (said, news) = (client.stdout.take().expect("it is piped"), self.news.clone());
        thread::spawn(move || {
            let lines = BufReader::new(said).lines().map_while(Result::ok).map(News::Said);
            lines.chain([News::Exited]).try_for_each(|line| news.send(line).ok())
        });
        Ok(client)
    }

    /// Succeeds if the client has stored the complete spool.
    fn watch(&mut self, mut client: Child) -> Result<(), String> {
        let (mut sent, mut complaint) = (0, None);
        let (mut kept_up, mut lags) = (Instant::now(), false);
        while !self.is_overdue() {
            if self.deadline.is_some() {
                drop(client.stdin.take());
            }
            match self.listen() {
                Some(News::Exited) => return self.verdict(client, complaint),
                Some(News::Said(line)) => match line.parse() {
                    Ok(rows) => (sent, kept_up, lags) = (rows, Instant::now(), false),
                    Err(_) => complaint = Some(line),
                },
                _ if sent >= self.spooled && self.deadline.is_none() => kept_up = Instant::now(),
                _ => {}
            }
            if !lags && kept_up.elapsed() >= self.timeouts.lag {
                lags = true;
                (self.warn)(format!(
                    "W&B's client is slow, and has taken {sent} of {} rows; see {}",
                    self.spooled,
                    self.output().display()
                ));
            }
        }
        let _ = client.kill();
        let _ = client.wait();
        Err(format!("its client did not finish in {} s", self.timeouts.ending.as_secs()))
    }

    fn verdict(&self, mut client: Child, complaint: Option<String>) -> Result<(), String> {
        let knew_the_end = client.stdin.is_none();
        match client.wait() {
            Ok(status) if status.success() && knew_the_end => Ok(()),
            Ok(status) => {
                Err(complaint.unwrap_or(format!("{status}; see {}", self.output().display())))
            }
            Err(error) => Err(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, sync::Arc};

    #[test]
    fn a_client_that_hangs_is_reported_and_then_ended() {
        let folder = tempfile::tempdir().unwrap();
        let spool = folder.path().join("spool.jsonl");
        fs::write(&spool, "").unwrap();
        // The sender waits for this lock, and so never takes a row.
        let lock = File::create(folder.path().join("client.lock")).unwrap();
        lock.lock().unwrap();
        let (warnings, heard) = mpsc::channel();
        let warn: Warn = Arc::new(move |warning| warnings.send(warning).unwrap());
        let timeouts = Timeouts { lag: Duration::from_millis(100), ending: Duration::from_secs(1) };
        let supervisor = Supervisor::start_with("python3".into(), spool, timeouts, warn).unwrap();
        supervisor.expect_row();
        assert!(heard.recv().unwrap().contains("is slow, and has taken 0 of 1 rows"));
        supervisor.finish();
        assert!(heard.recv().unwrap().contains("did not finish in 1 s"));
    }
}
