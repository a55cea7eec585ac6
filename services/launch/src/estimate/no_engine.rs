//! Stands in for `engine.rs` in a build without libtorch.

use super::Hosted;
use reroll_config::Config;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub enum Models {}

impl Models {
    pub fn read(
        _policy: &Path,
        _reference: Option<&Path>,
        _judges: BTreeMap<PathBuf, String>,
        _teachers: Vec<PathBuf>,
    ) -> Result<Self, String> {
        Err("this reroll was built without its engine".to_owned())
    }

    pub fn checkpoint_bytes(&self, _config: &Config) -> f64 {
        match *self {}
    }

    pub fn device_misfit(&self, _config: &Config, _hosted: Hosted) -> Option<String> {
        match *self {}
    }

    pub fn recording_bytes(&self, _config: &Config, _hosted: Hosted) -> f64 {
        match *self {}
    }

    pub fn peak_bytes(&self, _config: &Config, _hosted: Hosted) -> f64 {
        match *self {}
    }
}
