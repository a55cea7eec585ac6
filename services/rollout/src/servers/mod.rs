//! Generation on servers of vLLM, SGLang or transformers, over HTTP: token ids in, token ids out.

mod dialect;
mod fleet;
mod http;
mod server;
mod sglang;
mod transformers;
mod verify;
mod vllm;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use futures::future::try_join_all;
use reroll_config::{ModelRole, Strategy};
use reroll_engines::{Nodes, Package, PolicyFolder, Probe, devices_of, shares_devices};
use reroll_model::Site;
use reroll_protocol::{
    Assignment, Digest, Failure, Finish, Job, Policy, PolicyVersion, Response, Split, encode,
};
use tokio::runtime::{Builder, Runtime};

use self::dialect::{GroupRequest, Launch, Sample, Start};
use self::fleet::{Fleet, POLL, Replica};
use self::server::{Origin, Server, WantedPolicy};
use crate::request::Request;
use reroll_text::Tokenizer;

/// Drives the connections, and puts idle servers to sleep.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build());

/// The servers of the run that was last served, with a digest of their settings. The rollout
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
        let model = &assignment.inputs().model.folder;
        let launch = dialect.launch(&Start { config, model, sleeps, threads: assignment.threads });
        let capacity = config.max_running_requests;
        let places = (&infer.server_urls, devices, &config.node_commands, infer.server_timeout_s);
        let sending = config.broadcasting_gpu().filter(|_| config.broadcasts_weights());
        let key = (
            &assignment.run,
            strategy,
            &launch.flags,
            &launch.variables,
            places,
            capacity,
            sending,
        );
        let key = Digest::of(&encode(&key));

        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, fleet)) = held.as_ref().filter(|(known, _)| *known == key) {
            return Ok(fleet.clone());
        }
        // The earlier servers give up their GPUs first.
        *held = None;
        let replica = |(index, (name, origin))| {
            let sender = sending.map(|gpu| weight_sender(assignment, strategy, (gpu, index)));
            let server = Server::new(origin, dialect, sleeps.then(|| dialect.sleep(config)));
            let server = server.with_sender(sender.transpose()?);
            Ok(Replica::new(format!("{strategy} server {name}"), server, capacity))
        };
        let origins = origins(assignment, strategy, &launch)?.into_iter().enumerate();
        let replicas = origins.map(replica).collect::<Result<_, Failure>>()?;
        Ok(held.insert((key, Arc::new(Fleet::new(dialect, replicas, capacity)))).1.clone())
    }

    /// Each prompt's responses.
    pub(crate) fn run(
        &self,
        job: &Job<'_>,
        strategy: Strategy,
        (policy, folder): (Policy, PolicyFolder),
        tokenizer: &Tokenizer,
        prompts: &[Request],
    ) -> Result<Vec<Vec<Response>>, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let wanted = WantedPolicy {
            config,
            policy,
            probe: (policy.version != PolicyVersion(0))
                .then(|| Probe::read(&folder))
                .transpose()?,
            probe_ids: Probe::ids(config.sequence_length(), |text| tokenizer.encode_prompt(text))?,
            folder,
            initial: PolicyFolder::at(assignment.inputs().model.folder.clone()),
            name: format!("policy-{}-{}", policy.version, policy.digest.short()),
        };
        if let Some(why) = config.why_log_probs_unfit(strategy) {
            return Err(Failure::invalid(why));
        }
        let requests = Vec::from_iter(prompts.iter().map(|prompt| {
            let [a, b, c, d, ..] = prompt.seed_of(0).0;
            GroupRequest {
                ids: &prompt.ids,
                settings: &prompt.settings,
                max_new_tokens: prompt.max_new_tokens,
                end_ids: tokenizer.eos_ids(),
                seed: u32::from_le_bytes([a, b, c, d]),
                log_prob_temperature: config.log_prob_temperature(),
                is_trained_on: assignment.task.round().split == Split::Train
                    && config.why_sampler_log_probs_train().is_some(),
            }
        }));

        let fleet = self.fleet(assignment, strategy)?;
        let sampled = async {
            let _lease = fleet.enter(job, policy).await?;
            try_join_all(requests.iter().map(|request| fleet.sample(request, &wanted))).await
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
        let group = |(samples, request): (Vec<_>, _)| {
            samples.into_iter().map(|it| response(request, it, tokenizer)).collect()
        };
        groups.into_iter().zip(prompts).map(group).collect()
    }
}

/// The servers at `server_urls`, or else one to start for each replica, with names for messages.
fn origins(
    assignment: &Assignment,
    strategy: Strategy,
    launch: &Launch,
) -> Result<Vec<(String, Origin)>, Failure> {
    let config = assignment.config();
    let urls = &config.actor_infer.server_urls;
    if !urls.is_empty() {
        return Ok(urls.iter().map(|url| (url.clone(), Origin::Attached(url.clone()))).collect());
    }
    let devices = devices_of(config, ModelRole::ActorInfer, &assignment.inputs().engines);
    let each = config.strategy(ModelRole::ActorInfer).devices_per_replica();
    let shares = if devices.is_empty() { vec![devices] } else { devices.chunks(each).collect() };
    let started = |(index, share): (usize, &[u32])| {
        let origin = Origin::Started {
            node: Nodes(config).holding(share)?.remove(0),
            python: Package::of(strategy).python()?,
            launch: Box::new(launch.clone()),
            run: assignment.folder.clone(),
            log: format!("actor_infer-{index}"),
        };
        Ok((index.to_string(), origin))
    };
    shares.into_iter().enumerate().map(started).collect()
}

/// The process on `gpu` that broadcasts weights to the server with this `index`.
fn weight_sender(
    assignment: &Assignment,
    strategy: Strategy,
    (gpu, index): (u32, usize),
) -> Result<Origin, Failure> {
    let config = assignment.config();
    let ranks = config.strategy(ModelRole::ActorInfer).devices_per_replica();
    let flags = [("engine", strategy.to_string()), ("ranks", ranks.to_string())];
    let launch = Launch {
        program: ["-c", include_str!("weight_sender.py")].map(String::from).into(),
        flags: flags.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect(),
        variables: Vec::new(),
        key_variable: dialect::KEY_VARIABLE,
    };
    Ok(Origin::Started {
        node: Nodes(config).holding(&[gpu])?.remove(0),
        python: Package::of(strategy).python()?,
        launch: Box::new(launch),
        run: assignment.folder.clone(),
        log: format!("weight_sender-{index}"),
    })
}

/// The text is made from the ids, never the ids from a server's text.
fn response(
    request: &Request,
    Sample { ids, log_probs, is_cut_off }: Sample,
    tokenizer: &Tokenizer,
) -> Result<Response, Failure> {
    let finish = match request.finish(&ids, tokenizer)? {
        Some(Finish::Length) | None if is_cut_off => Finish::Length,
        Some(Finish::EndToken) => Finish::EndToken,
        _ => Finish::StopString,
    };
    Ok(Response {
        text: tokenizer.decode_response(&ids)?,
        ids,
        log_probs,
        finish,
        routes: Vec::new(),
    })
}
