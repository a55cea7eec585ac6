//! The only writer of the log: decides what happens next.
//!
//! [`State`] is a pure state machine over the events, and [`Coordinator`] the shell that logs
//! results and hands out what is pending. The other modules work on a run through its log.

mod clock;
mod collapse;
mod command;
mod compare;
mod control;
mod copy;
mod curves;
mod dispatch;
mod eval;
mod folders;
mod fork;
mod graders;
mod history;
mod housekeeping;
mod imports;
mod instructions;
mod launch;
mod mirror;
mod opened;
mod origin;
mod overlay;
mod prune;
mod relaunch;
mod relocation;
mod replay;
mod rollouts;
mod roster;
mod runs;
mod shell;
mod state;
mod store;
mod tracking;
mod waiting;

pub use command::{Answer, Command, Preflight, change_settings};
pub use compare::{Comparison, Validated};
pub use control::{Control, ask_coordinator, listen, send_command};
pub use curves::Curves;
pub use eval::{Eval, EvalReport, Evaluated, Scores};
pub use fork::Parent;
pub use graders::{edited_graders, pin_graders, store_graders};
pub use history::{History, Status, Validation};
pub use launch::{check_launch, launch};
pub use opened::Opened;
pub use prune::{Pruned, prune};
pub use replay::{Replay, ReplayReport};
pub use rollouts::{Rollout, for_each_rollout};
pub use runs::{Listed, find_runs, list_runs};
pub use shell::{Coordinator, Ending, UPDATES_UNSHOWN_MAX, Update, is_coordinated};
pub use state::{Folded, Pending, State, Validating, load_state, read_log};
pub use store::{DiskStore, Store};
pub use tracking::check_tracking_folders;
pub use waiting::Waiting;
