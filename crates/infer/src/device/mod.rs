//! Choosing a device, and what the engine needs to know about it.

mod budget;
mod driver;
mod guard;
mod memory;
mod query;
mod tenancy;
mod tuning;

use branchwise_lm::{Error, Result};
use tch::{Cuda, Device, Kind, TchError, Tensor};

pub(crate) use self::budget::{CacheBudget, Claim};
pub(crate) use self::driver::Card;
pub use self::driver::{TORCH_VERSION, unusable_card};
pub(crate) use self::guard::guarded;
pub(crate) use self::memory::{is_out_of_memory, pinned_ints, prefer_huge_pages, release_memory};
pub(crate) use self::query::{free_bytes, hardware_name, lacks_bf16, loaded_function};
pub(crate) use self::tenancy::{Arrival, Elastic, Needs, Tenancy, Turn};
pub(crate) use self::tuning::Tuning;

/// A card that libtorch cannot use is an error, since the CPU in its place would be a hundred times slower.
pub(crate) fn parse_device(text: &str) -> Result<Device> {
    let lower = text.trim().to_lowercase();
    let index = match lower.as_str() {
        "cpu" => return Ok(Device::Cpu),
        "auto" | "cuda" => Some(0),
        other => other.strip_prefix("cuda:").and_then(|index| index.parse::<usize>().ok()),
    };
    let index = index.ok_or_else(|| Error::Load(format!("unknown device `{text}`: use auto, cpu or cuda:N")))?;
    if let Some(cause) = unusable_card(index) {
        return Err(Error::Load(format!("{cause}. To compute on the CPU instead, set device = \"cpu\"")));
    }
    match Cuda::device_count() as usize {
        count if index < count => Ok(Device::Cuda(index)),
        _ if lower == "auto" => Ok(Device::Cpu),
        count => Err(Error::Load(format!(
            "the device {text} was asked for, but libtorch sees {count} GPUs; `branchwise doctor` lists the devices"
        ))),
    }
}

pub(crate) fn device_label(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        _ => "cpu".into(),
    }
}

pub(crate) fn parse_dtype(text: Option<&str>, device: Device, cpu_has_bf16: bool) -> Result<Kind> {
    match text.unwrap_or("auto").to_lowercase().as_str() {
        "auto" | "fastest" if lacks_bf16(device) => Ok(Kind::Half),
        "auto" | "fastest" if device.is_cuda() => Ok(Kind::BFloat16),
        "fastest" if cpu_has_bf16 => Ok(Kind::BFloat16),
        "auto" | "fastest" | "f32" | "fp32" | "float32" => Ok(Kind::Float),
        "bf16" | "bfloat16" => Ok(Kind::BFloat16),
        "f16" | "fp16" | "float16" => Ok(Kind::Half),
        other => Err(Error::Load(format!("unknown dtype `{other}`: use f32, bf16 or f16, or fastest"))),
    }
}

pub(crate) fn dtype_label(kind: Kind) -> &'static str {
    match kind {
        Kind::BFloat16 => "bf16",
        Kind::Half => "f16",
        _ => "f32",
    }
}

/// Waits until the device has done all that it was given. This fails for good once a kernel has faulted on it.
pub(crate) fn wait_for(device: Device) -> Result<(), TchError> {
    Tensor::f_zeros([1], (Kind::Float, device))?.f_double_value(&[0]).map(drop)
}

/// Readies the calling thread for computing: f32 is exact on it, and it has so many compute threads. libtorch's own
/// default for those ignores container limits.
pub(crate) fn prepare_thread(wanted: Option<usize>) {
    unsafe extern "C" {
        safe fn branchwise_forbid_tf32_on_this_thread();
    }
    branchwise_forbid_tf32_on_this_thread();
    let default = tch::get_num_threads() as usize;
    let threads =
        wanted.unwrap_or_else(|| std::thread::available_parallelism().map_or(default, |n| default.min(n.get())));
    if threads != default {
        tch::set_num_threads(threads.min(1024) as i32);
    }
}
