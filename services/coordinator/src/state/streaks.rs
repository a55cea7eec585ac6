//! For `draw_by_history`: which rows keep getting groups whose rewards are all equal.

use super::Progress;
use reroll_protocol::{RowKey, Step, Streaks, Verdict};
use std::collections::VecDeque;

#[derive(Clone, Debug, Default)]
pub(super) struct RowHistory {
    /// What the step that is drawing its prompts goes by.
    pub streaks: Streaks,
    /// The trained steps that `streaks` leaves out, with whether each row's rewards were equal.
    held_back: VecDeque<(Step, Vec<(RowKey, bool)>)>,
}

impl RowHistory {
    pub fn trained(&mut self, step: Step, progress: &Progress) {
        let outcomes =
            progress.rows.iter().zip(progress.groups.values()).filter_map(|(row, it)| {
                let rewards =
                    Vec::from_iter(it.verdicts.iter().flatten().filter_map(Verdict::reward));
                (rewards.len() > 1)
                    .then(|| (*row, rewards.iter().all(|reward| *reward == rewards[0])))
            });
        self.held_back.push_back((step, outcomes.collect()));
    }

    /// Takes in the steps before `end`. In an asynchronous run, whether later ones are trained yet
    /// depends on timing, so they must not count.
    pub fn advance(&mut self, end: Step) {
        while let Some((_, outcomes)) = self.held_back.pop_front_if(|(step, _)| *step < end) {
            for (row, is_equal) in outcomes {
                let streak = self.streaks.remove(&row).unwrap_or(0).saturating_add(1);
                self.streaks.extend(is_equal.then_some((row, streak)));
            }
        }
    }
}
