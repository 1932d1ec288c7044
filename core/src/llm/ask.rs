//! A call with a contract: fit the bundle, send it, validate the reply, and repair it.

use futures_util::future::BoxFuture;

use super::budget::format_sources;
use super::call::Call;
use super::contract::Contract;
use super::delta_stream::StreamContent;
use super::{Bundle, Fitted, LlmError, Model, Options, Repair, Request};
use crate::machine::Io;

/// A call to a model, made by awaiting it. See [`Model::ask`] and [`Model::choose`].
#[must_use = "a model is asked only when this is awaited"]
pub struct Ask<'a, T, S: ?Sized> {
    model: &'a Model,
    io: &'a Io<S>,
    bundle: Bundle,
    contract: Result<Contract<'a, T>, LlmError>,
    options: Options,
}

impl<'a, T, S: ?Sized> Ask<'a, T, S> {
    pub(super) fn new(
        model: &'a Model,
        io: &'a Io<S>,
        bundle: Bundle,
        contract: Result<Contract<'a, T>, LlmError>,
    ) -> Self {
        Self {
            model,
            io,
            bundle,
            contract,
            options: Options::new(),
        }
    }

    /// Sets options for this call. They override those of the model.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options.with_defaults(&self.options);
        self
    }

    /// Adds a rule to the contract, such as `"the total is the sum of the lines"`.
    ///
    /// The model is told the rule beforehand, and again if `is_met` says that its reply broke it.
    pub fn require(
        mut self,
        rule: impl Into<String>,
        is_met: impl Fn(&T) -> bool + Send + Sync + 'a,
    ) -> Self {
        if let Ok(contract) = &mut self.contract {
            contract.rules.push((rule.into(), Box::new(is_met)));
        }
        self
    }
}

impl<'a, T: Send + 'a, S: Send + Sync + ?Sized> IntoFuture for Ask<'a, T, S> {
    type Output = Result<T, LlmError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let contract = self.contract?;
            let fitted = self.bundle.fit(&self.io.loader()).await?;
            let io = Call::erase_services(self.io);
            call_model(self.model, &io, &contract, fitted, self.options).await
        })
    }
}

pub(super) async fn call_model<T>(
    model: &Model,
    io: &Io,
    contract: &Contract<'_, T>,
    prompt: Fitted,
    options: Options,
) -> Result<T, LlmError> {
    let validator = contract.build_validator(&prompt.sources)?;
    io.note("model", model.name());
    io.note("bundle", prompt.manifest.join("; "));
    io.note("digest", prompt.digest.as_str());
    if !prompt.left_out().is_empty() {
        io.note("left_out", format_sources(prompt.left_out()));
    }
    let is_private = prompt.has_secret || contract.schema.has_secret;
    let mut request = Request::new(&contract.schema.name, is_private);
    request.schema = if model.lists_sources_in_schema {
        validator.schema.as_value().clone()
    } else {
        contract.schema.build_request_schema()
    };
    request.instructions = contract.format_system_prompt(&prompt.instructions, &request.schema);
    request.context = prompt.context;
    request.override_options(options);

    let content = if is_private {
        StreamContent::Withheld
    } else {
        let is_wrapped = contract.schema.is_wrapped;
        StreamContent::PartialValue { is_wrapped }
    };
    let mut call = Call::begin(io.clone(), content);
    call.recorded_instructions = model
        .uses_recording()
        .then(|| contract.format_system_prompt(&prompt.instructions, validator.schema.as_value()));
    let result = loop {
        let reply = match call.send(model, &request).await.text {
            Ok(reply) => reply,
            Err(error) => break Err(error),
        };
        let error = match contract.parse_reply(&validator, &reply) {
            Ok(value) => break Ok(value),
            Err(error) => error,
        };
        if request.repairs.len() >= model.max_repairs {
            break Err(LlmError::Invalid {
                problem: error.rule,
            });
        }
        io.note("repair", error.rule);
        call.stream.retract();
        let complaint = format!(
            "That is invalid: {}. Reply with the corrected JSON object only.",
            error.detail
        );
        request.repairs.push(Repair { reply, complaint });
    };
    call.stream.end(result.is_ok());
    result
}
