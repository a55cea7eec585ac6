//! A model that a service holds between tasks, and activates to compute on either backend.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::backends::device::{Backend, Decoder, Device, Head, Resident, Work};
use crate::{AdamW, AdamWSettings, Critic, Error, Gradients, Model, Precision};
use crate::{Choices, Likeliest, Result, Row, TokenValues, Weights, lock};

/// Weights, with their optimizer if they are trained. Once activated on a device they stay there
/// until another role needs the room.
pub struct Role(Arc<Mutex<RoleState>>);

pub(crate) struct RoleState {
    /// The host's copy. After an update on a device it is stale until it is next asked for.
    weights: Weights,
    /// None while it is on a device, or if the model is frozen.
    optimizer: Option<AdamW>,
    /// The CPU backend's gradients. All zero after an update.
    gradients: Option<Gradients>,
    resident: Option<Resident>,
}

impl RoleState {
    fn weights(&mut self) -> Result<Weights> {
        if let Some(resident) = &mut self.resident {
            resident.refresh(&mut self.weights)?;
        }
        Ok(self.weights.clone())
    }

    /// Moves the role from its device to the host, copying only what the host lacks.
    fn offload(&mut self) -> Result<()> {
        if let Some(resident) = &mut self.resident {
            resident.refresh(&mut self.weights)?;
            self.optimizer = resident.optimizer(&self.weights)?;
            self.resident = None;
        }
        Ok(())
    }

    fn updates(&self) -> Option<u64> {
        let on_device = || self.resident.as_ref()?.updates();
        self.optimizer.as_ref().map(|optimizer| optimizer.updates).or_else(on_device)
    }

    fn resident_on(&self, device: &Device) -> Option<&Resident> {
        self.resident.as_ref().filter(|resident| std::ptr::eq(resident.device, device))
    }

    fn bytes(&self, precision: Precision) -> usize {
        // An adapter is small beside its base.
        let is_trained = self.updates().is_some() && self.weights.adapter().is_none();
        self.weights.architecture().resident_bytes(precision, is_trained)
    }

    fn bytes_on(&self, device: &Device) -> usize {
        self.resident_on(device).map_or(0, |resident| self.bytes(resident.precision))
    }
}

impl Role {
    pub fn frozen(weights: Weights) -> Self {
        Self::new(weights, None)
    }

    pub fn trained(weights: Weights, optimizer: AdamW) -> Self {
        Self::new(weights, Some(optimizer))
    }

    fn new(weights: Weights, optimizer: Option<AdamW>) -> Self {
        let state = RoleState { weights, optimizer, gradients: None, resident: None };
        Self(Arc::new(Mutex::new(state)))
    }

    /// The current weights, copied to the host if need be.
    pub fn weights(&self) -> Result<Weights> {
        lock(&self.0).weights()
    }

    /// How many updates its optimizer has applied.
    pub fn updates(&self) -> u64 {
        lock(&self.0).updates().unwrap_or(0)
    }

    /// As [`AdamW::save`], wherever the moments are.
    pub fn save_optimizer(&self, path: &Path) -> Result<()> {
        let state = lock(&self.0);
        let copy = state.resident.as_ref().map(|resident| resident.optimizer(&state.weights));
        let copy = copy.transpose()?.flatten();
        copy.as_ref().or(state.optimizer.as_ref()).ok_or_else(Error::frozen)?.save(path)
    }

    pub fn is_on_a_device(&self) -> bool {
        lock(&self.0).resident.is_some()
    }

    /// Readies the role to compute. On a device, this waits until no other role is active, and then
    /// moves idle roles to the host until `work` fits. So a thread may have only one active role.
    /// On the CPU's own kernels a pass keeps `kept_bytes_max` of activations; a device keeps what
    /// it has room for.
    pub fn activate(
        &mut self,
        backend: Backend,
        work: Work,
        kept_bytes_max: usize,
    ) -> Result<ActiveRole<'_>> {
        let mut state = lock(&self.0);
        let Backend { device, precision } = backend.for_model(state.weights.architecture())?;
        crate::kernels::parallel::expect_libtorch(device.is_some());
        let Some(device) = device else {
            state.offload()?;
            return Ok(ActiveRole { state, precision, kept_bytes_max, _roles: None });
        };
        let working = state.weights.architecture().working_bytes(work, precision);
        let needed = state.bytes(precision).saturating_add(working);
        // Whoever has the device may want to move this role, so its lock comes second.
        drop(state);
        let mut roles = lock(roles_on(device));
        device.enter()?;
        let own = Arc::downgrade(&self.0);
        roles.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&own));
        let spare = make_room(device, &roles, needed)?;
        roles.push(own);

        let mut state = lock(&self.0);
        if state.resident_on(device).is_none_or(|resident| resident.precision != precision) {
            state.offload()?;
            let optimizer = state.optimizer.as_ref();
            state.resident = Some(Resident::upload(&state.weights, optimizer, device, precision)?);
            (state.optimizer, state.gradients) = (None, None);
        }
        let kept_bytes_max = spare.unwrap_or(kept_bytes_max);
        Ok(ActiveRole { state, precision, kept_bytes_max, _roles: Some(roles) })
    }
}

