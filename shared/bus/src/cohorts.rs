//! Pairs each cohort of episodes with one rollout worker. The cohort puts an invitation in a queue,
//! and a worker that has room for it answers over a [`Link`].

use crate::link::{Link, Listener};
use crate::{Bus, BusError, ComputeThread, RETRY_PAUSE, Timeouts, ask, message};
use reroll_protocol::{Action, Digest, Reply, Request, VERSION, WorkerId};
use reroll_protocol::{Assignment, Conversation, Failure, Invitation, Job, PolicyReply};
use reroll_protocol::{PolicyRequest, Queue, Rollouts, decode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio::{runtime::Handle, task::JoinSet};
use tokio_util::sync::CancellationToken;

/// An invitation is repeated this often, in case it was lost. A spare one is simply refused.
const INVITATION_PERIOD: Duration = Duration::from_secs(3);

/// The environment's side. Its methods block, so they are for compute threads.
#[derive(Clone)]
pub struct RemoteRollouts {
    bus: Arc<dyn Bus>,
    runtime: Handle,
}

struct RemoteConversation {
    link: Link,
    bus: Arc<dyn Bus>,
    runtime: Handle,
}

impl RemoteRollouts {
    pub fn new(bus: Arc<dyn Bus>) -> Self {
        Self { bus, runtime: Handle::current() }
    }

    async fn invite(&self, assignment: &Assignment) -> Result<Link, BusError> {
        let (mut own, config) = (Listener::open(&self.bus).await?, assignment.config());
        let invitation = message(&Invitation {
            subject: own.subject.clone(),
            timeout_s: config.worker_timeout_s,
            cohorts_max: config.concurrent_cohorts,
        });
        let peer = loop {
            let _ = self.bus.enqueue(&Queue::Cohorts, vec![invitation.clone()]).await;
            if let Ok(joined) = timeout(INVITATION_PERIOD, &mut own.joined).await {
                break joined.map_err(|_| BusError::NoResponder)?;
            }
        };
        let silence_max = Duration::from_secs_f64(config.worker_timeout_s);
        let mut link = Link::new(self.bus.clone(), own, peer, silence_max);
        link.send(assignment).await?;
        Ok(link)
    }
}

fn wait<T>(
    runtime: &Handle,
    job: &Job<'_>,
    work: impl Future<Output = Result<T, BusError>>,
) -> Result<T, Failure> {
    let cancelled = async {
        loop {
            sleep(RETRY_PAUSE).await;
            if let Err(failure) = job.check_cancelled() {
                return failure;
            }
        }
    };
    let lost = |error| Failure::transient(format!("the cohort lost its rollout worker: {error}"));
    runtime.block_on(async {
        tokio::select! {
            done = work => done.map_err(lost),
            failure = cancelled => Err(failure),
        }
    })
}

impl Rollouts for RemoteRollouts {
    fn open(&self, job: &Job<'_>) -> Result<Box<dyn Conversation>, Failure> {
        let link = wait(&self.runtime, job, self.invite(job.assignment))?;
        Ok(Box::new(RemoteConversation {
            link,
            bus: self.bus.clone(),
            runtime: self.runtime.clone(),
        }))
    }
}

impl Conversation for RemoteConversation {
    fn ask(&mut self, job: &Job<'_>, request: PolicyRequest) -> Result<PolicyReply, Failure> {
        wait(&self.runtime, job, async {
            self.link.send(&request).await?;
            self.link.receive().await
        })?
    }

    fn record(&mut self, job: &Job<'_>, number: usize, calls: Digest) -> Result<(), Failure> {
        let Assignment { run, task, config_version, .. } = job.assignment;
        let request = message(&Request {
            worker: WorkerId::default(),
            task: task.id(run, *config_version),
            action: Action::Record { number, calls },
            version: VERSION.to_owned(),
        });
        let reply = ask(&*self.bus, run.result_subject(), request, Timeouts::ACROSS_RESTART);
        match self.runtime.block_on(reply) {
            Ok(Reply::Accepted) => Ok(()),
            Ok(_) => Err(Failure::transient("another worker has answered the agents' calls")),
            Err(error) => Err(Failure::transient(format!("cannot log the agents' calls: {error}"))),
        }
    }
}

impl Drop for RemoteConversation {
    fn drop(&mut self) {
        self.runtime.block_on(self.link.close());
    }
}

/// The rollout worker's side: serves cohorts on `compute`, between its own tasks, until `leave`.
pub async fn serve_cohorts(bus: Arc<dyn Bus>, compute: ComputeThread, leave: CancellationToken) {
    let (mut serving, mut cohorts_max) = (JoinSet::new(), 1);
    let accept = async {
        loop {
            while serving.try_join_next().is_some() {}
            if serving.len() >= cohorts_max {
                serving.join_next().await;
                continue;
            }
            match next_cohort(&bus).await {
                Ok(Some((link, most))) => {
                    cohorts_max = most.max(1);
                    serving.spawn(serve(link, compute.clone(), leave.clone()));
                }
                Ok(None) => {}
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    };
    let _: Option<()> = leave.run_until_cancelled(accept).await;
    serving.join_all().await;
}

async fn next_cohort(bus: &Arc<dyn Bus>) -> Result<Option<(Link, usize)>, BusError> {
    let Some(drawn) = bus.dequeue(&Queue::Cohorts).await? else { return Ok(None) };
    let Invitation { subject, timeout_s, cohorts_max } = decode(&drawn)?;
    let silence_max = Duration::try_from_secs_f64(timeout_s).unwrap_or_default();
    let link = Link::new(bus.clone(), Listener::open(bus).await?, subject, silence_max);
    Ok(link.join().await.then_some((link, cohorts_max)))
}

async fn serve(mut link: Link, compute: ComputeThread, leave: CancellationToken) {
    let (cohort, cancelled) = (rand::random(), Arc::new(AtomicBool::new(false)));
    let mut begun = None;
    let converse = async {
        let assignment = begun.insert(Arc::new(link.receive::<Assignment>().await?));
        loop {
            let request = link.receive().await?;
            let reply = compute.converse(assignment.clone(), cancelled.clone(), cohort, request);
            tokio::select! {
                reply = reply => link.send(&reply).await?,
                // The other side sends nothing while it waits, so this means that the link ended.
                end = link.receive::<()>() => return end,
            }
        }
    };
    leave.run_until_cancelled(converse).await;
    cancelled.store(true, Ordering::Relaxed);
    link.close().await;
    if let Some(assignment) = begun {
        let end = compute.converse(assignment, cancelled, cohort, PolicyRequest::End);
        leave.run_until_cancelled(end).await;
    }
}
