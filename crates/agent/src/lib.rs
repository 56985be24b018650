//! Tool-using agents as search problems.
//!
//! The model proposes; the harness owns state, authority, budgets and the verdict. An [`Agent`] acts in an
//! [`Environment`], and writes each step to a journal. A [`Mission`] is such a run as a benchmark's problem.

mod agent;
mod archive;
mod asker;
mod assignment;
mod briefing;
mod budget;
mod call;
mod chain;
mod context;
mod contract;
mod environment;
mod episode;
mod error;
mod goals;
mod harness;
mod journal;
mod memory;
mod mission;
mod outcome;
mod place;
mod plan;
mod pursuit;
mod record;
mod reflection;
mod role;
mod settings;
mod shorten;
mod stage;
mod state;
mod strategy;
mod supervisor;
mod telemetry;
mod tools;
mod uniform;
mod work;

pub use agent::{Agent, Finished};
pub use archive::{Archive, Changes, Patch, Terms};
pub use branchwise_input::{Error as InputError, Table};
pub use call::{ToolCall, Turn};
pub use contract::{Contract, Effect, object, phrase, text};
pub use environment::{Branching, Difference, Environment, Manner};
pub use error::{Error, Result, bad_input};
pub use goals::{Goals, task};
pub use journal::{DIFF_FILE, JOURNAL_FORMAT, hand_over};
pub use mission::{AgentArm, Mission, PRESETS, Reference};
pub use outcome::{Outcome, Stop, Subtask, Trace};
pub use place::{Observation, Place, Verdict};
pub use record::{calls_at, record};
pub use reflection::Reflections;
pub use settings::{AgentSettings, CallFormat, Judging, Worker};
pub use shorten::shorten;
pub use state::State;
pub use strategy::Strategy;
pub use supervisor::{Question, QuestionKind, Supervisor};
pub use tools::{Tool, ToolChanges};
