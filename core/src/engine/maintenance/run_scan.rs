//! Pages through a store's runs.

use crate::engine::error::Error;
use crate::engine::runtime::context::EngineContext;
use crate::store::{Filter, RunNumber, RunSummaryRow, Status, Store, Version};

/// How many runs are listed, and processed, at once.
const PAGE_SIZE: u32 = 256;

/// Returns the runs whose version and status match a predicate, newest first.
pub(super) struct RunScanner<'a, F> {
    store: &'a dyn Store,
    /// `None` after the last page. It names no status, so that a run whose status changes during
    /// the scan is not missed.
    next_filter: Option<Filter>,
    is_selected: F,
    /// How many runs matched at the start.
    run_count: u64,
}

impl<'a, F: Fn(&Version, Status) -> bool> RunScanner<'a, F> {
    /// Scans the runs of `workflow`, or else of all, whose number is below `before`.
    pub async fn new(
        context: &'a EngineContext,
        workflow: Option<&str>,
        before: Option<RunNumber>,
        is_selected: F,
    ) -> Result<Self, Error> {
        let mut counts = context.store.count_runs().await?;
        if let Some(name) = workflow {
            counts.retain(|count| count.version.workflow == name);
            // An unknown name is most likely a typo.
            if counts.is_empty() && context.workflows.list_versions(name).next().is_none() {
                let workflow = format!("{name:?}");
                return Err(Error::Unregistered { workflow });
            }
        }
        let selected = counts
            .iter()
            .filter(|count| is_selected(&count.version, count.status));
        let run_count = selected.map(|count| count.runs).sum();
        let filter = Filter {
            workflow: workflow.map(str::to_owned),
            before,
            limit: PAGE_SIZE,
            ..Filter::default()
        };
        Ok(Self {
            store: &*context.store,
            next_filter: (run_count > 0).then_some(filter),
            is_selected,
            run_count,
        })
    }

    /// The total to report beside `done_count`, since runs are created and end during the scan.
    pub fn estimate_total(&self, done_count: u64) -> u64 {
        self.run_count.max(done_count)
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<RunSummaryRow>>, Error> {
        let Some(filter) = self.next_filter.take() else {
            return Ok(None);
        };
        let mut page = self.store.list_runs(&filter).await?;
        self.next_filter = page.last().map(|last| Filter {
            before: Some(last.number),
            ..filter
        });
        page.retain(|run| (self.is_selected)(&run.metadata.version, run.metadata.status));
        Ok(Some(page))
    }
}
