//! A step as the command line names it.

use anyhow::Result;
use reroll_coordinator::load_state;
use reroll_protocol::{Failure, RunFolder, Step};
use std::str::FromStr;

#[derive(Clone, Copy)]
pub enum NamedStep {
    Number(u64),
    /// The one with the best validation.
    Best,
}

impl FromStr for NamedStep {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "best" => Ok(Self::Best),
            _ => {
                text.parse().map(Self::Number).map_err(|_| "expected a number of steps, or `best`")
            }
        }
    }
}

impl NamedStep {
    pub fn of(self, folder: &RunFolder) -> Result<Step> {
        let Self::Number(number) = self else {
            let none = || Failure::invalid(format!("{} has no validation", folder.0.display()));
            return Ok(load_state(folder)?.state.best_step().ok_or_else(none)?);
        };
        Ok(Step(number))
    }
}

pub fn step_of(folder: &RunFolder, named: Option<NamedStep>) -> Result<Option<Step>> {
    named.map(|named| named.of(folder)).transpose()
}
