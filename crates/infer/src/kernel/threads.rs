//! Runs tasks on libtorch's OpenMP team. A pool of our own would fight its spinning threads for the cores.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// What GCC compiles `#pragma omp parallel` to. LLVM's and Intel's runtimes export it too.
// SAFETY: `Parallel` is the signature in libgomp's ABI.
static PARALLEL: LazyLock<Option<Parallel>> =
    LazyLock::new(|| unsafe { crate::device::loaded_function(c"GOMP_parallel") });

// SAFETY: this is its signature in the OpenMP standard.
static THREAD_NUMBER: LazyLock<Option<unsafe extern "C" fn() -> c_int>> =
    LazyLock::new(|| unsafe { crate::device::loaded_function(c"omp_get_thread_num") });

/// The next task of one thread's share, on a cache line of its own.
#[repr(align(128))]
struct Next(AtomicUsize);

/// Each thread starts on its own share of the tasks, so that the same rows stay in the same core's cache from one kernel
/// to the next. It then helps with the others' shares.
struct Queue<'a> {
    shares: Vec<Next>,
    tasks: usize,
    work: &'a (dyn Fn(usize) + Sync),
}

impl Queue<'_> {
    fn drain(&self, own: usize) {
        let count = self.shares.len();
        for index in (own..own + count).map(|index| index % count) {
            let next = &self.shares[index].0;
            let end = share(self.tasks, count, index).end;
            while next.load(Ordering::Relaxed) < end
                && let task = next.fetch_add(1, Ordering::Relaxed)
                && task < end
            {
                (self.work)(task);
            }
        }
    }
}

/// Calls `work` with each of `0..tasks`, and returns when all calls have.
pub(super) fn run(threads: usize, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
    unsafe extern "C" fn member(queue: *mut c_void) {
        // SAFETY: this is the pointer that `run` passed, and its queue outlives the parallel region.
        let (queue, own) = unsafe { (&*queue.cast::<Queue<'_>>(), THREAD_NUMBER.map_or(0, |number| number())) };
        queue.drain(own as usize);
    }
    let parallel = match *PARALLEL {
        Some(parallel) if tasks > 1 => parallel,
        _ => return (0..tasks).for_each(work),
    };
    let shares = (0..threads).map(|index| Next(share(tasks, threads, index).start.into())).collect();
    let queue = Queue { shares, tasks, work };
    // SAFETY: `member` matches the data it is given, and the call joins the team before it returns.
    unsafe { parallel(member, (&raw const queue).cast_mut().cast(), threads as c_uint, 0) }
}

/// Fewer numbers than this are not worth waking other threads for.
const PARALLEL_FROM: usize = 1 << 14;

/// Calls `work` with parts of `0..rows` that cover it, where a row has `width` numbers.
pub(super) fn for_rows(rows: usize, width: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    if rows * width < PARALLEL_FROM {
        return work(0..rows);
    }
    let threads = tch::get_num_threads() as usize;
    let parts = rows.min(2 * threads);
    run(threads, parts, &|part| work(share(rows, parts, part)));
}

/// Memory of which each task uses its own part, or which all only read.
#[derive(Clone, Copy)]
pub(super) struct Shared<T>(pub(super) *mut T);

// SAFETY: it gives out slices only through an unsafe method, whose callers keep the tasks apart.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(super) fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }

    /// # Safety
    /// The range must lie within the memory, and no other task may write it.
    #[inline(always)]
    pub(super) unsafe fn read<'a>(&self, start: usize, length: usize) -> &'a [T] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(self.0.add(start), length) }
    }

    /// # Safety
    /// The range must lie within the memory, and no other task may use it.
    #[inline(always)]
    pub(super) unsafe fn write<'a>(&self, start: usize, length: usize) -> &'a mut [T] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}

/// Part `index` of `0..total` cut into `parts` near-equal parts.
pub(super) fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}
