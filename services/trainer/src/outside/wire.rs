//! What the trainer and a rank say to each other: MessagePack maps, each behind its length.
//! `reroll_engine/serve.py` is the other side.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use reroll_config::{Dtype, Strategy};
use reroll_model::AdamWSettings;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Order<'a> {
    Start(&'a Launch<'a>),
    Score {
        batches: Vec<Vec<Row<'a>>>,
        head: Head,
    },
    Train {
        batches: Vec<Vec<Row<'a>>>,
        head: Head,
        adamw: AdamWSettings,
    },
    /// The answer to [`Report::Outputs`] during training.
    Gradients {
        columns: &'a Columns,
    },
    Digest,
    Export {
        folder: &'a Path,
    },
    Save {
        folder: &'a Path,
    },
    Park,
}

#[derive(Serialize)]
pub struct Launch<'a> {
    pub strategy: Strategy,
    pub settings: serde_json::Value,
    pub model: &'a Path,
    pub trust_remote_code: bool,
    pub dtype: Dtype,
    pub wants_gpus: bool,
    pub threads: usize,
    pub timeout_s: u64,
    pub seed: u64,
    pub lora: Option<Lora<'a>>,
    pub checkpoint: Option<&'a Path>,
}

#[derive(Serialize)]
pub struct Lora<'a> {
    pub rank: usize,
    pub alpha: usize,
    pub pattern: &'a str,
    pub names: &'a [String],
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub ids: &'a [u32],
    /// The indices in `ids` of the sampled tokens.
    pub positions: Vec<usize>,
    pub choices: Option<&'a [u32]>,
}

/// What is made of the logits that predict each sampled id.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Head {
    /// Log-probs and entropies.
    Distribution { width: usize, temperature: f32 },
    /// Ids and their logits.
    Likeliest { width: usize, ids: usize },
}

/// A head's two outputs for all tokens of one micro-batch, row after row.
pub type Columns = [Vec<f32>; 2];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Hello { rank: usize, token: String },
    RankInfo(RankInfo),
    Outputs(Columns),
    Norm(f64),
    Digest(String),
    Done(()),
    Failed { message: String, is_invalid: bool },
}

/// A rank's part in its replica: the set of ranks that work on the same rows.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct RankInfo {
    pub replica: usize,
    /// One rank of each replica reports the outputs.
    pub reports_outputs: bool,
    /// True for the ranks that hold the model's last layer.
    pub needs_gradients: bool,
    /// Whether it lays rows end to end. Otherwise it pads them to the longest.
    pub packs: bool,
}

pub fn send(mut stream: &TcpStream, order: &Order) -> io::Result<()> {
    let bytes = rmp_serde::to_vec_named(order).map_err(io::Error::other)?;
    stream.write_all(&[&(bytes.len() as u64).to_le_bytes(), &bytes[..]].concat())
}

pub fn receive(mut stream: &TcpStream, bytes_max: u64) -> io::Result<Report> {
    let (mut len, mut bytes) = ([0; 8], Vec::new());
    stream.read_exact(&mut len)?;
    stream.take(u64::from_le_bytes(len).min(bytes_max)).read_to_end(&mut bytes)?;
    rmp_serde::from_slice(&bytes).map_err(io::Error::other)
}
