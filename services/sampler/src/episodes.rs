//! Which seeds a round of an agentic run plays, and in which cohorts.

use std::collections::BTreeMap;

use reroll_config::{Config, EnvLayout, MathEnvArgs};
use reroll_protocol::{Cursors, Digest, Failure, Inputs, Prompt, QUESTION_COLUMN, SEED_COLUMN};
use reroll_protocol::{SHARDS_MAX, Split, encode, shard_size};

use crate::columns::{missing, scalar};
use crate::formats::{Answers, Wanted};
use crate::rows::DataFile;

/// The name of the cursor that counts the groups that training has played.
const CURSOR: &str = "groups";
/// Environments take a 31-bit seed. Its top bit keeps validation's apart from training's.
const SEED_BITS: u32 = 30;

/// The data of `roll_math`, by tag, with the digest of all that it was read from.
#[derive(Default)]
pub(crate) struct Problems(BTreeMap<String, (Digest, MathEnvArgs, Vec<DataFile>)>);

/// One episode to play: the group that plays it, and its number among that group's episodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    episode: u64,
    group: usize,
}

/// A group's tag, and its place among that tag's groups.
struct GroupSlot<'a> {
    tag: &'a str,
    position: usize,
    of: usize,
}

impl Problems {
    pub fn load(&mut self, config: &Config, inputs: &Inputs) -> Result<(), Failure> {
        let mut held = std::mem::take(&mut self.0);
        for (tag, env) in config.played_envs() {
            let Some(args) = env.dataset() else { continue };
            let sources = inputs.datasets.get(tag).ok_or_else(|| {
                Failure::fatal(format!("the run has no data for custom_envs.{tag}"))
            })?;
            let key = Digest::of(&encode(&(&args, sources)));
            let files = match held.remove(tag).filter(|(known, ..)| *known == key) {
                Some((.., files)) => files,
                None => {
                    let read = |source| DataFile::read(source, wanted(&args));
                    sources.iter().map(read).collect::<Result<_, _>>()?
                }
            };
            self.0.insert(tag.clone(), (key, args, files));
        }
        Ok(())
    }

    /// Refuses the first row that lacks a problem or an answer.
    pub fn check(&self) -> Result<(), Failure> {
        for (tag, (_, args, files)) in &self.0 {
            files.iter().try_for_each(|file| file.check_as_typed(wanted(args), Answers::Math))?;
            (0..self.count(tag)).try_for_each(|row| self.pose(tag, row, &mut Prompt::default()))?;
        }
        Ok(())
    }

    fn count(&self, tag: &str) -> usize {
        self.0.get(tag).map_or(0, |(.., files)| files.iter().map(DataFile::row_count).sum())
    }

    fn pose(&self, tag: &str, mut row: usize, prompt: &mut Prompt) -> Result<(), Failure> {
        let (_, args, files) = &self.0[tag];
        for file in files {
            if let Some(later) = row.checked_sub(file.row_count()) {
                row = later;
                continue;
            }
            return file.with_row(row, |columns, id| {
                let text = |name: &str| {
                    let text = scalar(&columns, name)?.filter(|text| !text.is_empty());
                    text.ok_or_else(|| missing(&columns, name))
                };
                prompt.columns.insert(QUESTION_COLUMN.into(), text(&args.question_key)?.into());
                (prompt.ground_truth, prompt.row_id) = (text(&args.answer_key)?, id);
                Ok(())
            });
        }
        Ok(())
    }

    /// The round's prompts by cohort, and the cursors after it.
    pub fn draw(
        &self,
        config: &Config,
        split: Split,
        cursors: &Cursors,
    ) -> Result<(Vec<Vec<Prompt>>, Cursors), Failure> {
        let trains = split == Split::Train;
        let layout = if trains { config.train_episodes() } else { config.val_episodes() };
        let places = places(layout);
        let first = cursors.get(CURSOR).copied().unwrap_or(0);
        let slots = match layout.episodes {
            Some(episodes) => in_turn(&places, first, episodes / layout.manager.group_size),
            None => self.through_all_rows(&places),
        };
        let after = trains.then(|| (CURSOR.to_owned(), first + slots.len() as u64));

        let mut drawn = Vec::new();
        for Slot { episode, group } in slots {
            let GroupSlot { tag, position, of } = places[group];
            let seed = seed(config.seed, split, group, episode);
            let mut prompt = Prompt {
                index: drawn.len() as u32,
                row_id: format!("{tag}_{group}_{episode}_{seed}"),
                domain: tag.to_owned(),
                tag: tag.to_owned(),
                columns: [(SEED_COLUMN.to_owned(), seed.into())].into_iter().collect(),
                ..Prompt::default()
            };
            if let Some((_, args, _)) = self.0.get(tag) {
                let is_in_order = args.mode != "train" || layout.episodes.is_none();
                let row =
                    if is_in_order { episode as usize * of + position } else { seed as usize };
                if is_in_order && !trains && row >= self.count(tag) {
                    continue;
                }
                self.pose(tag, row % self.count(tag), &mut prompt)?;
            }
            drawn.push(((episode, layout.worker(group, 0)), prompt));
        }
        Ok((cohorts(config, layout, drawn), after.into_iter().collect()))
    }

