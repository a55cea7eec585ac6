//! How far one round has come, from its prompts to its scored groups.

use anyhow::{Context, Result, ensure};
use reroll_protocol::{ConfigVersion, Digest, GroupRef, Role, RowKey, ScoredGroup, Verdict};
use std::collections::BTreeMap;

/// A round with a larger share of grader errors pauses the run.
const MASKED_PERCENT_MAX: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub config: ConfigVersion,
    pub shards: Vec<ShardProgress>,
    pub groups: BTreeMap<u32, GroupProgress>,
    /// With `draw_by_history`: each group's row.
    pub rows: Vec<RowKey>,
    /// The number of draws of prompts. The query filter may ask for more than one.
    pub draws: u32,
    unscored: usize,
    pub batch: Option<Digest>,
}

#[derive(Clone, Debug)]
pub struct ShardProgress {
    pub prompts: Digest,
    /// The indices of its groups, once they are generated.
    pub groups: Option<Vec<u32>>,
    /// The blobs of its agents' calls.
    pub answered: Vec<Digest>,
}

#[derive(Clone, Debug)]
pub struct GroupProgress {
    pub group: GroupRef,
    pub verdicts: Option<Vec<Verdict>>,
    /// The blob from each role's forward pass over the group.
    outputs: BTreeMap<Role, Digest>,
}

impl GroupProgress {
    pub fn errors(&self) -> usize {
        self.verdicts.iter().flatten().filter(|verdict| verdict.score.is_none()).count()
    }
}

impl Progress {
    pub fn new(config: ConfigVersion) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn sampled(&mut self, shards: &[Digest], rows: &[RowKey]) -> Result<()> {
        ensure!(self.draws == 0 || self.is_scored(), "its earlier prompts are not all scored");
        self.shards.extend(shards.iter().map(|&prompts| ShardProgress {
            prompts,
            groups: None,
            answered: Vec::new(),
        }));
        self.rows.extend(rows);
        self.draws += 1;
        Ok(())
    }

    pub fn generated(&mut self, shard: u32, groups: &[GroupRef]) -> Result<()> {
        let slot = &mut self.shard(shard)?.groups;
        ensure!(slot.is_none(), "shard {shard} was generated before");
        *slot = Some(groups.iter().map(|group| group.index).collect());
        for group in groups {
            let progress =
                GroupProgress { group: group.clone(), verdicts: None, outputs: BTreeMap::new() };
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
            // A fork's log may hold a second grading without the pause that led to it.
            Some(_) => ensure!(group.errors() > 0, "group {index} was scored before"),
        }
        group.verdicts = Some(verdicts.to_vec());
        Ok(())
    }

    pub fn passed_forward(&mut self, shard: u32, role: Role, blobs: &[Digest]) -> Result<()> {
        let indices = self.shard(shard)?.groups.clone().unwrap_or_default();
        ensure!(indices.len() == blobs.len(), "it does not match the groups of shard {shard}");
        for (index, blob) in indices.iter().zip(blobs) {
            if let Some(group) = self.groups.get_mut(index) {
                group.outputs.insert(role, *blob);
            }
        }
        Ok(())
    }

    /// The generated shards that still need this role's forward pass, with their groups' blobs.
    pub fn awaiting(&self, role: Role) -> impl Iterator<Item = (u32, Vec<Digest>)> {
        (0..).zip(&self.shards).filter_map(move |(shard, contents)| {
            let groups = contents.groups.as_ref()?.iter().map(|index| &self.groups[index]);
            let is_missing = groups.clone().any(|group| !group.outputs.contains_key(&role));
            is_missing.then(|| (shard, groups.map(|group| group.group.blob).collect()))
        })
    }

    pub fn shard(&mut self, shard: u32) -> Result<&mut ShardProgress> {
        self.shards.get_mut(shard as usize).with_context(|| format!("there is no shard {shard}"))
    }

    pub fn awaits_scores(&self) -> bool {
        self.unscored > 0
    }

    pub fn is_scored(&self) -> bool {
        self.draws > 0
            && self.unscored == 0
            && self.shards.iter().all(|shard| shard.groups.is_some())
    }

    /// The numbers of grader errors and of responses, if there are too many errors to go on.
    pub fn excess_errors(&self) -> Option<(usize, usize)> {
        if self.batch.is_some() || !self.is_scored() {
            return None;
        }
        let errors: usize = self.groups.values().map(GroupProgress::errors).sum();
        let all: usize = self.groups.values().flat_map(|group| &group.verdicts).map(Vec::len).sum();
        (errors * 100 > all * MASKED_PERCENT_MAX).then_some((errors, all))
    }

    pub fn reopen(&mut self, wanted: impl Fn(&GroupProgress) -> bool) {
        for group in self.groups.values_mut().filter(|group| wanted(group)) {
            self.unscored += usize::from(group.verdicts.take().is_some());
        }
    }

    /// Forgets each shard that has a wanted group, so that its episodes are played again.
    pub fn reopen_shards(&mut self, wanted: impl Fn(&GroupProgress) -> bool) {
        for shard in &mut self.shards {
            let is_wanted =
                |own: &mut Vec<u32>| own.iter().any(|index| wanted(&self.groups[index]));
            for index in shard.groups.take_if(is_wanted).into_iter().flatten() {
                let group = self.groups.remove(&index);
                self.unscored -= usize::from(group.is_some_and(|group| group.verdicts.is_none()));
            }
        }
    }

    /// The groups that have their verdicts, in sample order.
    pub fn scored_groups(&self) -> Vec<ScoredGroup> {
        let scored = |progress: &GroupProgress| {
            let (group, verdicts) = (progress.group.clone(), progress.verdicts.clone()?);
            let [reference, values, lessons] = [Role::Reference, Role::Critic, Role::Teacher]
                .map(|role| progress.outputs.get(&role).copied());
            Some(ScoredGroup { group, verdicts, reference, values, lessons, rejected: false })
        };
        self.groups.values().filter_map(scored).collect()
    }
}
