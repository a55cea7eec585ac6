//! Reading and writing safetensors files.

use crate::description::read_json;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::draft::{fill_by_rename, write_by_rename};
use crate::description::layout::{Entry, Layout};
use crate::kernels::buffer::{Bf16, Buffer};
use crate::{Error, Result};

pub(crate) const WEIGHTS_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";
pub(crate) const HEAD: &str = "lm_head.weight";
pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
/// The limit that the format itself sets.
const HEADER_BYTES_MAX: u64 = 100_000_000;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors data is little-endian");

/// Saves arrays that follow `layout` in one file. Each comes with a prefix for its tensors' names.
pub(crate) fn write_tensors(
    path: &Path,
    layout: &Layout,
    arrays: &[(&str, &[f32])],
    note: (&str, &str),
) -> Result<()> {
    let tensors = arrays.iter().enumerate().flat_map(|(index, (prefix, _))| {
        let offset = move |position: usize| (index * layout.len + position) * size_of::<f32>();
        layout.entries.iter().map(move |Entry { name, shape, range }| {
            let data_offsets = (offset(range.start), offset(range.end));
            let info = TensorInfo { dtype: Dtype::F32, shape: shape.clone(), data_offsets };
            (format!("{prefix}{name}"), info)
        })
    });
    let header = header(path, tensors.collect(), note)?;
    let mut parts = vec![&header[..]];
    parts.extend(arrays.iter().map(|(_, values)| bytemuck::cast_slice::<f32, u8>(values)));
    write_by_rename(path, &parts)
}

/// All that comes before the tensors. It takes a single `note`, since several would come out in a
/// random order.
pub(super) fn header(
    path: &Path,
    tensors: Vec<(String, TensorInfo)>,
    note: (&str, &str),
) -> Result<Vec<u8>> {
    let notes = HashMap::from([(note.0.to_owned(), note.1.to_owned())]);
    let metadata = Metadata::new(Some(notes), tensors).map_err(|e| Error::invalid(path, e))?;
    let mut header = serde_json::to_vec(&metadata).map_err(|e| Error::invalid(path, e))?;
    header.resize(header.len().next_multiple_of(8), b' ');
    Ok([&(header.len() as u64).to_le_bytes()[..], &header].concat())
}

/// A tensor that is about to be written. Its values are made only then, so that a model of any size
/// can be written from a little memory.
pub(crate) struct Planned<'a> {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Box<dyn Fn() -> Result<Vec<u8>> + 'a>,
}

impl<'a> Planned<'a> {
    /// `dtype` has to be one for which [`is_float`] holds.
    pub fn of_values(
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        values: impl Fn() -> Result<Vec<f32>> + 'a,
    ) -> Self {
        let bytes = move || {
            let values = values()?;
            Ok(match dtype {
                Dtype::BF16 => {
                    values.iter().flat_map(|it| half::bf16::from_f32(*it).to_le_bytes()).collect()
                }
                Dtype::F16 => {
                    values.iter().flat_map(|it| half::f16::from_f32(*it).to_le_bytes()).collect()
                }
                _ => bytemuck::cast_slice(&values).to_vec(),
            })
        };
        Self { name: name.to_owned(), dtype, shape: shape.to_vec(), bytes: Box::new(bytes) }
    }
}

pub(crate) fn is_float(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16)
}

pub(crate) fn write_planned(path: &Path, mut tensors: Vec<Planned<'_>>) -> Result<()> {
    // The widest types go first, so that every tensor is aligned.
    tensors.sort_by_key(|it| (std::cmp::Reverse(it.dtype.bitsize()), it.name.clone()));
    let mut end = 0;
    let place = |Planned { name, dtype, shape, .. }: &Planned<'_>| {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (
            name.clone(),
            TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, end) },
        )
    };
    let header = header(path, tensors.iter().map(place).collect(), ("format", "pt"))?;
    fill_by_rename(path, header.len() + end, |file| {
        file.write_all(&header).map_err(Error::write(path))?;
        tensors.iter().try_for_each(|it| file.write_all(&(it.bytes)()?).map_err(Error::write(path)))
    })
}

/// Open safetensors files whose tensors are read one at a time, so no file is held in memory.
pub(crate) struct TensorFiles {
    /// The file to blame for a tensor that is nowhere.
    origin: PathBuf,
    shards: Vec<Shard>,
}

