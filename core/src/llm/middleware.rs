//! Code that runs around each request of a model.

use async_trait::async_trait;

use super::call::Call;
use super::{Model, Reply, Request};

/// Changes, answers, repeats or refuses the requests of a model. See [`Model::with_middleware`].
///
/// Tokens are counted where a provider is called, so a reply from a cache costs nothing, and each
/// repeated request counts.
///
/// ```
/// use staterail::llm::{Middleware, Next, Reply, Request, async_trait};
///
/// struct Redact;
///
/// #[async_trait]
/// impl Middleware for Redact {
///     async fn handle(&self, request: Request, next: Next<'_>) -> Reply {
///         let mut reply = next.without_streaming().send(&request).await;
///         reply.text = reply.text.map(|text| text.replace("Project X", "the project"));
///         reply
///     }
/// }
/// ```
#[async_trait]
pub trait Middleware: Send + Sync + 'static {
    /// Returns the reply to `request`. It may call `next` any number of times.
    async fn handle(&self, request: Request, next: Next<'_>) -> Reply;
}

/// The model that a [`Middleware`] wraps.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    pub(super) call: &'a Call,
    pub(super) model: &'a Model,
    pub(super) is_streamed: bool,
}

impl Next<'_> {
    /// Sends `request` to the model. What an earlier request of this call streamed is retracted.
    pub async fn send(&self, request: &Request) -> Reply {
        (self.call.dispatch(self.model, request, self.is_streamed)).await
    }

    /// Streams nothing of the model's reply, so that subscribers see only the text that the
    /// middleware returns.
    #[must_use]
    pub fn without_streaming(self) -> Self {
        Self {
            is_streamed: false,
            ..self
        }
    }
}
