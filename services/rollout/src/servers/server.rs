//! One server: keeping it running, awake and on the policy that is wanted.

use std::path::PathBuf;
use std::time::Duration;

use reroll_config::Config;
use reroll_engines::{Node, PolicyFolder, Probe, Supervisor};
use reroll_protocol::{Policy, PolicyVersion, RunFolder};
use serde_json::json;
use tokio::task::block_in_place;

use super::dialect::{Call, Dialect, Fault, KEY_VARIABLE, Launch, Loaded};
use super::http::Http;
use super::verify::Answers;

const STARTUP_POLL: Duration = Duration::from_millis(250);

pub enum Origin {
    Attached(String),
    Started { node: Node, python: PathBuf, launch: Box<Launch>, run: RunFolder, log: String },
}

/// The policy that a task samples from.
pub struct WantedPolicy<'a> {
    pub config: &'a Config,
    pub policy: Policy,
    pub folder: PolicyFolder,
    pub initial: PolicyFolder,
    pub probe_ids: Vec<u32>,
    pub probe: Option<Probe>,
    /// [`Loaded::salt`], and the adapter's name.
    pub name: String,
}

impl WantedPolicy<'_> {
    pub fn loaded(&self, is_processed: bool) -> Loaded<'_> {
        let is_adapted = self.config.has_lora() && self.policy.version != PolicyVersion(0);
        Loaded { salt: &self.name, adapter: Some(&*self.name).filter(|_| is_adapted), is_processed }
    }
}

pub struct Server {
    origin: Origin,
    dialect: &'static dyn Dialect,
    /// From [`Dialect::sleep`], if it frees its GPUs for the trainer between rollouts.
    sleep: Option<(Call, bool)>,
    process: Option<Supervisor>,
    /// None until the server is known to be up.
    http: Option<Http>,
    has_ever_started: bool,
    /// None if unknown: at first, or after a call to wake or sleep that did not finish.
    is_awake: Option<bool>,
    /// The API key, if reroll starts the server.
    key: String,
    /// Whether it has the initial weights, which adapters are added to.
    has_initial: bool,
    /// The last verified policy. Its folder is kept, as the server may read it again.
    holds: Option<(Policy, PolicyFolder)>,
    adapter: Option<String>,
    /// False whenever it may have been restarted or reloaded by somebody else.
    is_verified: bool,
    is_processed: bool,
    answers: Answers,
    /// With `weight_transfer: nccl`: the process that broadcasts to this server.
    sender: Option<Box<Server>>,
    /// False until the sender's process group has worked, and whenever it may have broken.
    is_in_group: bool,
}

impl Server {
    pub fn new(origin: Origin, dialect: &'static dyn Dialect, sleep: Option<(Call, bool)>) -> Self {
        Self {
            origin,
            dialect,
            sleep,
            process: None,
            http: None,
            has_ever_started: false,
            is_awake: None,
            key: format!("{:032x}", rand::random::<u128>()),
            has_initial: false,
            holds: None,
            adapter: None,
            is_verified: false,
            is_processed: false,
            answers: Answers::default(),
            sender: None,
            is_in_group: false,
        }
    }

    pub fn with_sender(self, sender: Option<Origin>) -> Self {
        Self {
            sender: sender.map(|origin| Box::new(Self::new(origin, self.dialect, None))),
            ..self
        }
    }

    /// Called after an error. If reroll started the server and it is unhealthy, this stops it, and
    /// the next request starts it again.
    pub async fn restart_if_unhealthy(&mut self) {
        self.is_verified = false;
        if let Some(http) = self.http.as_ref().filter(|_| self.process.is_some())
            && !http.is_healthy().await
        {
            self.stop();
        }
    }

    fn stop(&mut self) {
        self.http = None;
        block_in_place(|| self.process = None);
    }

    /// Starts, wakes and reloads the server as needed. Also returns [`Loaded::is_processed`].
    pub async fn ready(&mut self, wanted: &WantedPolicy<'_>) -> Result<(Http, bool), Fault> {
        let http = self.connect(wanted.config).await?;
        if self.sleep.is_some() && self.is_awake != Some(true) {
            self.is_awake = None;
            http.post_unwatched(&self.dialect.wake()).await?;
            self.is_awake = Some(true);
        }
        let mut holds = self.holds.as_ref().is_some_and(|(held, _)| *held == wanted.policy);
        if holds && !self.is_verified {
            let answer = self.probe(&http, wanted).await;
            holds = answer.is_ok_and(|answer| self.answers.repeats(wanted.policy, &answer));
            self.has_initial &= holds;
        }
        if !holds {
            self.load(&http, wanted).await?;
        }
        self.is_verified = true;
        Ok((http, self.is_processed))
    }

