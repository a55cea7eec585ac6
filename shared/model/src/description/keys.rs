//! The keys of a `config.json`, read with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::architecture::{Activation, Heads};

/// Far above any real model, and low enough that no product of sizes overflows.
pub(super) const WIDTH_MAX: usize = 1 << 22;
pub(super) const COUNT_MAX: usize = 1 << 11;

pub(super) enum Fault {
    Invalid(String),
    /// Names something that transformers can compute, and the built-in engine cannot.
    Unsupported(String),
}

pub(super) type Described<T> = Result<T, Fault>;

#[derive(Clone, Default)]
pub(super) struct Keys(pub Map<String, Value>);

impl Keys {
    /// Adds the entries of the object `defaults` that are absent. A key that is null stays so.
    pub fn or(mut self, defaults: Value) -> Self {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// Null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Described<Option<T>> {
        let value = self.0.get(key).cloned().unwrap_or_default();
        serde_json::from_value(value).map_err(|error| Fault::Invalid(format!("{key}: {error}")))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn flag(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }

    /// The keys of the object under `key`, if there is one.
    pub fn within(&self, key: &str) -> Described<Self> {
        Ok(Self(self.get(key)?.unwrap_or_default()))
    }

    pub fn size(&self, key: &str, max: usize) -> Described<usize> {
        match self.get(key)? {
            Some(size) if (1..=max).contains(&size) => Ok(size),
            Some(size) => Err(format!("{key} is {size}, but must be between 1 and {max}")),
            None => Err(format!("{key} is missing")),
        }
        .map_err(Fault::Invalid)
    }

    pub fn positive(&self, key: &str) -> Described<f64> {
        let value = self.get::<f64>(key)?.filter(|value| *value > 0.0);
        value.ok_or_else(|| Fault::Invalid(format!("{key} must be a positive number")))
    }

    pub fn positive_if_set(&self, key: &str) -> Described<Option<f64>> {
        self.has(key).then(|| self.positive(key)).transpose()
    }

    pub fn for_each_layer<T: DeserializeOwned>(
        &self,
        key: &str,
        layers: usize,
    ) -> Described<Option<Vec<T>>> {
        match self.get::<Vec<T>>(key)? {
            Some(list) if list.len() < layers => {
                Err(Fault::Invalid(format!("{key} has {} entries for {layers} layers", list.len())))
            }
            list => Ok(list),
        }
    }

    pub fn activation(&self, key: &str) -> Described<Activation> {
        match self.get::<String>(key)?.as_deref() {
            None | Some("silu" | "swish") => Ok(Activation::Silu),
            Some("gelu") => Ok(Activation::Gelu),
            Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Activation::GeluTanh),
            Some(other) => Err(Fault::Unsupported(format!("{key} {other}"))),
        }
    }

    pub fn heads(&self) -> Described<Heads> {
        let query = self.size("num_attention_heads", COUNT_MAX)?;
        let key_value = self.get("num_key_value_heads")?.unwrap_or(query);
        if !query.is_multiple_of(key_value) {
            return Err(Fault::Invalid(format!(
                "num_key_value_heads {key_value} does not divide num_attention_heads {query}"
            )));
        }
        let usual = self.size("hidden_size", WIDTH_MAX)? / query;
        let size = self.get("head_dim")?.unwrap_or(usual);
        if !(2..=COUNT_MAX).contains(&size) || !size.is_multiple_of(2) {
            return Err(Fault::Invalid(format!(
                "head_dim is {size}, but must be even and between 2 and {COUNT_MAX}"
            )));
        }
        Ok(Heads { query, key_value, size })
    }
}
