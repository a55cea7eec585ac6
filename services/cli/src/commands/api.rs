//! `api`: a model behind OpenAI's API.

use super::{export::served, serve::interrupted, view::reachable};
use crate::args::Model;
use crate::terminal::print;
use anyhow::{Context, Result, bail};
use reroll_launch::preflight::LocalFiles;
use reroll_launch::served::{Served, why_ended};
use reroll_openai::{Desk, Reception};
use reroll_protocol::{Digest, Failure};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

const KEY_VARIABLE: &str = "REROLL_API_KEY";

struct OneModel {
    name: String,
    /// Digests are compared, so that the time of a comparison tells nothing about the key.
    key: Option<Digest>,
    desk: Desk,
}

impl Reception for OneModel {
    fn admit(&self, place: &str, key: &str) -> Option<Desk> {
        let is_known = self.key.is_none_or(|own| own == Digest::of(key.as_bytes()));
        (place.is_empty() && is_known).then(|| self.desk.clone())
    }

    fn model(&self) -> String {
        self.name.clone()
    }
}

pub fn api(model: &Model, address: SocketAddr, files: &LocalFiles) -> Result<()> {
    let key = std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty());
    if key.is_none() && !address.ip().is_loopback() {
        bail!(Failure::invalid(format!(
            "other machines can reach {address}: set {KEY_VARIABLE} to a key for them"
        )));
    }
    // A port that is taken should not cost the time to load the model.
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    let (Served { orders, engine }, _export) = served(model, files)?;
    let reception = OneModel {
        name: model.name.clone(),
        key: key.map(|key| Digest::of(key.as_bytes())),
        desk: Arc::new(move |order| drop(orders.send(order))),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let (interrupted, listener) =
            (interrupted()?, tokio::net::TcpListener::from_std(listener)?);
        print(&format!("http://{}/v1", reachable(listener.local_addr()?)))?;
        tokio::select! {
            failed = reroll_openai::serve(listener, Arc::new(reception)) => Ok(failed?),
            why = tokio::task::spawn_blocking(|| why_ended(engine)) => Err(why?),
            _ = interrupted => Ok(()),
        }
    });
    runtime.shutdown_background();
    ended
}
