//! The server that agents call. Each running episode has an address and a key of its own there.

use reroll_openai::{Desk, Reception};
use reroll_protocol::{Digest, EpisodeId, Failure};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::{net::TcpListener, runtime::Runtime};

pub struct Gate {
    address: SocketAddr,
    desks: Arc<Desks>,
    _runtime: Runtime,
}

/// By the digest of a place and its key, so that no comparison's time tells anything about a key.
#[derive(Default)]
struct Desks(Mutex<HashMap<Digest, Desk>>);

/// Where a program finds the policy.
pub struct Address {
    pub base_url: String,
    pub api_key: String,
}

/// Its key is refused from the moment that it is dropped.
pub struct Pass<'a> {
    pub address: Address,
    desks: &'a Desks,
    entry: Digest,
}

impl Gate {
    pub fn open() -> Result<Self, Failure> {
        let open = || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?;
            let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
            let (address, desks) = (listener.local_addr()?, Arc::<Desks>::default());
            runtime.spawn(reroll_openai::serve(listener, desks.clone()));
            Ok::<_, std::io::Error>(Self { address, desks, _runtime: runtime })
        };
        open().map_err(|error| Failure::transient(format!("cannot listen for agents: {error}")))
    }

    pub fn admit(&self, EpisodeId { group, member }: EpisodeId, desk: Desk) -> Pass<'_> {
        let (place, api_key) =
            (format!("/episodes/{group}-{member}"), format!("{:032x}", rand::random::<u128>()));
        let entry = entry(&place, &api_key);
        self.desks.lock().insert(entry, desk);
        let base_url = format!("http://{}{place}/v1", self.address);
        Pass { address: Address { base_url, api_key }, desks: &self.desks, entry }
    }

    /// For a program that is in no episode yet. A client that it makes now is refused here, and
    /// does not go to OpenAI with the user's own key.
    pub fn closed_address(&self) -> Address {
        Address { base_url: format!("http://{}/v1", self.address), api_key: "none".to_owned() }
    }
}

fn entry(place: &str, key: &str) -> Digest {
    Digest::of(format!("{place} {key}").as_bytes())
}

impl Desks {
    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, Desk>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reception for Desks {
    fn admit(&self, place: &str, key: &str) -> Option<Desk> {
        self.lock().get(&entry(place, key)).cloned()
    }

    fn model(&self) -> String {
        "policy".to_owned()
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.desks.lock().remove(&self.entry);
    }
}

impl Address {
    /// The variables that OpenAI's clients read. LangChain and LiteLLM prefer `OPENAI_API_BASE`.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        let Self { base_url, api_key } = self;
        [("OPENAI_BASE_URL", base_url), ("OPENAI_API_BASE", base_url), ("OPENAI_API_KEY", api_key)]
    }
}
