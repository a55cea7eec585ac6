//! From an entry of `custom_envs` to its environments.

use crate::environment::Environment;
use crate::games::{FrozenLake, Game, Sokoban};
use crate::{gate::Gate, math::Math, program::Program, python_tool::PythonTool, tools::WithTools};
use reroll_config::{CustomEnv, EnvKind, FrozenLakeArgs, SokobanArgs};
use reroll_protocol::{Failure, Job, Prompt};

/// What all episodes of one tag share.
pub trait Arena: Sync {
    fn settings(&self) -> &CustomEnv;

    /// Every call to one of its environments passes it.
    fn gate(&self) -> &Gate;

    /// `episode` is a name that no other episode has.
    fn make(&self, prompt: &Prompt, episode: &str, attempt: u32) -> Box<dyn Environment + '_>;
}

pub struct Configured {
    settings: CustomEnv,
    gate: Gate,
    source: Source,
    tool: Option<PythonTool>,
}

enum Source {
    FrozenLake(Game<FrozenLake>),
    Sokoban(Game<Sokoban>),
    Math,
    Program(Program),
}

impl Configured {
    pub fn open(job: &Job<'_>, tag: &str) -> Result<Self, Failure> {
        let invalid = |cause| Failure::invalid(format!("custom_envs.{tag}: {cause}"));
        let settings = job.assignment.config().custom_envs.get(tag);
        let settings = settings.ok_or_else(|| invalid("there is no such entry".into()))?.clone();
        let source = match settings.kind() {
            Some(EnvKind::FrozenLake) => {
                let args: FrozenLakeArgs = settings.args();
                Source::FrozenLake(
                    Game::new(args.game.clone(), FrozenLake::new(args)).map_err(invalid)?,
                )
            }
            Some(EnvKind::Sokoban) => {
                let args: SokobanArgs = settings.args();
                Source::Sokoban(Game::new(args.game.clone(), Sokoban::new(args)).map_err(invalid)?)
            }
            Some(EnvKind::Math) => Source::Math,
            _ => Source::Program(Program::open(job, tag, &settings)?),
        };
        // Python is the only tool, so a second entry would never be reached.
        let tool = settings.tool_wrapper.tool_configs.first();
        let tool =
            tool.map(|tool| PythonTool::open(tool.python_args())).transpose().map_err(invalid)?;
        let places = match (settings.use_thread_lock, settings.max_env_step_concurrent) {
            (true, _) => 1,
            (false, 0) => usize::MAX,
            (false, most) => most,
        };
        Ok(Self { settings, gate: Gate::new(places), source, tool })
    }
}

impl Arena for Configured {
    fn settings(&self) -> &CustomEnv {
        &self.settings
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn make(&self, prompt: &Prompt, episode: &str, attempt: u32) -> Box<dyn Environment + '_> {
        let env: Box<dyn Environment + '_> = match &self.source {
            Source::FrozenLake(game) => Box::new(game.clone()),
            Source::Sokoban(game) => Box::new(game.clone()),
            Source::Math => Box::new(Math::new(prompt)),
            Source::Program(program) => Box::new(program.episode(episode, attempt)),
        };
        match &self.tool {
            Some(tool) => {
                Box::new(WithTools::new(env, tool, &self.settings.tool_wrapper.wrapper_args))
            }
            None => env,
        }
    }
}
