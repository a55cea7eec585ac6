//! The keys that say where metrics go.

use super::{choice, settings};

choice! {
    /// Where metrics go, besides the run's log.
    #[derive(Default)]
    pub enum Tracker {
        /// A TensorBoard event file.
        #[default]
        Tensorboard,
        /// One line of JSON a step, on stdout.
        Stdout,
        /// Accepted with a notice: nothing is sent.
        Wandb,
        /// Accepted with a notice: nothing is sent.
        Swanlab,
        /// Accepted with a notice: nothing is sent.
        Trackio,
    }
}

settings! {
    /// The tracker's settings.
    pub struct TrackerKwargs {
        /// For `tensorboard`: the event file goes into `EXP_NAME/RUN_ID` in this folder. Unset:
        /// into `tensorboard` in the run's folder.
        #[schemars(length(min = 1))]
        pub log_dir: Option<String>,
    }
}
