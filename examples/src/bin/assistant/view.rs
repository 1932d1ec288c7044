//! What the page and the terminal show of a chat, apart from its stream.

use serde::Serialize;
use serde_json::Value;
use staterail::agent::states::AwaitingApproval;
use staterail::llm::{Conversation, Message};
use staterail::{Engine, Error, ErrorKind};
use staterail_examples::assistant::Chat;
use staterail_examples::assistant::chat::Idle;

const MAX_SHOWN_MESSAGES: usize = 200;

#[derive(Serialize)]
pub struct ChatView {
    /// The index of the first of `messages` in the conversation.
    first_index: usize,
    messages: Vec<Message>,
    queued_texts: Vec<Value>,
    pub pending_calls: Vec<PendingCall>,
    pub is_responding: bool,
    pub error: Option<String>,
    has_worker: bool,
}

#[derive(Serialize)]
pub struct PendingCall {
    pub approval_id: String,
    pub name: String,
    pub arguments: Value,
}

/// Starts the chat's run, unless it exists.
pub async fn open_chat(engine: &Engine, run_id: &str) -> Result<(), Error> {
    match engine.snapshot::<Chat>(run_id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let start = engine.start::<Chat>(run_id, Conversation::new(), Idle { error: None });
            start.await.map(drop)
        }
        snapshot => snapshot.map(drop),
    }
}

pub async fn load_view(engine: &Engine, run_id: &str) -> Result<ChatView, Error> {
    let snapshot = engine.snapshot::<Chat>(run_id).await?;
    let run = engine.show(run_id).await?;
    let log = snapshot.context().messages();
    let messages = engine.tail(log, MAX_SHOWN_MESSAGES).await?;
    let (idle, approval) = (snapshot.get::<Idle>(), snapshot.get::<AwaitingApproval>());
    let calls = approval
        .iter()
        .flat_map(|state| state.batch.pending_calls());
    let pending_calls = calls.filter_map(|call| {
        Some(PendingCall {
            approval_id: call.approval_id()?.to_owned(),
            name: call.name().to_owned(),
            arguments: call.arguments().as_plain()?.clone(),
        })
    });
    let queued = run.held.iter().filter_map(|held| held.fields.get("text"));
    Ok(ChatView {
        first_index: log.len() - messages.len(),
        // This chat has no images and no encryption, so every message is inline.
        messages: (messages
            .iter()
            .filter_map(|message| message.as_inline().cloned()))
        .collect(),
        queued_texts: queued.cloned().collect(),
        pending_calls: pending_calls.collect(),
        is_responding: idle.is_none(),
        error: idle.and_then(|state| state.error),
        has_worker: run.summary.served,
    })
}
