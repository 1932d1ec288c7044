//! The context of an effect's attempt.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::{Any, TypeId};
use core::ops::Deref;

use super::effect::Usage;

/// What an effect is given to do its I/O: the workflow's services, which it derefs to, and the
/// facts of this attempt.
#[doc(alias("EffectContext", "ActivityContext"))]
pub struct Io<S: ?Sized = ()> {
    pub(super) services: Arc<S>,
    pub(crate) host: Arc<dyn Host>,
}

/// A state that the items of a fan-out share.
pub(crate) type SharedState = Arc<dyn Any + Send + Sync>;

/// Whoever runs an attempt. The engine's own methods on [`Io`] downcast it.
pub(crate) trait Host: Any + Send + Sync {
    fn run_id(&self) -> &str;
    fn key(&self) -> &str;
    fn attempt(&self) -> u32;
    fn undoes(&self) -> Vec<String>;
    /// The `#[on(model)]` events that have an edge where the effect started.
    fn model_events(&self) -> Vec<&'static str>;
    /// The state of this type that the items of a fan-out share, made by `copy_state` if need be.
    fn share_state(&self, _: TypeId, copy_state: &dyn Fn() -> SharedState) -> SharedState {
        copy_state()
    }
    fn emit(&self, progress: String);
    fn record_usage(&self, usage: Usage);
    fn note(&self, name: &'static str, text: String);
}

impl<S: ?Sized> Io<S> {
    pub(crate) fn new(services: Arc<S>, host: Arc<dyn Host>) -> Self {
        Self { services, host }
    }

    /// The ID of the run.
    #[must_use]
    pub fn run_id(&self) -> &str {
        self.host.run_id()
    }

    /// The idempotency key, to pass to whatever the effect calls.
    ///
    /// It is the same for every attempt, across restarts, and differs between visits and items.
    #[must_use]
    #[doc(alias = "idempotency_key")]
    pub fn key(&self) -> &str {
        self.host.key()
    }

    /// Which attempt this is, from 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.host.attempt()
    }

    /// In an `undo` state, the keys of all that it has to undo, oldest first: one for each visit or
    /// item of an effect that may have acted, since the last edge that `settles` it.
    ///
    /// In a fan-out that has as many items as there are keys, each item gets only its own.
    #[must_use]
    #[doc(alias = "compensated_keys")]
    pub fn undoes(&self) -> Vec<String> {
        self.host.undoes()
    }

    /// The names of the `#[on(model)]` events that the run's state accepts.
    #[must_use]
    pub fn model_events(&self) -> Vec<&'static str> {
        self.host.model_events()
    }

    /// Adds a progress text to the run's stream, which any process can read for a limited time.
    /// It is encrypted if this attempt has opened a secret. It is no part of the history.
    pub fn emit(&self, progress: impl Into<String>) {
        self.host.emit(progress.into());
    }

    /// Counts tokens against this attempt, whether or not it succeeds.
    pub fn record_usage(&self, usage: Usage) {
        self.host.record_usage(usage);
    }

    /// Keeps a short fact about this attempt in the run's history.
    #[doc(alias = "annotate")]
    pub fn note(&self, name: &'static str, text: impl Into<String>) {
        self.host.note(name, text.into());
    }
}

impl<S: ?Sized> Clone for Io<S> {
    fn clone(&self) -> Self {
        Self {
            services: Arc::clone(&self.services),
            host: Arc::clone(&self.host),
        }
    }
}

impl<S: ?Sized> Deref for Io<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.services
    }
}
