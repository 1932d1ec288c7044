//! The side channel between the codec and the references inside a value.
//!
//! Serde gives a `Serialize` implementation no access to its caller, so the codec opens a scope on
//! the current thread. Outside a scope, a blob, log or secret is in a format other than the store's.

use std::cell::RefCell;
use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use serde::ser::{self, Serialize, Serializer};
use zeroize::Zeroizing;

use super::chain::{self, Chain};
use super::erased::ErasedType;
use super::error::DataError;
use super::keys::Keyring;
use crate::store::{Attachment, AttachmentId, Attachments};

thread_local! {
    /// `None` outside any scope.
    static CURRENT: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

/// A secret that was created in this process, and is not encrypted yet.
pub(super) struct PendingSecret {
    /// Its encoded value, or why it cannot be encoded.
    pub plaintext: Result<Zeroizing<Vec<u8>>, DataError>,
    pub value_type: ErasedType,
}

/// How a [`PendingSecret`] is serialized.
#[derive(Default)]
pub(super) enum SecretMode {
    /// The value comes from an action, where a random ID would break replay.
    #[default]
    Refuse,
    /// Encrypt it, and write a new random ID.
    Encrypt(Keyring),
    /// Write its content ID. The output must never be stored.
    ByContent,
}

/// Most values contain no reference, so the state is allocated on first use.
#[derive(Default)]
pub(super) struct Scope(Option<Box<ScopeState>>);

#[derive(Default)]
pub(super) struct ScopeState {
    pub secret_mode: SecretMode,
    /// The blobs and logs that were serialized, or that deserialization restores by ID.
    pub chains: Vec<Chain>,
    /// The same for secrets in [`SecretMode::ByContent`], by content ID.
    pub pending_secrets: Vec<(AttachmentId, Arc<PendingSecret>)>,
    pub encrypted_secrets: Vec<Attachment>,
    pub stored_secret_ids: Vec<AttachmentId>,
    /// The error that is propagating through serde, which keeps only its message.
    error: Option<DataError>,
}

impl Scope {
    pub fn new(secret_mode: SecretMode) -> Self {
        let mut scope = Self::default();
        scope.state().secret_mode = secret_mode;
        scope
    }

    /// A scope in which a reference to one of `chains` deserializes as that chain.
    pub fn with_chains(chains: Vec<Chain>) -> Self {
        let mut scope = Self::default();
        scope.state().chains = chains;
        scope
    }

    pub fn state(&mut self) -> &mut ScopeState {
        self.0.get_or_insert_default()
    }

    /// Returns `None` if the state was never used.
    pub fn into_state(self) -> Option<Box<ScopeState>> {
        self.0
    }

    /// Makes this the current scope until the guard is dropped. Scopes nest.
    #[inline]
    pub fn enter(&mut self) -> ScopeGuard<'_> {
        let outer = CURRENT.replace(Some(mem::take(self)));
        ScopeGuard { scope: self, outer }
    }
}

/// Restores the outer scope.
#[must_use]
pub(super) struct ScopeGuard<'a> {
    scope: &'a mut Scope,
    outer: Option<Scope>,
}

impl Drop for ScopeGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        *self.scope = CURRENT.replace(self.outer.take()).unwrap_or_default();
    }
}

impl ScopeState {
    /// Returns what must be committed with the value that was serialized in this scope.
    pub fn take_attachments(&mut self) -> Attachments {
        let mut attachments = Attachments {
            new: mem::take(&mut self.encrypted_secrets),
            refs: mem::take(&mut self.stored_secret_ids),
            ..Attachments::default()
        };
        if self.chains.is_empty() && attachments.refs.is_empty() {
            return attachments;
        }
        let Attachments {
            new,
            refs,
            unverified,
        } = &mut attachments;

        let links = chain::list_pending_links(&self.chains);
        let mut seen: HashSet<_> = links.iter().map(|link| link.attachment.id).collect();
        new.extend(links.iter().map(|link| link.attachment.clone()));

        let nested = links.iter().flat_map(|link| &link.nested);
        unverified.extend(nested.chain(&self.chains).filter_map(Chain::unverified_id));
        unverified.retain(|id| !seen.contains(id));

        refs.extend(self.chains.iter().filter_map(|chain| chain.head().ok()?));
        refs.extend(
            new.iter()
                .flat_map(|row| row.parent.iter().chain(&row.referenced_ids)),
        );
        refs.retain(|&id| seen.insert(id));
        attachments
    }
}

/// Calls `function` with the state of the current scope. Returns `None` outside any scope.
pub(super) fn with_state<R>(function: impl FnOnce(&mut ScopeState) -> R) -> Option<R> {
    CURRENT.with_borrow_mut(|scope| scope.as_mut().map(Scope::state).map(function))
}

pub(super) fn is_open() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// Adds `chain` to the references of the value being encoded. Does nothing outside a scope.
pub(super) fn register_chain(chain: &Chain) {
    with_state(|state| state.chains.push(chain.clone()));
}

/// Returns the chain for a deserialized reference, which is unverified outside a scope.
pub(super) fn resolve_chain(head: Option<AttachmentId>) -> Chain {
    let stored = with_state(|state| {
        let known = state.chains.iter().find(|chain| chain.head() == Ok(head));
        known.map_or_else(|| Chain::from_stored(head), Chain::clone)
    });
    stored.unwrap_or_else(|| Chain::from_unverified(head))
}

/// Serializes the `Ok` value, or fails and saves the `Err` value for [`restore_error`].
pub(super) fn serialize_result<S: Serializer>(
    result: Result<impl Serialize, DataError>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match result {
        Ok(value) => value.serialize(serializer),
        Err(error) => {
            let message = ser::Error::custom(&error);
            with_state(|state| state.error = Some(error));
            Err(message)
        }
    }
}

/// Returns the error that [`serialize_result`] saved, or else `error`.
pub(super) fn restore_error(error: DataError) -> DataError {
    with_state(|state| state.error.take())
        .flatten()
        .unwrap_or(error)
}
