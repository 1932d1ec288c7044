//! One model turn: fit the conversation, send it, and return the model's message.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use super::call::Call;
use super::delta_stream::StreamContent;
use super::pairing::{normalize_tool_calls, pair_messages};
use super::tool::validate_tools;
use super::window::load_window;
use super::{
    Conversation, LlmError, Message, Model, Options, Request, StoredMessage, ToolChoice,
    ToolDefinition,
};
use crate::machine::Io;

/// One turn of a model in a conversation, made by awaiting it. See [`Model::chat`].
#[must_use = "a model is asked only when this is awaited"]
pub struct Chat<'a> {
    model: &'a Model,
    io: Io,
    conversation: &'a Conversation,
    request: Request,
    partial_text: Option<Arc<Mutex<String>>>,
}

impl Model {
    /// Asks for the next message of `conversation`, from within the effect that was given `io`.
    ///
    /// The message has text, reasoning and tool calls, and is encrypted if the conversation is. The
    /// effect returns it, and the action of its `ok` edge pushes it.
    ///
    /// ```
    /// use staterail::Io;
    /// use staterail::llm::{Conversation, LlmError, Model, StoredMessage, ToolDefinition};
    ///
    /// #[derive(schemars::JsonSchema)]
    /// struct WeatherQuery {
    ///     city: String,
    /// }
    ///
    /// async fn respond(conversation: &Conversation, io: Io<Model>) -> Result<StoredMessage, LlmError> {
    ///     let tool = ToolDefinition::for_type::<WeatherQuery>("get_weather", "Get the weather.");
    ///     io.chat(&io, conversation).system("Be brief.").tools([tool]).await
    /// }
    /// ```
    pub fn chat<'a, S: ?Sized>(&'a self, io: &Io<S>, conversation: &'a Conversation) -> Chat<'a> {
        Chat {
            model: self,
            io: Call::erase_services(io),
            conversation,
            request: Request::new(Request::CONVERSATION, conversation.is_encrypted()),
            partial_text: None,
        }
    }
}

impl Chat<'_> {
    /// Sets the system prompt. Keep it the same from turn to turn, so that providers can cache it.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.request.instructions = text.into();
        self
    }

    /// Adds tools that the model may call.
    pub fn tools(mut self, tools: impl IntoIterator<Item = ToolDefinition>) -> Self {
        self.request.tools.extend(tools);
        self
    }

    /// Sets whether the model must call a tool. By default it decides.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.request.tool_choice = choice;
        self
    }

    /// Sets options for this call. They override those of the model.
    pub fn options(mut self, options: Options) -> Self {
        self.request.override_options(options);
        self
    }

    /// Keeps the reply's text so far in `text`, for a caller that may drop the call.
    pub(crate) fn copy_text_to(mut self, text: Arc<Mutex<String>>) -> Self {
        self.partial_text = Some(text);
        self
    }

    async fn send(self) -> Result<StoredMessage, LlmError> {
        let is_encrypted = self.request.private;
        let message = self.fetch_message().await?;
        Ok(if is_encrypted {
            message.encrypt()
        } else {
            message.into()
        })
    }

    /// Returns the model's message in the clear.
    pub(crate) async fn fetch_message(self) -> Result<Message, LlmError> {
        let (model, io, conversation) = (self.model, self.io, self.conversation);
        let mut request = self.request;
        validate_tools(&request.tools, &request.tool_choice)?;
        if !request.private
            && let Some(tool) = request.tools.iter().find(|tool| tool.has_secret())
        {
            return Err(LlmError::setup(format!(
                "tool `{}` has a secret argument, so the conversation must be encrypted",
                tool.name
            )));
        }
        let window = load_window(conversation, &io.loader()).await?;
        let paired = pair_messages(window.messages)?;
        request.messages = paired.messages;

        io.note("model", model.name());
        let range = window.start_index..conversation.messages().len();
        io.note("messages", format!("{range:?}"));
        if paired.unmatched_result_count > 0 {
            let count = paired.unmatched_result_count;
            io.note("left_out", format!("tool results without a call: {count}"));
        }
        let content = StreamContent::Text {
            message_index: conversation.messages().len(),
            is_private: request.private,
        };
        let mut call = Call::begin(io, content);
        call.partial_text = self.partial_text;
        let result = call.send(model, &request).await.into_message();
        let result = result.map(|mut message| {
            normalize_tool_calls(&mut message, &request.messages);
            call.stream.push_tool_calls(&message, &request.tools);
            message
        });
        call.stream.end(result.is_ok());
        result
    }
}

impl<'a> IntoFuture for Chat<'a> {
    type Output = Result<StoredMessage, LlmError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
