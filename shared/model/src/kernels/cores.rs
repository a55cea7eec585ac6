//! Moves a thread between cores, where the system would leave it waiting behind another program.
//!
//! Only Linux offers this. It is a matter of speed alone, so a call that fails is ignored.

#[cfg(target_os = "linux")]
mod system {
    use std::mem::zeroed;
    use std::sync::Mutex;

    /// A thread that others can watch and move, as long as it lives.
    pub struct Movable {
        id: libc::pid_t,
        clock: libc::clockid_t,
        /// Keeps a second mover from taking the narrowed set of cores for the one to restore.
        moving: Mutex<()>,
    }

    /// The calling thread's core.
    pub fn core() -> Option<usize> {
        // SAFETY: it takes no arguments.
        let core = unsafe { libc::sched_getcpu() };
        (0..libc::CPU_SETSIZE).contains(&core).then_some(core as usize)
    }

    impl Movable {
        pub fn current() -> Option<Self> {
            let mut clock = 0;
            // SAFETY: the calls are about this thread, and write only to `clock`.
            unsafe {
                let has_clock = libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) == 0;
                has_clock.then(|| Self {
                    id: libc::syscall(libc::SYS_gettid) as libc::pid_t,
                    clock,
                    moving: Mutex::new(()),
                })
            }
        }

        /// How long it has run.
        pub fn time(&self) -> Option<(libc::time_t, libc::c_long)> {
            // SAFETY: zeros are a valid time, and the call writes only to that.
            unsafe {
                let mut time = zeroed();
                (libc::clock_gettime(self.clock, &mut time) == 0)
                    .then_some((time.tv_sec, time.tv_nsec))
            }
        }

        /// Puts it on one of the allowed cores that `is_wanted`. From there it may go anywhere again.
        pub fn move_to(&self, is_wanted: impl Fn(usize) -> bool) {
            let Ok(_moving) = self.moving.try_lock() else { return };
            // SAFETY: zeros are a valid set, the cores lie within it, and the calls are told its size.
            unsafe {
                let mut allowed = zeroed();
                if libc::sched_getaffinity(self.id, size_of_val(&allowed), &mut allowed) != 0 {
                    return;
                }
                let mut wanted = allowed;
                for core in (0..libc::CPU_SETSIZE as usize).filter(|&core| !is_wanted(core)) {
                    libc::CPU_CLR(core, &mut wanted);
                }
                for cores in [&wanted, &allowed] {
                    libc::sched_setaffinity(self.id, size_of_val(cores), cores);
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub struct Movable;

    pub fn core() -> Option<usize> {
        None
    }

    impl Movable {
        pub fn current() -> Option<Self> {
            None
        }

        pub fn time(&self) -> Option<()> {
            None
        }

        pub fn move_to(&self, _: impl Fn(usize) -> bool) {}
    }
}

pub(super) use system::{Movable, core};
