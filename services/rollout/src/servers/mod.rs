//! Generation on vLLM's or SGLang's own servers, over HTTP: token ids in, token ids out.

mod dialect;
mod fleet;
mod http;
mod server;
mod sglang;
mod verify;
mod vllm;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use futures::future::try_join_all;
use reroll_config::{ModelRole, Strategy};
use reroll_engines::{FolderStore, Nodes, Package, PolicyFolder, Probe, shares_devices};
use reroll_model::Site;
use reroll_protocol::{
    Assignment, Digest, Failure, Finish, Job, Policy, PolicyVersion, Response, Split, encode,
};
use tokio::runtime::{Builder, Runtime};

use self::dialect::{Ask, Sample, Start};
use self::fleet::{Fleet, POLL, Replica};
use self::server::{Origin, Server, Wanted};
use crate::generate::Generation;

/// Drives the connections, and puts idle servers to sleep.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build());

/// The servers of the run that was last served, by the digest of all that decides them. The rollout
/// workers of a process share one.
#[derive(Clone, Default)]
pub struct Servers(Arc<Mutex<Option<Known>>>);

type Known = (Digest, Arc<Fleet>);

impl Servers {
    fn fleet(&self, assignment: &Assignment, strategy: Strategy) -> Result<Arc<Fleet>, Failure> {
        let (config, dialect) = (assignment.config(), dialect::of(strategy));
        let (infer, devices) = (&config.actor_infer, config.placement(ModelRole::ActorInfer).gpus);
        // vLLM's CPU build cannot sleep, and has no need to.
        let can_sleep = !infer.server_urls.is_empty() || Site::gpus().is_ok();
        let sleeps = shares_devices(assignment.setup()) && can_sleep;
        let launch =
            || dialect.launch(&Start { config, model: &assignment.inputs().model.folder, sleeps });
        let places = (&infer.server_urls, devices, &config.node_commands, infer.server_timeout_s);
        let key = (
            &assignment.run,
            strategy,
            launch().flags,
            launch().variables,
            places,
            config.max_running_requests,
        );
        let key = Digest::of(&encode(&key));

        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, fleet)) = held.as_ref().filter(|(known, _)| *known == key) {
            return Ok(fleet.clone());
        }
        *held = None;
        let mut origins = Vec::from_iter(
            infer.server_urls.iter().map(|url| (url.clone(), Origin::Attached(url.clone()))),
        );
        if origins.is_empty() {
            let each = config.strategy(ModelRole::ActorInfer).devices_per_replica();
            let shares =
                if devices.is_empty() { vec![devices] } else { devices.chunks(each).collect() };
            for (index, share) in shares.into_iter().enumerate() {
                let (node, python) =
                    (Nodes(config).holding(share)?.remove(0), Package::of(strategy).python()?);
                let (run, log) = (assignment.folder.clone(), format!("actor_infer-{index}"));
                origins.push((
                    index.to_string(),
                    Origin::Started { node, python, launch: Box::new(launch()), run, log },
                ));
            }
        }
        let room = config.max_running_requests;
        let replica = |(name, origin)| {
            Replica::new(
                format!("{strategy} server {name}"),
                Server::new(origin, dialect, sleeps),
                room,
            )
        };
        let fleet = Fleet::new(
            dialect,
            origins.into_iter().map(replica).collect(),
            room,
            dialect.sleep(config),
        );
        Ok(held.insert((key, Arc::new(fleet))).1.clone())
    }

    /// Each prompt's responses.
    pub(crate) fn run(
        &self,
        job: &Job<'_>,
        (strategy, store): (Strategy, &FolderStore),
        policy: Policy,
        generation: &Generation<'_>,
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let folder = store.fetch(assignment, policy)?;
        let wanted = Wanted {
            config,
            policy,
            probe: (policy.version != PolicyVersion(0))
                .then(|| Probe::read(&folder))
                .transpose()?,
            probe_ids: Probe::ids(config.sequence_length(), |text| {
                generation.tokenizer.encode_prompt(text)
            })?,
            folder,
            initial: PolicyFolder::at(assignment.inputs().model.folder.clone()),
            name: format!("policy-{}-{}", policy.version, policy.digest.short()),
        };
        let asks = Vec::from_iter(generation.prompts.iter().map(|prompt| {
            let [a, b, c, d, ..] = generation.seed_of(prompt, 0).0;
            Ask {
                ids: prompt.ids,
                settings: generation.sampler.settings,
                max_new_tokens: prompt.max_new_tokens,
                end_ids: generation.tokenizer.eos_ids(),
                seed: u32::from_le_bytes([a, b, c, d]),
                log_prob_temperature: config.log_prob_temperature(),
                is_trained_on: generation.round.split == Split::Train,
            }
        }));

        let fleet = self.fleet(assignment, strategy)?;
        let sampled = async {
            let _pass = fleet.enter(job, policy).await?;
            try_join_all(asks.iter().map(|ask| fleet.sample(ask, &wanted))).await
        };
        let cancelled = async {
            loop {
                job.check_cancelled()?;
                tokio::time::sleep(POLL).await;
            }
        };
        let runtime = RUNTIME
            .as_ref()
            .map_err(|error| Failure::fatal(format!("cannot start threads: {error}")))?;
        let groups = runtime.block_on(async {
            tokio::select! {
                groups = sampled => groups,
                failure = cancelled => failure,
            }
        })?;
        let group =
            |samples: Vec<_>| samples.into_iter().map(|it| response(generation, it)).collect();
        groups.into_iter().map(group).collect()
    }
}

/// The text is made from the ids, never the ids from a server's text.
fn response(
    generation: &Generation<'_>,
    Sample { ids, log_probs, is_cut_off }: Sample,
) -> Result<Response, Failure> {
    let tokenizer = generation.tokenizer;
    let finish = match ids.last().is_some_and(|id| tokenizer.eos_ids().contains(id)) {
        true => Finish::EndToken,
        false if is_cut_off && !generation.has_stop_string(&ids)? => Finish::Length,
        false => Finish::StopString,
    };
    Ok(Response { text: tokenizer.decode_response(&ids)?, ids, log_probs, finish })
}
