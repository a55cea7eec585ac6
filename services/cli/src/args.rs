//! The command line. The doc comments here are the help text.

use crate::named_step::NamedStep;
use clap::{Parser, Subcommand, ValueEnum};
use reroll_launch::WorkerKind;
use reroll_protocol::{RunFolder, Step};
use std::{net::SocketAddr, num::NonZeroUsize, ops::Range, path::PathBuf};

const EXAMPLES: &str = "\
Examples:
  reroll init
  reroll run quickstart.yaml max_steps=36
  reroll view output/quickstart
  reroll fork output/quickstart --step 6 output_dir=output/other seed=1
  reroll chat output/quickstart
  reroll export output/quickstart my-model

Exit status: 0 done, 1 failed or mismatch, 2 bad usage, config or data.";

/// Reinforcement-learning post-training for language models. The event log is the run: any process
/// may be killed, and any run can be replayed or forked.
#[derive(Parser)]
#[command(
    name = "reroll",
    version,
    after_help = EXAMPLES
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Let a run that was made elsewhere run its programs as you, now and from now on
    #[arg(long, global = true)]
    pub trust: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter config and its data
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Start a run, or resume the one in its output_dir
    Run {
        /// A YAML file; or a run's folder, to resume it under its logged settings
        config: PathBuf,
        #[command(flatten)]
        overrides: Overrides,
        /// Sweep: one run for each combination of values such as seed=1,2, under output_dir
        #[arg(short, long)]
        multirun: bool,
        /// In a sweep: drop the worse half of the runs at each validation
        #[arg(long, requires = "multirun")]
        halve: bool,
        #[command(flatten)]
        hosting: Hosting,
    },
    /// Run one worker, which serves every run on a NATS server
    Serve {
        service: WorkerKind,
        /// The server, such as nats://127.0.0.1:4222 [default: $REROLL_NATS_URL]
        #[arg(long, value_name = "URL")]
        nats: Option<String>,
        /// For a reward worker: serve only this domain
        #[arg(long)]
        domain: Option<String>,
        /// Export this file's system_envs for the service's roles; other settings come with each task
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Tasks at a time. A rollout worker needs several to keep vLLM or SGLang busy
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
        workers: u8,
        /// Serve /metrics and /health on this port of 127.0.0.1, or on IP:PORT
        #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
        metrics: Option<SocketAddr>,
    },
    /// Exit with 0 if the process whose --metrics is ADDRESS is healthy
    #[command(hide = true)]
    Health {
        #[arg(value_parser = listen_address)]
        address: SocketAddr,
    },
    /// Validate a config, with its model, data and graders if they are at hand
    Check {
        config: PathBuf,
        #[command(flatten)]
        overrides: Overrides,
        /// Print the composed file, before defaults
        #[arg(long)]
        json: bool,
        /// Choose engines and devices as on a machine with this many GPUs
        #[arg(long, value_name = "N")]
        gpus: Option<usize>,
        /// Audit the graders: try each row's own answer, and cheap cheats
        #[arg(long, conflicts_with_all = ["json", "gpus"])]
        graders: bool,
        /// Rows of each domain to audit
        #[arg(long, value_name = "N", requires = "graders", default_value_t = 100)]
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        rows: u16,
    },
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Install an outside engine, in a Python environment of its own
    Install {
        /// transformers, fsdp2, deepspeed, megatron, vllm or sglang
        engine: reroll_engines::Package,
        /// The Python to make that environment from
        #[arg(long, value_name = "PATH", default_value = "python3")]
        python: PathBuf,
    },
    /// Show how far a run has come, and what it waits for
    Status {
        #[command(flatten)]
        run: Run,
        /// Print one object, with every step's metrics
        #[arg(long)]
        json: bool,
    },
    /// List the runs under a folder, with their best validations and the keys that differ
    Runs {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Compare two validations row by row, and give B's gain over A with its 95% interval
    Compare {
        /// RUN for its latest validation, RUN@STEP or RUN@best
        a: String,
        /// Likewise
        b: String,
        /// Print one object, with every row that was won or lost
        #[arg(long)]
        json: bool,
    },
    /// Print a run's settings, as YAML that `run` accepts
    Config {
        #[command(flatten)]
        run: Run,
        /// Those in force at this step [default: the latest]
        #[arg(long, value_name = "N|best")]
        step: Option<NamedStep>,
    },
    /// Delete the checkpoints that the log can rebuild: all but the latest and the best
    Prune {
        #[command(flatten)]
        run: Run,
        /// Also where rebuilt weights may differ in their last bits, as on GPUs
        #[arg(long)]
        inexact: bool,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Print a run's events, one a line
    Log {
        #[command(flatten)]
        run: Run,
        /// Print whole events, as JSON Lines
        #[arg(long)]
        json: bool,
        /// Only the events of this step
        #[arg(long, value_name = "N|best")]
        step: Option<NamedStep>,
        /// Keep printing until the run finishes or is stopped
        #[arg(long)]
        follow: bool,
    },
    /// Recompute a run from its logged rollouts and name the first difference; with overrides,
    /// show what they would have changed
    Replay {
        #[command(flatten)]
        run: Run,
        #[command(flatten)]
        overrides: Overrides,
        /// Train again too, and compare the weights
        #[arg(long)]
        weights: bool,
        /// Ask judges and sandboxes again, instead of taking their verdicts from the log
        #[arg(long)]
        regrade: bool,
        #[command(flatten)]
        steps: Steps,
    },
    /// Create and run a new run from the state after N steps; give it an output_dir=...
    Fork {
        #[command(flatten)]
        run: Run,
        /// The number of steps to keep
        #[arg(long, value_name = "N|best")]
        step: NamedStep,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        hosting: Hosting,
    },
    /// Change a run's settings, from the next step that has not begun
    Set {
        #[command(flatten)]
        run: Run,
        #[arg(value_name = "KEY=VALUE", required = true)]
        overrides: Vec<String>,
    },
    /// Let running tasks finish, and start no new ones
    Pause(Run),
    /// End a pause
    Resume(Run),
    /// Save a checkpoint and end the run's process
    Stop(Run),
    /// Print the responses that a run trained on, as JSON Lines
    Rollouts {
        #[command(flatten)]
        run: Run,
        #[command(flatten)]
        steps: Steps,
    },
    /// Validate a config's model, or any step of a run: mean score, pass@k and samples
    Eval {
        /// A YAML file, or a run's folder
        #[arg(value_name = "RUN|CONFIG")]
        source: PathBuf,
        /// The weights after this many steps [default: the latest]
        #[arg(long, value_name = "N|best")]
        step: Option<NamedStep>,
        #[command(flatten)]
        overrides: Overrides,
        /// Print one object
        #[arg(long)]
        json: bool,
        /// Also write each response and its verdict to this new file, as JSON lines that `score` accepts
        #[arg(long, value_name = "FILE")]
        responses: Option<PathBuf>,
    },
    /// Grade a file of responses, and print one JSON line for each row
    Score {
        /// math, code, judge, ifeval, crossthinkqa, multiple_choice, general_val, python, command or
        /// remote; or a Python file that defines `grade`
        worker: String,
        /// Rows with `response` and that grader's columns; `-` reads standard input
        file: PathBuf,
        /// Keys of the reward, such as require_box=true
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Write a run's weights as a Hugging Face model folder
    Export {
        #[command(flatten)]
        run: Run,
        /// The weights after this many steps [default: the latest]
        #[arg(long, value_name = "N|best")]
        step: Option<NamedStep>,
        /// Write a LoRA run's adapter for PEFT, in place of the merged model
        #[arg(long)]
        adapter: bool,
        /// The type of the weights [default: as in the model that the run started from]
        #[arg(long, conflicts_with = "adapter")]
        dtype: Option<Dtype>,
        /// Replace the model that DIR holds; its other files stay
        #[arg(long)]
        force: bool,
        /// A new or empty folder
        dir: PathBuf,
    },
    /// Show runs' curves and rollouts in a browser, and print the page's URL
    View(View),
    /// Talk to a model or a run; with piped input, answer it once
    Chat(Chat),
    /// Serve a model or a run through OpenAI's API, and print its base URL
    Api {
        #[command(flatten)]
        model: Model,
        /// Serve on this port of 127.0.0.1, or on IP:PORT, which needs a key in $REROLL_API_KEY
        #[arg(long, value_name = "ADDRESS", default_value = "8000", value_parser = listen_address)]
        listen: SocketAddr,
    },
}

#[derive(clap::Args)]
pub struct Model {
    /// A model's folder or Hugging Face name, or a run's folder
    #[arg(value_name = "MODEL|RUN")]
    pub name: String,
    /// A run's weights after this many steps [default: the latest]
    #[arg(long, value_name = "N|best")]
    pub step: Option<NamedStep>,
    /// dtype, sequence_length, rollout_token_budget, global_template, chat_template_kwargs, threads
    /// or trust_remote_code
    #[arg(value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    pub model: Model,
    /// The system message
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    /// 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = temperature)]
    pub temperature: f64,
    /// Makes sampled replies repeat
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Cut a reply off after this many tokens
    #[arg(long, value_name = "N", default_value = "1024")]
    pub max_tokens: NonZeroUsize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Dtype {
    #[value(alias = "fp32")]
    Float32,
    #[value(alias = "bf16")]
    Bfloat16,
    #[value(alias = "fp16")]
    Float16,
}

#[derive(clap::Args)]
pub struct View {
    /// Runs' output_dirs, or folders with runs under them
    #[arg(value_name = "RUN", required = true)]
    pub runs: Vec<PathBuf>,
    /// Serve on this port of 127.0.0.1, or on IP:PORT [default: the first free port from 8420]
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// Answer to this host name too, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    pub allow_host: Vec<String>,
    /// Draw this run's curves beneath RUN's [default: a fork's parent, if it can be found]
    #[arg(long, value_name = "FOLDER")]
    pub parent: Option<PathBuf>,
    /// Start even if the folder holds no run yet
    #[arg(long)]
    pub wait: bool,
    /// Serve Prometheus metrics on this port of 127.0.0.1, or on IP:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    pub metrics: Option<SocketAddr>,
}

#[derive(clap::Args)]
pub struct Run {
    /// The run's output_dir
    run: PathBuf,
}

impl Run {
    pub fn folder(self) -> RunFolder {
        RunFolder(self.run)
    }
}

#[derive(clap::Args)]
pub struct Overrides {
    /// Settings, in Hydra's grammar
    #[arg(value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

#[derive(clap::Args)]
pub struct Steps {
    /// Steps A up to but without B, counted from 0; either end may be left out
    #[arg(long = "steps", value_name = "A..B", default_value = "..", value_parser = step_range)]
    pub range: Range<Step>,
}

#[derive(clap::Args)]
pub struct Hosting {
    /// Talk to workers through this NATS server, such as nats://127.0.0.1:4222
    #[arg(long, value_name = "URL")]
    pub nats: Option<String>,
    /// Run only these in this process: coordinator, sampler, rollout, reward, advantage, trainer,
    /// environment
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = hosted_service)]
    pub services: Option<Vec<Option<WorkerKind>>>,
    /// Serve /metrics and /health on this port of 127.0.0.1, or on IP:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    pub metrics: Option<SocketAddr>,
    /// For `--halve`: stop once the weights after this many steps are validated
    #[arg(long, hide = true)]
    pub until_validated: Option<u64>,
}

impl Hosting {
    /// The coordinator is always there, named or not.
    pub fn workers(&self) -> Vec<WorkerKind> {
        let hosted = |kind: &WorkerKind| {
            // Most runs need none, so in one process it goes without saying.
            (*kind == WorkerKind::Environment && self.nats.is_none())
                || self.services.as_ref().is_none_or(|list| list.contains(&Some(*kind)))
        };
        WorkerKind::value_variants().iter().copied().filter(hosted).collect()
    }
}

/// None is the coordinator.
fn hosted_service(name: &str) -> Result<Option<WorkerKind>, String> {
    match name {
        "coordinator" => Ok(None),
        _ => WorkerKind::from_str(name, false)
            .map(Some)
            .map_err(|_| "there is no such service".to_owned()),
    }
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let loopback = text.parse().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    loopback.or_else(|_| text.parse()).map_err(|_| "expected a port, or IP:PORT".to_owned())
}

fn temperature(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|it| (0.0..=2.0).contains(it))
        .ok_or_else(|| "expected a number from 0 to 2".to_owned())
}

fn host_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.is_empty() || !text.chars().all(is_plain) {
        return Err("expected a host name, without scheme, port or wildcard".to_owned());
    }
    Ok(text.to_owned())
}

fn step_range(text: &str) -> Result<Range<Step>, String> {
    let number = |text: &str, default| match text {
        "" => Ok(Step(default)),
        _ => text.parse().map(Step).map_err(|_| "expected steps such as 2..5, 2.. or 2".to_owned()),
    };
    let range = match text.split_once("..") {
        Some((start, end)) => number(start, 0)?..number(end, u64::MAX)?,
        None => number(text, 0).map(|step| step..Step(step.0.saturating_add(1)))?,
    };
    if range.is_empty() {
        Err("it holds no step, since B is left out".to_owned())
    } else {
        Ok(range)
    }
}
