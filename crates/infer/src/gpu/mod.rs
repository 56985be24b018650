//! Running the GPU's kernels, which are written in Triton in this crate's `kernels`.
//!
//! A [`Launcher`] is the one step that needs a card. With Triton's interpreter in its place, a whole search
//! runs the same kernels with the same arguments on a CPU.

mod binary;
mod cuda;
mod host;
mod launch;
#[cfg(test)]
mod tests;
mod variants;

use self::host::PYTHON;
pub use self::host::PythonHost;
use std::cell::Cell;
use std::rc::Rc;

use tch::TchError;

pub(crate) use self::launch::arguments;
pub use self::launch::{Argument, Launch, Launcher, Variant};
pub(crate) use self::variants::{Variants, elementwise_programs};
use crate::device::Card;
use crate::families::ModelSpec;

/// A launcher with the kernels of one model, and the counts of launches and of waits for the device.
#[derive(Clone)]
pub(crate) struct Gpu {
    /// `None` does nothing, which leaves only the host's share of a step.
    launcher: Option<Rc<dyn Launcher>>,
    pub(crate) variants: Variants,
    launches: Cell<u64>,
    waits: Cell<u64>,
}

impl Gpu {
    pub(crate) fn new(variants: Variants, launcher: Option<Rc<dyn Launcher>>) -> Self {
        Self { launcher, variants, launches: Cell::new(0), waits: Cell::new(0) }
    }

    /// Compiles and loads the kernels for the card of this number.
    pub(crate) fn on_card(index: usize, spec: &ModelSpec, dtype: &'static str) -> Result<Self, String> {
        let card = Card::at(index).map_err(|error| error.to_string())?;
        if card.architecture < 80 {
            return Err(format!("they need sm_80 or later, and this card is sm_{}", card.architecture));
        }
        let feed_forwards = spec.layers.iter().map(|layer| layer.feed_forward);
        let widths = feed_forwards
            .flat_map(|layer| [layer.width, layer.experts.and_then(|experts| experts.shared_width).unwrap_or(0)]);
        let turned = spec.attentions().flat_map(|attention| &attention.rope).map(|rope| rope.size);
        if widths.chain(turned).chain([spec.hidden_size, spec.head_size]).any(|size| size % 8 != 0) {
            return Err("they need widths and head sizes that are multiples of 8".into());
        }
        if spec.recurrences().any(|layer| {
            layer.inputs() % 8 != 0 || layer.channels() % 8 != 0 || layer.key_size % 4 != 0 || layer.value_size % 4 != 0
        }) {
            return Err(
                "they need recurrent layers whose inputs are a multiple of 8, with heads of a multiple of 4".into()
            );
        }
        let variants = Variants::new(spec, dtype, card)?;
        let binaries = binary::compile(&variants.needed(spec), card, false)?;
        Ok(Self::new(variants, Some(Rc::new(cuda::CudaLauncher::load(index, binaries)?))))
    }

    /// The interpreter, if there is a Python to run it.
    pub(crate) fn interpreter() -> Option<Rc<dyn Launcher>> {
        Some(Rc::new(PYTHON.get()?.interpreter))
    }

    pub(crate) fn computes(&self) -> bool {
        self.launcher.is_some()
    }

    pub(crate) fn launches(&self) -> u64 {
        self.launches.get()
    }

    pub(crate) fn launch(
        &self,
        variant: Variant,
        programs: usize,
        arguments: &[(&'static str, Argument)],
    ) -> Result<(), TchError> {
        if programs == 0 {
            return Ok(());
        }
        self.count(1);
        let Some(launcher) = &self.launcher else { return Ok(()) };
        let failed = |cause| TchError::Torch(format!("the kernel {} failed: {cause}", variant.kernel));
        launcher.launch(&Launch { variant, programs, arguments }).map_err(failed)
    }

    /// Makes a call to libtorch that is one launch, such as a matrix product.
    pub(crate) fn call(&self, call: impl FnOnce() -> Result<(), TchError>) -> Result<(), TchError> {
        self.count(1);
        if self.computes() { call() } else { Ok(()) }
    }

    /// The same call, in a step that may be on other kernels.
    pub(crate) fn call_on(gpu: Option<&Self>, call: impl FnOnce() -> Result<(), TchError>) -> Result<(), TchError> {
        match gpu {
            Some(gpu) => gpu.call(call),
            None => call(),
        }
    }

    pub(crate) fn waits(&self) -> u64 {
        self.waits.get()
    }

    /// Counts a download, for which the host waits.
    pub(crate) fn count_wait(&self) {
        self.waits.set(self.waits.get() + 1);
    }

    /// Counts launches that libtorch has made.
    pub(crate) fn count(&self, launches: u64) {
        self.launches.set(self.launches.get() + launches);
    }
}
