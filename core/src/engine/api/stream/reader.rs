//! Follows one run's stream, from any process.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::frame::{StreamCursor, StreamFrame, decode_frames};
use super::open_calls::OpenCalls;
use crate::engine::api::engine::Engine;
use crate::engine::error::Error;
use crate::engine::format::encoding::unpack;
use crate::engine::format::ids::{hash_root_id, list_child_id_prefixes, parse_run_id};
use crate::engine::format::stream::{StoredBatch, StoredFrame};
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::stream_watch::StreamEnd;
use crate::engine::runtime::watch::Watch;
use crate::engine::runtime::watch_cell::WatchVersion;
use crate::store::{FrameRow, RunNumber};

/// The `frame_count` in the cursor of an `End` that the reader supplies, so that a resumed reader
/// does not find the same call open again.
const BATCH_END: usize = u32::MAX as usize;

/// The [`StreamFrame`]s of one run and its descendants. A slow reader delays nothing else.
#[must_use = "nothing is read until `next` is awaited"]
pub struct StreamReader {
    context: Arc<EngineContext>,
    run_id: String,
    is_decrypting: bool,
    /// After the last frame that was returned.
    cursor: StreamCursor,
    /// Set by the first read.
    source: Option<StreamSource>,
    buffered_frames: VecDeque<StreamFrame>,
    open_calls: OpenCalls,
}

/// A run's frames are in the stream of its root ancestor.
struct StreamSource {
    run_number: RunNumber,
    root_number: RunNumber,
    descendant_id_prefixes: Vec<String>,
    watch: Watch,
    /// `None` if the run may have changed since it was read.
    is_live: Option<bool>,
    end: Arc<StreamEnd>,
    seen_end: WatchVersion,
    next_seq: u64,
}

impl Engine {
    /// Reads what the attempts of a run and of its descendants stream, whichever process runs them.
    /// It starts after `cursor`, or with `None` at the oldest frame that is kept.
    ///
    /// ```
    /// use staterail::engine::Delta;
    ///
    /// async fn print_replies(engine: &staterail::Engine) -> Result<(), staterail::Error> {
    ///     let mut frames = engine.read_stream("chat-7", None);
    ///     while let Some(frame) = frames.next().await? {
    ///         if let Delta::Text(text) = frame.delta {
    ///             print!("{text}");
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn read_stream(&self, run_id: &str, cursor: Option<StreamCursor>) -> StreamReader {
        StreamReader::new(self.context.clone(), run_id, cursor.unwrap_or_default())
    }
}

impl StreamReader {
    fn new(context: Arc<EngineContext>, run_id: &str, cursor: StreamCursor) -> Self {
        Self {
            context,
            run_id: run_id.to_owned(),
            is_decrypting: false,
            cursor,
            source: None,
            buffered_frames: VecDeque::new(),
            open_calls: OpenCalls::default(),
        }
    }

    /// Decrypts encrypted content with the engine's keys. Without this, a reader gets
    /// [`Delta::Omitted`](crate::engine::Delta::Omitted) in its place.
    pub fn decrypt(mut self) -> Self {
        self.is_decrypting = true;
        self
    }

    /// The same reader at another position.
    #[cfg(feature = "web")]
    pub(crate) fn seek(self, cursor: StreamCursor) -> Self {
        Self {
            is_decrypting: self.is_decrypting,
            ..Self::new(self.context, &self.run_id, cursor)
        }
    }

    /// Waits for the next frame. Returns `None` once the run has ended and all were returned.
    ///
    /// Dropping the future loses no frame, and the call can be repeated after an error.
    ///
    /// # Errors
    /// If there is no such run, the store cannot be read, or the engine is closed.
    pub async fn next(&mut self) -> Result<Option<StreamFrame>, Error> {
        loop {
            let read_at = Instant::now();
            if let Some(frame) = self.next_stored().await? {
                return Ok(Some(frame));
            }
            let lost_call = (self.open_calls).end_lost_call(&self.context.reader, read_at);
            if let Some(mut end) = Box::pin(lost_call).await? {
                self.cursor.frame_count = BATCH_END;
                end.cursor = self.cursor;
                return Ok(Some(end));
            }
            let check_at = self.open_calls.find_next_check();
            let has_ended = self.has_ended();
            let Some(source) = self.source.as_mut().filter(|_| !has_ended) else {
                return Ok(None);
            };
            tokio::select! {
                biased;
                changed = source.watch.wait_for_change() => {
                    changed?;
                    source.is_live = None;
                }
                _ = source.end.wait_for_change(&mut source.seen_end) => {}
                () = sleep_until(check_at.unwrap_or(read_at)), if check_at.is_some() => {}
            }
        }
    }

