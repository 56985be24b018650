//! The batched, prefix-sharing inference engine, on libtorch.
//!
//! ```no_run
//! # async fn example() -> branchwise_lm::Result<()> {
//! use branchwise_infer::{Engine, EngineSettings};
//!
//! let engine = Engine::load(&EngineSettings::new("HuggingFaceTB/SmolLM2-135M"))?;
//! let scores = engine.model().score("Paris is in", [" France", " Peru"]).await?;
//! assert!(scores[0].logprob > scores[1].logprob);
//! # Ok(())
//! # }
//! ```

mod ask;
mod check;
mod checkpoint;
mod device;
mod diagnose;
mod encoder;
mod engine;
mod families;
mod generation;
mod gpu;
mod kernel;
mod memo;
mod model;
mod replace;
mod requests;
mod roofline;
mod settings;
mod startup;
mod text;
mod worker;

pub use device::TORCH_VERSION;
pub use device::unusable_card;
pub use diagnose::{Check, DeviceReport, cuda_is_linked, devices};
pub use encoder::LocalEncoders;
pub use engine::Engine;
pub use gpu::{Argument, Launch, Launcher, PythonHost, Variant};
pub use roofline::Roofline;
pub use settings::{EngineSettings, presets};

/// libtorch appends a C++ stack trace to its messages.
fn torch_message(error: &tch::TchError) -> String {
    let text = match error {
        tch::TchError::Torch(text) => text.clone(),
        other => other.to_string(),
    };
    text.split("\nException raised from").next().unwrap_or_default().trim().to_owned()
}
