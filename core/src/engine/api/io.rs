//! The methods that the engine adds to an effect's [`Io`].

use serde::de::DeserializeOwned;

use super::secrets::{NOTE_PREFIX, SecretNote};
use crate::data::{self, Blob, DataError, Loader, Log, Secret};
use crate::engine::format::token::Token;
use crate::engine::runtime::attempt::Attempt;
use crate::machine::{Io, ModelUsage};

impl<S: ?Sized> Io<S> {
    /// The token of the visit that started this effect, to put in a link or a callback. It covers
    /// the state as the effect sees it, and no later change.
    ///
    /// It is `None` only where no engine runs the effect.
    ///
    /// ```
    /// fn build_approval_link(io: &staterail::Io) -> Option<String> {
    ///     Some(format!("https://example.com/approve/{}", io.token()?))
    /// }
    /// ```
    #[must_use]
    pub fn token(&self) -> Option<Token> {
        Attempt::from_io(self).map(|attempt| attempt.token.clone())
    }

    /// A blob's value.
    ///
    /// # Errors
    /// If the store cannot be read, or the value does not fit `T`.
    pub async fn load<T: DeserializeOwned>(&self, blob: &Blob<T>) -> Result<T, DataError> {
        self.loader().load(blob).await
    }

    /// A log's last `count` entries, oldest first. `usize::MAX` reads them all.
    ///
    /// # Errors
    /// If the store cannot be read, or an entry does not fit `T`.
    #[doc(alias = "read_last")]
    pub async fn tail<T: DeserializeOwned>(
        &self,
        log: &Log<T>,
        count: usize,
    ) -> Result<Vec<T>, DataError> {
        self.loader().tail(log, count).await
    }

    /// A secret's value. What the effect returns is stored in the clear, unless it is a secret too.
    ///
    /// ```
    /// use staterail::data::Secret;
    /// use staterail::{EffectResult, Io, ResultExt};
    ///
    /// async fn build_header(api_key: &Secret<String>, io: &Io) -> EffectResult<String> {
    ///     Ok(format!("Bearer {}", io.open(api_key).await.non_retryable()?))
    /// }
    /// ```
    ///
    /// # Errors
    /// If the secret was erased or tampered with, or the engine lacks its key.
    #[doc(alias = "decrypt")]
    pub async fn open<T: DeserializeOwned>(&self, secret: &Secret<T>) -> Result<T, DataError> {
        self.loader().open(secret).await
    }

    /// The three methods above, for code that should not depend on the services' type.
    #[must_use]
    pub fn loader(&self) -> Loader {
        Attempt::from_io(self)
            .map(Attempt::create_loader)
            .unwrap_or_default()
    }

    /// Like [`record_usage`](Self::record_usage), with the model and its cached and reasoning tokens.
    pub fn record_model_usage(&self, usage: &ModelUsage) {
        match Attempt::from_io(self) {
            Some(attempt) => attempt.record_model_usage(usage),
            None => self.record_usage(usage.usage()),
        }
    }

    /// Like [`note`](Self::note), but stores the text as a secret of the run.
    ///
    /// The history shows `secret:` and a reference, which [`Engine::open_note`](crate::Engine::open_note)
    /// takes. If the text cannot be stored, as when the engine has no key, it shows the reason.
    pub fn note_secret(&self, name: &'static str, text: impl Into<String>) {
        let Some(attempt) = Attempt::from_io(self) else {
            return;
        };
        match data::encode_input(
            &Secret::new(&SecretNote::Text(text.into())),
            &attempt.context.keys,
        ) {
            Ok(encoded) => {
                for secret in &encoded.attachments.new {
                    self.note(name, format!("{NOTE_PREFIX}{}", secret.id));
                }
                attempt.add_note_attachments(encoded.attachments);
            }
            Err(error) => self.note(name, format!("not kept: {error}")),
        }
    }
}

/// For model calls. An estimate counts only if the attempt's worker is lost.
#[cfg(feature = "llm")]
impl<S: ?Sized> Io<S> {
    pub(crate) fn add_usage_estimate(&self, estimate: &ModelUsage) {
        if let Some(attempt) = Attempt::from_io(self) {
            attempt.usage_reserver.add_estimate(estimate.clone());
        }
    }

    pub(crate) fn remove_usage_estimate(&self, estimate: &ModelUsage) {
        if let Some(attempt) = Attempt::from_io(self) {
            attempt.usage_reserver.remove_estimate(estimate);
        }
    }

    /// Returns once a crash would charge the recorded usage and the estimates. It commits only if
    /// their sum has grown.
    pub(crate) async fn commit_usage_reservation(&self) {
        if let Some(attempt) = Attempt::from_io(self) {
            attempt.commit_usage_reservation().await;
        }
    }
}
