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
        /// Weights & Biases, through its Python client.
        Wandb,
        /// Accepted with a notice: nothing is sent.
        Swanlab,
        /// Accepted with a notice: nothing is sent.
        Trackio,
        /// Accepted with a notice: nothing is sent.
        MlTracker,
    }
}

settings! {
    /// The tracker's settings.
    pub struct TrackerKwargs {
        /// For `tensorboard`: the event file goes into `EXP_NAME/RUN_ID` in this folder. Unset:
        /// into `tensorboard` in the run's folder. For `wandb`: the client's files go into `wandb`
        /// in this folder, or else in the run's.
        #[schemars(length(min = 1))]
        pub log_dir: Option<String>,
        /// For `wandb`: the project.
        pub project: Option<String>,
        /// For `wandb`: the user or team that owns the project.
        pub entity: Option<String>,
        /// For `wandb`: the run's display name. Unset: `exp_name`.
        pub name: Option<String>,
        /// For `wandb`: the run's description.
        pub notes: Option<String>,
        /// For `wandb`: the run's tags.
        pub tags: Vec<String>,
        /// For `wandb`: `online`, `offline` or `disabled`. Unset: the client decides.
        pub mode: Option<String>,
        pub settings: WandbSettings,
    }
}

settings! {
    /// For `wandb`: those of the client's settings that decide where metrics are sent.
    pub struct WandbSettings {
        /// The address of a self-hosted server.
        pub base_url: Option<String>,
        /// Stands in for `tracker_kwargs.mode`.
        pub mode: Option<String>,
    }
}
