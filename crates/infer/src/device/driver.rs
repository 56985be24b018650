//! What NVIDIA's driver says of the cards, whether or not libtorch can use them.

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

/// The only version of torch that this build can run on.
pub const TORCH_VERSION: &str = "2.11.0";

/// The oldest architecture in torch's CUDA 13 build.
const OLDEST_FOR_CUDA_13: u32 = 75;

/// A card's properties that the kernels are fitted to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Card {
    /// The compute capability, as in `sm_90`.
    pub(crate) architecture: u32,
    pub(crate) multiprocessors: usize,
    /// The most shared memory that a block can opt into.
    pub(crate) shared_bytes: usize,
}

impl Card {
    pub(crate) const H100: Self = Self { architecture: 90, multiprocessors: 132, shared_bytes: 232_448 };

    /// The driver numbers cards as libtorch does. It must be installed.
    pub(crate) fn at(index: usize) -> Result<Self, DriverError> {
        result::init()?;
        let device = result::device::get(index as i32)?;
        // SAFETY: the driver has just named this device.
        let get = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            architecture: (10 * major + minor) as u32,
            multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        })
    }
}

/// If there is a card of this number that libtorch cannot use, the cause and the cure.
pub fn unusable_card(index: usize) -> Option<String> {
    let is_hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| ["", "-1"].contains(&list.trim()));
    // SAFETY: this loads the system's own driver library, as libtorch does.
    if is_hidden || !unsafe { sys::is_culib_present() } {
        return (!is_hidden && std::path::Path::new("/dev/nvidia0").exists()).then(|| {
            "there is an NVIDIA card, but no libcuda.so.1: install its driver, or start the container with --gpus"
                .into()
        });
    }
    let card = match Card::at(index) {
        Ok(card) => card,
        // A stub is what the toolkit installs on a machine that only builds.
        Err(DriverError(
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY,
        )) => return None,
        Err(DriverError(code)) => {
            return Some(format!(
                "NVIDIA's driver does not start ({code:?}): see `nvidia-smi`; after an upgrade it needs a reboot"
            ));
        }
    };
    let mut driver = 0;
    // SAFETY: the pointer is to a live integer.
    let _ = unsafe { sys::cuDriverGetVersion(&mut driver) };
    let runtime = tch::utils::has_cudart().then(tch::utils::version_cudart);
    explain(card.architecture, i64::from(driver), runtime, index < tch::Cuda::device_count() as usize)
}

/// Versions are CUDA's: 12,040 is 12.4.
fn explain(architecture: u32, driver: i64, runtime: Option<i64>, torch_sees_it: bool) -> Option<String> {
    let torch = format!("torch {}", TORCH_VERSION);
    let older_build = format!("install the CUDA 12.6 build of {torch}");
    let version = |number: i64| format!("{}.{}", number / 1000, number % 1000 / 10);
    Some(match runtime {
        None => format!("there is a GPU, but this torch was built without CUDA: install a CUDA build of {torch}"),
        Some(runtime) if runtime >= 13_000 && architecture < OLDEST_FOR_CUDA_13 => format!(
            "the GPU is sm_{architecture}, and torch's CUDA 13 build needs sm_{OLDEST_FOR_CUDA_13} or later: {older_build}"
        ),
        Some(_) if torch_sees_it => return None,
        Some(runtime) if driver / 1000 < runtime / 1000 => format!(
            "the GPU's driver supports CUDA {}, and torch was built for {}: update the driver (CUDA 13 needs 580 or \
             later), or {older_build}",
            version(driver),
            version(runtime)
        ),
        Some(_) => {
            "the driver has a GPU that torch does not see: `python -c 'import torch; torch.cuda.init()'` says why"
                .into()
        }
    })
}
