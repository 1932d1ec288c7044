//! Blobs, logs and secrets, as programs and operators read, rotate and erase them.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use crate::data::{self, Blob, DataError, Loader, Log, Secret};
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::ids::SUBAGENT_WORKFLOW_NAME;
use crate::engine::runtime::children::visit_children;
use crate::store::{AttachmentId, FrameFilter};

/// How many secrets are rewritten in one transaction.
const PAGE_SIZE: u32 = 256;
/// Starts the text of a note whose content is a secret.
pub(super) const NOTE_PREFIX: &str = "secret:";

/// A type of its own, so that [`Engine::open_note`] decrypts no other secret.
#[derive(Serialize, Deserialize)]
pub(super) enum SecretNote {
    #[serde(rename = "$note")]
    Text(String),
}

/// The report of [`Engine::rotate_secrets`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(alias = "RotationReport")]
#[non_exhaustive]
#[must_use = "an old key is still needed if any secret was skipped"]
pub struct Rotation {
    /// How many secrets were encrypted again.
    pub rotated: u64,
    /// How many were left unchanged, because none of the engine's keys decrypts them.
    pub skipped: u64,
}

impl Engine {
    /// A blob's value.
    ///
    /// # Errors
    /// If the store does not hold it, it does not fit `T`, or its reference was deserialized from
    /// outside and has not passed [`share_from`](Self::share_from).
    #[doc(alias = "load_blob")]
    pub async fn load<T: DeserializeOwned>(&self, blob: &Blob<T>) -> Result<T, Error> {
        Ok(self.create_loader().load(blob).await?)
    }

