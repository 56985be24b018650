//! The tools of a folder.

mod commands;
mod context;
mod files;
mod search;
mod syntax;

pub(crate) use self::commands::SANDBOXED;
pub(crate) use self::context::use_tool;
pub use self::context::{FileTool, ToolContext};

pub(crate) const BUILT_IN: [&dyn FileTool; 6] =
    [&files::View, &search::Text, &search::Symbols, &files::Edit, &files::Write, &commands::Run];
