use crate::nats::Nats;
use reroll_bus::{Bus, ComputeThread, NatsBus, Worker};
use reroll_journal::{Lease, Reader, Writer};
use reroll_protocol::{Event, Failure, Job, Queue, Record, RunFolder, Service, WorkerId};
use reroll_reward::RewardService;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, sync::Arc, thread};
use tempfile::TempDir;

pub const TINY: &str = "tests/fixtures/tiny.yaml";
pub const WORKERS: [&str; 5] = ["sampler", "rollout", "reward", "advantage", "trainer"];
pub const LEARNING_RATE: &str = "actor_train.training_args.learning_rate";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    output: TempDir,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn spawn<S: AsRef<str>>(args: &[S]) -> Process {
    spawn_with(args, &[])
}

pub fn spawn_with<S: AsRef<str>>(args: &[S], variables: &[(&str, &str)]) -> Process {
    spawn_in(Path::new("."), args, variables)
}

pub fn spawn_in<S: AsRef<str>>(folder: &Path, args: &[S], variables: &[(&str, &str)]) -> Process {
    let output = TempDir::new().unwrap();
    let file = |name| fs::File::create(output.path().join(name)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_reroll"));
    command.args(args.iter().map(S::as_ref)).env_remove("LD_LIBRARY_PATH").env_remove("LIBTORCH");
    // What the tests' runs are allowed must not count for the developer's own.
    command.env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR")).current_dir(folder);
    command.envs(variables.iter().copied());
    let child = command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn();
    Process { child: child.unwrap(), output }
}

pub fn reroll<S: AsRef<str>>(args: &[S]) -> Ended {
    spawn(args).wait()
}

pub fn serve(service: &str, nats: &Nats) -> Process {
    spawn(&["serve", service, "--nats", &nats.url])
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Ended {
        wait_until("the process ends", || self.has_ended());
        let stdout = fs::read_to_string(self.output.path().join("stdout")).unwrap();
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointers, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- process {}\n{}", self.id(), self.stderr());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.says(0, "")
    }

    #[track_caller]
    pub fn says(self, status: i32, words: &str) -> Self {
        let said = self.stderr.contains(words) || self.stdout.contains(words);
        assert!(self.status == Some(status) && said, "expected {status} and {words:?}: {self:#?}");
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A run of the tiny config in a folder of its own.
pub struct Run {
    pub dir: TempDir,
    pub path: String,
    pub config: String,
    pub settings: Vec<String>,
}

impl Run {
    pub fn new(settings: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("run").to_str().unwrap().to_owned();
        Self {
            dir,
            path,
            config: TINY.to_owned(),
            settings: settings.iter().map(|&text| text.to_owned()).collect(),
        }
    }

    /// Undisturbed, in one process.
    pub fn finished(settings: &[&str]) -> Self {
        let run = Self::new(settings);
        run.launch(&[]).wait().ok();
        run
    }

    pub fn output_dir(&self) -> String {
        format!("output_dir={}", self.path)
    }

    pub fn launch(&self, more: &[&str]) -> Process {
        let output_dir = self.output_dir();
        let settings = self.settings.iter().map(String::as_str);
        spawn(&Vec::from_iter(
            ["run", &self.config, &output_dir]
                .into_iter()
                .chain(settings)
                .chain(more.iter().copied()),
        ))
    }

    /// Hosts every service but reward, which is left to a [`TestGrader`].
    pub fn launch_without_reward(&self, nats: &Nats) -> Process {
        self.launch(&[
            "--nats",
            &nats.url,
            "--services",
            "coordinator,sampler,rollout,advantage,trainer",
        ])
    }

    pub fn command(&self, name: &str, more: &[&str]) -> Ended {
        reroll(&[&[name, &self.path], more].concat())
    }

    /// The fork, and how its command ended.
    pub fn fork(&self, step: u64, more: &[&str]) -> (Self, Ended) {
        let fork = Self::new(&[]);
        let ended = self
            .command("fork", &[&["--step", &step.to_string(), &fork.output_dir()], more].concat());
        (fork, ended)
    }

    pub fn status(&self) -> Value {
        self.command("status", &["--json"]).ok().lines().remove(0)
    }

    pub fn digest(&self) -> String {
        let status = self.status();
        assert_eq!(status["finished"], true);
        status["weights_digest"].as_str().unwrap().to_owned()
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let mut events = self.command("log", &["--json"]).ok().lines();
        events.retain(|event| event["type"] == kind);
        events
    }

    pub fn folder(&self) -> RunFolder {
        RunFolder(PathBuf::from(&self.path))
    }

    /// Empty until the run is created.
    pub fn records(&self) -> Vec<Record> {
        let mut records = Vec::new();
        if let Ok(mut reader) = Reader::open(&self.folder()) {
            let keep = |_, record| {
                records.push(record);
                Ok::<_, reroll_journal::JournalError>(())
            };
            reader.read(keep).unwrap();
        }
        records
    }

    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Event) -> bool) {
        wait_until(what, || self.records().iter().any(|record| wanted(&record.event)));
    }

    pub fn wait_for_steps(&self, steps: u64) {
        self.wait_for(
            "a step is trained",
            |event| matches!(event, Event::StepTrained { step, .. } if step.0 + 1 == steps),
        );
    }

    /// Rewrites the log with a valid hash chain, as only deliberate tampering would.
    pub fn tamper(&self, mut edit: impl FnMut(&mut Event)) {
        self.rewrite(|record| edit(&mut record.event));
    }

    /// Makes all that has happened an hour older.
    pub fn backdate(&self) {
        self.rewrite(|record| record.time_ms -= 3_600_000);
    }

    fn rewrite(&self, edit: impl FnMut(&mut Record)) {
        let mut records = self.records();
        records.iter_mut().for_each(edit);
        fs::remove_dir_all(self.folder().0.join("log")).unwrap();
        Writer::create(Lease::acquire(&self.folder()).unwrap(), &records).unwrap();
    }
}

pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn copy_folder(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    assert!(
        Command::new("cp").arg("-R").args([from.as_ref(), to.as_ref()]).status().unwrap().success()
    );
}

pub fn flip_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// The real reward service, hosted by the test so that it can hold the run at a step or spoil
/// scores.
pub struct TestGrader {
    open_below: Arc<AtomicU64>,
    runtime: Option<tokio::runtime::Runtime>,
}

type Spoil = Arc<dyn Fn(&mut Event) + Send + Sync>;

struct Gated(Arc<AtomicU64>, Spoil);

impl Service for Gated {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        while job.assignment.task.round().step.0 >= self.0.load(Ordering::Relaxed) {
            job.check_cancelled()?;
            thread::sleep(Duration::from_millis(5));
        }
        let mut events = RewardService::default().handle(job)?;
        events.iter_mut().for_each(|event| self.1(event));
        Ok(events)
    }
}

