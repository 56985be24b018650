//! A checkpoint's files of tensors, memory-mapped: safetensors, or torch's `.bin`.

use super::place::Place;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use branchwise_lm::{Error, Result};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, TchError, Tensor};

use super::{Source, pickle};
use crate::device::prefer_huge_pages;

#[derive(Default)]
pub(super) struct Archive {
    pub(super) entries: BTreeMap<String, Entry>,
}

pub(super) struct Entry {
    file: Rc<(PathBuf, Mmap)>,
    place: Place,
}

impl Archive {
    /// The first of these forms that the source has, whole or in shards.
    pub(super) fn open(source: &Source, forms: &[&str]) -> Result<Self> {
        let mut archive = Self::default();
        for form in forms {
            let index_name = format!("{form}.index.json");
            if let Some(path) = source.find(form)? {
                return archive.add(&path).map(|()| archive);
            } else if let Some(index) = source.json(&index_name)? {
                let files = index["weight_map"]
                    .as_object()
                    .ok_or_else(|| source.fault(&index_name, "weight_map is missing"))?;
                let files: BTreeSet<_> = files.values().filter_map(|file| file.as_str()).collect();
                return files.into_iter().try_for_each(|file| archive.add(&source.require(file)?)).map(|()| archive);
            }
        }
        Err(source.lacks(&format!("{} or its sharded form, nor {}", forms[0], forms[1])))
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let damaged = |cause: &dyn std::fmt::Display| Error::Load(format!("cannot read {}: {cause}", path.display()));
        let file = std::fs::File::open(path).map_err(|error| damaged(&error))?;
        // SAFETY: the map is only read, and only while loading. Checkpoints are not rewritten in place.
        let map = unsafe { Mmap::map(&file) }.map_err(|error| damaged(&error))?;
        let places = if path.extension().is_some_and(|extension| extension == "bin") {
            pickle::places(&map)
        } else {
            safetensors_places(&map)
        };
        let places = places.map_err(|cause| damaged(&cause))?;
        let file = Rc::new((path.to_owned(), map));
        self.entries.extend(places.into_iter().map(|(name, place)| (name, Entry { file: file.clone(), place })));
        Ok(())
    }

    /// Gives the tensors Llama's names, and leaves out those of a multimodal checkpoint's other parts.
    pub(super) fn renamed(self, renames: &[(&str, &str)]) -> Self {
        let is_of_text = |name: &String| {
            !["vision_tower.", "visual.", "multi_modal_projector."].iter().any(|part| name.contains(part))
        };
        let rename = |name: String| {
            // PEFT keeps a wrapped module's own tensors under `base_layer`, and there too an update that it wraps again.
            let name = if name.contains(".lora_") { name } else { name.replace(".base_layer.", ".") };
            let name = name.trim_start_matches("base_model.model.").to_owned();
            let name = match name.split_once("language_model.") {
                Some((_, rest)) if rest.starts_with("model.") || rest.starts_with("lm_head.") => rest.to_owned(),
                Some((_, rest)) => format!("model.{rest}"),
                None => name,
            };
            renames.iter().fold(name, |name, (theirs, ours)| name.replace(theirs, ours))
        };
        Self {
            entries: self
                .entries
                .into_iter()
                .filter(|(name, _)| is_of_text(name))
                .map(|(name, entry)| (rename(name), entry))
                .collect(),
        }
    }
}

fn safetensors_places(file: &[u8]) -> Result<Vec<(String, Place)>, String> {
    let (header_bytes, metadata) =
        SafeTensors::read_metadata(file).map_err(|error| format!("{error}; the file is damaged or was cut off"))?;
    let place = |info: &safetensors::tensor::TensorInfo| Place {
        kind: match info.dtype {
            Dtype::F32 => Ok(Kind::Float),
            Dtype::BF16 => Ok(Kind::BFloat16),
            Dtype::F16 => Ok(Kind::Half),
            Dtype::F8_E4M3 => Ok(Kind::Float8e4m3fn),
            Dtype::U8 => Ok(Kind::Uint8),
            other => Err(other.to_string()),
        },
        shape: info.shape.iter().map(|&size| size as i64).collect(),
        strides: None,
        bytes: 8 + header_bytes + info.data_offsets.0..8 + header_bytes + info.data_offsets.1,
    };
    Ok(metadata.tensors().into_iter().map(|(name, info)| (name, place(info))).collect())
}

impl Entry {
    pub(super) fn shape(&self) -> &[i64] {
        &self.place.shape
    }

    /// The tensor in its stored type.
    pub(super) fn read(&self, name: &str, device: Device) -> Result<Tensor> {
        let (path, map) = &*self.file;
        let Place { kind, shape, strides, bytes } = &self.place;
        let unsupported = |kind| {
            Error::Load(format!("{}: {name} is {kind}; such quantised weights are not supported", path.display()))
        };
        let kind = *kind.as_ref().map_err(unsupported)?;
        let bytes = &map[bytes.clone()];
        let read = || {
            let flat = copied(bytes)?.f_view_dtype(kind)?;
            match strides {
                Some(strides) => flat.f_as_strided(shape, strides, 0)?.f_contiguous()?.f_to(device),
                None => flat.f_view(&shape[..])?.f_to(device),
            }
        };
        read().map_err(|error| failed(name, &error))
    }
}

/// Bytes as a tensor. All threads copy, and a large one onto huge pages, since faults would take most of the time.
fn copied(bytes: &[u8]) -> Result<Tensor, TchError> {
    const MAPPED_AFRESH_FROM: usize = 32 << 20;
    let length = [bytes.len() as i64];
    let mut copy = Tensor::f_empty(length, (Kind::Uint8, Device::Cpu))?;
    if bytes.len() >= MAPPED_AFRESH_FROM {
        copy = prefer_huge_pages(copy);
    }
    // SAFETY: the view is only read, and ends with this statement.
    copy.f_copy_(&unsafe { Tensor::f_from_blob(bytes.as_ptr(), &length, &[1], Kind::Uint8, Device::Cpu) }?)?;
    Ok(copy)
}

pub(super) fn failed(name: &str, error: &TchError) -> Error {
    Error::Load(format!("cannot load {name}: {}", crate::torch_message(error)))
}