impl TensorFiles {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { origin: path.to_owned(), shards: vec![Shard::open(path)?] })
    }

    /// Opens the weights of a Hugging Face folder, whole or sharded.
    pub fn open_model(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }

        let (whole, origin) = (folder.join(WEIGHTS_FILE), folder.join(INDEX_FILE));
        if whole.exists() || !origin.exists() {
            return Self::open(&whole);
        }
        let names: BTreeSet<_> = read_json::<Index>(&origin)?.weight_map.into_values().collect();
        let shards = names.iter().map(|name| Shard::open(&folder.join(name)));
        Ok(Self { origin, shards: shards.collect::<Result<_>>()? })
    }

    /// The tensors of `layout`, whose names start with `prefix` in the files.
    pub fn read(&self, layout: &Layout, prefix: &str) -> Result<Buffer<f32>> {
        self.read_renamed(layout, |name| Some(format!("{prefix}{name}")))
    }

    /// The tensors of `layout`, under the names that `rename` gives. Those without one are zero.
    pub fn read_renamed(
        &self,
        layout: &Layout,
        rename: impl Fn(&str) -> Option<String>,
    ) -> Result<Buffer<f32>> {
        // All are found first, so that a wrong config fails before it claims any memory.
        let mut found = Vec::new();
        for entry in &layout.entries {
            let Some(name) = rename(&entry.name) else { continue };
            let place = self.find(&name, &entry.shape)?;
            found.push((name, place, entry.range.clone()));
        }
        let mut values = Buffer::reused_zeros(layout.len)?;
        for (name, (shard, info), range) in found {
            shard.read(&name, info, &mut values[range])?;
        }
        Ok(values)
    }

    /// The tensors of `layout` as they are stored, if that is in bf16 for all.
    pub fn read_bf16(&self, layout: &Layout) -> Result<Option<Buffer<Bf16>>> {
        let places = layout.entries.iter().map(|entry| self.find(&entry.name, &entry.shape));
        let places = places.collect::<Result<Vec<_>>>()?;
        if places.iter().any(|(_, info)| info.dtype != Dtype::BF16) {
            return Ok(None);
        }
        let mut values = Buffer::mapped_zeros(layout.len)?;
        for ((shard, info), entry) in places.into_iter().zip(&layout.entries) {
            shard.fill(info, bytemuck::cast_slice_mut(&mut values[entry.range.clone()]))?;
        }
        Ok(Some(values))
    }

    /// The shape of the tensor of this name, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.shards.iter().find_map(|shard| Some(&shard.metadata.info(name)?.shape[..]))
    }

    /// Every tensor's name, type and shape.
    pub fn all(&self) -> BTreeMap<String, &TensorInfo> {
        self.shards.iter().flat_map(|shard| shard.metadata.tensors()).collect()
    }

    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        let (shard, info) = self.find(name, self.shape(name).unwrap_or_default())?;
        let mut values = vec![0.0; info.shape.iter().product()];
        shard.read(name, info, &mut values).map(|()| values)
    }

    /// The tensor as it is, or with its floats in another `dtype`.
    pub fn copy_of(&self, name: &str, dtype: Option<Dtype>) -> Result<Planned<'_>> {
        let (shard, info) = self.find(name, self.shape(name).unwrap_or_default())?;
        let own_name = name.to_owned();
        if let Some(dtype) = dtype.filter(|it| *it != info.dtype && is_float(info.dtype)) {
            return Ok(Planned::of_values(name, dtype, &info.shape, move || {
                self.values(&own_name)
            }));
        }
        let bytes = move || {
            let (start, end) = info.data_offsets;
            let mut bytes = vec![0; end - start];
            shard.fill(info, &mut bytes).map(|()| bytes)
        };
        Ok(Planned {
            name: own_name,
            dtype: info.dtype,
            shape: info.shape.clone(),
            bytes: Box::new(bytes),
        })
    }

    /// Whether the files hold an output head that is not a copy of the embedding. transformers then
    /// uses that head, even if the config says that the two are tied.
    pub fn has_own_head(&self) -> Result<bool> {
        const CHUNK_BYTES: usize = 1 << 20;
        let Some(shape) = self.shape(HEAD).filter(|_| self.shape(EMBEDDING).is_some()) else {
            return Ok(false);
        };
        let places = [self.find(HEAD, shape)?, self.find(EMBEDDING, shape)?];
        if places[0].1.dtype != places[1].1.dtype {
            return Ok(self.values(HEAD)? != self.values(EMBEDDING)?);
        }
        let length = places[0].1.data_offsets.1 - places[0].1.data_offsets.0;
        for at in (0..length).step_by(CHUNK_BYTES) {
            let [head, embedding] = [HEAD, EMBEDDING].map(|name| {
                let mut chunk = vec![0; CHUNK_BYTES.min(length - at)];
                self.fill_part((name, shape), at, &mut chunk).map(|()| chunk)
            });
            if head? != embedding? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads the bytes of a tensor of this name and shape, from `offset` on.
    pub fn fill_part(
        &self,
        (name, shape): (&str, &[usize]),
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        let (shard, info) = self.find(name, shape)?;
        let start = shard.data_start + (info.data_offsets.0 + offset) as u64;
        shard.file.read_exact_at(bytes, start).map_err(Error::read(&shard.path))
    }

    pub fn note(&self, key: &str) -> Option<&str> {
        self.shards.first()?.metadata.metadata().as_ref()?.get(key).map(String::as_str)
    }

    fn find(&self, name: &str, shape: &[usize]) -> Result<(&Shard, &TensorInfo)> {
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.metadata.info(name)?)));
        let Some((shard, info)) = found else {
            return Err(Error::invalid(&self.origin, format!("tensor {name} is missing")));
        };
        if info.shape != shape {
            let problem = format!(
                "tensor {name} has shape {:?}, but config.json implies {shape:?}",
                info.shape
            );
            return Err(Error::invalid(&shard.path, problem));
        }
        Ok((shard, info))
    }
}

