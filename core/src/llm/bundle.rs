//! What a model is shown: named parts, held by reference until the call.

use std::fmt;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::budget::{DEFAULT_BUDGET, Fitted, Item, LoadedPart, Retention};
use super::{LlmError, Summary};
use crate::data::{
    Blob, Citation, DeferredJson, InlineError, Loader, Log, MAX_ATTACHMENT_BYTES, Secret, Span,
};

type LoadPart =
    Box<dyn FnOnce(Loader) -> BoxFuture<'static, Result<LoadedPart, InlineError>> + Send + Sync>;

/// A prompt: the input of a model call, built inside the effect and never part of the state.
///
/// The instructions become the system prompt. Every other part becomes a field of one JSON object
/// in the user message, so a customer's text cannot pose as a part of its own.
///
/// Values, blobs, secrets and summaries are always sent. Spans and log entries share what is left of the
/// [budget](Self::budget), in the order in which their parts were added. No list is sent empty for
/// lack of budget: the call fails with [`LlmError::ContextOverflow`].
///
/// A [`Blob`] or a [`Log`] inside a part is replaced by its content. A [`Secret`] inside a part
/// fails the call: only [`secret`](Self::secret) sends one.
///
/// ```
/// use staterail::data::{Loader, Log, Secret, Span};
/// use staterail::llm::Bundle;
///
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let chat: Log<String> = (0..1000).map(|n| format!("message {n}")).collect();
/// let bundle = Bundle::new("Answer from the policy.")
///     .with("question", "How long does a refund take?")
///     .spans("policy", [Span::new("refunds.md", "3-4", "Refunds take five days.")])
///     .tail("chat", &chat, 50)
///     .budget(300);
///
/// let fitted = bundle.fit(&Loader::default()).await?;
/// assert!(fitted.tokens() <= 300);
/// assert_eq!(fitted.left_out()[0].to_string(), "chat#950"); // the oldest go first
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "Prompt")]
#[must_use]
pub struct Bundle {
    instructions: String,
    parts: Vec<(String, LoadPart)>,
    budget: usize,
}

impl Bundle {
    /// A bundle that holds only instructions. Keep users' text out of these: add it as a part.
    pub fn new(instructions: impl Into<String>) -> Self {
        Self {
            instructions: instructions.into(),
            parts: Vec::new(),
            budget: DEFAULT_BUDGET,
        }
    }

    /// Limits the bundle to about this many tokens, at three bytes each. The default is 100,000.
    pub fn budget(self, tokens: usize) -> Self {
        Self {
            budget: tokens,
            ..self
        }
    }

    /// Adds a value.
    pub fn with(self, name: &str, value: impl Serialize) -> Self {
        let json = DeferredJson::new(&value);
        self.add_part(name, |loader| async move {
            Ok(LoadedPart::from_json(json?.resolve(&loader).await?))
        })
    }

