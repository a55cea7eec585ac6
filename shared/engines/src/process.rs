//! An engine's processes on one node. They end when their owner does, however it does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{sync::mpsc, thread};

use reroll_config::Variables;
use reroll_protocol::{Failure, RunFolder};
use serde_json::json;

use crate::{Node, Scratch};

const SCRIPT: &str = "supervise.py";
/// How long a node may take to answer. A scheduler such as Slurm has to find it first.
const REACH_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(20);
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 8;

pub struct Supervisor {
    child: Child,
    /// The node's address, with a port that was free there.
    pub address: SocketAddr,
    gpus: Vec<u32>,
    /// The role's `system_envs`, which a command such as `ssh` would not pass on.
    variables: Vec<(String, String)>,
    log: PathBuf,
    /// Where this launch's output begins.
    log_start: u64,
    _script: Scratch,
}

impl Supervisor {
    /// Reaches `node`, where nothing runs until [`Supervisor::start`]. Output goes to a log of
    /// this `name` in the run's folder.
    pub fn reach(
        node: &Node,
        python: &Path,
        (run, name): (&RunFolder, &str),
        variables: &Variables<'_>,
    ) -> Result<Self, Failure> {
        let script = Scratch::new(run)?;
        script.write(SCRIPT, include_str!("supervise.py"))?;
        let log = run.engines().join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log);
        let output = output.map_err(crate::unwritable(&log))?;
        let log_start = fs::metadata(&log).map_or(0, |file| file.len());

        let (path, home) = (script.path().join(SCRIPT), node.home.to_string());
        let own = [python.display().to_string(), path.display().to_string(), home];
        let words = [&node.command[..], &own].concat();
        let mut command = variables.command(&words).map_err(Failure::invalid)?;
        let variables = variables.resolved().map_err(Failure::invalid)?.into_iter();
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).collect();
        // In a group of its own, so that Ctrl-C leaves it to end in order.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(output);
        let mut child = command
            .process_group(0)
            .spawn()
            .map_err(|error| Failure::invalid(format!("cannot run {}: {error}", words[0])))?;

        let (said, heard) = mpsc::sync_channel(1);
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        // A login may print other lines first.
        thread::spawn(move || {
            said.send(lines.map_while(Result::ok).find_map(|it| it.parse().ok()))
        });
        let answer = heard.recv_timeout(REACH_LIMIT).ok().flatten();
        let (address, gpus) = (answer.unwrap_or(SocketAddr::new(node.home, 0)), node.gpus.clone());
        let it = Self { child, address, gpus, variables, log, log_start, _script: script };
        if answer.is_none() {
            let message = format!("{words:?} did not answer; {}", it.last_words());
            return Err(Failure::transient(message));
        }
        Ok(it)
    }

    /// Runs Python with these arguments, on the node's GPUs.
    pub fn start(
        &mut self,
        arguments: &[String],
        variables: &[(&str, String)],
    ) -> Result<(), Failure> {
        let of_role = self.variables.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let variables = BTreeMap::from_iter(of_role.chain(variables.iter().cloned()));
        let order = json!({"arguments": arguments, "variables": variables, "gpus": self.gpus});
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input, "{order}").map_err(|error| {
            Failure::transient(format!("cannot start the engine: {error}; {}", self.last_words()))
        })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Asks it to end, which dropping it waits for.
    pub fn dismiss(&mut self) {
        self.child.stdin = None;
    }

    /// The end of its log, for an error message.
    pub fn last_words(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(&self.log).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(TAIL_BYTES).max(self.log_start);
            file.seek(SeekFrom::Start(start))?;
            file.read_to_end(&mut bytes)
        });
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("{} ends with:\n{tail}", self.log.display())
    }
}

impl Drop for Supervisor {
    /// Waits, so that the GPUs are free for whatever comes next.
    fn drop(&mut self) {
        self.dismiss();
        let dismissed = Instant::now();
        while !self.has_ended() && dismissed.elapsed() < EXIT_LIMIT {
            thread::sleep(Duration::from_millis(10));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
