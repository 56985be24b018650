//! What `branchwise doctor` reports of the devices.

use branchwise_lm::Result;
use serde::Serialize;
use tch::{Cuda, Device, Kind};

use crate::EngineSettings;
use crate::check::{check, gpu_kernels};
use crate::device;
use crate::families::ModelSpec;
use crate::model::{AttentionKernel, Kernels, Placement};
use crate::settings::KernelChoice;

/// Whether libtorch's CUDA library is loaded. Without it no GPU can be seen.
pub fn cuda_is_linked() -> bool {
    tch::utils::has_cudart()
}

/// What `branchwise doctor` says about one device.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DeviceReport {
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// The processor's or the card's name.
    pub hardware: String,
    /// The memory that is free now.
    pub free_bytes: Option<u64>,
    /// What multiplies matrices: `avx512`, `avx2` or `libtorch`.
    pub matmul: String,
    /// One for each dtype and set of kernels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

/// Some kernels against plain attention.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `triton`, `interpreter`, `avx512`, `avx2` or `libtorch`.
    pub kernels: String,
    /// `f32`, `bf16` or `f16`.
    pub dtype: String,
    /// The largest difference in logits, relative to the largest logit. NaN if the check failed.
    pub error: f64,
    /// Why the check failed, if it did.
    pub failure: Option<String>,
}

/// Every device, with its kernels checked if `checked` is set.
pub fn devices(checked: bool) -> Vec<DeviceReport> {
    let _no_grad = tch::no_grad_guard();
    let choice = KernelChoice::from_environment().unwrap_or(KernelChoice::Best);
    let report = |device: Device| DeviceReport {
        device: device::device_label(device),
        hardware: device::hardware_name(device).unwrap_or_else(|| "unknown".into()),
        // Asking a GPU would put a CUDA context on it, which a mere listing should not.
        free_bytes: (checked || !device.is_cuda()).then(|| device::free_bytes(device)).flatten(),
        matmul: Placement::new(device, Kind::Float, choice).isa.map_or("libtorch", |isa| isa.name()).into(),
        checks: if checked { checks(device, choice).unwrap_or_default() } else { Vec::new() },
    };
    std::iter::once(Device::Cpu).chain((0..Cuda::device_count() as usize).map(Device::Cuda)).map(report).collect()
}

fn checks(device: Device, choice: KernelChoice) -> Option<Vec<Check>> {
    let (_, shape) = EngineSettings::new("smollm2-135m").resolve().ok()?;
    let spec = ModelSpec::parse(&shape?, None).ok()?;
    let mut checks = Vec::new();
    for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
        if kind == Kind::BFloat16 && device::lacks_bf16(device) {
            continue;
        }
        let placement = Placement::new(device, kind, choice);
        let mut add = |name: &str, kernels: Result<Kernels, String>| {
            let outcome = kernels.and_then(|kernels| check(&spec, placement, kernels));
            checks.push(Check {
                kernels: name.into(),
                dtype: device::dtype_label(kind).into(),
                error: *outcome.as_ref().unwrap_or(&f64::NAN),
                failure: outcome.err(),
            });
        };
        let torch = Kernels::Torch(AttentionKernel::Fused);
        add(torch.name(placement), Ok(torch));
        if let Some(gpu) = gpu_kernels(&spec, placement, choice).unwrap_or_else(|error| Some(Err(error.to_string()))) {
            add(Kernels::gpu_name(device), gpu.map(|gpu| Kernels::Gpu(Box::new(gpu))));
        }
    }
    Some(checks)
}
