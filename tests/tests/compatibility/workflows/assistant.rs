//! Each kind of model call: a summary, a choice, and a contract with rules and citations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use staterail::data::{Blob, Citation, Log, Span};
use staterail::llm::{Bundle, LlmError, Model, Summary};
use staterail::{Choice, EffectError, Io, Meta, States, workflow};

use self::{assistant::*, responding::*};

pub const QUESTION: &str = "When do you ship?";

#[derive(Clone, Serialize, Deserialize)]
pub struct Conversation {
    messages: Log<String>,
    summary: Summary<String>,
    policy: Blob<String>,
    passages: Vec<Span>,
}

impl Default for Conversation {
    fn default() -> Self {
        Self {
            messages: Log::default(),
            summary: Summary::default(),
            policy: "Be brief.".into(),
            passages: vec![Span::new("faq", "shipping", "We ship on Mondays.")],
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Draft {
    /// The reply to the customer.
    text: String,
    #[schemars(range(min = 1, max = 5))]
    confidence: u8,
    source: Citation,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Assistant {
    #[state(initial)]
    Idle,
    #[state(nested)]
    Active(Responding),
    Drafted {
        draft: Draft,
    },
    Escalated {
        error: EffectError,
    },
    #[state(done)]
    Sent {
        text: String,
        token_count: u64,
    },
    #[state(failed)]
    Dismissed,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Responding {
    #[state(initial)]
    Summarizing,
    Choosing,
    Drafting {
        tone: String,
    },
}

#[workflow(name = "assistant", context = Conversation, services = Model)]
impl Assistant {
    #[on]
    fn ask(_: Idle, conversation: &mut Conversation, question: String) -> Active {
        conversation.messages.push(&question);
        Active
    }

    #[effect(harmless, retry(attempts = 3, backoff = "10ms"))]
    async fn summarize(
        _: &Summarizing,
        ctx: &Conversation,
        io: Io<Model>,
    ) -> Result<Summary<String>, LlmError> {
        let bundle = Bundle::new("Track what the customer asks.");
        io.summarize(&io, bundle, &ctx.summary, "messages", &ctx.messages)
            .await
    }
    #[on(summarize.ok)]
    fn summarized(_: Summarizing, ctx: &mut Conversation, summary: Summary<String>) -> Choosing {
        ctx.summary = summary;
        Choosing
    }

    #[effect(harmless, retry(attempts = 3, backoff = "10ms"))]
    async fn choose(
        _: &Choosing,
        ctx: &Conversation,
        io: Io<Model>,
    ) -> Result<Choice<Assistant>, LlmError> {
        io.choose(
            &io,
            Bundle::new("Choose the next step.").summary("summary", &ctx.summary),
        )
        .await
    }
    /// Reply to the customer.
    #[on(model)]
    fn reply(_: Choosing, tone: String) -> Drafting {
        Drafting { tone }
    }
    /// Ignore the message.
    #[on(model)]
    fn ignore(_: Choosing) -> Dismissed {
        Dismissed
    }

    #[effect(harmless)]
    async fn draft(state: &Drafting, ctx: &Conversation, io: Io<Model>) -> Result<Draft, LlmError> {
        let bundle = Bundle::new("Draft a reply.")
            .with("tone", &state.tone)
            .blob("policy", &ctx.policy)
            .spans("passages", ctx.passages.clone())
            .tail("messages", &ctx.messages, 5);
        io.ask(&io, bundle)
            .require("the text promises no refund", |draft: &Draft| {
                !draft.text.contains("refund")
            })
            .await
    }
    #[on(draft.ok)]
    fn drafted(_: Drafting, draft: Draft) -> Drafted {
        Drafted { draft }
    }
    #[on(err)]
    fn escalate(_: Active, error: EffectError) -> Escalated {
        Escalated { error }
    }

    #[on]
    fn send(state: Drafted, meta: &Meta) -> Sent {
        Sent {
            text: state.draft.text,
            token_count: meta.usage.total(),
        }
    }
    #[on]
    fn dismiss(_: Escalated) -> Dismissed {
        Dismissed
    }
}
