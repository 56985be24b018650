//! An agent's searches as a report page.

use branchwise_agent::{Finished, ToolCall, record};
use branchwise_experiment::{DEFAULT_PAGE_BYTES, Page};
use branchwise_input::replace_private_file;
use branchwise_search::Backup;
use branchwise_task::{Grades, Result};
use serde_json::json;

/// Writes `report.html` beside an agent's journal, from its traces, which are used up.
pub fn write_agent_report(finished: &mut Finished) -> Result<()> {
    let mut searches = Vec::new();
    for trace in std::mem::take(&mut finished.traces) {
        let grades = Grades::by_goal(&trace.search);
        let mut report = record(&trace.search, Backup::Mean, &grades, &*finished.environment, |state| Some(state));
        report.plan = trace.search.state().turns().map(|turn| turn.call.to_string()).collect();
        for action in report.tree.nodes.iter_mut().flat_map(|node| &mut node.action) {
            if let Ok(call) = serde_json::from_str::<ToolCall>(action) {
                *action = call.to_string();
            }
        }
        searches.push((trace.name, report, trace.meter));
    }
    if !searches.is_empty() && !finished.outcome.folder.as_os_str().is_empty() {
        let mut page = Page::new(DEFAULT_PAGE_BYTES);
        page.add_graded("agent", json!(finished.outcome.stop).as_str().unwrap_or_default(), searches)?;
        replace_private_file(&finished.outcome.folder.join("report.html"), page.html())?;
    }
    Ok(())
}
