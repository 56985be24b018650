//! A device's own limits, against which a workload is judged.

use std::time::Instant;

use branchwise_lm::{Error, Result};
use tch::{Device, Kind, TchError, Tensor};

use crate::model::{Linear, Placement};
use crate::settings::KernelChoice;
use crate::{EngineSettings, device, torch_message};

/// The rows of a matrix that is read for the bandwidth: 256 MiB on a CPU, and 2 GiB on a GPU.
const STREAMED_ROWS: i64 = 1 << 18;

/// The best rates that a device was seen to reach.
#[derive(Debug, Clone, Copy)]
pub struct Roofline {
    /// Floating-point operations a second: in a loop of an x86 CPU's bare instructions, or else in a large matrix product.
    pub flops_per_second: f64,
    /// Bytes a second, in reading far more than its caches hold.
    pub bytes_per_second: f64,
}

impl Roofline {
    /// Measures the device of these settings, in their dtype.
    pub fn measure(settings: &EngineSettings) -> Result<Self> {
        let (settings, _) = settings.resolve()?;
        let device = device::parse_device(&settings.device)?;
        let placement = Placement::of(&settings, device, KernelChoice::from_environment()?)?;
        let measure = move || {
            device::prepare_thread(settings.threads);
            let roofline = device::guarded(|| Self::of(placement)).flatten();
            device::release_memory(device);
            roofline
        };
        // On a thread of its own, whose OpenMP team ends with it and does not compete with the engine's.
        let outcome =
            std::thread::spawn(measure).join().map_err(|_| Error::Backend("the measurement crashed".into()))?;
        outcome.map_err(|error| Error::Backend(torch_message(&error)))
    }

    /// The least time in which the device could do this much: the larger of the times for each.
    pub fn least_seconds(&self, flops: f64, bytes: u64) -> f64 {
        (flops / self.flops_per_second).max(bytes as f64 / self.bytes_per_second)
    }

    fn of(placement: Placement) -> Result<Self, TchError> {
        let device = placement.device;
        let size: i64 = if device.is_cuda() { 8192 } else { 1024 };
        let product = |placement: Placement, rows: i64, outputs: i64, inputs: i64| {
            let weight = Tensor::f_rand([1024, inputs], (Kind::BFloat16, device))?.f_repeat([outputs / 1024, 1])?;
            let linear = Linear::new(&weight, None, placement)?;
            let input = Tensor::f_rand([rows, inputs], (placement.kind, device))?;
            let mut output = Tensor::f_empty([rows, outputs], (placement.kind, device))?;
            Ok::<_, TchError>((best_seconds(device, || linear.store(&input, &mut output))?, linear.bytes as f64))
        };
        let mut bytes_per_second = {
            let numbers = Tensor::f_ones([STREAMED_ROWS, size / 4], (Kind::Float, device))?;
            4.0 * numbers.numel() as f64 / best_seconds(device, || numbers.f_sum(Kind::Float).map(drop))?
        };
        // libtorch's product is no ceiling on a CPU: it reaches a third of what the instructions can.
        let on_our_kernels = Placement::new(device, Kind::Float, KernelChoice::Best);
        let Some(arithmetic) = placement.arithmetic().or(on_our_kernels.arithmetic()) else {
            let seconds = product(placement, size, size, size)?.0;
            return Ok(Self { flops_per_second: 2.0 * (size as f64).powi(3) / seconds, bytes_per_second });
        };
        let (seconds, bytes) = product(on_our_kernels, 1, STREAMED_ROWS, size / 2)?;
        bytes_per_second = bytes_per_second.max(bytes / seconds);
        Ok(Self { flops_per_second: (0..12).map(|_| arithmetic.peak_rate()).fold(0.0, f64::max), bytes_per_second })
    }
}

fn best_seconds(device: Device, mut work: impl FnMut() -> Result<(), TchError>) -> Result<f64, TchError> {
    const CALLS: u32 = 3;
    let mut best = f64::INFINITY;
    for _ in 0..8 {
        let started = Instant::now();
        (0..CALLS).try_for_each(|_| work())?;
        device::wait_for(device)?;
        best = best.min((started.elapsed() / CALLS).as_secs_f64());
    }
    Ok(best)
}
