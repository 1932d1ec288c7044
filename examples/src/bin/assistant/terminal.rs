//! The chat in a terminal.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use staterail::engine::{Delta, StreamFrame};
use staterail::{Engine, ErrorKind, any_visit};
use staterail_examples::printable;
use tokio::signal::ctrl_c;
use tokio::sync::mpsc::{self, Receiver};

use crate::view::{load_view, open_chat};

/// The page's default chat too, so a conversation can move between the two.
const RUN_ID: &str = "chat";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Returns at the end of the input, or on Ctrl-C at a prompt.
pub async fn run_chat(engine: &Engine) -> anyhow::Result<()> {
    open_chat(engine, RUN_ID).await?;
    let mut frames = engine.read_stream(RUN_ID, None);
    // The frames of earlier sessions.
    while frames.next_stored().await?.is_some() {}
    eprintln!("Type a message. Ctrl-C stops a reply, and Ctrl-D quits.");
    let mut lines = spawn_line_reader();
    loop {
        let view = load_view(engine, RUN_ID).await?;
        while let Some(frame) = frames.next_stored().await? {
            print_frame(&frame)?;
        }
        if let Some(call) = view.pending_calls.first() {
            let question = format!("Allow {} {}? [y/N] ", call.name, call.arguments);
            let Some(answer) = read_answer(&question, &mut lines).await? else {
                return Ok(());
            };
            let is_approved = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
            let name = if is_approved {
                "approve_call"
            } else {
                "reject_call"
            };
            send_event(engine, name, json!({ "approval_id": call.approval_id })).await?;
        } else if view.is_responding {
            tokio::select! {
                _ = ctrl_c() => send_event(engine, "stop", Value::Null).await?,
                () = tokio::time::sleep(POLL_INTERVAL) => {}
            }
        } else {
            let error = view.error.map(|error| format!("error: {error}\n"));
            match read_answer(&(error.unwrap_or_default() + "> "), &mut lines).await? {
                Some(text) if text.trim().is_empty() => {}
                Some(text) => send_event(engine, "say", json!({ "text": text })).await?,
                None => return Ok(()),
            }
        }
    }
}

async fn send_event(engine: &Engine, name: &str, fields: Value) -> anyhow::Result<()> {
    match engine.send_json(any_visit(RUN_ID), name, fields).await {
        // The reply has just ended, or the call was decided in the page.
        Err(error) if error.kind() == ErrorKind::Refused => Ok(()),
        answer => Ok(answer.map(drop)?),
    }
}

fn print_frame(frame: &StreamFrame) -> io::Result<()> {
    match &frame.delta {
        Delta::Text(text) => print_text(text),
        Delta::ToolCall {
            name, arguments, ..
        } => print_text(&format!("\n  [{name} {arguments}]")),
        Delta::Retract(_) => print_text("\n  [starting again]\n"),
        Delta::End(_) => print_text("\n"),
        _ => Ok(()),
    }
}

fn print_text(text: &str) -> io::Result<()> {
    write!(io::stdout(), "{}", printable(text))?;
    io::stdout().flush()
}

async fn read_answer(prompt: &str, lines: &mut Receiver<String>) -> io::Result<Option<String>> {
    print_text(prompt)?;
    Ok(tokio::select! {
        line = lines.recv() => line,
        _ = ctrl_c() => None,
    })
}

/// A thread of its own, because the runtime would wait for a blocking read before it exits.
fn spawn_line_reader() -> Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}
