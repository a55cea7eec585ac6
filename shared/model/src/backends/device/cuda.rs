//! Finds GPUs, and loads libtorch's CUDA half when one is first used.
//!
//! The binary links only the CPU half, so it starts without the gigabytes of NVIDIA's libraries.
//! That half links the CUDA runtime, which is enough to count GPUs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use crate::kernels::c_function;
use crate::{Error, Result};

/// `cudaDevAttrComputeCapabilityMajor`.
const CAPABILITY_MAJOR: c_int = 75;
/// Ampere brought bf16 products and the flash kernel.
const BF16_CAPABILITY_MIN: c_int = 8;

/// That of PyTorch's wheel, for a runtime that will not tell its version without a fitting driver.
const RUNTIME_VERSION: c_int = 13_000;

pub struct Gpu {
    pub free_bytes: usize,
    pub has_bf16: bool,
}

/// The functions of the CUDA runtime that libtorch does not pass on. Each returns 0 or an error code.
struct Runtime {
    count: unsafe extern "C" fn(&mut c_int) -> c_int,
    set_device: extern "C" fn(c_int) -> c_int,
    attribute: unsafe extern "C" fn(&mut c_int, c_int, c_int) -> c_int,
    memory: unsafe extern "C" fn(&mut usize, &mut usize) -> c_int,
    describe: extern "C" fn(c_int) -> *const c_char,
}

static RUNTIME: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    // SAFETY: these are the signatures in `cuda_runtime_api.h`.
    unsafe {
        Some(Runtime {
            count: c_function(c"cudaGetDeviceCount")?,
            set_device: c_function(c"cudaSetDevice")?,
            attribute: c_function(c"cudaDeviceGetAttribute")?,
            memory: c_function(c"cudaMemGetInfo")?,
            describe: c_function(c"cudaGetErrorString")?,
        })
    }
});

fn call(function: impl FnOnce(&Runtime) -> c_int) -> std::result::Result<(), &'static str> {
    let runtime = RUNTIME.as_ref().ok_or("this libtorch was built without CUDA")?;
    match function(runtime) {
        0 => Ok(()),
        // SAFETY: the runtime has a constant text for every code, known or not.
        code => Err(unsafe { CStr::from_ptr((runtime.describe)(code)) }.to_str().unwrap_or("?")),
    }
}

/// As 1,000 times the major version plus 10 times the minor one. A missing driver has 0.
fn version(function: &CStr) -> Option<c_int> {
    let mut version = 0;
    // SAFETY: both functions that report a version have this signature in `cuda_runtime_api.h`.
    let ask = unsafe { c_function::<extern "C" fn(&mut c_int) -> c_int>(function) }?;
    (ask(&mut version) == 0).then_some(version)
}

/// Refuses a machine whose GPUs are out of reach only because its driver is too old. The CPU would
/// otherwise stand in, for days.
pub fn check_driver() -> Result<()> {
    let are_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|it| it.is_empty());
    let driver = version(c"cudaDriverGetVersion").filter(|_| !are_hidden && count().is_err());
    match driver.and_then(|driver| {
        outdated(driver, version(c"cudaRuntimeGetVersion").unwrap_or(RUNTIME_VERSION))
    }) {
        Some(why) => Err(unusable(0, &why)),
        None => Ok(()),
    }
}

/// Within one major version, any driver will do.
fn outdated(driver: c_int, runtime: c_int) -> Option<String> {
    let (major, minor, needed) = (driver / 1000, driver % 1000 / 10, runtime / 1000);
    (1..needed).contains(&major).then(|| {
        format!("the NVIDIA driver supports CUDA {major}.{minor}, and this libtorch needs CUDA {needed}. Update the driver, or build with LIBTORCH set to a libtorch for CUDA {major}")
    })
}