    /// Like [`next`](Self::next), but returns `None` in place of waiting for a new frame.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub async fn next_stored(&mut self) -> Result<Option<StreamFrame>, Error> {
        while self.buffered_frames.is_empty() && Box::pin(self.read_next_page()).await? {}
        let frame = self.buffered_frames.pop_front();
        self.cursor = frame.as_ref().map_or(self.cursor, |frame| frame.cursor);
        Ok(frame)
    }

    /// Whether no frame can follow, given that the last read found none.
    pub(crate) fn has_ended(&self) -> bool {
        (self.source.as_ref()).is_some_and(|source| source.is_live == Some(false))
            && self.open_calls.find_next_check().is_none()
    }

    /// Returns false if there are no new batches.
    async fn read_next_page(&mut self) -> Result<bool, Error> {
        let source = match &mut self.source {
            Some(source) => source,
            source => {
                source.insert(StreamSource::open(&self.context, &self.run_id, self.cursor).await?)
            }
        };
        // The status is read first, so that the page has all frames from before the run's end.
        source.refresh_status().await?;
        source.seen_end = source.end.version();
        let store = &self.context.store;
        let rows = store
            .load_frames(source.root_number, source.next_seq)
            .await?;
        let Some(last_row) = rows.last() else {
            return Ok(false);
        };
        source.next_seq = last_row.seq + 1;
        let now = store.now();
        for row in rows.iter().filter(|row| row.expires_at > now) {
            self.buffer_batch(row);
        }
        Ok(true)
    }

    fn buffer_batch(&mut self, row: &FrameRow) {
        if (row.seq, BATCH_END) == (self.cursor.batch_seq, self.cursor.frame_count) {
            return;
        }
        let Ok(batch) = unpack::<StoredBatch>(&row.bytes) else {
            return tracing::warn!(
                run = self.run_id,
                "skipped a corrupt batch of stream frames"
            );
        };
        if !(self.source.as_ref()).is_some_and(|source| source.includes(row, &batch)) {
            return;
        }
        let keys = self.is_decrypting.then_some(&self.context.keys);
        let frames = decode_frames(&batch, row.run_number, keys);
        for (StoredFrame(call, delta), frame_count) in frames.into_iter().zip(1..) {
            let cursor = StreamCursor {
                batch_seq: row.seq,
                frame_count,
            };
            let frame = StreamFrame::new(&batch, call, delta, cursor);
            (self.open_calls).observe(&frame, row.run_number, batch.attempt_id);
            if cursor > self.cursor {
                self.buffered_frames.push_back(frame);
            }
        }
    }
}

impl StreamSource {
    async fn open(
        context: &Arc<EngineContext>,
        run_id: &str,
        cursor: StreamCursor,
    ) -> Result<Self, Error> {
        let mut watch = Watch::new(context.clone(), parse_run_id(run_id)?)?;
        watch.ignore_running_steps();
        let run = watch.read_run().await?;
        watch.run_number = Some(run.number);
        let (mut root_number, mut parent_id) = (run.number, run.parent_id.clone());
        while let Some(id) = parent_id
            && let Some(parent) = context.store.load_run(&id).await?
        {
            (root_number, parent_id) = (parent.number, parent.parent_id);
        }
        Ok(Self {
            run_number: run.number,
            root_number,
            descendant_id_prefixes: list_child_id_prefixes(run_id),
            watch,
            is_live: Some(run.is_live()),
            end: context
                .stream_watchers
                .watch_stream(hash_root_id(run_id), root_number),
            seen_end: WatchVersion::default(),
            next_seq: cursor.batch_seq,
        })
    }

    async fn refresh_status(&mut self) -> Result<(), Error> {
        if self.is_live.is_none() {
            self.is_live = Some(match self.watch.read_run().await {
                Err(Error::UnknownRun { .. }) => false,
                run => run.map(|run| run.number == self.run_number && run.is_live())?,
            });
        }
        Ok(())
    }

    fn includes(&self, row: &FrameRow, batch: &StoredBatch) -> bool {
        let mut prefixes = self.descendant_id_prefixes.iter();
        [self.root_number, row.run_number].contains(&self.run_number)
            || prefixes.any(|prefix| batch.run_id.starts_with(prefix))
    }
}

impl fmt::Debug for StreamReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamReader")
            .field("run_id", &self.run_id)
            .field("cursor", &self.cursor)
            .finish_non_exhaustive()
    }
}
