//! The dot product, at the full width of the CPU.

/// Four registers of sums hide the latency of an addition.
const LANES: usize = 32;

#[inline]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide(a: &[f32], b: &[f32]) -> f32 {
            sum_of_products(a, b, f32::mul_add)
        }
        // SAFETY: both features were just detected.
        return unsafe { wide(a, b) };
    }
    sum_of_products(a, b, |a, b, sum| a * b + sum)
}

#[inline(always)]
fn sum_of_products(a: &[f32], b: &[f32], add: impl Fn(f32, f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), [0.0; LANES]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] = add(a[lane], b[lane], sums[lane]);
        }
    }
    let folded: [f32; 8] =
        std::array::from_fn(|lane| (sums[lane] + sums[lane + 8]) + (sums[lane + 16] + sums[lane + 24]));
    a_rest.iter().zip(b_rest).fold(folded.iter().sum(), |sum, (&a, &b)| add(a, b, sum))
}

/// Starts to load a vector. Most of a graph search is waiting for memory.
#[inline]
pub(super) fn prefetch(vector: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    for line in vector.chunks(16) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = vector;
}
