//! Keeps a failure in libtorch from ending a thread.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use tch::TchError;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and turns a panic into an error.
///
/// Even tch's fallible calls panic if they take a scalar, whose destructor finds libtorch's error first and unwraps
/// it. Those panics are ordinary errors, such as a lack of memory, and are not printed.
pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, TchError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_from_tch = info.location().is_some_and(|location| location.file().contains("/tch-"));
            if !(is_from_tch && IS_GUARDED.get()) {
                print(info);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.map_err(|payload| TchError::Torch(message(&*payload)))
}

fn message(payload: &dyn Any) -> String {
    let text = match payload.downcast_ref::<String>() {
        Some(text) => text.as_str(),
        None => payload.downcast_ref::<&str>().copied().unwrap_or_default(),
    };
    match text.split_once("Torch(\"") {
        Some((_, quoted)) => quoted.trim_end_matches("\")").replace("\\n", "\n"),
        None => format!("an internal error occurred: {text}"),
    }
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind, Tensor};

    use super::*;

    #[test]
    fn a_failed_call_with_a_scalar_gives_libtorchs_error() {
        let too_large = Tensor::zeros([1], (Kind::Float, Device::Cpu)).expand([1 << 60], false);
        let error = guarded(|| too_large.f_mul_scalar(2.0)).flatten().unwrap_err();
        assert!(crate::device::is_out_of_memory(&error), "{error}");
        assert!(!crate::torch_message(&error).contains("unwrap"));
    }
}
