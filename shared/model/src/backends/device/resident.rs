//! A role's arrays while they are on a device, and AdamW there.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::network::Network;
use super::pass::{Columns, Head, Pass};
use super::stage::part;
use super::{Device, download, kind};
use crate::kernels::buffer::{Buffer, Element};
use crate::training::Factors;
use crate::{AdamW, AdamWSettings, Error, Precision, Result, Row, Weights};

/// Values that are copied or updated at a time, which bounds the temporary arrays.
const PIECE: usize = 1 << 24;

pub(crate) struct Resident {
    pub device: &'static Device,
    pub precision: Precision,
    /// The weights, or with an adapter its values.
    values: Tensor,
    /// With an adapter, the base model's weights.
    base: Option<Tensor>,
    training: Option<Training>,
    /// The routes of all response tokens that have been trained on since the last update.
    pub routes: Vec<u32>,
    /// On the CPU device, frozen tensors are views of these.
    _frozen: Option<Weights>,
}

struct Training {
    /// The f32 weights. If the compute type is f32 too, this is the same tensor as `values`.
    master: Tensor,
    means: Tensor,
    squares: Tensor,
    /// Allocated by the first backward pass, and freed by the next update.
    gradients: Option<Tensor>,
    updates: u64,
    /// Whether the host's weights are older than `master`.
    is_ahead: bool,
}

fn pieces(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PIECE).map(move |start| start..len.min(start + PIECE))
}

/// # Safety
/// `start` must point to `len` values that outlive the tensor.
unsafe fn host_view<E: Element>(start: *const E, len: usize) -> Result<Tensor> {
    let (shape, cpu) = ([len as i64], tch::Device::Cpu);
    // SAFETY: the shape stays within `len` values.
    Ok(unsafe { Tensor::f_from_blob(start.cast(), &shape, &[1], E::KIND, cpu)? })
}

fn upload_array<E: Element>(values: &[E], kind: Kind, device: tch::Device) -> Result<Tensor> {
    let array = Tensor::f_empty([values.len() as i64], (kind, device))?;
    // SAFETY: the view is only read, by copies that end within this call.
    let source = unsafe { host_view(values.as_ptr(), values.len())? };
    for piece in pieces(values.len()) {
        // Converted after the transfer, since one that also converts does so on the host.
        part(&array, &piece)?.f_copy_(&part(&source, &piece)?.f_to_device(device)?)?;
    }
    Ok(array)
}

/// Weights that are only read. Those held in bf16 stay so, and the CPU device makes no copy of its own.
///
/// # Safety
/// `weights` must outlive the tensor.
unsafe fn frozen(weights: &Weights, precision: Precision, device: tch::Device) -> Result<Tensor> {
    let len = weights.layout().len;
    match (device == tch::Device::Cpu, weights.is_narrow(), precision) {
        // SAFETY: the caller keeps the array alive, and nothing writes to frozen weights.
        (true, false, Precision::F32) => unsafe { host_view(weights.values()?.as_ptr(), len) },
        // SAFETY: as above.
        (true, ..) => unsafe { host_view(weights.bf16_values()?.as_ptr(), len) },
        (false, true, _) => upload_array(weights.bf16_values()?, Kind::BFloat16, device),
        (false, false, _) => upload_array(weights.values()?, kind(precision), device),
    }
}

fn download_array(array: &Tensor) -> Result<Buffer<f32>> {
    let mut values = Buffer::<f32>::mapped_zeros(array.numel())?;
    // SAFETY: nothing else refers to the buffer, and the copy ends within this call.
    unsafe { host_view(values.as_mut_ptr(), values.len())? }.f_copy_(array)?;
    Ok(values)
}

impl Resident {
    pub fn upload(
        weights: &Weights,
        optimizer: Option<&AdamW>,
        device: &'static Device,
        precision: Precision,
    ) -> Result<Self> {
        // SAFETY: `_frozen` keeps the weights, which an adapter's base is part of.
        let upload_frozen = |weights| unsafe { frozen(weights, precision, device.handle) };
        let base = weights.adapter().map(|adapter| upload_frozen(&adapter.base)).transpose()?;
        let routes = Vec::new();
        let Some(optimizer) = optimizer else {
            let (values, _frozen) = (upload_frozen(weights)?, Some(weights.clone()));
            return Ok(Self { device, precision, values, base, training: None, routes, _frozen });
        };
        let wide = |values: &[f32]| upload_array(values, Kind::Float, device.handle);
        let training = Training {
            master: wide(weights.values()?)?,
            means: wide(&optimizer.means)?,
            squares: wide(&optimizer.squares)?,
            gradients: None,
            updates: optimizer.updates,
            is_ahead: false,
        };
        let values = training.master.f_to_kind(kind(precision))?;
        let _frozen = weights.adapter().map(|adapter| adapter.base.clone());
        Ok(Self { device, precision, values, base, training: Some(training), routes, _frozen })
    }

    /// None if the model is frozen.
    pub fn updates(&self) -> Option<u64> {
        self.training.as_ref().map(|training| training.updates)
    }

