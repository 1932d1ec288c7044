//! The style sheet, the scripts and the icon, which are compiled into the binary.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::RawQuery;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::ops::web::Inspector;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, the media type and the content of each.
const ASSETS: &[(&str, &str, &str)] = &[
    (
        "/inspector.css",
        "text/css; charset=utf-8",
        concat!(
            include_str!("../assets/page.css"),
            include_str!("../assets/run.css"),
            include_str!("../assets/fleet.css"),
            include_str!("../assets/forms.css")
        ),
    ),
    (
        "/inspector.js",
        SCRIPT,
        include_str!("../assets/inspector.js"),
    ),
    ("/forms.js", SCRIPT, include_str!("../assets/forms.js")),
    ("/page.js", SCRIPT, include_str!("../assets/page.js")),
    ("/session.js", SCRIPT, include_str!("../assets/session.js")),
    ("/times.js", SCRIPT, include_str!("../assets/times.js")),
    (
        "/idiomorph.js",
        SCRIPT,
        include_str!("../assets/vendor/idiomorph/idiomorph.esm.js"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("../assets/icon.svg"),
    ),
];

/// A URL that changes with the assets, so that browsers may cache it.
pub(super) fn build_asset_link(name: &str) -> String {
    static DIGEST: LazyLock<u64> = LazyLock::new(|| {
        let contents = String::from_iter(ASSETS.iter().map(|&(_, _, content)| content));
        xxhash_rust::xxh3::xxh3_64(contents.as_bytes())
    });
    format!("{name}?v={:x}", *DIGEST)
}

pub(super) fn routes() -> Router<Arc<Inspector>> {
    let mut router = Router::new();
    for &(path, media_type, content) in ASSETS {
        // A module that a script imports has no digest in its URL.
        let serve = move |RawQuery(digest): RawQuery| async move {
            let caching = if digest.is_some() {
                "max-age=86400"
            } else {
                "no-cache"
            };
            (
                [(CONTENT_TYPE, media_type), (CACHE_CONTROL, caching)],
                content,
            )
        };
        router = router.route(path, get(serve));
    }
    router
}
