//! How far one round has come, from its prompts to its scored groups.

use anyhow::{Context, Result, ensure};
use reroll_protocol::{ConfigVersion, Digest, GroupRef, ScoredGroup, Verdict};
use std::collections::BTreeMap;

/// A round with a larger share of grader errors pauses the run.
const MASKED_PERCENT_MAX: usize = 10;

#[derive(Clone, Debug)]
pub struct Progress {
    pub config: ConfigVersion,
    /// None until the prompts are sampled.
    pub shards: Option<Vec<Shard>>,
    pub groups: BTreeMap<u32, GroupProgress>,
    unscored: usize,
    pub batch: Option<Digest>,
}

#[derive(Clone, Debug)]
pub struct Shard {
    pub prompts: Digest,
    /// The indices of its groups, once they are generated.
    pub groups: Option<Vec<u32>>,
}

#[derive(Clone, Debug)]
pub struct GroupProgress {
    pub group: GroupRef,
    pub verdicts: Option<Vec<Verdict>>,
    pub reference: Option<Digest>,
}

impl GroupProgress {
    fn errors(&self) -> usize {
        self.verdicts.iter().flatten().filter(|verdict| verdict.score.is_none()).count()
    }
}

impl Progress {
    pub fn new(config: ConfigVersion) -> Self {
        Self { config, shards: None, groups: BTreeMap::new(), unscored: 0, batch: None }
    }

    pub fn sampled(&mut self, shards: &[Digest]) -> Result<()> {
        ensure!(self.shards.is_none(), "its prompts were sampled before");
        self.shards = Some(shards.iter().map(|&prompts| Shard { prompts, groups: None }).collect());
        Ok(())
    }

    pub fn generated(&mut self, shard: u32, groups: &[GroupRef]) -> Result<()> {
        let slot = &mut self.shard(shard)?.groups;
        ensure!(slot.is_none(), "shard {shard} was generated before");
        *slot = Some(groups.iter().map(|group| group.index).collect());
        for group in groups {
            let progress = GroupProgress { group: group.clone(), verdicts: None, reference: None };
            let earlier = self.groups.insert(group.index, progress);
            ensure!(earlier.is_none(), "group {} was generated before", group.index);
        }
        self.unscored += groups.len();
        Ok(())
    }

    pub fn scored(&mut self, index: u32, verdicts: &[Verdict]) -> Result<()> {
        let group = self.groups.get_mut(&index).context("that group was never generated")?;
        match group.verdicts {
            None => self.unscored -= 1,
            // A fork's log holds the second grading without the pause that led to it.
            Some(_) => ensure!(group.errors() > 0, "group {index} was scored before"),
        }
        group.verdicts = Some(verdicts.to_vec());
        Ok(())
    }

    pub fn referenced(&mut self, shard: u32, blobs: &[Digest]) -> Result<()> {
        let indices = self.shard(shard)?.groups.clone().unwrap_or_default();
        ensure!(indices.len() == blobs.len(), "it does not match the groups of shard {shard}");
        for (index, blob) in indices.iter().zip(blobs) {
            self.groups.entry(*index).and_modify(|group| group.reference = Some(*blob));
        }
        Ok(())
    }

    fn shard(&mut self, shard: u32) -> Result<&mut Shard> {
        let shards = self.shards.as_mut().context("its prompts were never sampled")?;
        shards.get_mut(shard as usize).with_context(|| format!("there is no shard {shard}"))
    }

    pub fn awaits_scores(&self) -> bool {
        self.unscored > 0
    }

    pub fn is_scored(&self) -> bool {
        let generated = |shards: &Vec<Shard>| shards.iter().all(|shard| shard.groups.is_some());
        self.unscored == 0 && self.shards.as_ref().is_some_and(generated)
    }

    /// The grader errors and all responses, if there are too many errors to go on.
    pub fn overmasked(&self) -> Option<(usize, usize)> {
        if self.batch.is_some() || !self.is_scored() {
            return None;
        }
        let errors: usize = self.groups.values().map(GroupProgress::errors).sum();
        let all: usize = self.groups.values().flat_map(|group| &group.verdicts).map(Vec::len).sum();
        (errors * 100 > all * MASKED_PERCENT_MAX).then_some((errors, all))
    }

    pub fn reopen_failed_groups(&mut self) {
        for group in self.groups.values_mut().filter(|group| group.errors() > 0) {
            group.verdicts = None;
            self.unscored += 1;
        }
    }

    /// In sample order.
    pub fn scored_groups(&self) -> Vec<ScoredGroup> {
        let scored =
            self.groups.values().filter_map(|GroupProgress { group, verdicts, reference }| {
                Some(ScoredGroup {
                    group: group.clone(),
                    verdicts: verdicts.clone()?,
                    reference: *reference,
                })
            });
        scored.collect()
    }
}
