//! The methods of [`Io`] for an effect that takes long: heartbeats and cancellation.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data::{self, DataError};
use crate::engine::runtime::attempt::Attempt;
use crate::machine::{AttemptCancelled, CancelReason, EffectResult, Io};

impl<S: ?Sized> Io<S> {
    /// Records the attempt's progress, and restarts its `heartbeat_timeout`. It does not wait for
    /// the store, so a tight loop may call it.
    ///
    /// The first heartbeat is stored at once, then the latest once a second, and the last when the
    /// attempt ends. So after a kill, [`last_heartbeat`](Self::last_heartbeat) may be a second old.
    ///
    /// ```
    /// use staterail::{EffectResult, Io};
    ///
    /// async fn import_rows(row_count: u64, io: Io) -> EffectResult<()> {
    ///     for row in io.last_heartbeat::<u64>()?.unwrap_or(0)..row_count {
    ///         io.check_cancelled()?;
    ///         // Insert the row, in a way that is safe to repeat.
    ///         io.heartbeat(row + 1).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If `progress` cannot be stored, takes over 4,096 bytes, or holds a blob, a log or a secret.
    /// If the attempt is cancelled because it has ended or has lost its lease.
    pub async fn heartbeat<T: Serialize + DeserializeOwned>(
        &self,
        progress: T,
    ) -> EffectResult<()> {
        let Some(attempt) = Attempt::from_io(self) else {
            return Ok(());
        };
        if let Err(cancelled) = self.check_cancelled()
            && matches!(
                cancelled.reason,
                CancelReason::LeaseLost | CancelReason::Ended
            )
        {
            return Err(cancelled.into());
        }
        attempt.record_heartbeat(&progress)?;
        // A loop that awaits nothing else still lets its heartbeats be stored.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// The progress of the last [heartbeat](Self::heartbeat) under this idempotency key, from this
    /// attempt or an earlier one.
    ///
    /// # Errors
    /// If it does not fit `T`.
    pub fn last_heartbeat<T: DeserializeOwned>(&self) -> Result<Option<T>, DataError> {
        let heartbeat = Attempt::from_io(self).and_then(|attempt| attempt.heartbeats.get_last());
        heartbeat
            .map(|heartbeat| data::decode(&heartbeat.progress))
            .transpose()
    }

    /// Call this wherever the effect can stop, and return the error with `?`. What the attempt has
    /// done until then stays done. An effect that never calls it runs to its end.
    ///
    /// # Errors
    /// Once the attempt should stop, for a [`CancelReason`].
    pub fn check_cancelled(&self) -> Result<(), AttemptCancelled> {
        let cancelled = Attempt::from_io(self).and_then(|attempt| attempt.cancellation.get());
        cancelled.map_or(Ok(()), Err)
    }

    /// Resolves once [`check_cancelled`](Self::check_cancelled) would fail.
    ///
    /// ```
    /// use staterail::{EffectResult, Io};
    ///
    /// async fn wait_for_job(job: impl Future<Output = u32>, io: Io) -> EffectResult<u32> {
    ///     tokio::select! {
    ///         exit_code = job => Ok(exit_code),
    ///         cancelled = io.cancelled() => Err(cancelled.into()),
    ///     }
    /// }
    /// ```
    pub async fn cancelled(&self) -> AttemptCancelled {
        match Attempt::from_io(self) {
            Some(attempt) => attempt.cancellation.wait_until_cancelled().await,
            None => std::future::pending().await,
        }
    }
}
