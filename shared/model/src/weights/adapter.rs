//! LoRA: a frozen model, and small matrices beside some of its projections.

use std::collections::BTreeMap;
use std::ops::Range;

use reroll_config::Lora;

use crate::description::layout::{Entry, Layout, Linear};
use crate::kernels::buffer::{Buffer, Element};
use crate::kernels::matrix::Matrix;
use crate::{Error, Result, Weights};

/// How PEFT's files name a module.
const PEFT_PREFIX: &str = "base_model.model.";

/// The frozen part of adapted [`Weights`], and the places of the trained part.
pub(crate) struct Adapter {
    pub base: Weights,
    pub lora: Lora,
    /// The low-rank pairs, keyed by the offset of their stack of projections in the base weights.
    parts: BTreeMap<usize, Vec<LowRank>>,
}

/// Adds scale · `up` · `down` · x to one projection.
pub(crate) struct LowRank {
    pub module: String,
    /// Where the projection lies in the base weights.
    weight: Range<usize>,
    /// Which of its stack's output columns the projection fills.
    pub columns: Range<usize>,
    pub down: Range<usize>,
    pub up: Range<usize>,
}

impl Adapter {
    pub fn new(base: Weights, lora: Lora) -> Result<(Self, Layout)> {
        let (mut layout, mut parts) = (Layout::default(), BTreeMap::<_, Vec<_>>::new());
        for (stack, entry) in base.layout().adapted(&lora)? {
            let module = entry.name.trim_end_matches(".weight");
            let (outputs, inputs) = (entry.shape[0], entry.shape[1]);
            let first = (entry.range.start - stack.weight.start) / inputs;
            let name = |half| format!("{PEFT_PREFIX}{module}.lora_{half}.weight");
            parts.entry(stack.weight.start).or_default().push(LowRank {
                module: module.to_owned(),
                weight: entry.range.clone(),
                columns: first..first + outputs,
                down: layout.tensor(name('A'), vec![lora.rank, inputs]),
                up: layout.tensor(name('B'), vec![outputs, lora.rank]),
            });
        }
        Ok((Self { base, lora, parts }, layout))
    }

    pub fn scale(&self) -> f32 {
        self.lora.alpha as f32 / self.lora.rank as f32
    }

    pub fn all_parts(&self) -> impl Iterator<Item = &LowRank> {
        self.parts.values().flatten()
    }

    pub fn parts_of(&self, stack: &Linear) -> &[LowRank] {
        self.parts.get(&stack.weight.start).map_or(&[], Vec::as_slice)
    }

    /// Initialises as PEFT does: A is uniform within ±1/√inputs, and B is zero, so that the adapter
    /// changes nothing at first.
    pub fn initial_values(&self, len: usize, seed: u64) -> Result<Buffer<f32>> {
        let mut values = Buffer::<f32>::zeros(len)?;
        for part in self.all_parts() {
            let mut hasher = blake3::Hasher::new();
            hasher.update(&seed.to_le_bytes()).update(part.module.as_bytes());
            let mut random = vec![0i16; part.down.len()];
            hasher.finalize_xof().fill(bytemuck::cast_slice_mut(&mut random));
            let bound = ((part.down.len() / self.lora.rank) as f32).sqrt().recip();
            for (value, random) in values[part.down.clone()].iter_mut().zip(random) {
                *value = f32::from(random) / 32768.0 * bound;
            }
        }
        Ok(values)
    }

    /// Folds the adapter's `values` into `tensor`, which is this `range` of the base.
    pub fn merge(&self, values: &[f32], range: &Range<usize>, tensor: &mut [f32]) -> Result<()> {
        if let Some(part) = self.all_parts().find(|part| part.weight == *range) {
            let up =
                Matrix::gather(&values[part.up.clone()], self.lora.rank, 0..part.columns.len())?;
            let change = up.project_back(&values[part.down.clone()])?;
            tensor
                .iter_mut()
                .zip(&*change)
                .for_each(|(weight, change)| *weight += self.scale() * change);
        }
        Ok(())
    }

