//! Which rows a step trains on. Logged cursors point into this order, so it is written out here
//! instead of being left to a library whose shuffle may change.

use std::collections::HashSet;

use reroll_algorithms::split_mix;
use reroll_config::Config;
use reroll_protocol::{Cursors, Digest, Failure, Streaks};

use crate::dataset::{Dataset, Row};

/// Each group with equal rewards halves a row's chance of being drawn, this many times at most. So a
/// row that was too hard comes up again, and gets its full chance back once it teaches something.
const HALVINGS_MAX: u8 = 4;

/// Each domain's quota of rows from its cursor on, and the cursors after them. An excluded row
/// keeps its place and is passed over, so excluding it does not reorder the others. So is a row
/// that loses the lottery of its streak.
pub(crate) fn draw<'a>(
    dataset: &'a Dataset,
    config: &Config,
    quotas: Vec<(String, usize)>,
    (cursors, streaks): (&Cursors, &Streaks),
) -> Result<(Vec<&'a Row>, Cursors), Failure> {
    let excluded: HashSet<_> = config.exclude_rows.iter().collect();
    let (mut drawn, mut cursors) = (Vec::new(), cursors.clone());
    for (domain, quota) in quotas {
        let positions = dataset.domains.get(&domain).map_or(&[][..], Vec::as_slice);
        let rows: Vec<_> = positions.iter().map(|position| &dataset.rows[*position]).collect();
        let usable = rows.iter().filter(|row| !excluded.contains(&row.id)).count();
        if usable < quota && dataset.recipe.has_records() {
            return Err(Failure::invalid(format!(
                "{usable} training rows are left, but an update takes {quota}: lower \
                 per_device_train_batch_size or gradient_accumulation_steps"
            )));
        }
        if usable < quota.max(1) {
            return Err(Failure::invalid(format!(
                "the domain `{domain}` has {usable} rows left after the length filter and exclude_rows, \
                 but its share of rollout_batch_size is {quota} prompts a step"
            )));
        }
        let cursor = cursors.entry(domain.clone()).or_default();
        let endless = endless_order(config.seed, &domain, rows.len(), *cursor).zip(*cursor..);
        let mut taken = HashSet::new();
        let is_drawn = |&(index, place): &(usize, u64)| {
            *cursor = place + 1;
            let key = dataset.key(rows[index]);
            let halvings = streaks.get(&key).map_or(0, |streak| HALVINGS_MAX.min(*streak));
            !excluded.contains(&rows[index].id)
                && split_mix(config.seed ^ key, place).is_multiple_of(1 << halvings)
                // Passing over rows makes epochs short, and one batch would often span several.
                && (!config.draws_by_history() || taken.insert(index))
        };
        drawn.extend(endless.filter(is_drawn).take(quota).map(|(index, _)| rows[index]));
    }
    Ok((drawn, cursors))
}

/// One epoch after another, without the first `cursor` indices.
fn endless_order(seed: u64, domain: &str, rows: usize, cursor: u64) -> impl Iterator<Item = usize> {
    let (epoch, offset) = (cursor / rows as u64, cursor % rows as u64);
    (epoch..).flat_map(move |epoch| permutation(seed, domain, epoch, rows)).skip(offset as usize)
}

/// A Fisher-Yates shuffle.
fn permutation(seed: u64, domain: &str, epoch: u64, rows: usize) -> Vec<usize> {
    let key = Digest::of(&[&seed.to_le_bytes(), &epoch.to_le_bytes(), domain.as_bytes()].concat());
    let stream = key.as_seed();
    let mut order: Vec<_> = (0..rows).collect();
    for (last, draw) in (1..rows).rev().zip(0..) {
        order.swap(last, (split_mix(stream, draw) % (last as u64 + 1)) as usize);
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_part_of_the_stored_format() {
        assert_eq!(permutation(42, "math", 0, 10), [6, 9, 7, 0, 8, 5, 4, 3, 2, 1]);
    }

    #[test]
    fn seed_domain_and_epoch_each_change_the_order() {
        let keys = [(1, "a", 0), (2, "a", 0), (1, "b", 0), (1, "a", 1), (0, "a", 1)];
        let orders: HashSet<_> =
            keys.map(|(seed, domain, epoch)| permutation(seed, domain, epoch, 20)).into();
        assert_eq!(orders.len(), keys.len());
    }

    #[test]
    fn every_order_is_about_as_likely() {
        let mut counts = std::collections::HashMap::<_, u32>::new();
        (0..6000).for_each(|epoch| *counts.entry(permutation(0, "a", epoch, 3)).or_default() += 1);
        assert!(
            counts.len() == 6 && counts.values().all(|count| (900..1100).contains(count)),
            "{counts:?}"
        );
    }

    #[test]
    fn any_cursor_continues_the_same_order() {
        for rows in 1..8 {
            let whole: Vec<_> = endless_order(3, "a", rows, 0).take(40).collect();
            for cursor in 0..40 {
                assert!(
                    endless_order(3, "a", rows, cursor as u64)
                        .zip(&whole[cursor..])
                        .all(|(a, b)| a == *b)
                );
            }
        }
    }
}
