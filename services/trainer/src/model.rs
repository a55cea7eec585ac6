//! A model that the trainer holds, in whichever engine.

use crate::built_in::{BuiltIn, Purpose, activate};
use crate::engine::Engine;
use crate::outside::Ranks;
use reroll_config::{Config, ModelRole};
use reroll_model::Role;
use reroll_protocol::Failure;

pub enum Model {
    BuiltIn(Role),
    Outside(Box<Ranks>),
}

impl Model {
    /// Readies the model for passes. `name` is its role in the config.
    pub fn engine<'a>(
        &'a mut self,
        config: &'a Config,
        name: ModelRole,
        purpose: Purpose,
    ) -> Result<Box<dyn Engine + 'a>, Failure> {
        Ok(match self {
            Self::BuiltIn(role) => Box::new(BuiltIn {
                config,
                model: activate(role, config, name, purpose)?,
                routes: Vec::new(),
            }),
            Self::Outside(ranks) => Box::new(ranks.engine(config)),
        })
    }

    /// Whether it has lost ranks, and with them its state.
    pub fn is_lost(&mut self) -> bool {
        match self {
            Self::BuiltIn(_) => false,
            Self::Outside(ranks) => ranks.is_lost(),
        }
    }

    /// Frees an outside engine's GPUs until it is next used.
    pub fn park(&mut self) {
        if let Self::Outside(ranks) = self {
            ranks.park();
        }
    }
}
