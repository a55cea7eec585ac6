//! The advantage service: a step's scored groups to its training batch, and a validation round's
//! to its summary. It holds one group's blob in memory at a time.

mod batch;
mod episodes;
mod evaluate;
mod records;
mod report;
mod tally;
#[cfg(test)]
mod tests;

use reroll_config::Plan;
use reroll_protocol::{Event, Failure, Group, Job, ScoredGroup, Service, Task};

/// Serves [`Task::Advantages`] and [`Task::Evaluate`], and scores episodes. It keeps nothing
/// between tasks.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AdvantageService;

impl Service for AdvantageService {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let event = match &job.assignment.task {
            Task::ScoreEpisodes { round, group } => return episodes::score(job, *round, group),
            &Task::Advantages { step, ref groups, rejected, ref carry } => {
                let mut carry = carry.clone();
                let (batch, metrics) = match job.assignment.config().plan() {
                    Plan::Rlvr(it) | Plan::Agent(it, _) => {
                        batch::build(job, it.advantages, groups, rejected, &mut carry)
                    }
                    Plan::Agentic(it, _) => episodes::build(job, it.advantages, groups, &mut carry),
                    Plan::Sft(..) | Plan::Dpo(..) | Plan::Distill(..) => {
                        records::build(job, groups)
                    }
                }?;
                Event::AdvantagesComputed { step, batch: job.put(&batch)?, carry, metrics }
            }
            Task::Evaluate { step, groups } => {
                let evaluation = Box::new(evaluate::summarise(job, groups)?);
                Event::Evaluated { step: *step, evaluation }
            }
            _ => return Err(job.misrouted()),
        };
        Ok(vec![event])
    }
}

/// The group that `scored` names, with one verdict for each response.
fn read_group(job: &Job<'_>, scored: &ScoredGroup) -> Result<Group, Failure> {
    job.check_cancelled()?;
    let group: Group = job.get(scored.group.blob)?;
    let (responses, verdicts) = (group.responses.len(), scored.verdicts.len());
    if responses != verdicts {
        let why = format!("has {responses} responses but {verdicts} verdicts");
        return Err(malformed(job, scored, &why));
    }
    Ok(group)
}

fn malformed(job: &Job<'_>, scored: &ScoredGroup, why: &str) -> Failure {
    Failure::fatal(format!("group {} of {} {why}", scored.group.index, job.assignment.task.round()))
}
