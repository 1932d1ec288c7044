//! The first children of a run. The list of runs has the further pages, and filters them.

use maud::{Html, html};

use super::table::render_found_runs;
use crate::Engine;
use crate::ops::web::error::ApiError;
use crate::ops::web::filter::RunFilter;

const PAGE_SIZE: u32 = 10;

/// Empty if the run has no children.
pub(super) async fn render_card(engine: &Engine, parent_id: &str) -> Result<Html, ApiError> {
    let filter = RunFilter::default().with("parent", parent_id);
    let query = filter.build_query(engine).await?.limit(PAGE_SIZE);
    let page = engine.find(&query).await?;
    Ok(html! {
        @if !page.runs.is_empty() {
            section.card #children {
                header { h2 { "Children" } a href=(filter.build_link("runs")) { "Filter and sort" } }
                (render_found_runs(&page.runs))
                @if let Some(cursor) = &page.next {
                    footer {
                        span.faint { "The first " (PAGE_SIZE) ", by ID" }
                        a.button #more-children href=(filter.with("after", &*cursor.to_string()).build_link("runs")) { "Next page" }
                    }
                }
            }
        }
    })
}
