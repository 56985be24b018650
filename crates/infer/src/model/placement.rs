//! Where a model computes, and with what.

use branchwise_lm::{Error, Result};
use tch::{Device, Kind};

use crate::EngineSettings;
use crate::device::parse_dtype;
use crate::families::ModelSpec;
use crate::kernel::{Arithmetic, Isa, TreeAttention};
use crate::settings::KernelChoice;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) device: Device,
    /// The type that was asked for.
    pub(crate) dtype: Kind,
    /// That of the activations. Our CPU kernels keep them in f32, and round only the factors of their products.
    pub(crate) kind: Kind,
    /// The instructions of our CPU kernels, if those take the place of libtorch's.
    pub(crate) isa: Option<Isa>,
    /// How they multiply quantised weights, if the weights are to be.
    pub(crate) int8: Option<Arithmetic>,
}

impl Placement {
    pub(crate) fn new(device: Device, dtype: Kind, choice: KernelChoice) -> Self {
        let is_allowed = |isa: &Isa| choice == KernelChoice::Best || choice == KernelChoice::Cpu(*isa);
        let isa =
            Isa::available().into_iter().find(is_allowed).filter(|_| device == Device::Cpu && dtype != Kind::Half);
        Self { device, dtype, kind: if isa.is_some() { Kind::Float } else { dtype }, isa, int8: None }
    }

    pub(crate) fn on_libtorch(device: Device, dtype: Kind) -> Self {
        Self::new(device, dtype, KernelChoice::Libtorch)
    }

    pub(crate) fn of(settings: &EngineSettings, device: Device, choice: KernelChoice) -> Result<Self> {
        let cpu_has_bf16 = Self::new(device, Kind::BFloat16, choice).has_bf16_products();
        let placement = Self::new(device, parse_dtype(settings.dtype.as_deref(), device, cpu_has_bf16)?, choice);
        let Some(quantize) = &settings.quantize else { return Ok(placement) };
        if !quantize.trim().eq_ignore_ascii_case("int8") {
            return Err(Error::Load(format!("unknown quantize `{quantize}`: use int8, or leave it out")));
        }
        // Who asks for AVX2 gets nothing newer.
        let is_allowed = |it: &Arithmetic| choice != KernelChoice::Cpu(Isa::Avx2) || *it == Arithmetic::Int8Avx2;
        let int8 =
            Arithmetic::available().into_iter().filter(is_allowed).find(|it| it.is_int8() && placement.isa.is_some());
        let unfit = "quantize = \"int8\" runs on our kernels for x86 CPUs with AVX2: it needs device = \"cpu\", and f32 or bf16";
        Ok(Self { int8: Some(int8.ok_or_else(|| Error::Load(unfit.into()))?), ..placement })
    }

    /// For a matrix whose products are wanted in f32. Only on a GPU does libtorch give that from 16-bit factors.
    pub(super) fn with_f32_products(self) -> Self {
        if self.device.is_cuda() { self } else { Self { kind: Kind::Float, ..self } }
    }

    /// How our CPU kernels multiply a weight matrix. Without bf16 dot products, bf16 is computed as f32 is.
    pub(crate) fn arithmetic(self) -> Option<Arithmetic> {
        self.int8.or(self.isa.map(|isa| if self.has_bf16_products() { Arithmetic::Bf16 } else { Arithmetic::F32(isa) }))
    }

    /// The type of the cached keys and values.
    pub(crate) fn cache_kind(self, spec: &ModelSpec) -> Kind {
        if self.has_bf16_products() && TreeAttention::takes(spec.head_size as usize) {
            Kind::BFloat16
        } else {
            self.kind
        }
    }

    fn has_bf16_products(self) -> bool {
        self.dtype == Kind::BFloat16 && self.isa == Some(Isa::Avx512) && *HAS_BF16_PRODUCTS
    }

    pub(super) fn options(self) -> (Kind, Device) {
        (self.kind, self.device)
    }
}

static HAS_BF16_PRODUCTS: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| Arithmetic::available().contains(&Arithmetic::Bf16));
