//! Makes the environments that an entry of `custom_envs` describes.

use crate::environment::Environment;
use crate::games::{FrozenLake, Game, Sokoban};
use crate::{
    math::Math, program::Program, python_tool::PythonTool, semaphore::Semaphore, tools::WithTools,
};
use reroll_config::{CustomEnv, EnvKind, FrozenLakeArgs, SokobanArgs};
use reroll_protocol::{Failure, Job, Prompt};

/// Makes an environment for each episode of one tag, and holds what those episodes share.
pub trait EnvFactory: Sync {
    fn settings(&self) -> &CustomEnv;

    /// Limits how many of its environments may be in `reset` or `step` at once.
    fn semaphore(&self) -> &Semaphore;

    /// `episode` is a name that no other episode has.
    fn make(&self, prompt: &Prompt, episode: &str, attempt: u32) -> Box<dyn Environment + '_>;
}

pub struct Factory {
    settings: CustomEnv,
    semaphore: Semaphore,
    source: Source,
    tool: Option<PythonTool>,
}

enum Source {
    FrozenLake(Game<FrozenLake>),
    Sokoban(Game<Sokoban>),
    Math,
    Program(Program),
}

impl Factory {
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
        let permits = match (settings.use_thread_lock, settings.max_env_step_concurrent) {
            (true, _) => 1,
            (false, 0) => usize::MAX,
            (false, most) => most,
        };
        Ok(Self { settings, semaphore: Semaphore::new(permits), source, tool })
    }
}

impl EnvFactory for Factory {
    fn settings(&self) -> &CustomEnv {
        &self.settings
    }

    fn semaphore(&self) -> &Semaphore {
        &self.semaphore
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