struct Shard {
    path: PathBuf,
    file: File,
    metadata: Metadata,
    data_start: u64,
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::read(path))?;
        let file_bytes = file.metadata().map_err(Error::read(path))?.len();
        let mut length = [0; 8];
        if file_bytes >= 8 {
            file.read_exact_at(&mut length, 0).map_err(Error::read(path))?;
        }
        let header_bytes = u64::from_le_bytes(length);
        if header_bytes > HEADER_BYTES_MAX || header_bytes + 8 > file_bytes {
            return Err(Error::invalid(path, "not a safetensors file, or one that was cut short"));
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_exact_at(&mut header, 8).map_err(Error::read(path))?;
        let metadata: Metadata = serde_json::from_slice(&header)
            .map_err(|error| Error::invalid(path, format!("bad safetensors header: {error}")))?;
        let data_start = 8 + header_bytes;
        let expected = data_start.saturating_add(metadata.data_len() as u64);
        if file_bytes != expected {
            let problem = format!("has {file_bytes} bytes, but its header describes {expected}");
            return Err(Error::invalid(path, problem));
        }
        Ok(Self { path: path.to_owned(), file, metadata, data_start })
    }

    fn fill(&self, info: &TensorInfo, bytes: &mut [u8]) -> Result<()> {
        let start = self.data_start + info.data_offsets.0 as u64;
        self.file.read_exact_at(bytes, start).map_err(Error::read(&self.path))
    }

    fn read(&self, name: &str, info: &TensorInfo, values: &mut [f32]) -> Result<()> {
        let fill = |bytes: &mut [u8]| self.fill(info, bytes);
        let mut widen = |convert: fn(u16) -> f32| {
            let mut narrow = vec![0u16; values.len()];
            fill(bytemuck::cast_slice_mut(&mut narrow))?;
            values.iter_mut().zip(narrow).for_each(|(value, bits)| *value = convert(bits));
            Ok(())
        };
        match info.dtype {
            Dtype::BF16 => widen(|bits| half::bf16::from_bits(bits).to_f32()),
            Dtype::F16 => widen(|bits| half::f16::from_bits(bits).to_f32()),
            Dtype::F32 => fill(bytemuck::cast_slice_mut(values)),
            other => Err(Error::Unsupported {
                path: self.path.clone(),
                feature: format!("type {other:?} of tensor {name}"),
            }),
        }
    }
}
