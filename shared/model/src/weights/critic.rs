//! The model folder that a critic starts from.

use std::path::Path;
use std::sync::Arc;

use crate::description::CONFIG_FILE;
use crate::description::layout::{Layout, VALUE_HEAD};
use crate::description::vocabulary::check_tokenizer;
use crate::weights::files::TensorFiles;
use crate::{Architecture, Error, Result, Weights};

/// The value heads of transformers' classifiers and of TRL's wrapper.
const HEAD_NAMES: [&str; 2] = [VALUE_HEAD, "v_head.summary"];
/// What TRL's wrapper puts before the backbone's names, when it is saved whole.
const WRAPPER_PREFIX: &str = "pretrained_model.";
/// Where some tools save the head, apart from the weights.
const SEPARATE_HEAD_FILES: [&str; 2] = ["value_head.safetensors", "value_head.bin"];

impl Weights {
    /// Reads a Hugging Face model folder as a critic. A missing value head gets fixed random
    /// weights, and a missing bias starts at zero.
    pub fn read_critic(folder: &Path) -> Result<Self> {
        let architecture = Architecture::read_critic(folder)?;
        let (files, layout) = (TensorFiles::open_model(folder)?, Layout::new(&architecture));
        let head = stored_head(folder, &files)?;
        let present = |name: String| files.shape(&name).is_some().then_some(name);
        let mut values =
            files.read_renamed(&layout, |name| match name.strip_prefix(VALUE_HEAD) {
                Some(part) => present(format!("{}{part}", head?)),
                None => {
                    present(format!("{WRAPPER_PREFIX}{name}")).or_else(|| Some(name.to_owned()))
                }
            })?;
        if head.is_none() {
            randomize(&mut values[layout.head.weight.clone()]);
        }
        Ok(Self::new(architecture, Arc::new(layout), values))
    }
}

/// Uniform, with the spread that transformers gives a new head. A head of zeros would pass no
/// gradient to the layers below it.
fn randomize(weights: &mut [f32]) {
    const STANDARD_DEVIATION: f32 = 0.02;
    let mut stream = blake3::Hasher::new().update(VALUE_HEAD.as_bytes()).finalize_xof();
    for weight in weights {
        let mut bytes = [0; 2];
        stream.fill(&mut bytes);
        *weight = f32::from(i16::from_le_bytes(bytes)) / 32768.0 * 3f32.sqrt() * STANDARD_DEVIATION;
    }
}

/// Refuses the model in `critic` unless it can value whatever the one in `policy` generates. It
/// reads no weights.
pub fn check_critic(critic: &Path, policy: &Path) -> Result<()> {
    let size = Architecture::read_critic(critic)?.vocab_size;
    stored_head(critic, &TensorFiles::open_model(critic)?)?;
    if critic == policy {
        return Ok(());
    }
    check_tokenizer("critic", critic, policy)?;
    let needed = Architecture::read(policy)?.vocab_size;
    if size < needed {
        let problem = format!("the critic's vocab_size is {size}, below the policy's {needed}");
        return Err(Error::invalid(&critic.join(CONFIG_FILE), problem));
    }
    Ok(())
}

/// Refuses a model that cannot give a chat one number. It reads no weights.
pub fn check_reward_model(folder: &Path) -> Result<()> {
    Architecture::read_critic(folder)?;
    let lacking = || {
        Error::invalid(
            folder,
            "a reward model is a …ForSequenceClassification, and this one has no `score` head",
        )
    };
    stored_head(folder, &TensorFiles::open_model(folder)?)?.map(drop).ok_or_else(lacking)
}

/// The name of the value head among the weights, if they have one.
fn stored_head(folder: &Path, files: &TensorFiles) -> Result<Option<&'static str>> {
    let shape = |head| Some((head, files.shape(&format!("{head}.weight"))?));
    let mut separate = SEPARATE_HEAD_FILES.iter().map(|name| folder.join(name));
    match HEAD_NAMES.into_iter().find_map(shape) {
        Some((head, [1, _])) => Ok(Some(head)),
        Some((head, shape)) => Err(Error::invalid(
            folder,
            format!(
                "the head of a critic or a reward model has one output, but {head}.weight has shape {shape:?}"
            ),
        )),
        None => separate.find(|path| path.exists()).map_or(Ok(None), |path| {
            Err(Error::Unsupported { path, feature: "a value head in a file of its own".into() })
        }),
    }
}
