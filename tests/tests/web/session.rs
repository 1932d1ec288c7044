//! An inspector on a port of its own, and a browser that is signed in to it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use staterail_tests::browser::Browser;
use staterail_tests::wait_until;
use tokio::net::TcpListener;
use tokio::sync::{MutexGuard, watch};

use super::fixture::TOKEN;

/// The path under which the inspector is mounted.
const PREFIX: &str = "/ops/flows";

pub struct BrowserSession {
    browser: MutexGuard<'static, Browser>,
    /// Has no trailing slash.
    pub base_url: String,
    is_hanging: watch::Sender<bool>,
    read_count: Arc<AtomicUsize>,
}

impl Deref for BrowserSession {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl BrowserSession {
    /// Serves `router`, and leaves the browser blank.
    pub async fn start(router: &Router) -> Self {
        let (is_hanging, read_count) = (watch::Sender::new(false), Arc::new(AtomicUsize::new(0)));
        let (receiver, counter) = (is_hanging.subscribe(), read_count.clone());
        let delay_reads = from_fn(move |request: Request, next: Next| {
            let (mut receiver, counter) = (receiver.clone(), counter.clone());
            async move {
                if request.method().is_safe() {
                    counter.fetch_add(1, Ordering::Relaxed);
                    let _ = receiver.wait_for(|is_hanging| !is_hanging).await.is_ok();
                }
                next.run(request).await
            }
        });
        let application = Router::new().nest_service(PREFIX, router.clone().layer(delay_reads));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}{PREFIX}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, application).into_future());
        Self {
            browser: Browser::lock().await,
            base_url,
            is_hanging,
            read_count,
        }
    }

    /// Serves `router`, and opens `page` by a link that signs in.
    pub async fn open(router: &Router, page: &str) -> Self {
        let session = Self::start(router).await;
        session.open_page(&format!("{page}#token={TOKEN}")).await;
        session
    }

    pub async fn open_page(&self, page: &str) {
        self.browser.open(&format!("{}/{page}", self.base_url));
        self.wait_for_text("#content > *", "").await;
    }

    /// Makes each GET wait, while a POST is still served. Returns once a refresh is waiting.
    pub async fn suspend_reads(&self) {
        self.is_hanging.send_replace(true);
        self.wait_for_refreshes(1).await;
    }

    pub fn resume_reads(&self) {
        self.is_hanging.send_replace(false);
    }

    /// Waits until the page has started `count` more requests.
    pub async fn wait_for_refreshes(&self, count: usize) {
        let load_count = || self.read_count.load(Ordering::Relaxed);
        let expected = load_count() + count;
        wait_until("a refresh", async || {
            (load_count() >= expected).then_some(())
        })
        .await;
    }

    /// Opens the form whose title contains `title`, and returns its selector.
    pub async fn open_form(&self, title: &str) -> String {
        self.wait_for_text(".action summary", title).await;
        let id = self.evaluate(&format!(
            "[...document.querySelectorAll('.action summary')]
                .find(summary => summary.textContent.includes({title:?})).parentElement.id"
        ));
        let selector = format!("#{}", id.as_str().unwrap());
        self.click(&format!("{selector} summary")).await;
        selector
    }

    pub async fn submit_form(&self, form: &str) {
        self.click(&format!("{form} button:enabled")).await;
    }

    pub async fn acknowledge_changes(&self) {
        self.click("#acknowledge").await;
        self.wait_for_expression("!document.getElementById('change-notice')")
            .await;
    }

    /// The JavaScript property of the first element that matches `selector`.
    pub fn get_property(&self, selector: &str, property: &str) -> serde_json::Value {
        self.evaluate(&format!("document.querySelector({selector:?}).{property}"))
    }
}
