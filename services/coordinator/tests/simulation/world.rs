//! What survives a crash: the log, the files, and the dice.

use async_trait::async_trait;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_coordinator::{State, Store};
use reroll_protocol::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A fault put in on purpose, to show that the checks notice it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    AckBeforeFlush,
    TrainerIgnoresParent,
    CheckpointOmitsMoments,
    RolloutKeepsOldWeights,
    WorkersNeverAnnounce,
}

#[derive(Clone)]
pub struct World(Arc<Mutex<Facts>>);

pub struct Facts {
    pub rng: ChaCha8Rng,
    pub plant: Option<Plant>,
    /// The chance of each kind of mishap. It drops to 0 in the end, so that every run can finish.
    pub trouble: f64,
    pub started: Instant,
    pub log: Vec<Record>,
    pub published: BTreeSet<Policy>,
    pub checkpoints: BTreeMap<Policy, crate::services::Trained>,
    pub broker_down: bool,
    pub violation: Option<String>,
}

impl World {
    pub fn new(seed: u64, plant: Option<Plant>) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(Facts {
            trouble: rng.random_range(0.0..0.15),
            rng,
            plant,
            started: Instant::now(),
            log: Vec::new(),
            published: BTreeSet::new(),
            checkpoints: BTreeMap::new(),
            broker_down: false,
            violation: None,
        })))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap()
    }

    pub fn below(&self, end: u64) -> u64 {
        self.facts().rng.random_range(0..end)
    }

    pub fn mishap(&self) -> bool {
        let facts = &mut *self.facts();
        facts.rng.random_bool(facts.trouble)
    }

    pub fn has(&self, plant: Plant) -> bool {
        self.facts().plant == Some(plant)
    }

    pub async fn dawdle(&self, most_ms: u64) {
        sleep(Duration::from_millis(self.below(most_ms))).await;
    }

    pub fn violate(&self, violation: String) {
        self.facts().violation.get_or_insert(violation);
    }

    pub fn log_now(&self, event: Event) {
        let time_ms = self.now_ms();
        self.facts().log.push(Record { time_ms, event, work: None });
    }

    /// A minute for each second, so that checkpoints also come due by age.
    fn now_ms(&self) -> u64 {
        self.facts().started.elapsed().as_millis() as u64 * 60
    }

    pub fn fold(&self) -> Result<State, String> {
        let log = &self.facts().log;
        let mut state = State::start(&log[0]).unwrap();
        for (seq, record) in log.iter().enumerate().skip(1) {
            state.apply(record).map_err(|error| format!("event {seq} does not fold: {error:#}"))?;
        }
        Ok(state)
    }
}

/// A slow disk: a crash during an append keeps any prefix of its records.
pub struct Disk {
    world: World,
    folder: RunFolder,
    unflushed: Vec<Record>,
}

impl Disk {
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), folder: RunFolder("run".into()), unflushed: Vec::new() }
    }
}

#[async_trait]
impl Store for Disk {
    fn folder(&self) -> &RunFolder {
        &self.folder
    }

    fn now_ms(&self) -> u64 {
        self.world.now_ms()
    }

    async fn append(&mut self, records: &[Record], state: &State) -> anyhow::Result<()> {
        let mut flushing = records.to_vec();
        if self.world.has(Plant::AckBeforeFlush) {
            std::mem::swap(&mut flushing, &mut self.unflushed);
        }
        for record in flushing {
            self.world.dawdle(60).await;
            self.world.facts().log.push(record);
        }
        if records.iter().any(|record| matches!(record.event, Event::StepTrained { .. })) {
            let needed: Vec<_> = state.policies_in_use().collect();
            let facts = &mut *self.world.facts();
            facts.published.retain(|policy| needed.contains(policy));
            facts
                .checkpoints
                .retain(|policy, _| state.checkpoints().iter().any(|kept| kept.policy == *policy));
        }
        Ok(())
    }

    async fn put_blob(&mut self, _: Vec<u8>) -> anyhow::Result<Digest> {
        anyhow::bail!("no simulated assignment is that large")
    }

    async fn close(&mut self) -> anyhow::Result<()> {
        self.world.facts().log.append(&mut self.unflushed);
        Ok(())
    }
}
