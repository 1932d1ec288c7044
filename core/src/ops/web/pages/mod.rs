//! The HTML pages.
//!
//! They all have one directory and link by relative URLs, so they work under any prefix. The script
//! polls the current page, and updates the document in place.

mod actions;
mod activity;
mod assets;
mod attachment;
mod bulk;
mod changes;
mod children;
mod components;
mod conversation;
mod diff;
mod fleet;
mod form;
mod frame;
mod history_entry;
mod inbox;
mod log_reference;
mod run;
mod runs;
#[cfg(feature = "schedules")]
mod schedules;
mod table;
mod timeline;
mod tool_calls;
mod usage;
mod value;
mod workflows;

use std::sync::Arc;

use axum::Router;
use axum::extract::{OriginalUri, RawQuery};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use maud::html;

use self::frame::Page;
pub(super) use self::frame::render_frame;
use super::Inspector;
use super::error::ApiError;

/// The path and the label of each link in the header.
const SECTIONS: &[(&str, &str)] = &[
    ("runs", "Runs"),
    ("inbox", "Inbox"),
    ("workflows", "Workflows"),
    ("fleet", "Fleet"),
];

fn list_pages() -> Vec<(&'static str, MethodRouter<Arc<Inspector>>)> {
    vec![
        ("/inbox", get(inbox::show_inbox)),
        ("/runs", get(runs::show_runs)),
        ("/run", get(run::show_run)),
        ("/workflows", get(workflows::show_workflow)),
        ("/attachment", get(attachment::show_attachment)),
        ("/bulk", get(bulk::show_confirmation)),
        ("/fleet", get(fleet::show_fleet)),
        ("/queue", get(fleet::show_queue)),
    ]
}

pub(super) fn routes() -> Router<Arc<Inspector>> {
    let pages = list_pages().into_iter();
    pages.fold(Router::new(), |router, (path, page)| {
        router.route(path, page)
    })
}

/// The routes that serve no data, and so need no token.
pub(super) fn public_routes() -> Router<Arc<Inspector>> {
    let mut router = assets::routes().route("/", get(redirect_to_runs));
    for (path, _) in list_pages() {
        // A trailing slash would change what the page's relative links refer to.
        let strip_slash = move |RawQuery(query): RawQuery| async move {
            let query = query.map(|query| format!("?{query}")).unwrap_or_default();
            Redirect::to(&format!("..{path}{query}"))
        };
        router = router.route(&format!("{path}/"), get(strip_slash));
    }
    router
}

/// A prefix without a trailing slash is no directory to a browser, so the link repeats its last segment.
async fn redirect_to_runs(OriginalUri(uri): OriginalUri) -> Redirect {
    match uri.path().rsplit('/').next() {
        None | Some("") => Redirect::to("runs"),
        Some(directory) => Redirect::to(&format!("./{directory}/runs")),
    }
}

/// An empty page. The script requests it again with its token, or else shows the sign-in form.
pub(super) fn build_sign_in_response() -> Response {
    let page = Page::new("Sign in", "", html! {});
    (StatusCode::UNAUTHORIZED, page).into_response()
}

type PageResult = Result<Page, ErrorPage>;

struct ErrorPage(ApiError);

impl<E: Into<ApiError>> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let ApiError {
            status, message, ..
        } = self.0;
        let title = status.canonical_reason().unwrap_or("Error");
        let body = html! {
            section.card.lone #problem {
                h1 { (title) }
                p.sentence { (value::Budget::for_details().render_message(&message)) }
                a.button href="runs" { "See all runs" }
            }
        };
        (status, Page::new(title, "", body)).into_response()
    }
}
