//! A chat assistant with five tools, one of which needs approval.
//!
//! It has two kinds of memory: the loop summarizes a long conversation, and notes outlast a chat.

pub mod fake_model;
mod services;

use serde::{Deserialize, Serialize};
use staterail::agent::states::{Answered, Failed, OverBudget};
use staterail::agent::{Agent, AgentLoop, toolset};
use staterail::llm::{Conversation, Message, Model};
use staterail::{EffectResult, Io, States, workflow};

use self::chat::*;
pub use self::services::{Forecast, Services};

/// The assistant's tools.
pub struct Tools;

#[toolset(services = Services)]
impl Tools {
    /// Get today's weather in a city.
    #[tool(harmless, timeout = "10s")]
    async fn get_weather(city: String, io: Io<Services>) -> Forecast {
        io.emit(format!("Looking up {city}"));
        io.fetch_forecast(&city)
    }

    /// Get the current date and time, in UTC.
    #[tool(harmless)]
    fn get_time() -> String {
        jiff::Timestamp::now().to_string()
    }

    /// Remember a fact about the user, for all later chats.
    #[tool]
    async fn save_note(text: String, io: Io<Services>) -> EffectResult<&'static str> {
        Ok(io.append_note(&text).await.map(|()| "saved")?)
    }

    /// List the facts that were saved.
    #[tool(harmless)]
    async fn list_notes(io: Io<Services>) -> EffectResult<Vec<String>> {
        Ok(io.read_notes().await?)
    }

    /// Send an email to the address `to`.
    #[tool(needs_approval)]
    async fn send_email(to: String, body: String, io: Io<Services>) -> EffectResult<String> {
        io.deliver_mail(&to, &body).await?;
        Ok(format!("sent to {to}"))
    }
}

/// The services of [`Chat`].
pub fn create_agent(model: Model, services: Services) -> Agent<Tools> {
    Agent::new(model, Tools, services).system("You are a personal assistant. Be brief.")
}

/// One chat. It never ends.
#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Chat {
    /// Waiting for the user.
    #[state(initial)]
    Idle {
        /// Why the last message got no answer.
        error: Option<String>,
    },
    /// Answering. A message that arrives meanwhile is queued.
    #[state(nested, defer(say))]
    Responding(AgentLoop<Tools>),
}

#[workflow(name = "chat", context = Conversation, services = Agent<Tools>)]
impl Chat {
    #[on]
    fn say(_: Idle, conversation: &mut Conversation, text: String) -> Responding {
        conversation.push(Message::user(text));
        Responding
    }

    /// The partial answer stays in the conversation.
    #[on]
    fn stop(_: Responding) -> Idle {
        Idle { error: None }
    }

    #[auto]
    fn finish(_: Answered) -> Idle {
        Idle { error: None }
    }

    #[auto]
    fn report_limit(state: OverBudget) -> Idle {
        let error = Some(state.limit.to_string());
        Idle { error }
    }

    #[auto]
    fn report_failure(state: Failed) -> Idle {
        let error = Some(state.error.to_string());
        Idle { error }
    }
}
