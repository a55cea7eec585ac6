//! What the trainer and the rollout service have in common when they drive outside engines: which
//! one a role gets, its Python, its processes on each node, and how weights and GPUs change hands.

mod choice;
mod fit;
mod handover;
mod nodes;
mod package;
mod probe;
mod process;
mod scratch;
mod turns;

pub use choice::{Choice, Machine, choose, devices_of};
pub use fit::overrides_that_fit;
pub use handover::{FolderStore, PolicyFolder, link_files};
pub use nodes::{Node, Nodes};
pub use package::Package;
pub use probe::Probe;
pub use process::Supervisor;
pub use scratch::Scratch;
pub use turns::{EngineLock, shares_devices};

use std::{io, path::Path};

use reroll_protocol::Failure;

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::fatal(format!("cannot write {}: {error}", path.display()))
}
