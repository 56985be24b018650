//! The CPU's sets of instructions, and the kinds of arithmetic that they give.

/// The inputs that share a scale in int8. Narrow matrices are padded to a multiple of this.
pub(super) const BLOCK: usize = 64;

/// A set of vector instructions that the kernels are compiled for.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) enum Isa {
    Avx512,
    Avx2,
}

impl Isa {
    /// Those that this CPU has, best first.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let found = detect();
        #[cfg(not(target_arch = "x86_64"))]
        let found = Vec::<Self>::new();
        found
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
        }
    }

    pub(super) fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
        }
    }

    /// Runs plain loops with these instructions. `work`, and all that it calls, must be `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an `Isa` is in use only if it was detected.
        let result = unsafe { vectorised(self, work) };
        #[cfg(not(target_arch = "x86_64"))]
        let result = work();
        result
    }
}

/// How weights and activations are multiplied. Sums are always in f32.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) enum Arithmetic {
    /// The weights keep their stored type, and are widened exactly in registers.
    F32(Isa),
    /// Both sides are rounded to bf16, for AVX-512's dot products.
    Bf16,
    /// Both sides are bytes, with a scale for each block of inputs. The three differ only in their instructions.
    Int8Vnni512,
    Int8Vnni256,
    Int8Avx2,
}

impl Arithmetic {
    /// Those that this CPU has, best first within their type.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let narrow = detect_dot_products();
        #[cfg(not(target_arch = "x86_64"))]
        let narrow = Vec::new();
        Isa::available().into_iter().map(Self::F32).chain(narrow).collect()
    }

    pub(crate) fn is_int8(self) -> bool {
        matches!(self, Self::Int8Vnni512 | Self::Int8Vnni256 | Self::Int8Avx2)
    }

    pub(crate) fn isa(self) -> Isa {
        match self {
            Self::F32(isa) => isa,
            Self::Bf16 | Self::Int8Vnni512 => Isa::Avx512,
            Self::Int8Vnni256 | Self::Int8Avx2 => Isa::Avx2,
        }
    }

    /// The rows whose sums fit in registers.
    pub(super) fn tile_rows(self) -> usize {
        match self {
            Self::F32(Isa::Avx512) => 12,
            Self::F32(Isa::Avx2) | Self::Bf16 | Self::Int8Vnni512 => 6,
            Self::Int8Vnni256 | Self::Int8Avx2 => 4,
        }
    }

    /// The bytes of a block of one row's activations. Those of int8 have their scale and their sum behind them.
    pub(super) const fn block_bytes(self) -> usize {
        match self {
            Self::F32(_) => 4 * BLOCK,
            Self::Bf16 => 2 * BLOCK,
            _ => BLOCK + 8,
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Vec<Isa> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    let avx512 = avx2 && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    [(Isa::Avx512, avx512), (Isa::Avx2, avx2)]
        .into_iter()
        .filter_map(|(isa, is_there)| is_there.then_some(isa))
        .collect()
}

#[cfg(target_arch = "x86_64")]
fn detect_dot_products() -> Vec<Arithmetic> {
    let all = [
        (Arithmetic::Bf16, is_x86_feature_detected!("avx512bf16")),
        (Arithmetic::Int8Vnni512, is_x86_feature_detected!("avx512vnni")),
        (Arithmetic::Int8Vnni256, is_x86_feature_detected!("avxvnni")),
        (Arithmetic::Int8Avx2, true),
    ];
    let usable = all.into_iter().filter(|(arithmetic, is_there)| *is_there && detect().contains(&arithmetic.isa()));
    usable.map(|(arithmetic, _)| arithmetic).collect()
}

#[inline(always)]
#[cfg(target_arch = "x86_64")]
unsafe fn vectorised<T>(isa: Isa, work: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
    fn avx512<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    #[target_feature(enable = "avx2,fma,f16c")]
    fn avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the caller has detected it.
    unsafe {
        match isa {
            Isa::Avx512 => avx512(work),
            Isa::Avx2 => avx2(work),
        }
    }
}
