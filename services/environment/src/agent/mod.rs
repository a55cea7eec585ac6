//! Runs the user's agent in place of a response, and serves the calls that it makes to the policy.

mod cohort;
mod command;
mod gate;
mod play;
mod program;
mod record;
mod transcript;

use crate::episode::Finished;
use gate::Gate;
use program::Program;
use reroll_config::AGENT_PROGRAM;
use reroll_protocol::{Conversation, Digest, Failure, Job, Prompt, encode};

/// What a worker keeps between tasks.
#[derive(Default)]
pub struct Agents {
    gate: Option<Gate>,
    /// The last task's program, after a digest of all that it was made from.
    program: Option<(Digest, Program)>,
}

impl Agents {
    /// Runs the agent `group_size` times for each prompt, and returns the episodes in member order.
    pub fn play(
        &mut self,
        job: &Job<'_>,
        conversation: &mut dyn Conversation,
        group_size: usize,
        prompts: &[Prompt],
    ) -> Result<Vec<Vec<Finished>>, Failure> {
        let (gate, program) = self.open(job)?;
        // Episodes should not spend their time on its imports. A failure shows again in each.
        let _ = program.prepare(gate, &|| job.check_cancelled().is_err());
        cohort::play(job, conversation, (gate, program), group_size, prompts)
    }

    fn open(&mut self, job: &Job<'_>) -> Result<(&Gate, &Program), Failure> {
        let (config, inputs) = (job.assignment.config(), job.assignment.inputs());
        let variables = program::variables(config).written();
        let key =
            Digest::of(&encode(&(&config.agent, inputs.graders.get(AGENT_PROGRAM), variables)));
        let program = match self.program.take().filter(|(known, _)| *known == key) {
            Some(same) => same,
            None => (key, Program::open(job)?),
        };
        let gate = self.gate.take().map_or_else(Gate::open, Ok)?;
        Ok((self.gate.insert(gate), &self.program.insert(program).1))
    }
}

/// Refuses an agent that cannot start here. It runs no episode.
pub fn try_out(job: &Job<'_>) -> Result<(), Failure> {
    let mut agents = Agents::default();
    let (gate, program) = agents.open(job)?;
    let key = if job.assignment.config().agent.file.is_some() { "file" } else { "command" };
    match program.prepare(gate, &|| false) {
        Err(crate::Fault::Broken(cause)) => Err(Failure::invalid(format!("agent.{key}: {cause}"))),
        _ => Ok(()),
    }
}
