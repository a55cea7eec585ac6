//! The Python environment of each engine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs, str::FromStr};

use reroll_config::Strategy;
use reroll_protocol::Failure;

/// Written last, so that an interrupted installation does not pass for a whole one.
const INSTALLED_FILE: &str = "installed";
const RANKS: [&str; 6] =
    ["torch==2.11.0", "transformers==5.27.1", "accelerate", "peft", "msgpack", "psutil"];

/// An engine that `reroll install` sets up. Each pins its own torch, so each has its own venv.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Package {
    Transformers,
    Fsdp2,
    Deepspeed,
    Megatron,
    Vllm,
    Sglang,
}

impl Package {
    const ALL: [Self; 6] = [
        Self::Transformers,
        Self::Fsdp2,
        Self::Deepspeed,
        Self::Megatron,
        Self::Vllm,
        Self::Sglang,
    ];

    pub fn of(strategy: Strategy) -> Self {
        match strategy {
            Strategy::HfTrain | Strategy::HfInfer => Self::Transformers,
            Strategy::Fsdp2Train | Strategy::Fsdp2Infer => Self::Fsdp2,
            Strategy::DeepspeedTrain | Strategy::DeepspeedInfer => Self::Deepspeed,
            Strategy::MegatronTrain | Strategy::MegatronInfer => Self::Megatron,
            Strategy::Vllm => Self::Vllm,
            Strategy::Sglang => Self::Sglang,
        }
    }

    /// One call of pip for each list: Transformer Engine is built against the installed torch.
    fn pip_arguments(self) -> Vec<Vec<&'static str>> {
        match self {
            Self::Transformers | Self::Fsdp2 => vec![RANKS.into()],
            Self::Deepspeed => vec![[&RANKS[..], &["deepspeed==0.20.*"]].concat()],
            Self::Megatron => vec![
                [&RANKS[..], &["megatron-core==0.16.*", "mbridge==0.15.1", "einops", "wheel"]]
                    .concat(),
                vec!["--no-build-isolation", "transformer-engine[core_cu13,pytorch]>=2.10,<2.13"],
            ],
            Self::Vllm => vec![vec!["vllm>=0.32,<0.36"]],
            Self::Sglang => vec![vec!["sglang==1.0.*"]],
        }
    }

    /// How far reroll has been tried with it, as docs/guides/engines.md has it in full.
    pub fn track_record(self) -> &'static str {
        match self {
            Self::Transformers | Self::Fsdp2 | Self::Deepspeed | Self::Vllm => {
                "has been run with reroll on CPUs only"
            }
            Self::Megatron => "has never been run with reroll on GPUs, which are all it supports",
            Self::Sglang => "has never been run with reroll, only checked against its source",
        }
    }

    pub(crate) fn needs_gpus(self) -> bool {
        matches!(self, Self::Megatron | Self::Sglang)
    }

    fn variable(self) -> String {
        format!("REROLL_{}_PYTHON", self.to_string().to_uppercase())
    }

    fn folder(self) -> Option<PathBuf> {
        Some(reroll_config::cache_folder()?.join("engines").join(self.to_string()))
    }

    /// The engine's Python: the one that the user names, or else the one from [`Package::install`].
    pub fn python(self) -> Result<PathBuf, Failure> {
        let find = |package: Self| {
            let own = env::var_os(package.variable()).filter(|it| !it.is_empty());
            let installed = || package.folder().filter(|it| it.join(INSTALLED_FILE).exists());
            own.map(PathBuf::from).or_else(|| Some(installed()?.join("bin/python")))
        };
        // Each of these environments holds all that the first two need.
        let alike = [Self::Transformers, Self::Fsdp2, Self::Deepspeed, Self::Megatron];
        let others = if alike[..2].contains(&self) { &alike[..] } else { &[] };
        find(self).or_else(|| others.iter().copied().find_map(find)).ok_or_else(|| {
            Failure::invalid(format!(
                "{self} is not installed (`reroll install {self}`, or set {})",
                self.variable()
            ))
        })
    }

    /// Refuses a model whose `config.json` its transformers cannot read without the model's own code.
    pub fn check_config(self, folder: &Path) -> Result<(), Failure> {
        const READ: &str = "import sys, transformers\n\
            try: transformers.AutoConfig.from_pretrained(sys.argv[1], trust_remote_code=False)\n\
            except Exception as error: print(*str(error).split()); sys.exit(1)";
        let python = self.python()?;
        let output = Command::new(&python).args(["-c", READ]).arg(folder).output();
        let output = output.map_err(|error| {
            Failure::invalid(format!("cannot run {}: {error}", python.display()))
        })?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(if output.stdout.is_empty() {
            &output.stderr
        } else {
            &output.stdout
        });
        Err(Failure::invalid(format!(
            "transformers cannot load {}: {}",
            folder.display(),
            said.lines().last().unwrap_or_default()
        )))
    }

    /// Makes its environment anew from `python`, with pip's output on stderr. Gives the folder.
    pub fn install(self, python: &Path) -> Result<PathBuf, Failure> {
        let folder = self.folder().ok_or_else(|| Failure::invalid("HOME is not set"))?;
        run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&folder))?;
        for arguments in self.pip_arguments() {
            run(Command::new(folder.join("bin/python"))
                .args(["-m", "pip", "install"])
                .args(arguments))?;
        }
        fs::write(folder.join(INSTALLED_FILE), "").map_err(crate::unwritable(&folder))?;
        Ok(folder)
    }
}

fn run(command: &mut Command) -> Result<(), Failure> {
    match command.stdout(std::io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Failure::fatal(format!("{command:?} failed: {status}"))),
        Err(error) => Err(Failure::fatal(format!("cannot run {command:?}: {error}"))),
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Package {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = || Self::ALL.map(|it| it.to_string()).join(", ");
        let found = Self::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| format!("it must be one of {}", names()))
    }
}