/// The number of GPUs, or the reason why there is none.
pub fn count() -> std::result::Result<usize, &'static str> {
    static COUNT: LazyLock<std::result::Result<usize, &str>> = LazyLock::new(|| {
        // The runtime describes a missing driver as one that is too old.
        if version(c"cudaDriverGetVersion") == Some(0) {
            return Err("this machine has no NVIDIA driver");
        }
        let mut count = 0;
        // SAFETY: it writes one integer.
        call(|runtime| unsafe { (runtime.count)(&mut count) })?;
        usize::try_from(count).ok().filter(|&count| count > 0).ok_or("CUDA finds no GPU")
    });
    *COUNT
}

fn unusable(index: usize, why: &str) -> Error {
    Error::Input(format!(
        "GPU {index} cannot be used: {why}. With CUDA_VISIBLE_DEVICES set to nothing, the CPU \
         stands in"
    ))
}

pub fn enter(index: usize) -> Result<()> {
    call(|runtime| (runtime.set_device)(index as c_int)).map_err(|why| unusable(index, why))
}

pub fn open(index: usize) -> Result<Gpu> {
    static LOADED: LazyLock<std::result::Result<(), String>> = LazyLock::new(load);
    LOADED.as_ref().map_err(|why| unusable(index, why))?;
    enter(index)?;
    let (mut major, mut free_bytes) = (0, 0);
    // SAFETY: it writes one integer.
    call(|runtime| unsafe { (runtime.attribute)(&mut major, CAPABILITY_MAJOR, index as c_int) })
        // SAFETY: it writes two sizes.
        .and_then(|()| call(|runtime| unsafe { (runtime.memory)(&mut free_bytes, &mut 0) }))
        .map_err(|why| unusable(index, why))?;
    Ok(Gpu { free_bytes, has_bf16: major >= BF16_CAPABILITY_MIN })
}

/// libtorch looks for its CUDA half only once, so nothing may ask it about CUDA before this.
fn load() -> std::result::Result<(), String> {
    // SAFETY: the library's initialisers register its kernels with the half that is loaded. The
    // binary's run path finds it, and it is never closed.
    if unsafe { libc::dlopen(c"libtorch_cuda.so".as_ptr(), libc::RTLD_LAZY) }.is_null() {
        // SAFETY: after a failure, `dlerror` gives this thread's message.
        let cause = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        return Err(format!("{cause}; `REROLL_CUDA=1 ops/run` installs CUDA's libraries"));
    }
    avoid_cudnn_attention();
    if !tch::Cuda::is_available() {
        return Err("the CUDA runtime finds it, but libtorch does not".into());
    }
    Ok(())
}

/// From Hopper on, libtorch prefers cuDNN's attention, which builds a plan for every new shape.
/// Here nearly every pass has one. Returns whether libtorch has the switch.
fn avoid_cudnn_attention() -> bool {
    // SAFETY: these are `at::globalContext()` and `at::Context::setSDPUseCuDNN(bool)`.
    let (context, set) = unsafe {
        (
            c_function::<extern "C" fn() -> *mut c_void>(c"_ZN2at13globalContextEv"),
            c_function::<extern "C" fn(*mut c_void, bool)>(c"_ZN2at7Context14setSDPUseCuDNNEb"),
        )
    };
    context.zip(set).map(|(context, set)| set(context(), false)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_of_an_earlier_major_version_is_outdated() {
        assert!(
            outdated(12_080, 13_000)
                .unwrap()
                .contains("supports CUDA 12.8, and this libtorch needs CUDA 13")
        );
        assert_eq!([0, 13_000, 14_010].map(|driver| outdated(driver, 13_020)), [None, None, None]);
    }

    #[test]
    fn this_libtorch_has_the_switch_for_cudnn_attention() {
        assert!(avoid_cudnn_attention());
    }

    #[test]
    fn a_gpu_that_is_not_there_is_refused_with_a_reason() {
        let refusal = open(4096).err().unwrap().to_string();
        println!("{:?}; {refusal}", count());
        assert!(refusal.starts_with("GPU 4096 cannot be used: ") && !refusal.contains('\n'));
    }
}
