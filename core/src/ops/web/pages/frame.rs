//! The document around a page's content.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Html, html};

use super::SECTIONS;
use super::assets::build_asset_link;
use crate::ops::web::Inspector;

/// The content of a page. A handler returns it, and [`render_frame`] makes it a document.
#[derive(Clone)]
pub(super) struct Page {
    title: String,
    /// The path of the entry of [`SECTIONS`] that it belongs to, or an empty string.
    section: &'static str,
    body: Html,
    is_refreshed: bool,
}

impl Page {
    pub fn new(title: &str, section: &'static str, body: Html) -> Self {
        Self {
            title: title.to_owned(),
            section,
            body,
            is_refreshed: true,
        }
    }

    /// For content that must not change, so that the script does not poll it.
    pub fn without_refresh(mut self) -> Self {
        self.is_refreshed = false;
        self
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Middleware that renders a response's [`Page`].
pub(in crate::ops::web) async fn render_frame(
    State(inspector): State<Arc<Inspector>>,
    mut response: Response,
) -> Response {
    match response.extensions_mut().remove::<Page>() {
        Some(page) => (response.status(), render_document(&inspector, &page)).into_response(),
        None => response,
    }
}

fn render_document(inspector: &Inspector, page: &Page) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · staterail" }
                link rel="icon" href=(build_asset_link("icon.svg"));
                link rel="stylesheet" href=(build_asset_link("inspector.css"));
                script type="module" src=(build_asset_link("inspector.js")) {}
            }
            body {
                p #connection-warning role="alert" hidden {}
                (render_header(inspector, page.section))
                noscript { p.card.lone { "The inspector needs JavaScript." } }
                main #content tabindex="-1" data-refresh[page.is_refreshed] { (page.body) }
                // It is beside the content, which keeps its typed text while the token is replaced.
                main #sign-in hidden { (render_sign_in_form()) }
                p #toast role="status" hidden {}
            }
        }
    }
}

fn render_header(inspector: &Inspector, section: &str) -> Html {
    html! {
        header.top {
            a.skip-link href="#content" { "Skip to the content" }
            a.brand href="runs" {
                img src=(build_asset_link("icon.svg")) alt="" width="24" height="24";
                span { "staterail" }
            }
            nav #sections aria-label="Sections" {
                @for &(path, label) in SECTIONS {
                    a href=(path) aria-current=[(path == section).then_some("page")] { (label) }
                }
            }
            span.badge #read-only hidden[!inspector.is_read_only] { "Read-only" }
            form #find role="search" aria-label="All runs" method="get" action="runs" {
                input name="q" type="search" placeholder="Find a run" aria-label="Find a run" required;
            }
            button #sign-out type="button" hidden { "Sign out" }
        }
    }
}

fn render_sign_in_form() -> Html {
    html! {
        form.card.lone {
            h1 { "Sign in" }
            p { "Paste the link that the server printed, or only its access token." }
            label {
                span { "Link or access token" }
                input name="token" type="password" autocomplete="off" required;
            }
            p.error role="alert" hidden { "That is not this server's token." }
            button.primary { "Sign in" }
        }
    }
}
