//! `stream`.

use super::error::{CommandResult, Exit};
use super::session::Session;
use super::terminal::Terminal;
use crate::engine::{CallOutcome, Delta, OmissionReason, StreamCursor, StreamFrame};

/// Print what a run and its children stream: models' replies and progress
#[derive(clap::Args)]
pub(super) struct Stream {
    /// The run's ID
    run: String,
    /// Wait for new frames, until the run ends
    #[arg(long)]
    follow: bool,
    /// Begin after this frame, whose cursor --json prints [default: the oldest that is kept]
    #[arg(long, value_name = "CURSOR")]
    after: Option<StreamCursor>,
    /// Print encrypted content too, if this program has the key
    #[arg(long)]
    decrypt: bool,
}

impl Stream {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        let mut frames = engine.read_stream(&self.run, self.after);
        if self.decrypt {
            frames = frames.decrypt();
        }
        let mut previous = None;
        while let Some(frame) = match self.follow {
            true => frames.next().await?,
            false => frames.next_stored().await?,
        } {
            terminal.report_fragment(&frame, || format_frame(&frame, previous.as_ref()))?;
            previous = Some(frame);
        }
        if previous.is_none() {
            terminal
                .print_note("There are no frames: the run has streamed none, or they have expired");
        } else if !terminal.json {
            terminal.report_fragment(&(), || "\n".to_owned())?;
        }
        Ok(Exit::Done)
    }
}

/// Each frame starts a labelled line, unless it continues the one before.
fn format_frame(frame: &StreamFrame, previous: Option<&StreamFrame>) -> String {
    let continues_previous = previous.is_some_and(|previous| frame.is_same_call(previous));
    let (label, content) = match (&frame.delta, previous.map(|previous| &previous.delta)) {
        (Delta::Text(chunk), Some(Delta::Text(_)))
        | (Delta::Reasoning(chunk), Some(Delta::Reasoning(_)))
            if continues_previous =>
        {
            return chunk.clone();
        }
        (Delta::Omitted(_), Some(Delta::Omitted(_))) if continues_previous => return String::new(),
        (delta, _) => describe_delta(delta),
    };
    let line_break = if previous.is_some() { "\n" } else { "" };
    let is_same_attempt = |previous: &StreamFrame| {
        (&previous.effect_key, previous.attempt) == (&frame.effect_key, frame.attempt)
    };
    let heading = match previous.is_some_and(is_same_attempt) {
        true => String::new(),
        false => format!(
            "{} {}, attempt {}\n",
            frame.run_id, frame.effect, frame.attempt
        ),
    };
    format!("{line_break}{heading}  {label:<10}{content}")
}

fn describe_delta(delta: &Delta) -> (&'static str, String) {
    match delta {
        Delta::Begin => ("begin", String::new()),
        Delta::Text(text) => ("text", text.clone()),
        Delta::Reasoning(text) => ("reasoning", text.clone()),
        Delta::ToolCall {
            name, arguments, ..
        } => ("tool", format!("{name} {arguments}")),
        Delta::PartialValue(value) => ("value", value.to_string()),
        Delta::Progress(text) => ("progress", text.clone()),
        Delta::Omitted(OmissionReason::Encrypted) => ("omitted", "encrypted".into()),
        Delta::Omitted(OmissionReason::SizeLimit) => ("omitted", "over the size limit".into()),
        Delta::Omitted(OmissionReason::Unreadable) => ("omitted", "unreadable".into()),
        Delta::Retract(_) => ("retract", "the earlier content is void".into()),
        Delta::End(CallOutcome::Completed) => ("end", "completed".into()),
        Delta::End(CallOutcome::Failed) => ("end", "failed".into()),
        Delta::End(CallOutcome::Interrupted) => ("end", "interrupted".into()),
    }
}