    async fn load(&mut self, http: &Http, wanted: &WantedPolicy<'_>) -> Result<(), Fault> {
        // The previous policy's folder must exist until the server has loaded the new one.
        let _previous = self.holds.take();
        let (adapter, dialect) = (wanted.loaded(false).adapter, self.dialect);
        let needs_initial = adapter.is_some() || wanted.policy.version == PolicyVersion(0);
        let had_initial = std::mem::take(&mut self.has_initial);
        let [load_route, unload_route] = dialect.adapter_routes();
        // The server may not have these adapters, so an error is ignored.
        for name in self.adapter.take().as_deref().into_iter().chain(adapter) {
            let _ = http.post(&(unload_route, json!({"lora_name": name}))).await;
        }
        if let Some(sender) = self.sender.as_mut().filter(|_| !needs_initial) {
            if !std::mem::take(&mut self.is_in_group) {
                sender.stop();
            }
            let folder = wanted.folder.path().to_string_lossy();
            let order = ("/send", json!({"url": http.url, "key": http.key, "folder": folder}));
            load_from(&sender.connect(wanted.config).await?, &order, wanted).await?;
            self.is_in_group = true;
        } else if !(needs_initial && had_initial) {
            let folder = if needs_initial { &wanted.initial } else { &wanted.folder };
            for call in dialect.reload(folder.path()) {
                load_from(http, &call, wanted).await?;
            }
        }
        if let Some(name) = adapter {
            self.adapter = Some(name.to_owned());
            let body =
                json!({"lora_name": name, "lora_path": wanted.folder.path().to_string_lossy()});
            load_from(http, &(load_route, body), wanted).await?;
        }
        let answer = self.probe(http, wanted).await?;
        let tolerance = wanted.config.actor_infer.probe_tolerance as f32;
        self.answers
            .accept(wanted.policy, answer, wanted.probe.as_ref(), tolerance)
            .map_err(Fault::Wrong)?;
        (self.holds, self.has_initial) =
            (Some((wanted.policy, wanted.folder.clone())), needs_initial);
        Ok(())
    }

    async fn probe(&mut self, http: &Http, wanted: &WantedPolicy<'_>) -> Result<Vec<f32>, Fault> {
        let (ids, salt) = (&wanted.probe_ids, format!("probe-{:x}", rand::random::<u64>()));
        let reply = http
            .post(&self.dialect.probe(ids, Loaded { salt: &salt, ..wanted.loaded(false) }))
            .await?;
        let unreadable = || Fault::Down("its reply to the probe lacks log-probs".into());
        let (answer, is_processed) = self.dialect.probed(ids, &reply).ok_or_else(unreadable)?;
        self.is_processed = is_processed;
        Ok(answer)
    }

    /// Starts the server if need be, and waits until it is healthy. If a task is cancelled during
    /// the wait, the next task continues it.
    async fn connect(&mut self, config: &Config) -> Result<Http, Fault> {
        if self.http.is_some() && self.process.as_mut().is_some_and(Supervisor::has_ended) {
            self.stop();
        }
        if let Some(http) = &self.http {
            return Ok(http.clone());
        }
        let patience = Duration::from_secs_f64(config.actor_infer.server_timeout_s);
        let (node, python, launch, run, log) = match &self.origin {
            Origin::Attached(url) => {
                let key = std::env::var(KEY_VARIABLE).ok();
                return Ok(self.http.insert(Http::new(url, key, patience)?).clone());
            }
            Origin::Started { node, python, launch, run, log } => (node, python, launch, run, log),
        };
        let process = match &mut self.process {
            Some(process) => process,
            absent => {
                let start = || {
                    let envs = config.variables(|role| role == "actor_infer");
                    let mut process = Supervisor::reach(node, python, (run, log), &envs)?;
                    let key = (launch.key_variable, self.key.clone());
                    let variables = [&launch.variables[..], &[key]].concat();
                    process
                        .start(&arguments(self.dialect, launch, &process), &variables)
                        .map(|()| process)
                };
                absent
                    .insert(block_in_place(start).map_err(|failure| Fault::Down(failure.message))?)
            }
        };
        let http =
            Http::new(&format!("http://{}", process.address), Some(self.key.clone()), patience)?;
        while !http.is_healthy().await {
            if process.has_ended() {
                let reason = format!("it ended while it started; {}", process.last_words());
                self.stop();
                return Err(if self.has_ever_started {
                    Fault::Down(reason)
                } else {
                    Fault::Refused(reason)
                });
            }
            tokio::time::sleep(STARTUP_POLL).await;
        }
        (self.has_ever_started, self.is_awake, self.has_initial) = (true, Some(true), true);
        (self.holds, self.adapter, self.is_in_group) = (None, None, false);
        Ok(self.http.insert(http).clone())
    }

    /// Puts the server to sleep once no task uses it. If that fails and reroll started the server,
    /// it is stopped.
    pub async fn release(&mut self) {
        self.is_verified = false;
        let Some((sleep, keeps_weights)) = self.sleep.clone() else { return };
        let Some(http) = self.http.clone() else { return self.stop() };
        if self.is_awake.replace(false) == Some(false) {
            return;
        }
        if !keeps_weights {
            (self.holds, self.has_initial) = (None, false);
        }
        if http.post(&sleep).await.is_err() {
            self.is_awake = None;
            self.stop();
        }
    }
}

async fn load_from(http: &Http, call: &Call, wanted: &WantedPolicy<'_>) -> Result<(), Fault> {
    http.post_unwatched(call).await.map(drop).map_err(|mut error| {
        let (version, reason) = (wanted.policy.version, error.reason());
        *reason = format!("it cannot load policy {version}: {reason}");
        error
    })
}

fn arguments(dialect: &dyn Dialect, launch: &Launch, process: &Supervisor) -> Vec<String> {
    let mut flags = launch.flags.clone();
    flags.insert("host".into(), process.address.ip().to_string().into());
    flags.insert("port".into(), process.address.port().into());
    let words = flags.iter().flat_map(|(name, value)| dialect.flag(name, value));
    launch.program.iter().cloned().chain(words).collect()
}
