//! The sampled path for which a request is made, carried past the problem's own code as its origin is.

tokio::task_local! {
    static PATH: usize;
}

pub(crate) fn on_path<F: Future>(path: usize, work: F) -> impl Future<Output = F::Output> {
    PATH.scope(path, work)
}

/// Counted from zero, which it also is outside a search that samples paths.
pub(crate) fn current_path() -> usize {
    PATH.try_with(|path| *path).unwrap_or(0)
}
