//! A folder as an agent's environment: snapshots of its files, the scope of what may change, commands in a sandbox, a
//! command as the verifier, and applying the result. The agent knows it only as an `Environment`.

mod apply;
mod archive;
mod bench;
mod checkout;
mod diff;
mod file;
mod folder;
mod listing;
mod patch;
mod result;
mod scope;
mod secrets;
mod settings;
mod snapshot;
mod tools;
mod verifier;

pub use branchwise_sandbox::Limits;
pub use folder::Folder;
pub use result::{apply_result, prepare_to_exit, undo, work};
pub use settings::FolderSettings;
pub use tools::{FileTool, ToolContext};