    /// A log's last `count` entries, oldest first. `usize::MAX` reads them all.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub async fn tail<T: DeserializeOwned>(
        &self,
        log: &Log<T>,
        count: usize,
    ) -> Result<Vec<T>, Error> {
        Ok(self.create_loader().tail(log, count).await?)
    }

    /// Returns a copy of `value` whose blobs and logs can be loaded, and sent to any run.
    ///
    /// A reference that was deserialized from outside, such as from a request body, is otherwise
    /// accepted only by a run that already holds it. Call this once you have checked that the
    /// client may read the run `run_id`. A value from a typed call does not need it.
    ///
    /// ```
    /// # use staterail::data::Blob;
    /// async fn read_file(engine: &staterail::Engine, run_id: &str, body: &str) -> Option<String> {
    ///     let file: Blob<String> = serde_json::from_str(body).ok()?;
    ///     let file = engine.share_from(run_id, &file).await.ok()?;
    ///     engine.load(&file).await.ok()
    /// }
    /// ```
    ///
    /// # Errors
    /// [`DataError::ForeignReference`] if the run does not hold every such reference in `value`.
    pub async fn share_from<T: Serialize + DeserializeOwned>(
        &self,
        run_id: &str,
        value: &T,
    ) -> Result<T, Error> {
        let run = self.context.reader.find_run(run_id).await?;
        let (shared, ids) = catch_user_panic(|| Ok(data::mark_verified(value)?))?;
        self.create_loader()
            .for_run(run.number)
            .verify_references(&ids)
            .await?;
        Ok(shared)
    }

    /// The text behind a note that [`Io::note_secret`](crate::Io::note_secret) made.
    ///
    /// # Errors
    /// If it is no such note, it was erased, or the engine lacks its key.
    pub async fn open_note(&self, note: &str) -> Result<String, Error> {
        let id = note
            .strip_prefix(NOTE_PREFIX)
            .and_then(|id| hex::FromHex::from_hex(id).ok());
        let id = id.ok_or_else(|| Error::invalid("the note", "does not name a secret"))?;
        let SecretNote::Text(text) = self
            .create_loader()
            .open(&Secret::sealed(AttachmentId(id)))
            .await?;
        Ok(text)
    }

    /// Encrypts every secret again with the current key. Runs continue meanwhile, and a rotation
    /// that is interrupted can be started again. Stream frames under another key are deleted.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn can_discard_old_key(engine: &Engine) -> Result<bool, Error> {
    ///     Ok(engine.rotate_secrets().await?.skipped == 0)
    /// }
    /// ```
    ///
    /// # Errors
    /// If no key is set, or the store fails.
    pub async fn rotate_secrets(&self) -> Result<Rotation, Error> {
        let (store, keys) = (&self.context.store, &self.context.keys);
        let (mut after, mut report) = (None, Rotation::default());
        loop {
            let page = store.list_secrets(after, PAGE_SIZE).await?;
            // New secrets sort last, so a loop until an empty page might never end.
            after = page
                .get(PAGE_SIZE as usize - 1)
                .map(|&(last_id, _)| last_id);
            let mut rotated = Vec::new();
            for (id, ciphertext) in page {
                match keys.reseal(id, &ciphertext) {
                    Err(DataError::UnknownKey | DataError::Tampered) => report.skipped += 1,
                    bytes => rotated.extend(bytes?.map(|bytes| (id, bytes))),
                }
            }
            report.rotated += rotated.len() as u64;
            if !rotated.is_empty() {
                store.rewrite_secrets(rotated).await?;
            }
            if after.is_none() {
                if let Some(label) = keys.current_label() {
                    let filter = FrameFilter::EncryptedWithOtherKey(label.to_vec());
                    store.delete_frames(&filter).await?;
                }
                self.scrub_old_ciphertext().await?;
                return Ok(report);
            }
        }
    }

    /// Erases every secret that a run or its subagents have ever held, and returns their number.
    /// It needs no key. Other child runs keep the secrets that they do not share with it.
    ///
    /// The run's history and its replay are unaffected. An effect that opens one gets
    /// [`DataError::Erased`], also in a parent, child or fork that shares it. The encrypted frames
    /// of the run's stream are deleted.
    ///
    /// # Errors
    /// If there is no such run, or the store fails.
    pub async fn erase_secrets(&self, run: &str) -> Result<u64, Error> {
        let store = &*self.context.store;
        let run = self.context.reader.find_run(run).await?;
        let (mut pending_runs, mut ids) = (vec![(run.id.clone(), run.number)], BTreeSet::new());
        while let Some((run_id, number)) = pending_runs.pop() {
            (store.delete_frames(&FrameFilter::EncryptedInRun(number))).await?;
            ids.extend(store.list_run_secrets(number).await?);
            // A subagent's conversation repeats what its parent's says.
            visit_children(store, &run_id, |child| {
                if *child.metadata.version.workflow == *SUBAGENT_WORKFLOW_NAME {
                    pending_runs.push((child.id, child.number));
                }
            })
            .await?;
        }
        let ids = Vec::from_iter(ids);
        for page in ids.chunks(PAGE_SIZE as usize) {
            store
                .rewrite_secrets(page.iter().map(|&id| (id, Vec::new())).collect())
                .await?;
        }
        self.scrub_old_ciphertext().await?;
        Ok(ids.len() as u64)
    }

    /// Erases one secret, as [`erase_secrets`](Self::erase_secrets) does. Take it from a snapshot
    /// or a handle's state.
    ///
    /// # Errors
    /// If this is the sender's copy, which does not name the stored one, or the store lacks it or fails.
    pub async fn erase<T>(&self, secret: &Secret<T>) -> Result<(), Error> {
        let reason = "has no ID because it is the sender's copy; pass the `Secret` from `engine.snapshot(run_id)`";
        let id = secret
            .id()
            .ok_or_else(|| Error::invalid("the secret", reason))?;
        let store = &self.context.store;
        if store.load_attachment_chain(id, 1).await?.is_empty() {
            return Err(DataError::Missing.into());
        }
        (store.delete_frames(&FrameFilter::EncryptedInHolders(id))).await?;
        Ok(store.rewrite_secrets(vec![(id, Vec::new())]).await?)
    }

    /// Removes the old bytes that an interrupted rotation or erasure has left in the database's files.
    async fn scrub_old_ciphertext(&self) -> Result<(), Error> {
        Ok(self.context.store.rewrite_secrets(Vec::new()).await?)
    }

    fn create_loader(&self) -> Loader {
        Loader::new(self.context.store.clone(), self.context.keys.clone())
    }
}
