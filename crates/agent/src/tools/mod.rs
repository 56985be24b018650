//! The set of tools that a run offers.

mod catalogue;
mod docs;
mod fused;
mod later;
mod mcp;
mod menu;
mod offered;
mod tool;
mod toolbox;

pub(crate) use self::docs::Docs;
pub(crate) use self::later::Later;
pub(crate) use self::mcp::connect;
pub(crate) use self::menu::{Menu, Untried};
pub(crate) use self::offered::{Offered, Runner};
pub use self::tool::{Tool, ToolChanges};
pub(crate) use self::toolbox::{ASK, FINISH, START, Toolbox};
