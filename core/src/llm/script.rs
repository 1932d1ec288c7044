//! Models that need no network: a list of replies, or a rule.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;

use super::{LlmError, OnText, Provider, Reply, Request};
use crate::lock::lock;

/// A model that gives prepared replies in order, and keeps the requests for a test to read.
///
/// Its replies pass through the same parsing, validation and repair as a real model's.
/// Clones share one script.
///
/// ```
/// use staterail::llm::{LlmError, Model, Reply, Script};
///
/// let script = Script::new([
///     LlmError::RateLimited { retry_after: None }.into(),
///     Reply::text(r#"{"text": "Hello", "confidence": 0.9}"#).costing(120, 15),
/// ]);
/// let model = Model::new(script.clone());
/// assert!(script.requests().is_empty());
/// ```
#[derive(Debug, Clone, Default)]
#[doc(alias = "MockProvider")]
pub struct Script(Arc<Mutex<ScriptState>>);

#[derive(Debug, Default)]
struct ScriptState {
    replies: VecDeque<Reply>,
    requests: Vec<Request>,
}

impl Script {
    /// A script of these replies. A request past the last one fails with [`LlmError::Setup`].
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let script = Self::default();
        script.lock_state().replies.extend(replies);
        script
    }

    /// The requests made so far, repairs included.
    pub fn requests(&self) -> Vec<Request> {
        self.lock_state().requests.clone()
    }

    fn lock_state(&self) -> MutexGuard<'_, ScriptState> {
        lock(&self.0)
    }
}

#[async_trait]
impl Provider for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        let mut state = self.lock_state();
        state.requests.push(request.clone());
        let reply = state.replies.pop_front().unwrap_or_else(|| {
            let count = state.requests.len();
            LlmError::setup(format!("the script has no reply for request {count}")).into()
        });
        drop(state);
        reply.emit_text(on_text)
    }
}

/// See [`Model::from_fn`](super::Model::from_fn).
pub(super) struct FnProvider<F> {
    pub name: String,
    pub answer: F,
}

#[async_trait]
impl<F: Fn(&Request) -> Reply + Send + Sync + 'static> Provider for FnProvider<F> {
    fn name(&self) -> &str {
        &self.name
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        (self.answer)(request).emit_text(on_text)
    }
}
