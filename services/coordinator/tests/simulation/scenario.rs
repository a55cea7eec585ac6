//! One seed's run: its settings, what goes wrong, and the checks at its end.

use crate::network::Link;
use crate::services::{DOMAINS, FakeService, undisturbed};
use crate::world::{Disk, Plant, World};
use reroll_bus::{LocalBus, Worker};
use reroll_config::{AdvEstimator, Changes, Config};
use reroll_coordinator::{Command, Control, Coordinator, Ending};
use reroll_protocol::*;
use serde_json::json;
use std::{collections::BTreeSet, sync::Arc, sync::LazyLock, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

const TROUBLE_LASTS: Duration = Duration::from_secs(90);
const RUN_LASTS_MAX: Duration = Duration::from_secs(400);

static TINY: LazyLock<Config> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny.yaml");
    reroll_config::load(path, &[]).unwrap().config
});

/// The log, or what is wrong with it.
pub fn simulate(seed: u64, plant: Option<Plant>) -> Result<Vec<Record>, String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let world = World::new(seed, plant);
        world.log_now(run_started(&world));
        let ended = Cluster::start(&world)?.torment().await;
        let violation = world.facts().violation.take();
        violation.map_or(ended, Err)?;
        let log = world.facts().log.clone();
        check(&log, &world)?;
        Ok(log)
    })
}

fn run_started(world: &World) -> Event {
    let mut config = Config {
        max_steps: 2 + world.below(5),
        save_steps: 1 + world.below(4),
        eval_steps: 1 + world.below(4),
        max_ckpt_to_keep: world.below(3) as usize,
        async_generation_ratio: world.below(3) as f64,
        worker_timeout_s: 3.0,
        rpc_timeout: 10,
        ..TINY.clone()
    };
    config.loss.use_kl_loss = world.below(2) == 0;
    config.advantages.adv_estimator =
        if world.below(3) == 0 { AdvEstimator::Gae } else { AdvEstimator::Grpo };
    let validation =
        vec![FileSource::new("validation".into(), Digest::default()); world.below(2) as usize];
    let setup = Box::new(Setup { config, inputs: Inputs { validation, ..Inputs::default() } });
    Event::RunStarted { run: RunId("run".to_owned()), setup, threads: 1 }
}

struct Process {
    queue: Queue,
    link: Arc<Link>,
    leave: CancellationToken,
    task: JoinHandle<()>,
}

struct Cluster {
    world: World,
    broker: Arc<LocalBus>,
    coordinator: (JoinHandle<anyhow::Result<Ending>>, mpsc::Sender<Control>),
    workers: Vec<Process>,
    launched: u32,
}

impl Cluster {
    fn start(world: &World) -> Result<Self, String> {
        let broker = Arc::<LocalBus>::default();
        let mut cluster = Self {
            coordinator: coordinator(world, &broker)?,
            world: world.clone(),
            broker,
            workers: Vec::new(),
            launched: 0,
        };
        let rewards = DOMAINS.map(|domain| Queue::Reward(domain.to_owned()));
        for queue in [Queue::Sampler, Queue::Rollout, Queue::Advantage, Queue::Trainer]
            .into_iter()
            .chain(rewards)
        {
            (0..=world.below(2)).for_each(|_| cluster.add_worker(queue.clone()));
        }
        Ok(cluster)
    }

    fn add_worker(&mut self, queue: Queue) {
        self.launched += 1;
        let (link, leave) = (Link::new(&self.world, &self.broker), CancellationToken::new());
        let worker = Worker::new(WorkerId(self.launched.to_string()), queue.clone(), link.clone());
        let task = tokio::spawn(worker.run(FakeService::new(&self.world), leave.clone()));
        self.workers.push(Process { queue, link, leave, task });
    }

    async fn torment(mut self) -> Result<(), String> {
        let started = Instant::now();
        while started.elapsed() < RUN_LASTS_MAX {
            self.world.dawdle(2000).await;
            self.world.facts().broker_down = false;
            if self.coordinator.0.is_finished() {
                match (&mut self.coordinator.0)
                    .await
                    .unwrap()
                    .map_err(|error| format!("{error:#}"))?
                {
                    Ending::Finished => return Ok(()),
                    Ending::Stopped => self.coordinator = coordinator(&self.world, &self.broker)?,
                }
            }
            if started.elapsed() < TROUBLE_LASTS {
                self.strike().await?;
            } else {
                self.world.facts().trouble = 0.0;
                self.order(Command::Resume);
            }
        }
        Err(format!("the run hangs, with these tasks pending: {:?}", self.world.fold()?.pending()))
    }

