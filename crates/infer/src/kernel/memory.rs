//! A tensor's memory, for a kernel.

use tch::{Kind, TchError, Tensor};

pub(super) fn float_data(tensor: &Tensor, rows: usize, width: usize) -> Result<*mut f32, TchError> {
    data(tensor, Kind::Float, rows * width).map(<*mut u8>::cast)
}

/// The memory of a tensor, once it is known to be contiguous, on the CPU, and of this type and size.
pub(super) fn data(tensor: &Tensor, kind: Kind, count: usize) -> Result<*mut u8, TchError> {
    if tensor.numel() == count
        && tensor.f_kind()? == kind
        && tensor.is_contiguous()
        && tensor.device() == tch::Device::Cpu
    {
        Ok(tensor.data_ptr().cast())
    } else {
        Err(TchError::Shape(format!("the kernel needs {count} contiguous numbers of {kind:?} on the CPU")))
    }
}
