//! Taking turns, between processes, on GPUs and on servers. The locks are files in the run's
//! folder, so a process that is killed loses its turn.

use std::fs::{self, File, TryLockError};
use std::{path::Path, thread, time::Duration};

use reroll_config::ModelRole;
use reroll_protocol::{Failure, Job, Setup};

const POLL: Duration = Duration::from_millis(20);

/// Whether servers have GPUs that one of the trainer's roles has too.
pub fn shares_devices(setup: &Setup) -> bool {
    let config = &setup.config;
    let serving = config.serving_gpus();
    let overlaps = |role| {
        role != ModelRole::ActorInfer
            && config.placement(role).gpus.iter().any(|id| serving.contains(id))
    };
    setup.engine(ModelRole::ActorInfer).is_some() && config.model_roles().into_iter().any(overlaps)
}

/// A turn on shared GPUs or servers. It lasts until it is dropped.
pub struct EngineLock {
    _turn: File,
    /// Whoever waits for the turn holds a shared lock on this.
    queue: File,
}

impl EngineLock {
    /// Waits for the GPUs, if they are shared. Free their memory before dropping the lock.
    pub fn on_devices(job: &Job<'_>) -> Result<Option<Self>, Failure> {
        shares_devices(job.assignment.setup()).then(|| Self::wait(job, "devices.lock")).transpose()
    }

    /// Waits for the servers of `server_urls`, whose weights another process could change.
    pub fn on_servers(job: &Job<'_>) -> Result<Option<Self>, Failure> {
        let is_attached = !job.assignment.config().actor_infer.server_urls.is_empty();
        is_attached.then(|| Self::wait(job, "servers.lock")).transpose()
    }

    pub fn is_wanted(&self) -> bool {
        self.queue.try_lock().map(|()| self.queue.unlock()).is_err()
    }

    fn wait(job: &Job<'_>, name: &str) -> Result<Self, Failure> {
        let parent = job.assignment.folder.engines();
        let path = parent.join(name);
        let create = |path: &Path| {
            // Over NFS, a shared lock needs a file that is open for reading.
            let open = || File::options().read(true).append(true).create(true).open(path);
            let file = fs::create_dir_all(&parent).and_then(|()| open());
            file.map_err(crate::unwritable(path))
        };
        let (turn, queue) = (create(&path)?, create(&path.with_extension("queue"))?);
        let unlockable = |error| Failure::fatal(format!("cannot lock {}: {error}", path.display()));
        queue.lock_shared().map_err(unlockable)?;
        loop {
            match turn.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => job.check_cancelled()?,
                Err(TryLockError::Error(error)) => return Err(unlockable(error)),
            }
            thread::sleep(POLL);
        }
        queue.unlock().map_err(unlockable)?;
        Ok(Self { _turn: turn, queue })
    }
}
