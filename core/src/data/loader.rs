//! Loads the values that references name.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use super::blob::Blob;
use super::chain::Chain;
use super::codec::{decode, decode_link};
use super::error::DataError;
#[cfg(feature = "llm")]
use super::inline::{DeferredJson, InlineError, Segment};
use super::keys::Keyring;
use super::log::Log;
use super::opened::OpenedSecrets;
use super::secret::{Content, Secret};
use crate::store::{AttachmentId, RunNumber, Store};

/// Reads blobs, logs and secrets.
///
/// The default has no store, and reads only those created in this process, as in a unit test.
#[derive(Clone, Default)]
pub struct Loader {
    store: Option<Arc<dyn Store>>,
    keys: Keyring,
    /// The run that must hold a reference from outside. With `None`, all of them are refused.
    run_number: Option<RunNumber>,
    opened_secrets: Option<Arc<OpenedSecrets>>,
}

impl Loader {
    /// A loader that reads from `store` and decrypts secrets with `keys`.
    pub(crate) fn new(store: Arc<dyn Store>, keys: Keyring) -> Self {
        Self {
            store: Some(store),
            keys,
            run_number: None,
            opened_secrets: None,
        }
    }

    /// Also accepts the references from outside that the run `run_number` holds.
    pub(crate) fn for_run(self, run_number: RunNumber) -> Self {
        Self {
            run_number: Some(run_number),
            ..self
        }
    }

    /// Adds each secret that it decrypts to `opened_secrets`.
    pub(crate) fn record_secrets_in(self, opened_secrets: Arc<OpenedSecrets>) -> Self {
        Self {
            opened_secrets: Some(opened_secrets),
            ..self
        }
    }

    /// A blob's value.
    pub async fn load<T: DeserializeOwned>(&self, blob: &Blob<T>) -> Result<T, DataError> {
        let mut values = self.load_newest(&blob.chain, 1).await?;
        values.pop().ok_or(DataError::Missing)
    }

    /// A log's last `count` entries, or all of a shorter one, oldest first. It takes one query.
    pub async fn tail<T: DeserializeOwned>(
        &self,
        log: &Log<T>,
        count: usize,
    ) -> Result<Vec<T>, DataError> {
        let mut entries = self.load_newest(&log.chain, count.min(log.len())).await?;
        entries.reverse();
        Ok(entries)
    }

    /// A secret's value.
    pub async fn open<T: DeserializeOwned>(&self, secret: &Secret<T>) -> Result<T, DataError> {
        let value = match &secret.content {
            Content::Pending(secret) => decode(secret.plaintext.as_deref().map_err(Clone::clone)?),
            Content::Stored(id) => decode(&self.decrypt_secret(*id).await?),
        };
        // The error has no path, because even the name of a variant may be confidential.
        value.map_err(|_| DataError::Unreadable {
            path: String::new(),
            why: "the secret is of another type".to_owned(),
        })
    }

    /// Fails with [`DataError::ForeignReference`] unless the loader's run holds each of `ids`.
    pub(crate) async fn verify_references(&self, ids: &[AttachmentId]) -> Result<(), DataError> {
        if ids.is_empty() {
            return Ok(());
        }
        let (store, run_number) =
            (self.store.as_ref().zip(self.run_number)).ok_or(DataError::ForeignReference)?;
        let mut held_ids = store.filter_held_attachments(run_number, ids).await?;
        held_ids.sort_unstable();
        if ids.iter().any(|id| held_ids.binary_search(id).is_err()) {
            return Err(DataError::ForeignReference);
        }
        Ok(())
    }

    pub(super) async fn decrypt_secret(
        &self,
        id: AttachmentId,
    ) -> Result<Zeroizing<Vec<u8>>, DataError> {
        let plaintext = self
            .keys
            .open(id, &self.fetch_rows(Some(id), 1).await?[0])?;
        if let Some(opened_secrets) = &self.opened_secrets {
            opened_secrets.add(&plaintext);
        }
        Ok(plaintext)
    }

    /// Returns exactly `count` values of `chain`, newest first.
    async fn load_newest<T: DeserializeOwned>(
        &self,
        chain: &Chain,
        count: usize,
    ) -> Result<Vec<T>, DataError> {
        chain.head()?;
        let rows = match count - chain.pending_links().take(count).count() {
            0 => Vec::new(),
            row_count => {
                self.verify_references(chain.unverified_id().as_slice())
                    .await?;
                self.fetch_rows(chain.stored_head(), row_count).await?
            }
        };
        let pending = chain.pending_links().take(count).map(decode_link);
        pending.chain(rows.iter().map(|row| decode(row))).collect()
    }

    /// Returns exactly `row_count` rows: that of `id`, then that of its parent, and so on.
    pub(super) async fn fetch_rows(
        &self,
        id: Option<AttachmentId>,
        row_count: usize,
    ) -> Result<Vec<Vec<u8>>, DataError> {
        let (store, id) = self.store.as_ref().zip(id).ok_or(DataError::Missing)?;
        let limit = row_count.try_into().unwrap_or(u32::MAX);
        let rows = store.load_attachment_chain(id, limit).await?;
        if rows.len() == row_count {
            Ok(rows)
        } else {
            Err(DataError::Missing)
        }
    }
}

/// Encryption under the engine's keys, for data that is kept outside the store.
#[cfg(feature = "llm")]
impl Loader {
    pub(crate) fn encrypt(
        &self,
        associated_data: &[u8],
        plaintext: &[u8],
    ) -> Result<Vec<u8>, DataError> {
        let id = AttachmentId(blake3::hash(associated_data).into());
        self.keys.seal(id, plaintext)
    }

    pub(crate) fn decrypt(
        &self,
        associated_data: &[u8],
        ciphertext: &[u8],
    ) -> Result<zeroize::Zeroizing<Vec<u8>>, DataError> {
        let id = AttachmentId(blake3::hash(associated_data).into());
        self.keys.open(id, ciphertext)
    }
}

#[cfg(feature = "llm")]
impl DeferredJson {
    /// Loads the rows, and those that they refer to.
    pub async fn resolve(self, loader: &Loader) -> Result<String, InlineError> {
        let mut json = String::new();
        // A stack in place of recursion, since blobs can nest to any depth.
        let mut pending: Vec<_> = self.0.into_iter().rev().collect();
        while let Some(segment) = pending.pop() {
            match segment {
                Segment::Text(text) => json.push_str(&text),
                Segment::Rows(rows) => {
                    loader
                        .verify_references(rows.unverified_id.as_slice())
                        .await?;
                    let newest_first = loader.fetch_rows(Some(rows.head), rows.count).await?;
                    for (index, bytes) in newest_first.iter().enumerate() {
                        pending.extend((index > 0).then(|| Segment::Text(",".to_owned())));
                        pending.extend((rows.render)(bytes)?.0.into_iter().rev());
                    }
                }
            }
            if json.len() > super::limits::MAX_ATTACHMENT_BYTES {
                return Err(InlineError::TooLarge);
            }
        }
        Ok(json)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}