/// The roles whose tensors are on `device`, the longest idle first. The active role holds the lock.
fn roles_on(device: &Device) -> &'static Roles {
    static BY_ADDRESS: Mutex<BTreeMap<usize, &Roles>> = Mutex::new(BTreeMap::new());
    lock(&BY_ADDRESS)
        .entry(std::ptr::from_ref(device).addr())
        .or_insert_with(|| Box::leak(Box::default()))
}

type Roles = Mutex<Vec<Weak<Mutex<RoleState>>>>;

/// Offloads `idle` roles in order until `needed` bytes are free or none is left. Returns what is
/// free beyond that, if the device has a limit.
fn make_room(
    device: &Device,
    idle: &[Weak<Mutex<RoleState>>],
    needed: usize,
) -> Result<Option<usize>> {
    let Some(capacity) = device.capacity() else { return Ok(None) };
    let room = capacity.saturating_sub(needed);
    let idle: Vec<_> = idle.iter().filter_map(Weak::upgrade).collect();
    let held = || idle.iter().map(|state| lock(state).bytes_on(device)).sum::<usize>();
    for state in &idle {
        if held() > room {
            let mut state = lock(state);
            if state.resident_on(device).is_some() {
                state.offload()?;
            }
        }
    }
    Ok(Some(room.saturating_sub(held())))
}

/// A role that is ready to compute, and has its device to itself.
pub struct ActiveRole<'a> {
    state: MutexGuard<'a, RoleState>,
    precision: Precision,
    kept_bytes_max: usize,
    _roles: Option<MutexGuard<'static, Vec<Weak<Mutex<RoleState>>>>>,
}

/// What an active role generates with, on either backend.
pub enum Generator<'a> {
    Kernels(Model),
    Device(Box<Decoder<'a>>),
}

