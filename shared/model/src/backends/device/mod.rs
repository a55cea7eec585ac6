//! The second backend: the same networks as libtorch tensors on one device, with autograd.
//!
//! Nothing here but `cuda` knows which device that is, so all of it also runs on libtorch's CPU
//! device. Only fallible tensor calls are used: running out of memory is an error, not a panic.

mod attention;
mod cuda;
mod decode;
mod experts;
mod memory;
mod network;
mod pages;
mod pass;
mod resident;
mod rotation;
mod routes;
mod sample;
mod stage;

use std::collections::BTreeMap;
use std::sync::Mutex;

use reroll_config::{Dtype, Placement};
use tch::{Kind, Tensor};

pub use self::decode::{Decoder, Draw, Prefix};
pub use self::memory::Work;
pub use self::pages::PagedCache;
pub(crate) use self::pass::Head;
pub(crate) use self::resident::Resident;
use crate::{Architecture, Error, Precision, Result, lock};
pub use sample::Drawn;

const DEVICE_VARIABLE: &str = "REROLL_DEVICE";
const MEMORY_VARIABLE: &str = "REROLL_DEVICE_MEMORY_GIB";

/// Where a role computes on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    /// The CPU's own kernels.
    Kernels,
    /// The tensor backend on libtorch's CPU device.
    CpuDevice,
    Gpu(usize),
}

impl Site {
    /// Picks the placement's first GPU, modulo the number that the machine has, without opening it.
    pub fn choose(placement: Placement) -> Result<Self> {
        match std::env::var_os(DEVICE_VARIABLE).filter(|value| !value.is_empty()) {
            Some(value) if value == "cpu" => return Ok(Self::CpuDevice),
            Some(value) => {
                let problem = format!("{DEVICE_VARIABLE} is {value:?}, but can only be `cpu`");
                return Err(Error::Input(problem));
            }
            None => (),
        }
        if !placement.gpus.is_empty() {
            cuda::check_driver()?;
        }
        let gpu = placement.gpus.first().and_then(|&id| Some(id as usize % Self::gpus().ok()?));
        Ok(gpu.map_or(Self::Kernels, Self::Gpu))
    }

    /// The type that an outside engine should compute in, since a CPU may lack bf16.
    pub fn usable_dtype(placement: Placement) -> Dtype {
        let is_gpu = matches!(Self::choose(placement), Ok(Self::Gpu(_)));
        if is_gpu || crate::kernels::has_native_bf16() { placement.dtype } else { Dtype::Fp32 }
    }

    /// How many GPUs this process sees, or why it sees none.
    pub fn gpus() -> std::result::Result<usize, &'static str> {
        cuda::count()
    }
}

/// What computes a role, and in which number type.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    /// None for the CPU's own kernels.
    pub device: Option<&'static Device>,
    pub precision: Precision,
}

impl Backend {
    /// Roles at one [`Site`] get the same device.
    pub fn choose(placement: Placement) -> Result<Self> {
        let (site, wants_bf16) = (Site::choose(placement)?, placement.dtype == Dtype::Bf16);
        if site == Site::Kernels {
            return Ok(Self { device: None, precision: Precision::choose(wants_bf16) });
        }
        Self::at(site, wants_bf16)
    }

    /// What the CPU's own kernels cannot compute goes to libtorch's CPU device.
    pub fn for_model(self, model: &Architecture) -> Result<Self> {
        match self.device.is_none() && model.beyond_kernels().is_some() {
            true => Self::at(Site::CpuDevice, self.precision == Precision::Bf16),
            false => Ok(self),
        }
    }

    fn at(site: Site, wants_bf16: bool) -> Result<Self> {
        static OPENED: Mutex<BTreeMap<Site, &Device>> = Mutex::new(BTreeMap::new());
        let mut opened = lock(&OPENED);
        let device = match opened.get(&site) {
            Some(&device) => device,
            None => Device::open(site, stated_capacity()?)?,
        };
        opened.insert(site, device);
        let bf16 = wants_bf16 && device.has_bf16;
        Ok(Self {
            device: Some(device),
            precision: if bf16 { Precision::Bf16 } else { Precision::F32 },
        })
    }
}

fn stated_capacity() -> Result<Option<usize>> {
    let Some(text) = std::env::var_os(MEMORY_VARIABLE) else { return Ok(None) };
    match text.to_str().and_then(|text| text.parse::<f64>().ok()) {
        Some(gib) if gib > 0.0 => Ok(Some((gib * f64::from(1 << 30)) as usize)),
        _ => Err(Error::Input(format!("{MEMORY_VARIABLE} is {text:?}, not a number above 0"))),
    }
}

/// A GPU, or the CPU standing in for one. Roles use it one at a time.
#[derive(Debug)]
pub struct Device {
    handle: tch::Device,
    has_bf16: bool,
    capacity: Option<usize>,
}

impl Device {
    /// Opens a device for the rest of the process's life. Without a `capacity` in bytes, a GPU's is
    /// most of what is free on it now, and the CPU device has no limit.
    pub fn open(site: Site, capacity: Option<usize>) -> Result<&'static Self> {
        let (handle, has_bf16, capacity) = match site {
            Site::Gpu(index) => {
                let gpu = cuda::open(index)?;
                // The rest is for libraries' workspaces and the allocator's gaps.
                let usable = gpu.free_bytes / 10 * 9;
                (tch::Device::Cuda(index), gpu.has_bf16, capacity.or(Some(usable)))
            }
            Site::Kernels | Site::CpuDevice => {
                (tch::Device::Cpu, crate::kernels::has_native_bf16(), capacity)
            }
        };
        Ok(Box::leak(Box::new(Self { handle, has_bf16, capacity })))
    }

    /// The bytes that all roles together may take.
    pub fn capacity(&self) -> Option<usize> {
        self.capacity
    }

    /// Makes it the calling thread's device.
    pub(crate) fn enter(&self) -> Result<()> {
        match self.handle {
            tch::Device::Cuda(index) => cuda::enter(index),
            _ => Ok(()),
        }
    }
}

fn kind(precision: Precision) -> Kind {
    match precision {
        Precision::F32 => Kind::Float,
        Precision::Bf16 => Kind::BFloat16,
    }
}

/// libtorch would skip the conversion too, but only after a call through its dispatcher.
fn as_kind(values: &Tensor, kind: Kind) -> Result<Tensor> {
    Ok(if values.kind() == kind { values.shallow_clone() } else { values.f_to_kind(kind)? })
}

fn scaled(values: Tensor, factor: f64) -> Result<Tensor> {
    Ok(if factor == 1.0 { values } else { values.f_mul_scalar(factor)? })
}

/// Keeps the values softly within ±`cap`.
fn capped(values: Tensor, cap: Option<f64>) -> Result<Tensor> {
    let Some(cap) = cap else { return Ok(values) };
    Ok(values.f_div_scalar(cap)?.f_tanh()?.f_mul_scalar(cap)?)
}

/// Memory that is not pinned has been read when the call returns, so it need not wait for the device.
fn upload<T: tch::kind::Element>(values: &[T], device: tch::Device) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(values)?.f_to_device_(device, T::KIND, true, false)?)
}

fn indices(values: impl IntoIterator<Item = usize>, device: tch::Device) -> Result<Tensor> {
    upload(&values.into_iter().map(|value| value as i64).collect::<Vec<_>>(), device)
}

/// Copies a tensor to the host, which waits for the device's queued work.
fn download<T: tch::kind::Element>(tensor: &Tensor) -> Result<Vec<T>> {
    let mut values = vec![T::ZERO; tensor.numel()];
    tensor.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}
