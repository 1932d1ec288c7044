//! Ends the calls whose worker was lost before it wrote their `End`.

use std::time::Duration;

use tokio::time::Instant;

use super::frame::StreamFrame;
use crate::engine::error::Error;
use crate::engine::format::invocation::AttemptId;
use crate::engine::format::stream::{CallOutcome, Delta};
use crate::engine::reader::RunReader;
use crate::store::RunNumber;

/// How long a call may be silent before its run is read. It then has as long again to write its
/// `End`, since a cancelled attempt does that after the step that cancels it.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The calls that a reader has seen a frame of, but no `End`.
#[derive(Default)]
pub(super) struct OpenCalls(Vec<OpenCall>);

struct OpenCall {
    /// The frame that ends it if it is lost.
    end: StreamFrame,
    run_number: RunNumber,
    attempt_id: AttemptId,
    check_at: Instant,
    /// Whether its run no longer waits for its attempt.
    is_orphaned: bool,
}

impl OpenCalls {
    pub fn observe(&mut self, frame: &StreamFrame, run_number: RunNumber, attempt_id: AttemptId) {
        (self.0).retain(|call| !frame.is_same_call(&call.end) && !frame.retracts(&call.end));
        if frame.call_id.is_some() && !matches!(frame.delta, Delta::End(_)) {
            self.0.push(OpenCall {
                end: StreamFrame {
                    delta: Delta::End(CallOutcome::Interrupted),
                    ..frame.clone()
                },
                run_number,
                attempt_id,
                check_at: Instant::now() + CHECK_INTERVAL,
                is_orphaned: false,
            });
        }
    }

    /// `None` if no call is open.
    pub fn find_next_check(&self) -> Option<Instant> {
        self.0.iter().map(|call| call.check_at).min()
    }

    /// Returns the `End` of a lost call. All frames stored before `read_at` must have been observed.
    pub async fn end_lost_call(
        &mut self,
        reader: &RunReader,
        read_at: Instant,
    ) -> Result<Option<StreamFrame>, Error> {
        for index in 0..self.0.len() {
            let call = &mut self.0[index];
            if call.check_at > read_at {
                continue;
            } else if call.is_orphaned {
                return Ok(Some(self.0.remove(index).end));
            }
            call.is_orphaned = !call.is_claimed(reader).await?;
            call.check_at = Instant::now() + CHECK_INTERVAL;
        }
        Ok(None)
    }
}

impl OpenCall {
    async fn is_claimed(&self, reader: &RunReader) -> Result<bool, Error> {
        let run_id = self.end.run_id.as_str().into();
        let run = match reader.load_numbered_run(&run_id, self.run_number).await {
            Err(Error::UnknownRun { .. }) => return Ok(false),
            run => run?,
        };
        let mut claimed = run.checkpoint.items().filter(|(_, item)| item.is_claimed());
        Ok(run.number == self.run_number
            && run.is_live()
            && claimed
                .any(|(invocation, item)| AttemptId::new(invocation, item) == self.attempt_id))
    }
}