    async fn strike(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        let victim = world.below(self.workers.len() as u64) as usize;
        match world.below(40) {
            0..3 => {
                self.coordinator.0.abort();
                world.dawdle(3000).await;
                self.coordinator = coordinator(&world, &self.broker)?;
            }
            3..11 => {
                let process = self.workers.remove(victim);
                if world.below(3) == 0 {
                    process.leave.cancel()
                } else {
                    process.task.abort()
                }
                self.add_worker(process.queue);
            }
            11..13 => {
                *self.workers[victim].link.frozen_until.lock().unwrap() =
                    Instant::now() + Duration::from_millis(world.below(12_000))
            }
            13..15 => world.facts().broker_down = true,
            15 => world.facts().published.clear(),
            16 => drop(world.facts().checkpoints.pop_last()),
            17 => self.order(Command::Pause),
            18 => self.order(Command::Stop),
            19..21 => {
                let keys = [
                    "actor_train.training_args.learning_rate",
                    "actor_infer.generating_args.temperature",
                    "max_steps",
                ];
                let changes = Changes::from([(
                    keys[world.below(3) as usize].to_owned(),
                    json!(1 + world.below(7)),
                )]);
                self.order(Command::Set { source: ChangeSource::Set, changes, inputs: None });
            }
            21..30 => self.order(Command::Resume),
            _ => {}
        }
        Ok(())
    }

    fn order(&self, command: Command) {
        let _ = self
            .coordinator
            .1
            .try_send(Control { command: Some(command), client: oneshot::channel().0 });
    }
}

fn coordinator(
    world: &World,
    broker: &Arc<LocalBus>,
) -> Result<(JoinHandle<anyhow::Result<Ending>>, mpsc::Sender<Control>), String> {
    if world.fold()?.is_stopped() {
        world.log_now(Event::Resumed {});
    }
    let (controls, receiver) = mpsc::channel(16);
    let coordinator = Coordinator::new(
        world.fold()?,
        Disk::new(world),
        Link::new(world, broker),
        mpsc::channel(1).0,
    );
    Ok((tokio::spawn(coordinator.run(receiver)), controls))
}

/// Works the expected weights out from the log's first event and its changes alone.
fn check(log: &[Record], world: &World) -> Result<(), String> {
    let Event::RunStarted { setup, .. } = &log[0].event else { unreachable!() };
    let mut configs = vec![setup.config.clone(); 10];
    let (mut once, mut begun) = (BTreeSet::new(), Step(0));
    for Record { event, .. } in log {
        let effect = match event {
            Event::ConfigChanged { first_step, changes, .. } => {
                if *first_step < begun {
                    return Err(format!("a change reaches back into step {first_step}"));
                }
                configs[first_step.0 as usize..]
                    .iter_mut()
                    .for_each(|config| *config = config.with_changes(changes).unwrap());
                continue;
            }
            Event::PromptsSampled { round, .. } if round.split == Split::Train => {
                begun = round.step.next();
                format!("the prompts of {round}")
            }
            Event::GroupsGenerated { round, shard, .. } => format!("shard {shard} of {round}"),
            Event::StepTrained { step, .. } => format!("the training of step {step}"),
            _ => continue,
        };
        if !once.insert(effect.clone()) {
            return Err(format!("the log holds {effect} twice"));
        }
    }
    configs
        .truncate((0..).zip(&configs).position(|(step, config)| step >= config.max_steps).unwrap());
    let initial = Policy { version: PolicyVersion(0), digest: setup.inputs.model.digest() };
    let state = world.fold()?;
    if state.head() != undisturbed(initial, &configs) {
        return Err("the run ends on other weights than an undisturbed one".to_owned());
    }
    if state.checkpoints().last().map(|kept| kept.policy) != Some(state.head()) {
        return Err("the run ends without a checkpoint".to_owned());
    }
    Ok(())
}
