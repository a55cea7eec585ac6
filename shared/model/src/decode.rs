//! Generation: prompts are run once into caches, and responses then grow a token at a time.

use std::collections::HashMap;

use crate::architecture::Heads;
use crate::cpu::attention::{self, Memory};
use crate::cpu::buffer::{Buffer, Element};
use crate::cpu::matrix::Matrix;
use crate::cpu::parallel;
use crate::model::{check_prompt, with_network};
use crate::network::Network;
use crate::pack::Pack;
use crate::{Architecture, Error, Model, Result};

/// The keys and values of a run of tokens in every layer. It never grows past its first allocation.
pub struct KvCache {
    storage: Buffer<f32>,
    heads: Heads,
    capacity: usize,
    tokens: Vec<u32>,
}

impl KvCache {
    /// An empty cache with room for `capacity` tokens.
    pub fn new(model: &Architecture, capacity: usize) -> Result<Self> {
        let heads = model.heads;
        let len = model.layers * heads.key_value * attention::storage_len(heads, capacity);
        Ok(Self {
            storage: Buffer::zeros(len)?,
            heads,
            capacity,
            tokens: Vec::with_capacity(capacity),
        })
    }

    #[inline(always)]
    fn range(&self, layer: usize, head: usize) -> std::ops::Range<usize> {
        let size = attention::storage_len(self.heads, self.capacity);
        let start = (layer * self.heads.key_value + head) * size;
        start..start + size
    }

    #[inline(always)]
    fn remember(&mut self, layer: usize, index: usize, qkv: &[f32]) {
        for head in 0..self.heads.key_value {
            let range = self.range(layer, head);
            attention::remember(&mut self.storage[range], index, self.heads, head, qkv);
        }
    }

    #[inline(always)]
    fn memory(&self, layer: usize, head: usize, len: usize) -> Memory<'_> {
        Memory { storage: &self.storage[self.range(layer, head)], len }
    }
}

/// One sequence's part in a decoding step.
pub struct Continuation<'a> {
    /// From [`Model::prefill`]. All responses to a prompt read the same one.
    pub prompt: &'a KvCache,
    /// The response before `token`, which the step adds to it.
    pub response: &'a mut KvCache,
    pub token: u32,
}

/// The next token's logits for each of several sequences.
pub struct Logits {
    values: Matrix<f32>,
    rows: Vec<usize>,
}

impl Logits {
    pub fn row(&self, sequence: usize) -> &[f32] {
        self.values.row(self.rows[sequence])
    }
}

impl Model {
    /// Runs the prompts together. Returns each one's cache, and the logits of what follows it.
    pub fn prefill(&self, prompts: &[&[u32]]) -> Result<(Vec<KvCache>, Logits)> {
        with_network!(self, network => network.prefill(prompts))
    }

    /// Appends a token to each sequence, and returns the logits of what follows it.
    pub fn decode(&self, batch: &mut [Continuation]) -> Result<Logits> {
        with_network!(self, network => network.decode(batch))
    }
}

impl<E: Element> Network<'_, E> {
    fn prefill(&self, prompts: &[&[u32]]) -> Result<(Vec<KvCache>, Logits)> {
        let mut pack = Pack::default();
        let (mut paths, mut caches) = (Vec::new(), Vec::new());
        for prompt in prompts {
            check_prompt(prompt)?;
            paths.push(pack.insert(prompt.iter().copied()));
            caches.push(KvCache {
                tokens: prompt.to_vec(),
                ..KvCache::new(self.architecture, prompt.len())?
            });
        }
        let stream = self.infer(&pack.tokens, &pack.positions, |layer, qkv| {
            parallel::for_each(caches.iter_mut().zip(&paths), |(cache, path)| {
                for (index, &row) in path.iter().enumerate() {
                    cache.remember(layer, index, qkv.row(row));
                }
            });
            self.attend(&pack, qkv)
        })?;
        let ends =
            Matrix::gather(&stream, stream.width, paths.iter().map(|path| path[path.len() - 1]))?;
        let values = self.logits(&ends)?.converted()?;
        Ok((caches, Logits { values, rows: (0..prompts.len()).collect() }))
    }

    fn decode(&self, batch: &mut [Continuation]) -> Result<Logits> {
        if batch
            .iter()
            .any(|Continuation { response, .. }| response.tokens.len() == response.capacity)
        {
            return Err(Error::Input("a response has outgrown its cache".into()));
        }
        let (rows, mut twins) = group_twins(batch);
        let heads = self.architecture.heads;
        let tokens: Vec<_> = twins.iter().map(|same| same[0].token).collect();
        let position =
            |first: &Continuation| first.prompt.tokens.len() + first.response.tokens.len();
        let positions: Vec<_> = twins.iter().map(|same| position(same[0])).collect();
        let stream = self.infer(&tokens, &positions, |layer, qkv| {
            let mut output = Matrix::new(qkv.rows, heads.query_width())?;
            parallel::for_each(
                twins.iter_mut().zip(output.chunks_mut(heads.query_width())).enumerate(),
                #[inline(always)]
                |(row, (same, output))| {
                    for Continuation { response, .. } in same.iter_mut() {
                        response.remember(layer, response.tokens.len(), qkv.row(row));
                    }
                    let Continuation { prompt, response, .. } = &*same[0];
                    for head in 0..heads.key_value {
                        let memories = [
                            prompt.memory(layer, head, prompt.tokens.len()),
                            response.memory(layer, head, response.tokens.len() + 1),
                        ];
                        attention::attend((qkv, row..row + 1), &memories, (heads, head), output);
                    }
                },
            );
            Ok(output)
        })?;
        batch.iter_mut().for_each(|sequence| sequence.response.tokens.push(sequence.token));
        Ok(Logits { values: self.logits(&stream)?.converted()?, rows })
    }
}

/// Responses to one prompt often agree for their first tokens, and until they part one row serves
/// them all. Returns each sequence's row, and each row's sequences.
fn group_twins<'a, 'b>(
    batch: &'a mut [Continuation<'b>],
) -> (Vec<usize>, Vec<Vec<&'a mut Continuation<'b>>>) {
    let mut known = HashMap::new();
    let mut rows = Vec::with_capacity(batch.len());
    for sequence in &*batch {
        let next = known.len();
        let key = (std::ptr::from_ref(sequence.prompt), &sequence.response.tokens, sequence.token);
        rows.push(*known.entry(key).or_insert(next));
    }
    let mut twins: Vec<Vec<_>> = (0..known.len()).map(|_| Vec::new()).collect();
    for (sequence, &row) in batch.iter_mut().zip(&rows) {
        twins[row].push(sequence);
    }
    (rows, twins)
}
