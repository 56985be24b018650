//! The tools that have come, changed or gone since a run began.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Menu, Offered, Runner, ToolChanges};

/// It holds for all branches of a search, as their source's state does. Clones are the same.
#[derive(Clone, Default)]
pub(crate) struct Later(Arc<Mutex<BTreeMap<String, Entry>>>);

struct Entry {
    tool: Arc<Offered>,
    is_withdrawn: bool,
    /// The run began without it.
    is_new: bool,
}

impl Later {
    /// A tool's latest version, even if it is withdrawn.
    pub(super) fn get(&self, name: &str) -> Option<Arc<Offered>> {
        Some(self.0.lock().get(name)?.tool.clone())
    }

    /// Notes changes to the `first` tools, and gives what the model is told of them. A new one needs a free name.
    pub(super) fn note(&self, changes: ToolChanges, first: &[Arc<Offered>], is_free: impl Fn(&str) -> bool) -> String {
        let mut entries = self.0.lock();
        let mut gone = Vec::new();
        for name in changes.withdrawn {
            if let Some(tool) = first.iter().find(|tool| tool.name() == name) {
                entries.entry(name.clone()).or_insert(Entry { tool: tool.clone(), is_withdrawn: true, is_new: false });
            }
            if let Some(entry) = entries.get_mut(&name) {
                entry.is_withdrawn = true;
                gone.push(name);
            }
        }
        let mut offered = Menu::default();
        for tool in changes.offered {
            let Ok(tool) = Offered::new(Runner::Added(tool.clone()), tool.contract()) else { continue };
            let name = tool.name().to_owned();
            let is_new = entries.get(&name).is_none_or(|entry| entry.is_new);
            if !is_new || is_free(&name) {
                gone.retain(|other| *other != name);
                offered.0.push(tool.clone());
                entries.insert(name, Entry { tool, is_withdrawn: false, is_new });
            }
        }
        let mut told = String::new();
        if !offered.0.is_empty() {
            told += &format!("\n\nThese tools are new or have changed:\n{}", offered.describe());
        }
        if !gone.is_empty() {
            told += &format!("\n\nThese tools are gone: {}.", gone.join(", "));
        }
        told
    }

    /// A menu of first tools as it is now, with or without those that have come since.
    pub(crate) fn update(&self, menu: Menu, with_new: bool) -> Menu {
        let entries = self.0.lock();
        let present = |tool: Arc<Offered>| match entries.get(tool.name()) {
            Some(entry) if entry.is_withdrawn => None,
            Some(entry) => Some(entry.tool.clone()),
            None => Some(tool),
        };
        let new = entries.values().filter(|entry| with_new && entry.is_new && !entry.is_withdrawn);
        Menu(menu.0.into_iter().filter_map(present).chain(new.map(|entry| entry.tool.clone())).collect())
    }
}
