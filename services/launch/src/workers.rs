//! Starts the workers that this process hosts.

use crate::{Build, WorkerKind, before_each::before_each, engine::Engine, system_envs};
use anyhow::Result;
use futures::StreamExt;
use reroll_advantage::AdvantageService;
use reroll_bus::{Bus, ComputeThread, RemoteRollouts, Worker, serve_cohorts};
use reroll_environment::EnvironmentService;
use reroll_protocol::{DEMAND_SUBJECT, Job, Queue, Service, Setup, WorkerId, decode};
use reroll_reward::RewardService;
use reroll_sampler::SamplerService;
use std::{collections::BTreeSet, sync::Arc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub struct Workers {
    bus: Arc<dyn Bus>,
    engine: Engine,
    running: JoinSet<()>,
    leave: CancellationToken,
    /// Whether the process was started without a run, and so without that run's `system_envs`.
    pub serves_any_run: bool,
}

impl Workers {
    pub fn new(bus: Arc<dyn Bus>, engine: Engine) -> Self {
        Self {
            bus,
            engine,
            running: JoinSet::new(),
            leave: CancellationToken::new(),
            serves_any_run: false,
        }
    }

    /// Starts as many workers of this kind as the run needs.
    pub fn host(&mut self, kind: WorkerKind, setup: &Setup) -> Result<()> {
        let config = &setup.config;
        if kind != WorkerKind::Reward {
            let count = match kind {
                WorkerKind::Environment if config.plan().has_episodes() => {
                    config.concurrent_cohorts
                }
                WorkerKind::Environment => 0,
                WorkerKind::Rollout => crate::outside::rollout_workers(setup),
                _ => 1,
            };
            return (0..count).try_for_each(|_| self.start(kind, "").map(drop));
        }
        let cores = std::thread::available_parallelism()?.get();
        for (domain, reward) in &config.rewards {
            for _ in 0..reroll_reward::hosted_workers(reward, cores) {
                self.start(kind, domain)?;
            }
        }
        Ok(())
    }

    /// Starts `count` reward workers for each domain that a run asks for. It returns only errors.
    pub async fn follow_demand(&mut self, count: usize, say: fn(&str)) -> Result<()> {
        let mut demands = self.bus.subscribe(DEMAND_SUBJECT.to_owned()).await?;
        let mut served = BTreeSet::new();
        while let Some(demand) = demands.next().await {
            if let Ok(Queue::Reward(domain)) = decode(&demand.message)
                && served.insert(domain.clone())
            {
                for _ in 0..count {
                    let id = self.start(WorkerKind::Reward, &domain)?;
                    say(&format!("worker {id} serves the domain {domain}"));
                }
            }
        }
        anyhow::bail!("the bus has closed")
    }

    /// Starts one worker. `domain` is ignored unless it is a reward worker.
    pub fn start(&mut self, kind: WorkerKind, domain: &str) -> Result<WorkerId> {
        let (queue, build): (_, Build) = match kind {
            WorkerKind::Sampler => (Queue::Sampler, plain::<SamplerService>()),
            WorkerKind::Rollout => (Queue::Rollout, self.engine.rollout()?),
            WorkerKind::Reward => (Queue::Reward(domain.to_owned()), plain::<RewardService>()),
            WorkerKind::Advantage => (Queue::Advantage, plain::<AdvantageService>()),
            WorkerKind::Trainer => (Queue::Trainer, self.engine.trainer()?),
            WorkerKind::Environment => {
                let rollouts = RemoteRollouts::new(self.bus.clone());
                let build = move || Box::new(EnvironmentService::new(rollouts.clone())) as _;
                (Queue::Environment, Box::new(build))
            }
        };
        // Host and process say where to look; a container reuses both, hence the random part.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let id = WorkerId(format!("{host}:{}:{:04x}", std::process::id(), rand::random::<u16>()));
        let is_checked = self.serves_any_run && kind.runs_a_model();
        let check =
            move |job: &Job<'_>| system_envs::check_inherited(job.assignment.config(), kind);
        let build = move || if is_checked { before_each(build(), check) } else { build() };
        let compute = ComputeThread::spawn(queue.service(), self.bus.clone(), build)?;
        let (bus, leave) = (&self.bus, &self.leave);
        if kind == WorkerKind::Rollout {
            self.running.spawn(serve_cohorts(bus.clone(), compute.clone(), leave.clone()));
        }
        self.running.spawn(Worker::new(id.clone(), queue, bus.clone()).run(compute, leave.clone()));
        Ok(id)
    }

    /// Stops the workers. Each hands back the task it holds, so that another can take it at once.
    pub async fn leave(self) {
        self.leave.cancel();
        self.running.join_all().await;
    }
}

fn plain<S: Service + Default + 'static>() -> Build {
    Box::new(|| Box::new(S::default()))
}
