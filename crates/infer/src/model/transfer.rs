//! What a step uploads, and the buffers that steps reuse.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tch::{Device, Kind, Tensor};

use super::Result;
use crate::device::{pinned_ints, prefer_huge_pages};

/// Collects indices and parameters in one array, to be copied to the device at once.
#[derive(Default)]
pub(super) struct Upload(Vec<i32>);

/// A stretch of an upload. It starts at a multiple of 16 bytes, as the kernels need.
pub(super) type Part = Range<usize>;

impl Upload {
    pub(super) fn add_signed(&mut self, values: impl IntoIterator<Item = i32>) -> Part {
        let start = self.0.len();
        self.0.extend(values);
        let part = start..self.0.len();
        self.0.resize(part.end.next_multiple_of(4), 0);
        part
    }

    pub(super) fn add(&mut self, values: impl IntoIterator<Item = u32>) -> Part {
        self.add_signed(values.into_iter().map(u32::cast_signed))
    }

    pub(super) fn add_indices(&mut self, values: impl IntoIterator<Item = usize>) -> Part {
        self.add_signed(values.into_iter().map(|value| value as i32))
    }

    pub(super) fn add_floats(&mut self, values: impl IntoIterator<Item = f64>) -> Part {
        self.add(values.into_iter().map(f64::to_bits).flat_map(|bits| [bits as u32, (bits >> 32) as u32]))
    }

    pub(super) fn add_singles(&mut self, values: impl IntoIterator<Item = f32>) -> Part {
        self.add(values.into_iter().map(f32::to_bits))
    }

    pub(super) fn add_longs(&mut self, values: impl IntoIterator<Item = usize>) -> Part {
        self.add_indices(values.into_iter().flat_map(|value| [value, 0]))
    }

    /// Starts the copy, behind whatever the device is still doing.
    pub(super) fn send(self, device: Device) -> Result<Uploaded> {
        if !device.is_cuda() {
            return Ok(Uploaded(Tensor::f_from_slice(&self.0)?));
        }
        let pinned = pinned_ints(self.0.len())?;
        if !self.0.is_empty() {
            // SAFETY: the tensor is new, contiguous, on the host, and has this many i32s.
            unsafe { std::ptr::copy_nonoverlapping(self.0.as_ptr(), pinned.data_ptr().cast(), self.0.len()) };
        }
        Ok(Uploaded(pinned.f_to_device_(device, Kind::Int, true, false)?))
    }
}

pub(super) struct Uploaded(Tensor);

impl Uploaded {
    pub(super) fn get(&self, part: &Part) -> Result<Tensor> {
        self.0.f_narrow(0, part.start as i64, part.len() as i64)
    }

    /// What `add_singles` added, in f32.
    pub(super) fn singles(&self, part: &Part) -> Result<Tensor> {
        self.get(part)?.f_view_dtype(Kind::Float)
    }

    /// What `add_longs` added, in the type that libtorch's `index_copy` needs.
    pub(super) fn longs(&self, part: &Part) -> Result<Tensor> {
        self.get(part)?.f_view_dtype(Kind::Int64)
    }

    /// What `add_floats` added, as an f64 column.
    pub(super) fn float_column(&self, part: &Part) -> Result<Tensor> {
        self.get(part)?.f_view_dtype(Kind::Double)?.f_unsqueeze(1)
    }
}

/// Named buffers that only grow. On a CPU, a fresh large tensor costs a page fault for every 4 KiB.
pub(super) struct Scratch {
    buffers: FxHashMap<(&'static str, Kind), Tensor>,
    kind: Kind,
    device: Device,
}

impl Scratch {
    pub(super) fn new((kind, device): (Kind, Device)) -> Self {
        Self { buffers: FxHashMap::default(), kind, device }
    }

    /// An uninitialised tensor of the model's type. It aliases earlier ones of this name.
    pub(super) fn tensor(&mut self, name: &'static str, shape: &[i64]) -> Result<Tensor> {
        self.tensor_of(self.kind, name, shape)
    }

    pub(super) fn tensor_of(&mut self, kind: Kind, name: &'static str, shape: &[i64]) -> Result<Tensor> {
        let (key, count) = ((name, kind), shape.iter().product::<i64>());
        if self.buffers.get(&key).is_none_or(|buffer| (buffer.numel() as i64) < count) {
            self.buffers.remove(&key);
            self.buffers.insert(key, prefer_huge_pages(Tensor::f_empty([count + count / 4], (kind, self.device))?));
        }
        self.buffers[&key].f_narrow(0, 0, count)?.f_view(shape)
    }

    pub(super) fn clear(&mut self) {
        self.buffers.clear();
    }
}
