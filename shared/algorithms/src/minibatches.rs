//! Which rows each optimizer update trains on.

use crate::split_mix;
use reroll_config::{BatchAdjustMode, Config};
use reroll_protocol::Step;

/// A row's place in a step's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowIndex {
    /// The group's position in the batch.
    pub group: usize,
    /// The row's position in its group. A response is one row, unless each of its turns is.
    pub response: usize,
}

/// The mini-batches of one pass over a step's groups: `rows_per_update` rows each, in batch order.
///
/// Whole groups are shuffled, because a group's rows share the computation of their prompt. A
/// group is split only where a mini-batch ends inside it.
pub fn minibatch_plan(
    config: &Config,
    step: Step,
    epoch: usize,
    group_sizes: &[usize],
) -> Vec<Vec<RowIndex>> {
    plan(
        [config.seed, step.0, epoch as u64],
        config.rows_per_update(),
        rows(config, step, group_sizes),
    )
}

/// The mini-batches of the critic's one pass, in the order of the policy's first.
pub fn critic_minibatch_plan(
    config: &Config,
    step: Step,
    group_sizes: &[usize],
) -> Vec<Vec<RowIndex>> {
    plan([config.seed, step.0, 0], config.critic_rows_per_update(), rows(config, step, group_sizes))
}

/// How many rows are trained on, copies included, in a step that has `rows`.
pub fn adjusted_row_count(config: &Config, rows: usize) -> usize {
    let multiple = config.row_multiple();
    let Some(environments) = config.plan().environments() else { return rows };
    match environments.batch_adjust_mode {
        _ if rows.is_multiple_of(multiple) => rows,
        BatchAdjustMode::Keep => rows,
        _ if rows < multiple => multiple,
        BatchAdjustMode::Copy => rows.next_multiple_of(multiple),
        BatchAdjustMode::Delete | BatchAdjustMode::Auto => rows - rows % multiple,
        BatchAdjustMode::RandomSample => multiple,
    }
}

/// The step's rows after `batch_adjust_mode`. No row is copied twice before all are copied once.
fn rows(config: &Config, step: Step, group_sizes: &[usize]) -> Vec<RowIndex> {
    let mut rows: Vec<RowIndex> = (group_sizes.iter().enumerate())
        .flat_map(|(group, &size)| (0..size).map(move |response| RowIndex { group, response }))
        .collect();
    let wanted = adjusted_row_count(config, rows.len());
    if wanted == rows.len() {
        return rows;
    }
    let lot = [config.seed, step.0, u64::MAX].into_iter().fold(0, split_mix);
    rows.sort_by_cached_key(|row| split_mix(split_mix(lot, row.group as u64), row.response as u64));
    rows.into_iter().cycle().take(wanted).collect()
}

fn plan(keys: [u64; 3], rows_per_update: usize, mut rows: Vec<RowIndex>) -> Vec<Vec<RowIndex>> {
    let epoch_key = keys.into_iter().fold(0, split_mix);
    rows.sort_by_cached_key(|row| {
        let group_key = split_mix(epoch_key, row.group as u64);
        (group_key, split_mix(group_key, row.response as u64))
    });
    let in_batch_order = |chunk: &mut [RowIndex]| {
        chunk.sort();
        chunk.to_vec()
    };
    rows.chunks_mut(rows_per_update.max(1)).map(in_batch_order).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(
        seed: u64,
        step: u64,
        epoch: usize,
        rows: usize,
        sizes: &[usize],
    ) -> Vec<Vec<RowIndex>> {
        let mut config = Config { seed, ..Config::default() };
        config.actor_train.training_args.per_device_train_batch_size = rows;
        minibatch_plan(&config, Step(step), epoch, sizes)
    }

    #[test]
    fn every_row_is_trained_once_and_groups_split_only_at_boundaries() {
        let (groups, size) = (12, 6);
        for rows in [1, 2, 4, 6, 9, 12, 36, 72] {
            let plan = plan(7, rows as u64, 0, rows, &vec![size; groups]);
            assert!(plan.iter().all(|minibatch| minibatch.len() == rows && minibatch.is_sorted()));
            let mut all = plan.concat();
            all.sort();
            all.dedup();
            assert_eq!(all.len(), groups * size);
            let runs = |rows: &Vec<RowIndex>| rows.chunk_by(|a, b| a.group == b.group).count();
            let cuts = (1..plan.len()).filter(|end| !(end * rows).is_multiple_of(size)).count();
            assert_eq!(plan.iter().map(runs).sum::<usize>(), groups + cuts);
        }
    }

    #[test]
    fn the_order_follows_seed_step_and_epoch_and_never_changes() {
        let order = |seed, step, epoch| -> Vec<usize> {
            plan(seed, step, epoch, 2, &[2; 8]).iter().map(|rows| rows[0].group).collect()
        };
        assert_eq!(order(42, 0, 0), [2, 1, 0, 6, 3, 7, 4, 5]);
        for other in [order(43, 0, 0), order(42, 1, 0), order(42, 0, 1)] {
            assert_ne!(other, order(42, 0, 0));
        }
        assert_ne!(order(42, 1, 0), order(42, 0, 1));
    }
}