    /// Adds the adapter's share to the `output` of a stack of projections.
    pub fn forward<E: Element>(
        &self,
        (stack, values): (&Linear, &[E]),
        input: &Matrix<E>,
        output: &mut Matrix<E>,
    ) -> Result<()> {
        for part in self.parts_of(stack) {
            let low = input.project(&values[part.down.clone()])?;
            let change = low.project(&values[part.up.clone()])?;
            add_columns(output, part.columns.start, &change, self.scale());
        }
        Ok(())
    }

    /// Adds the adapter's gradients to `totals`, and its share of the input's to `input_gradient`.
    pub fn backward<E: Element>(
        &self,
        (stack, values): (&Linear, &[E]),
        (input, gradient): (&Matrix<E>, &Matrix<E>),
        input_gradient: &mut Matrix<f32>,
        totals: &mut [f32],
    ) -> Result<()> {
        for part in self.parts_of(stack) {
            let (down, up, scale) =
                (&values[part.down.clone()], &values[part.up.clone()], self.scale());
            let mut own = Matrix::<E>::zeros(gradient.rows, part.columns.len())?;
            own.for_each_row(
                #[inline(always)]
                |index, row| {
                    let whole = &gradient.row(index)[part.columns.clone()];
                    row.iter_mut()
                        .zip(whole)
                        .for_each(|(to, of)| *to = E::narrow(scale * of.widen()));
                },
            );
            own.add_outer_products(&input.project(down)?, &mut totals[part.up.clone()]);
            let low: Matrix<E> = own.project_back(up)?.converted()?;
            low.add_outer_products(input, &mut totals[part.down.clone()]);
            add_columns(input_gradient, 0, &low.project_back(down)?, 1.0);
        }
        Ok(())
    }
}

fn add_columns<E: Element>(sums: &mut Matrix<E>, first: usize, terms: &Matrix<E>, scale: f32) {
    sums.for_each_row(
        #[inline(always)]
        |index, row| {
            for (sum, term) in row[first..].iter_mut().zip(terms.row(index)) {
                *sum = E::narrow(sum.widen() + scale * term.widen());
            }
        },
    );
}

impl Layout {
    /// The projections that get an adapter, each with its stack. As in PEFT, experts get none.
    fn adapted(&self, lora: &Lora) -> Result<Vec<(&Linear, &Entry)>> {
        let is_target = |entry: &&Entry| lora.adapts(entry.name.trim_end_matches(".weight"));
        let of_experts = self.layers.iter().flat_map(|layer| layer.experts.iter().flatten());
        let named = of_experts.flat_map(|stack| self.parts_of(stack)).find(is_target);
        if let Some(Entry { name, .. }) = named.filter(|_| lora.pattern() != ".*") {
            let problem =
                format!("lora_target matches {name}, but routed experts cannot have adapters");
            return Err(Error::Input(problem));
        }
        let stacks = self.layers.iter().flat_map(|it| [&it.qkv, &it.output, &it.gate_up, &it.down]);
        let parts = stacks.flat_map(|stack| self.parts_of(stack).iter().map(move |it| (stack, it)));
        let adapted = Vec::from_iter(parts.filter(|(_, entry)| is_target(entry)));
        let is_used = |name: &&String| {
            adapted
                .iter()
                .any(|(_, it)| format!(".{}", it.name).ends_with(&format!(".{name}.weight")))
        };
        let unused = lora.names.iter().find(|name| !is_used(name));
        if adapted.is_empty() || unused.is_some() {
            let target =
                unused.map_or("lora_target".to_owned(), |name| format!("`{name}` in lora_target"));
            let example = &self.parts_of(&self.layers[0].qkv)[0].name;
            return Err(Error::Input(format!(
                "{target} matches no projection of the model; they have names such as {}",
                example.trim_end_matches(".weight")
            )));
        }
        Ok(adapted)
    }
}

impl crate::Architecture {
    /// How many values an adapter trains.
    pub fn adapter_parameters(&self, lora: &Lora) -> Result<usize> {
        let layout = Layout::new(self);
        let sizes = layout.adapted(lora)?.into_iter().flat_map(|(_, entry)| &entry.shape);
        Ok(lora.rank * sizes.sum::<usize>())
    }
}
