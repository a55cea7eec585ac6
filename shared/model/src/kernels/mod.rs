//! The CPU's kernels, each with its derivative.
//!
//! Everything between the products with the weight matrices is fused into single passes in f32.
//! Every sum has one order, so a token's outputs have the same bits whether it is decoded, prefilled
//! or trained on, in any batch and on any number of threads.

pub(crate) mod attention;
pub(crate) mod buffer;
mod cores;
pub(crate) mod elementwise;
pub(crate) mod matrix;
pub(crate) mod norm;
pub(crate) mod paged;
mod panel;
pub(crate) mod parallel;
mod pool;
pub(crate) mod rope;
mod scratch;
pub(crate) mod simd;
pub(crate) mod softmax;

use reroll_protocol::{Assignment, Failure, ModelSource};

use crate::Architecture;

/// The number type of matrix products. All else is computed in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Bf16,
}

impl Precision {
    /// bf16 where it is wanted and the CPU has it; emulated, it is many times slower than f32.
    pub fn choose(wants_bf16: bool) -> Self {
        if wants_bf16 && has_native_bf16() { Self::Bf16 } else { Self::F32 }
    }
}

/// Whether this CPU multiplies bf16 in hardware. Every CPU with AMX also has AVX-512 bf16.
pub(crate) fn has_native_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Looks up a function in the libraries that the process has loaded.
///
/// # Safety
/// `F` must be a function pointer with the symbol's signature.
pub(crate) unsafe fn c_function<F: Copy>(name: &std::ffi::CStr) -> Option<F> {
    // SAFETY: the name ends in a null, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Sets how many threads serve the calling thread's computations.
pub fn set_threads(threads: usize) {
    // libtorch resets a thread's count on first use, which this query brings forward.
    let current = tch::get_num_threads();
    let wanted = i32::try_from(threads.max(1)).unwrap_or(i32::MAX);
    if current != wanted {
        tch::set_num_threads(wanted);
    }
}

/// Sets the calling thread's number of workers for one task. Dropping it ends them.
#[must_use]
pub struct TaskThreads(());

impl TaskThreads {
    /// Chooses the number of threads for the run's policy.
    pub fn start(assignment: &Assignment) -> Result<Self, Failure> {
        let inputs = assignment.inputs();
        if !inputs.engines.is_empty() && Architecture::read(&inputs.model.folder).is_err() {
            // Outside engines have the policy, and these threads serve the other roles.
            set_threads(assignment.threads);
            return Ok(Self(()));
        }
        Self::for_model(&inputs.model, assignment.threads)
    }

    /// Uses `threads`, or only one for a model so small that they would mostly wait for each other.
    pub fn for_model(model: &ModelSource, threads: usize) -> Result<Self, Failure> {
        const PARALLEL_PARAMETERS_MIN: usize = 1 << 20;
        // A reward model has the head of a critic.
        let as_critic = |failure| Architecture::read_critic(&model.folder).map_err(|_| failure);
        let parameters = Architecture::read_source(model).or_else(as_critic)?.parameter_count();
        set_threads(if parameters < PARALLEL_PARAMETERS_MIN { 1 } else { threads });
        Ok(Self(()))
    }
}

impl Drop for TaskThreads {
    fn drop(&mut self) {
        parallel::dismiss_workers();
        scratch::release();
    }
}

/// Makes glibc reuse freed memory. Left alone it unmaps every large block, and training spends
/// much of its time in page faults. Call it before the process starts any thread: one that already
/// has an arena of its own keeps it, and such arenas cannot hold large blocks.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, -1)]
    {
        // SAFETY: `mallopt` takes the allocator's lock, and changes only how it asks for memory.
        unsafe { libc::mallopt(option, value) };
    }
}