impl TestGrader {
    /// Lets this many steps through.
    pub fn allowing(steps: u64, nats: &Nats) -> Self {
        Self::start(steps, nats, Arc::new(|_| {}))
    }

    pub fn spoiling(nats: &Nats, spoil: impl Fn(&mut Event) + Send + Sync + 'static) -> Self {
        Self::start(u64::MAX, nats, Arc::new(spoil))
    }

    fn start(steps: u64, nats: &Nats, spoil: Spoil) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let bus: Arc<dyn Bus> = Arc::new(runtime.block_on(NatsBus::connect(&nats.url)).unwrap());
        let open_below = Arc::new(AtomicU64::new(steps));
        let gate = open_below.clone();
        let compute = ComputeThread::spawn("grader", bus.clone(), move || {
            Box::new(Gated(gate.clone(), spoil.clone()))
        });
        let worker =
            Worker::new(WorkerId("test-grader".into()), Queue::Reward("arithmetic".into()), bus);
        runtime.spawn(worker.run(compute.unwrap(), Default::default()));
        Self { open_below, runtime: Some(runtime) }
    }

    pub fn allow(&self, steps: u64) {
        self.open_below.store(steps, Ordering::Relaxed);
    }

    pub fn allow_all(&self) {
        self.allow(u64::MAX);
    }
}

impl Drop for TestGrader {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
