//! Which setup each step runs under.

use anyhow::Result;
use reroll_config::Changes;
use reroll_protocol::{ConfigVersion, Inputs, Setup, Step};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// Every setup so far, indexed by its version.
    setups: Vec<Arc<Setup>>,
    /// The version that holds from each of these steps until the next one.
    spans: BTreeMap<Step, ConfigVersion>,
}

impl Schedule {
    pub fn new(setup: Setup) -> Self {
        Self { setups: vec![Arc::new(setup)], spans: BTreeMap::from([(Step(0), ConfigVersion(0))]) }
    }

    pub fn version_at(&self, step: Step) -> ConfigVersion {
        *self.spans.range(..=step).next_back().expect("a span starts at step 0").1
    }

    pub fn get(&self, version: ConfigVersion) -> &Arc<Setup> {
        &self.setups[version.0 as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = &Setup> {
        self.setups.iter().map(|setup| &**setup)
    }

    pub fn at(&self, step: Step) -> &Setup {
        self.get(self.version_at(step))
    }

    /// The steps from `first` on at which a setup takes over, `first` included.
    pub fn spans_from(&self, first: Step) -> impl Iterator<Item = (Step, &Setup)> {
        let later = self.spans.range(first.next()..).map(|(step, _)| *step);
        [first].into_iter().chain(later).map(|step| (step, self.at(step)))
    }

    /// Where the run ends: the first step from `first` on that is beyond its setup's length.
    pub fn end(&self, first: Step) -> Step {
        let ends = self.spans_from(first).map(|(start, setup)| start.max(Step(setup.steps())));
        ends.into_iter().find(|end| end.0 >= self.at(*end).steps()).unwrap_or(first)
    }

    /// Applies `changes` from step `first` on, also to later setups that a fork has inherited.
    pub fn change(
        &mut self,
        first: Step,
        changes: &Changes,
        inputs: Option<&Inputs>,
    ) -> Result<()> {
        let mut changed = Vec::new();
        for (step, setup) in self.spans_from(first) {
            let inputs = inputs.unwrap_or(&setup.inputs).clone();
            changed.push((step, Setup { config: setup.config.with_changes(changes)?, inputs }));
        }
        for (step, setup) in changed {
            self.spans.insert(step, ConfigVersion(self.setups.len() as u64));
            self.setups.push(Arc::new(setup));
        }
        Ok(())
    }

    /// Points every setup at the new place of each file that `moved` holds.
    pub fn relocate(&mut self, moved: &Inputs) {
        for setup in &mut self.setups {
            Arc::make_mut(setup).inputs.relocate(moved);
        }
    }
}
