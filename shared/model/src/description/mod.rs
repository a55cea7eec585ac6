//! What a model is, from its small files alone: its shape, where its tensors lie, and its tokens.

pub(crate) mod architecture;
pub(crate) mod families;
mod keys;
pub(crate) mod layout;
mod read;
mod rope;
pub(crate) mod vocabulary;

use crate::{Error, Result};
use serde::de::DeserializeOwned;
use std::{fs, path::Path};

pub(crate) const CONFIG_FILE: &str = "config.json";

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read_to_string(path).map_err(Error::read(path))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|e| Error::invalid(path, e))
}