impl ActiveRole<'_> {
    fn model(&self) -> Model {
        Model { weights: self.state.weights.clone(), precision: self.precision }
    }

    fn critic(&self) -> Critic {
        Critic { weights: self.state.weights.clone(), precision: self.precision }
    }

    /// A device sets aside a cache of `tokens`.
    pub fn generator(&self, tokens: usize) -> Result<Generator<'_>> {
        let RoleState { weights, resident, .. } = &*self.state;
        Ok(match resident {
            None => Generator::Kernels(self.model()),
            Some(resident) => {
                Generator::Device(Box::new(Decoder::new(resident.network(weights), tokens)?))
            }
        })
    }

    /// As [`Model::score`].
    pub fn score(&self, rows: &[Row], temperature: f32) -> Result<Vec<TokenValues>> {
        self.score_at(rows, None, temperature)
    }

    /// Like [`ActiveRole::score`], for the `choices` if there are any.
    pub fn score_at(
        &self,
        rows: &[Row],
        choices: Option<Choices>,
        temperature: f32,
    ) -> Result<Vec<TokenValues>> {
        let RoleState { weights, resident, .. } = &*self.state;
        let Some(resident) = resident else {
            return self.model().score_at(rows, choices, temperature);
        };
        let columns =
            resident.outputs(weights, rows, Head::Distribution { temperature, choices })?;
        Ok(token_values(rows, Choices::width_of(choices), &columns))
    }

    /// At each response token, the `width` likeliest among the first `ids` ids.
    pub fn likeliest(&self, rows: &[Row], width: usize, ids: usize) -> Result<Vec<Likeliest>> {
        let RoleState { weights, resident, .. } = &*self.state;
        if !(1..=ids).contains(&width) || ids > weights.architecture().vocab_size() {
            return Err(Error::Input(format!(
                "the model has no {width} likeliest among {ids} ids"
            )));
        }
        let Some(resident) = resident else { return self.model().likeliest(rows, width, ids) };
        let columns = resident.outputs(weights, rows, Head::Likeliest { width, ids })?;
        let [ids, logits] = [0, 1].map(|at| by_row(rows, width, columns.get(at)));
        let ids = ids.into_iter().map(|ids| ids.into_iter().map(|id| id as u32).collect());
        Ok(ids.zip(logits).map(|(ids, logits)| Likeliest { ids, logits }).collect())
    }

    /// As [`Critic::values`].
    pub fn values(&self, rows: &[Row]) -> Result<Vec<Vec<f32>>> {
        let RoleState { weights, resident, .. } = &*self.state;
        let Some(resident) = resident else { return self.critic().values(rows) };
        Ok(by_row(rows, 1, resident.outputs(weights, rows, Head::Value)?.first()))
    }

    /// Gives `loss` what [`ActiveRole::score_at`] would return, and adds up the gradient of
    /// Σ output · what `loss` returns.
    pub fn backpropagate<E: From<Error>>(
        &mut self,
        rows: &[Row],
        choices: Option<Choices>,
        temperature: f32,
        loss: impl FnOnce(&[TokenValues]) -> std::result::Result<Vec<TokenValues>, E>,
    ) -> std::result::Result<(), E> {
        let RoleState { weights, resident, .. } = &mut *self.state;
        if let Some(resident) = resident {
            let (head, width) =
                (Head::Distribution { temperature, choices }, Choices::width_of(choices));
            return resident.backpropagate((weights, rows, head), self.kept_bytes_max, |columns| {
                let gradients = loss(&token_values(rows, width, columns))?;
                let log_probs = column(rows, width, gradients.iter().map(|row| &row.log_probs))?;
                let entropies = column(rows, width, gradients.iter().map(|row| &row.entropies))?;
                Ok(vec![log_probs, entropies])
            });
        }
        let (model, kept_bytes_max) = (self.model(), self.kept_bytes_max);
        let pass = model.forward_at((rows, choices), temperature, kept_bytes_max)?;
        let gradients = loss(pass.outputs())?;
        Ok(pass.backward(&gradients, self.totals()?)?)
    }

    /// Like [`ActiveRole::backpropagate`], for a critic's values.
    pub fn backpropagate_values<E: From<Error>>(
        &mut self,
        rows: &[Row],
        loss: impl FnOnce(&[Vec<f32>]) -> std::result::Result<Vec<Vec<f32>>, E>,
    ) -> std::result::Result<(), E> {
        let RoleState { weights, resident, .. } = &mut *self.state;
        if let Some(resident) = resident {
            let input = (&*weights, rows, Head::Value);
            return resident.backpropagate(input, self.kept_bytes_max, |columns| {
                Ok(vec![column(rows, 1, loss(&by_row(rows, 1, columns.first()))?.iter())?])
            });
        }
        let critic = self.critic();
        let pass = critic.forward(rows, self.kept_bytes_max)?;
        let gradients = loss(pass.outputs())?;
        Ok(pass.backward(&gradients, self.totals()?)?)
    }

    fn totals(&mut self) -> Result<&mut Gradients> {
        let RoleState { weights, gradients, .. } = &mut *self.state;
        let totals = gradients.take().map_or_else(|| Gradients::new(weights), Ok)?;
        Ok(gradients.insert(totals))
    }

    /// A copy on the host of what has been added up since the last update.
    pub fn gradients(&self) -> Result<Gradients> {
        let RoleState { weights, gradients, resident, .. } = &*self.state;
        let mut copy = Gradients::new(weights)?;
        let on_device = resident.as_ref().map(Resident::gradients).transpose()?.flatten();
        if let Some(values) = on_device.as_ref().or(gradients.as_ref().map(|own| &own.values)) {
            copy.values.copy_from_slice(values);
        }
        Ok(copy)
    }

    /// For each response token since the last update, a checksum of the experts behind it. Empty for
    /// a model without experts.
    pub fn routes(&self) -> &[u32] {
        self.state.resident.as_ref().map_or(&[], |resident| &resident.routes)
    }

    /// As [`AdamW::step`]. Returns the gradient's norm before clipping.
    pub fn update(&mut self, settings: &AdamWSettings) -> Result<f64> {
        let RoleState { weights, optimizer, gradients, resident } = &mut *self.state;
        if let Some(resident) = resident {
            return resident.update(settings);
        }
        let totals = gradients.take().map_or_else(|| Gradients::new(weights), Ok)?;
        let optimizer = optimizer.as_mut().ok_or_else(Error::frozen)?;
        let update = optimizer.step(weights, gradients.insert(totals), settings)?;
        *weights = update.weights;
        Ok(update.grad_norm)
    }
}

/// Cuts `width` numbers for every response token into a list for each row.
fn by_row(rows: &[Row], width: usize, column: Option<&Vec<f32>>) -> Vec<Vec<f32>> {
    let mut values = column.into_iter().flatten().copied();
    rows.iter().map(|row| values.by_ref().take(row.response.len() * width).collect()).collect()
}

fn token_values(rows: &[Row], width: usize, columns: &[Vec<f32>]) -> Vec<TokenValues> {
    let pairs =
        by_row(rows, width, columns.first()).into_iter().zip(by_row(rows, width, columns.get(1)));
    pairs.map(|(log_probs, entropies)| TokenValues { log_probs, entropies }).collect()
}

/// The reverse of [`by_row`].
fn column<'a>(
    rows: &[Row],
    width: usize,
    lists: impl Iterator<Item = &'a Vec<f32>> + Clone,
) -> Result<Vec<f32>> {
    if !lists.clone().map(Vec::len).eq(rows.iter().map(|row| row.response.len() * width)) {
        return Err(Error::misshapen_gradients());
    }
    Ok(lists.flatten().copied().collect())
}