    /// Replaces the host's `weights` if they have been updated here since.
    pub fn refresh(&mut self, weights: &mut Weights) -> Result<()> {
        if let Some(training) = self.training.as_mut().filter(|training| training.is_ahead) {
            *weights = weights.with_values(download_array(&training.master)?);
            training.is_ahead = false;
        }
        Ok(())
    }

    /// A copy on the host.
    pub fn optimizer(&self, weights: &Weights) -> Result<Option<AdamW>> {
        let Some(training) = &self.training else { return Ok(None) };
        Ok(Some(AdamW {
            layout: weights.layout().clone(),
            means: download_array(&training.means)?,
            squares: download_array(&training.squares)?,
            updates: training.updates,
        }))
    }

    /// A copy on the host, if there has been a backward pass since the last update.
    pub fn gradients(&self) -> Result<Option<Buffer<f32>>> {
        let gradients = self.training.as_ref().and_then(|training| training.gradients.as_ref());
        gradients.map(download_array).transpose()
    }

    /// `weights` give only the shape.
    pub fn network<'a>(&'a self, weights: &'a Weights) -> Network<'a> {
        let master = self.training.as_ref().map_or(&self.values, |training| &training.master);
        Network {
            architecture: weights.architecture(),
            layout: weights.base().layout(),
            kind: kind(self.precision),
            values: self.base.as_ref().unwrap_or(&self.values),
            master: self.base.as_ref().unwrap_or(master),
            adapter: weights.adapter().map(|adapter| (adapter, &self.values)),
        }
    }

    pub fn outputs(&self, weights: &Weights, rows: &[Row], head: Head) -> Result<Columns> {
        let pass = Pass::new(self.network(weights), rows, head)?;
        pass.map_or(Ok(Columns::new()), |mut pass| pass.forward(None))
    }

    /// Gives `loss` the outputs, and adds up the gradient of Σ output · what it returns.
    pub fn backpropagate<E: From<Error>>(
        &mut self,
        (weights, rows, head): (&Weights, &[Row], Head),
        kept_bytes_max: usize,
        loss: impl FnOnce(&Columns) -> std::result::Result<Columns, E>,
    ) -> std::result::Result<(), E> {
        let totals = self.training()?.totals()?;
        let Some(mut pass) = Pass::new(self.network(weights), rows, head)? else {
            return loss(&Columns::new()).map(drop);
        };
        let gradients = loss(&pass.forward(Some(kept_bytes_max))?)?;
        let routes = Vec::from_iter(pass.routes());
        pass.backward(&gradients, &totals)?;
        self.routes.extend(routes);
        Ok(())
    }

    fn training(&mut self) -> Result<&mut Training> {
        self.training.as_mut().ok_or_else(Error::frozen)
    }

    /// As [`AdamW::step`]. The host waits once, for the gradient's norm.
    pub fn update(&mut self, settings: &AdamWSettings) -> Result<f64> {
        self.routes.clear();
        let values = self.values.shallow_clone();
        let training = self.training()?;
        let gradients = training.totals()?;
        training.gradients = None;
        let norm = |piece| Ok(part(&gradients, &piece)?.f_norm_scalaropt_dtype(2, Kind::Double)?);
        let norms = pieces(values.numel()).map(norm).collect::<Result<Vec<_>>>()?;
        let norms = download::<f64>(&Tensor::f_stack(&norms, 0)?)?;
        let grad_norm = norms.iter().map(|norm| norm * norm).sum::<f64>().sqrt();
        // The moments hold squares in f32, so a norm counts as finite only if its square is.
        if !(grad_norm as f32).powi(2).is_finite() {
            return Ok(if grad_norm.is_nan() { grad_norm } else { f64::INFINITY });
        }
        training.updates += 1;
        training.is_ahead = true;
        let factors = Factors::new(settings, training.updates, grad_norm);
        for piece in pieces(values.numel()) {
            let master = training.apply(&factors, &part(&gradients, &piece)?, &piece)?;
            if values.kind() != Kind::Float {
                part(&values, &piece)?.f_copy_(&master)?;
            }
        }
        Ok(grad_norm)
    }
}

impl Training {
    fn totals(&mut self) -> Result<Tensor> {
        let totals = self.gradients.take().map_or_else(|| self.master.f_zeros_like(), Ok)?;
        Ok(self.gradients.insert(totals).shallow_clone())
    }

    /// Updates a piece in place, and returns its weights.
    fn apply(&self, factors: &Factors, gradient: &Tensor, piece: &Range<usize>) -> Result<Tensor> {
        let wide = f64::from;
        let mut clipped = gradient.f_mul_scalar(wide(factors.clip))?;
        let mean = part(&self.means, piece)?.f_lerp_(&clipped, wide(factors.mean_rate))?;
        let square = part(&self.squares, piece)?
            .f_lerp_(&clipped.f_square_()?, wide(factors.square_rate))?;
        let mut spread = square.f_sqrt()?.f_mul_scalar_(wide(factors.root_correction))?;
        let spread = spread.f_add_scalar_(wide(factors.epsilon))?;
        let step = mean.f_div(&spread)?.f_mul_scalar_(wide(factors.step_size))?;
        Ok(part(&self.master, piece)?.f_mul_scalar_(wide(factors.decay))?.f_sub_(&step)?)
    }
}
