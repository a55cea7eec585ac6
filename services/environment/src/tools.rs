//! Lets the model spend a turn on a tool, in place of a move.

use crate::environment::{Aggregation, Call, Environment, Fault, Outcome};
use reroll_config::ToolBudget;

pub const BUDGET_NOTICE: &str = "That was your last use of a tool. Now give your answer.";

pub trait Tool {
    /// Tells the model how to call it.
    fn instruction(&self) -> &str;

    /// None if the response does not call it.
    fn run(&self, call: &Call<'_>, response: &str) -> Result<Option<ToolOutput>, Fault>;
}

pub struct ToolOutput {
    pub text: String,
    pub succeeded: bool,
}

pub struct WithTools<'a> {
    inner: Box<dyn Environment + 'a>,
    tool: &'a dyn Tool,
    budget: &'a ToolBudget,
    uses: usize,
    successes: usize,
}

impl<'a> WithTools<'a> {
    pub fn new(
        inner: Box<dyn Environment + 'a>,
        tool: &'a dyn Tool,
        budget: &'a ToolBudget,
    ) -> Self {
        Self { inner, tool, budget, uses: 0, successes: 0 }
    }

    fn used(&mut self, ToolOutput { text, succeeded }: ToolOutput) -> Outcome {
        let ToolBudget { tool_reward, tool_success_reward, max_tool_uses } = *self.budget;
        self.uses += 1;
        self.successes += usize::from(succeeded);
        let text =
            if self.uses == max_tool_uses { format!("{text}\n\n{BUDGET_NOTICE}") } else { text };
        let reward = tool_reward + if succeeded { tool_success_reward } else { 0.0 };
        let mut outcome = Outcome { reward, ..Outcome::showing(text) };
        outcome.info.use_tool = true;
        outcome
    }
}

impl Environment for WithTools<'_> {
    fn reset(&mut self, call: &Call<'_>, seed: u64) -> Result<Option<Outcome>, Fault> {
        let Some(outcome) = self.inner.reset(call, seed)? else { return Ok(None) };
        let observation = format!("{}\n{}", outcome.observation, self.tool.instruction());
        Ok(Some(Outcome { observation, ..outcome }))
    }

    fn step(&mut self, call: &Call<'_>, response: &str) -> Result<Outcome, Fault> {
        let has_uses = self.uses < self.budget.max_tool_uses;
        let mut outcome =
            match has_uses.then(|| self.tool.run(call, response)).transpose()?.flatten() {
                Some(output) => self.used(output),
                None => self.inner.step(call, response)?,
            };
        for (name, count) in
            [("tool_use_counter", self.uses), ("tool_success_counter", self.successes)]
        {
            outcome.info.report(name, count);
            outcome.info.metrics_agg_mode.insert(name.into(), Aggregation::Last);
        }
        Ok(outcome)
    }
}
