//! Generation: prompts are run once into caches, and responses then grow a token at a time.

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
    len: usize,
}

impl KvCache {
    /// An empty cache with room for `capacity` tokens.
    pub fn new(model: &Architecture, capacity: usize) -> Result<Self> {
        let heads = model.heads;
        let len = model.layers * heads.key_value * attention::storage_len(heads, capacity);
        Ok(Self { storage: Buffer::zeros(len)?, heads, capacity, len: 0 })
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
pub struct Logits(Matrix<f32>);

impl Logits {
    pub fn row(&self, sequence: usize) -> &[f32] {
        self.0.row(sequence)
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
                len: prompt.len(),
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
        Ok((caches, Logits(self.logits(&ends)?.converted()?)))
    }

    fn decode(&self, batch: &mut [Continuation]) -> Result<Logits> {
        if batch.iter().any(|sequence| sequence.response.len == sequence.response.capacity) {
            return Err(Error::Input("a response has outgrown its cache".into()));
        }
        let heads = self.architecture.heads;
        let tokens: Vec<_> = batch.iter().map(|sequence| sequence.token).collect();
        let positions: Vec<_> = batch.iter().map(|s| s.prompt.len + s.response.len).collect();
        let stream = self.infer(&tokens, &positions, |layer, qkv| {
            let mut output = Matrix::new(qkv.rows, heads.query_width())?;
            parallel::for_each(
                batch.iter_mut().zip(output.chunks_mut(heads.query_width())).enumerate(),
                #[inline(always)]
                |(row, (Continuation { prompt, response, .. }, output))| {
                    response.remember(layer, response.len, qkv.row(row));
                    for head in 0..heads.key_value {
                        let memories = [
                            prompt.memory(layer, head, prompt.len),
                            response.memory(layer, head, response.len + 1),
                        ];
                        attention::attend((qkv, row..row + 1), &memories, (heads, head), output);
                    }
                },
            );
            Ok(output)
        })?;
        batch.iter_mut().for_each(|sequence| sequence.response.len += 1);
        Ok(Logits(self.logits(&stream)?.converted()?))
    }
}
