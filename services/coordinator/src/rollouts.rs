//! The logged responses, decoded, with what they earned.

use crate::{State, read_log};
use anyhow::{Result, bail};
use reroll_journal::FileBlobs;
use reroll_protocol::*;
use serde::Serialize;
use serde_json::{Map, Value};
use std::{collections::BTreeMap, ops::Range};

#[derive(Serialize)]
pub struct Rollout<'a> {
    pub step: Step,
    pub policy: PolicyVersion,
    pub group: u32,
    pub sample: usize,
    pub row_id: &'a str,
    pub domain: &'a str,
    pub tag: &'a str,
    pub prompt: &'a str,
    pub response: &'a str,
    pub finish: Finish,
    pub ground_truth: &'a str,
    pub score: Option<f64>,
    /// None in an offline run, where nothing is graded.
    pub verdict: Option<Reason>,
    /// What training maximised: the score with its penalties and weights.
    pub reward: Option<f64>,
    pub components: &'a BTreeMap<String, f64>,
    /// The mean over the response's tokens. A validation has neither this nor `kept`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advantage: Option<f32>,
    /// False when a mask drops the row from the policy loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<bool>,
    pub prompt_ids: &'a [u32],
    pub response_ids: &'a [u32],
    pub columns: &'a Map<String, Value>,
    /// In an agentic run: every turn. `response` is the last one's, and `response_ids` are all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode: Option<&'a Episode>,
}

impl<'a> Rollout<'a> {
    pub(crate) fn new(
        step: Step,
        (group, sample): (&'a Group, usize),
        verdict: Option<&'a Verdict>,
    ) -> Self {
        static NONE: BTreeMap<String, f64> = BTreeMap::new();
        let (prompt, response) = (&group.prompt, &group.responses[sample]);
        Self {
            step,
            policy: group.policy,
            group: prompt.index,
            sample,
            row_id: &prompt.row_id,
            domain: &prompt.domain,
            tag: &prompt.tag,
            prompt: &prompt.text,
            response: &response.text,
            finish: response.finish,
            ground_truth: &prompt.ground_truth,
            score: verdict.and_then(|verdict| verdict.score),
            verdict: verdict.map(|verdict| verdict.reason),
            reward: verdict.and_then(Verdict::reward),
            components: verdict.map_or(&NONE, |verdict| &verdict.components),
            advantage: None,
            kept: None,
            prompt_ids: &prompt.ids,
            response_ids: &response.ids,
            columns: &prompt.columns,
            episode: group.episodes.get(sample),
        }
    }
}

/// Visits the responses of each step in `steps` that has its batch, in sample order.
pub fn for_each_rollout(
    folder: &RunFolder,
    steps: Range<Step>,
    mut visit: impl FnMut(Rollout<'_>) -> Result<()>,
) -> Result<()> {
    let blobs = FileBlobs(folder.clone());
    let folded = read_log(folder, |state, record| match state {
        Some(state) if record.event.step().is_some_and(|step| steps.contains(&step)) => {
            visit_batch(&blobs, state, record, &mut visit)
        }
        _ => Ok(()),
    });
    folded?.whole().map(drop)
}

/// Visits the responses of the batch that `record` logs, if any. `state` is the one before it.
pub(crate) fn visit_batch(
    blobs: &FileBlobs,
    state: &State,
    record: &Record,
    mut visit: impl FnMut(Rollout<'_>) -> Result<()>,
) -> Result<()> {
    let Event::AdvantagesComputed { step, batch, .. } = &record.event else { return Ok(()) };
    let Some(Task::Advantages { groups, .. }) = state.batch_task(*step) else {
        bail!("the batch of step {step} is out of turn");
    };
    for trained in get_blob::<Batch>(blobs, *batch)?.groups {
        let Some(scored) = groups.iter().find(|scored| scored.group.blob == trained.group) else {
            bail!("the batch of step {step} holds a group that was never scored");
        };
        let group = Group::load(blobs, trained.group)?;
        for (sample, row) in trained.rows.iter().take(group.responses.len()).enumerate() {
            let graded = Rollout::new(*step, (&group, sample), scored.verdicts.get(sample));
            visit(Rollout {
                advantage: Some(row.advantages.mean()),
                kept: Some(row.kept),
                ..graded
            })?;
        }
    }
    Ok(())
}
