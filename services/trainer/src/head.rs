//! A lineage's last policy, for callers that export it.

use reroll_config::ModelRole;
use reroll_engines::PolicyFolder;
use reroll_model::{PolicyShape, TaskThreads, Weights};
use reroll_protocol::{Digest, Failure, Job, PolicyVersion};

use crate::cache::RunCache;
use crate::checkpoint;

/// The weights at the head of the job's lineage, without writing to the run. They come from a
/// published file or a checkpoint if one has the head's digest, and are rebuilt otherwise. A rebuild
/// on another kind of CPU may end on another digest, which the caller can see from the result.
pub fn head_weights(job: &Job<'_>) -> Result<Weights, Failure> {
    let assignment = job.assignment;
    let lineage = assignment.task.lineage().ok_or_else(|| job.misrouted())?;
    let head = lineage.head();
    let _threads = TaskThreads::start(assignment)?;
    if head.version == PolicyVersion(0) {
        return reroll_model::initial_policy(assignment, assignment.config().seed);
    }
    let shape = PolicyShape::of(assignment)?;
    let files =
        [assignment.folder.published(head), checkpoint::weights_path(&assignment.folder, head)];
    match files.iter().find_map(|path| shape.load(path, head.digest).ok()) {
        Some(weights) => Ok(weights),
        None => {
            let rebuilt = RunCache::default().reach_head(job, lineage)?.current().0.weights.take();
            rebuilt.ok_or_else(|| Failure::fatal("an outside engine has trained this run"))
        }
    }
}

/// As [`head_weights`] where an outside engine trains, with the digest; None where it does not.
pub fn head_folder(job: &Job<'_>) -> Result<Option<(PolicyFolder, Digest)>, Failure> {
    let assignment = job.assignment;
    let lineage = assignment.task.lineage().ok_or_else(|| job.misrouted())?;
    let head = lineage.head();
    if assignment.setup().engine(ModelRole::ActorTrain).is_none() {
        return Ok(None);
    }
    let saved = checkpoint::policy_folder(&assignment.folder, head);
    if let Some(checkpoint) =
        lineage.checkpoint.as_ref().filter(|it| it.policy == head && saved.exists())
    {
        checkpoint::verify(&assignment.folder.checkpoint(head), &checkpoint.files)?;
        return Ok(Some((PolicyFolder::at(saved), head.digest)));
    }
    let _threads = TaskThreads::start(assignment)?;
    let mut state = RunCache::default().reach_head(job, lineage)?;
    let (held, actor) = state.current();
    Ok(Some((held.folder(assignment, Some(actor))?, held.policy.digest)))
}
