//! What the attempts of one run need from the engine.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::notifier::RunNotifier;
use super::registry::MailboxSender;
use crate::data::Keyring;
use crate::store::Store;

/// Each actor has its own, because every thread contends for the reference counts of these parts.
pub(crate) struct AttemptContext {
    pub(super) store: Arc<dyn Store>,
    pub keys: Keyring,
    pub(super) notifier: Arc<RunNotifier>,
    pub(super) actor: MailboxSender,
    /// The engine's context. Its type is erased, because that type's module imports attempts.
    pub(super) engine: Weak<dyn Any + Send + Sync>,
}

impl AttemptContext {
    /// `None` if the engine was dropped.
    pub fn get_engine<C: Any + Send + Sync>(&self) -> Option<Arc<C>> {
        self.engine.upgrade()?.downcast().ok()
    }
}
