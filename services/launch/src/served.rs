//! A model that answers orders outside a run, for `api` and `chat`.

use crate::engine::{self, Engine};
use crate::{graders::Graders, models, outside::Engines};
use anyhow::Result;
use reroll_config::{Dtype, load_served};
use reroll_openai::Order;
use reroll_protocol::{Failure, Inputs, Setup};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

pub struct Served {
    pub orders: Sender<Order>,
    /// It ends when `orders` is dropped, or the engine fails.
    pub engine: JoinHandle<Result<(), Failure>>,
}

impl Served {
    /// Returns once the model is loaded.
    pub fn start(model: &str, settings: &[String]) -> Result<Self> {
        Engine::prepare()?;
        let standalone = Graders::new(setup(model, settings)?)?;
        let ((orders, inbox), (ready, readiness)) = (mpsc::channel(), mpsc::channel());
        let serve = move || {
            engine::serve_orders(&standalone.job(), inbox, move || ready.send(()).unwrap_or(()))
        };
        let served = Self { orders, engine: thread::Builder::new().spawn(serve)? };
        match readiness.recv() {
            Ok(()) => Ok(served),
            Err(_) => Err(why_ended(served.engine)),
        }
    }
}

/// Waits for an engine that should not have ended.
pub fn why_ended(engine: JoinHandle<Result<(), Failure>>) -> anyhow::Error {
    engine
        .join()
        .ok()
        .and_then(Result::err)
        .unwrap_or_else(|| Failure::fatal("the engine has ended"))
        .into()
}

/// As with transformers, a model computes in the type that it is stored in, and has its whole
/// context, as far as that fits in the budget of tokens.
fn setup(name: &str, settings: &[String]) -> Result<Setup> {
    let mut engines = Engines::default();
    let stated = load_served(name, (Dtype::Fp32, 2), settings)?.config;
    let model = models::find_policy(&stated, &mut engines)?;
    let dtype =
        if reroll_text::is_stored_in_bf16(&model.folder)? { Dtype::Bf16 } else { Dtype::Fp32 };
    let own = reroll_text::context_length(&model.folder)?.map_or(usize::MAX, |it| it as usize);
    let config = load_served(name, (dtype, own.min(stated.rollout_token_budget)), settings)?.config;
    if config.sequence_length() > own {
        return Err(Failure::invalid(format!(
            "sequence_length is past the model's context of {own} tokens"
        ))
        .into());
    }
    let templates = reroll_sampler::template_files(&config)?;
    Ok(Setup { config, inputs: Inputs { model, engines, templates, ..Inputs::default() } })
}
