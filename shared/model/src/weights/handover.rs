//! A policy in the form that a sampler needs if it computes in bf16: half the bytes of its f32 weights.
//!
//! The file holds the whole array in bf16, and the norms and biases in f32 beside it. The policy's digest
//! is of values that the file lacks, so a checksum ties its content to that digest.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crc32c::crc32c;
use reroll_protocol::Digest;
use safetensors::{Dtype, tensor::TensorInfo};

use super::draft::fill_by_rename;
use super::files::{TensorFiles, header};
use super::values::Values;
use crate::description::layout::Layout;
use crate::kernels::buffer::{Bf16, Buffer};
use crate::kernels::parallel;
use crate::{Architecture, Error, Result, Weights};

const CHECKSUM: &str = "checksum";
const VECTORS: &str = "vectors";
const VALUES: &str = "values";
/// Each part's CRC is taken while it is in the cache.
const PART_BYTES: usize = 1 << 19;

fn checksum(policy: Digest, vectors: &[f32], parts: &[u32]) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&policy.0).update(bytemuck::cast_slice(vectors));
    hasher.update(bytemuck::cast_slice(parts));
    hasher.finalize().to_string()
}

impl Weights {
    pub(crate) fn hand_over_in_bf16(&self, path: &Path, policy: Digest) -> Result<()> {
        let vectors =
            Vec::from_iter(self.layout().vector_runs().flat_map(|run| self.vector(&run)).copied());
        let values: &[u8] = bytemuck::cast_slice(self.bf16_values()?);
        let split = size_of_val(&*vectors);
        let tensors = [
            (VECTORS, Dtype::F32, vectors.len(), (0, split)),
            (VALUES, Dtype::BF16, self.layout().len, (split, split + values.len())),
        ];
        let tensors = tensors.map(|(name, dtype, len, data_offsets)| {
            (name.to_owned(), TensorInfo { dtype, shape: vec![len], data_offsets })
        });
        let head = |parts: &[u32]| {
            let header =
                header(path, tensors.to_vec(), (CHECKSUM, &checksum(policy, &vectors, parts)))?;
            Ok::<_, Error>([&header[..], bytemuck::cast_slice(&vectors)].concat())
        };
        // A checksum's length does not depend on its value.
        let start = head(&[])?.len();
        fill_by_rename(path, start + values.len(), |file| {
            let parts = parallel::map(values.chunks(PART_BYTES).enumerate(), |(at, part)| {
                let crc = crc32c(part);
                file.write_all_at(part, (start + at * PART_BYTES) as u64).map(|()| crc)
            });
            let parts = parts
                .into_iter()
                .collect::<std::io::Result<Vec<_>>>()
                .map_err(Error::write(path))?;
            file.write_all_at(&head(&parts)?, 0).map_err(Error::write(path))
        })
    }

    /// None if the file holds f32 weights.
    pub(crate) fn take_over_in_bf16(
        path: &Path,
        architecture: &Architecture,
        policy: Digest,
    ) -> Result<Option<Self>> {
        let files = TensorFiles::open(path)?;
        let Some(expected) = files.note(CHECKSUM) else { return Ok(None) };
        let (vectors, layout) = (files.values(VECTORS)?, Layout::new(architecture));
        let mut values = Buffer::<Bf16>::reused(layout.len)?;
        let parts =
            bytemuck::cast_slice_mut::<_, u8>(&mut values).chunks_mut(PART_BYTES).enumerate();
        let parts = parallel::map(parts, |(at, part)| {
            files.fill_part((VALUES, &[layout.len]), at * PART_BYTES, part).map(|()| crc32c(part))
        });
        if checksum(policy, &vectors, &parts.into_iter().collect::<Result<Vec<_>>>()?) != expected {
            return Err(Error::invalid(path, "damaged: its weights do not match their checksum"));
        }
        let mut rest = vectors.into_iter();
        let vectors = BTreeMap::from_iter(
            layout.vector_runs().map(|run| (run.start, rest.by_ref().take(run.len()).collect())),
        );
        let values = Values::Narrow { values, copy: Default::default(), vectors };
        Ok(Some(Self::with_adapter(architecture.clone(), Arc::new(layout), values, None)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_arrives_with_its_bits_or_is_called_damaged() {
        let model =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/models/qwen3");
        let (weights, folder) = (Weights::read(&model).unwrap(), tempfile::tempdir().unwrap());
        let (path, policy) = (folder.path().join("policy"), weights.digest());
        let take_over = |policy| Weights::take_over_in_bf16(&path, weights.architecture(), policy);
        let bits =
            |of: &Weights| bytemuck::cast_slice::<_, u16>(of.bf16_values().unwrap()).to_vec();
        weights.hand_over_in_bf16(&path, policy).unwrap();
        assert!(bits(&take_over(policy).unwrap().unwrap()) == bits(&weights));
        assert!(take_over(Digest::default()).is_err());

        let mut bytes = std::fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&path, bytes).unwrap();
        assert!(take_over(policy).unwrap_err().to_string().contains("damaged"));
    }
}