    /// Adds the value of a blob.
    pub fn blob<T>(self, name: &str, blob: &Blob<T>) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (json, id) = (DeferredJson::new(blob), blob.id());
        self.add_part(name, move |loader| async move {
            Ok(LoadedPart {
                reference: id.map(|id| format!("blob {id}")),
                ..LoadedPart::from_json(json?.resolve(&loader).await?)
            })
        })
    }

    /// Adds the value of a secret, which the provider then sees.
    ///
    /// The value stays out of the bundle's digest, and the reply is not streamed to subscribers.
    pub fn secret<T>(self, name: &str, secret: &Secret<T>) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let secret = secret.clone();
        self.add_part(name, |loader| async move {
            let json = DeferredJson::new(&loader.open(&secret).await?)?;
            Ok(LoadedPart {
                reference: Some("secret".to_owned()),
                is_secret: true,
                ..LoadedPart::from_json(json.resolve(&loader).await?)
            })
        })
    }

    /// Adds a summary's facts. The reply may cite their sources.
    pub fn summary<F: Serialize>(self, name: &str, summary: &Summary<F>) -> Self {
        let facts = summary.facts();
        let citations = facts.iter().flat_map(|fact| fact.sources.clone()).collect();
        let json = DeferredJson::new(&facts);
        self.add_part(name, |loader| async move {
            Ok(LoadedPart {
                citations,
                ..LoadedPart::from_json(json?.resolve(&loader).await?)
            })
        })
    }

    /// Adds passages, the most useful first. The reply may cite those that fit.
    pub fn spans(self, name: &str, spans: impl IntoIterator<Item = Span>) -> Self {
        let spans: Vec<_> = spans.into_iter().collect();
        self.add_part(name, |loader| async move {
            let mut items = Vec::new();
            for span in spans {
                let json = DeferredJson::new(&span.text)?;
                items.push(Item::new(span.citation, &json.resolve(&loader).await?));
            }
            Ok(LoadedPart::from_items(items, Retention::Ranked))
        })
    }

    /// Adds a log's last `count` entries. The reply may cite those that fit, by `name` and index.
    ///
    /// The newest entry is always sent. An older one that does not fit, and would take over half
    /// of the remaining budget, is replaced by a note to the model, and the entries before it stay.
    pub fn tail<T>(self, name: &str, log: &Log<T>, count: usize) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.add_log_entries(name, log, count, Retention::Newest)
    }

    pub(super) fn add_log_entries<T>(
        self,
        name: &str,
        log: &Log<T>,
        count: usize,
        retention: Retention,
    ) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (document, log) = (name.to_owned(), log.clone());
        self.add_part(name, move |loader| async move {
            let entries = loader.tail(&log, count).await?;
            let mut items = Vec::new();
            for (index, entry) in (log.len() - entries.len()..).zip(entries) {
                let source = Citation {
                    document: document.clone(),
                    span: index.to_string(),
                };
                let json = DeferredJson::new(&entry)?;
                items.push(Item::new(source, &json.resolve(&loader).await?));
            }
            Ok(LoadedPart::from_items(items, retention))
        })
    }

    fn add_part<F>(
        mut self,
        name: &str,
        load: impl FnOnce(Loader) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<LoadedPart, InlineError>> + Send + 'static,
    {
        self.parts
            .push((name.to_owned(), Box::new(|loader| Box::pin(load(loader)))));
        self
    }

    pub(super) fn append_instructions(mut self, text: &str) -> Self {
        self.instructions.extend(["\n\n", text]);
        self
    }

    /// Follows the references and fits the parts to the budget, as a call does.
    ///
    /// # Errors
    ///
    /// [`LlmError::ContextOverflow`] if what is always sent is over the budget.
    /// [`LlmError::Setup`] if two parts share a name, or a part cannot be read.
    pub async fn fit(self, loader: &Loader) -> Result<Fitted, LlmError> {
        let mut parts = Vec::new();
        for (name, load) in self.parts {
            let part = load(loader.clone()).await;
            let part = part.map_err(|error| describe_part_error(&name, error))?;
            parts.push((name, part));
        }
        Fitted::new(self.instructions, parts, self.budget)
    }
}

fn describe_part_error(name: &str, error: InlineError) -> LlmError {
    let cause = match error {
        InlineError::Data(error) => return error.into(),
        InlineError::TooLarge => {
            return LlmError::context_overflow(format!(
                "part `{name}` of the bundle is over {MAX_ATTACHMENT_BYTES} bytes"
            ));
        }
        InlineError::NotJson => "has no JSON form",
        InlineError::Secret => {
            "contains a `Secret`: add the secret with `Bundle::secret`, or remove it from the part"
        }
        InlineError::SerializedReference => {
            "contains a `Blob` or a `Log` that is flattened, or was already converted to JSON, as \
             by `json!`: make it a field of the value"
        }
    };
    LlmError::setup(format!("part `{name}` of the bundle {cause}"))
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts.iter().map(|(name, _)| name).collect();
        f.debug_struct("Bundle")
            .field("parts", &parts)
            .field("budget", &self.budget)
            .finish()
    }
}