    fn through_all_rows(&self, places: &[GroupSlot<'_>]) -> Vec<Slot> {
        let of_group = |(group, place): (usize, &GroupSlot<'_>)| {
            let episodes = self.count(place.tag).div_ceil(place.of) as u64;
            (0..episodes).map(move |episode| Slot { episode, group })
        };
        let mut slots = Vec::from_iter(places.iter().enumerate().flat_map(of_group));
        slots.sort();
        slots
    }
}

fn wanted(args: &MathEnvArgs) -> Wanted<'_> {
    Wanted {
        prompt: &args.question_key,
        answer: &args.answer_key,
        optional: ["tag", "id", "prompt"],
        other_prompts: &[],
    }
}

fn places<'a>(layout: EnvLayout<'a>) -> Vec<GroupSlot<'a>> {
    let of_tag = |(tag, of)| (0..of).map(move |position| GroupSlot { tag, position, of });
    layout.partition().into_iter().flat_map(of_tag).collect()
}

/// Groups take turns, with the tags interleaved, so that a batch that is smaller than their number
/// still has each tag's share.
fn in_turn(places: &[GroupSlot<'_>], first: u64, count: usize) -> Vec<Slot> {
    let share = |&group: &usize| (places[group].position as f64 + 0.5) / places[group].of as f64;
    let mut order = Vec::from_iter(0..places.len());
    order.sort_by(|a, b| share(a).total_cmp(&share(b)));
    let groups = order.len() as u64;
    let slot = |turn| Slot { episode: turn / groups, group: order[(turn % groups) as usize] };
    let mut slots = Vec::from_iter((first..).take(count).map(slot));
    slots.sort();
    slots
}

fn seed(run_seed: u64, split: Split, group: usize, episode: u64) -> u32 {
    let validates = u32::from(split == Split::Validation);
    let key = [run_seed, validates.into(), group as u64, episode].map(u64::to_le_bytes);
    let [a, b, c, d, ..] = Digest::of(key.as_flattened()).0;
    u32::from_le_bytes([a, b, c, d]) >> (u32::BITS - SEED_BITS) | validates << SEED_BITS
}

/// `drawn` gives each prompt its episode number and its worker in ROLL's layout.
fn cohorts(
    config: &Config,
    layout: EnvLayout<'_>,
    drawn: Vec<((u64, usize), Prompt)>,
) -> Vec<Vec<Prompt>> {
    let size = shard_size(config, drawn.len(), layout.members());
    let by_worker = drawn.chunk_by(|a, b| a.0 == b.0).flat_map(|own| own.chunks(size));
    let mut cohorts = Vec::from_iter(by_worker);
    if layout.manager.max_env_num_per_worker <= 0 || cohorts.len() > SHARDS_MAX {
        cohorts = drawn.chunks(size).collect();
    }
    let prompts =
        |cohort: &[(_, Prompt)]| cohort.iter().map(|(_, prompt)| prompt.clone()).collect();
    cohorts.into_iter().map(prompts).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn small_batches_mix_tags_and_never_repeat_a_seed_or_meet_validation() {
        let manager = json!({
            "tags": ["A", "B"], "num_env_groups": 12, "num_groups_partition": [9, 3],
            "group_size": 2, "max_env_num_per_worker": 8,
        });
        let config: Config = serde_json::from_value(json!({
            "pipeline": "agentic", "rollout_batch_size": 8, "val_batch_size": 48,
            "train_env_manager": manager, "val_env_manager": manager,
        }))
        .unwrap();
        let draw =
            |split, cursors: &Cursors| Problems::default().draw(&config, split, cursors).unwrap();
        let seed = |prompt: &Prompt| prompt.columns[SEED_COLUMN].as_u64().unwrap();

        let (validation, _) = draw(Split::Validation, &Cursors::new());
        assert_eq!(Vec::from_iter(validation.iter().map(Vec::len)), [4; 6]);
        let mut seeds = BTreeSet::from_iter(validation.iter().flatten().map(seed));
        assert!(seeds.len() == 24 && seeds.iter().all(|seed| seed >> SEED_BITS == 1));
        let mut cursors = Cursors::new();
        for _ in 0..7 {
            let (cohorts, after) = draw(Split::Train, &cursors);
            let prompts = cohorts.concat();
            assert_eq!(Vec::from_iter(prompts.iter().map(|it| it.index)), [0, 1, 2, 3]);
            assert_eq!(prompts.iter().filter(|prompt| prompt.tag == "B").count(), 1);
            assert!(
                prompts.iter().map(seed).all(|seed| seed >> SEED_BITS == 0 && seeds.insert(seed))
            );
            cursors = after;
        }
    }
}
