//! A summary of a long log, small enough for the checkpoint.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::budget::Retention;
use super::call::Call;
use super::contract::Contract;
use super::{Bundle, LlmError, Model, Options, ask};
use crate::data::{Citation, Log};
use crate::machine::Io;

/// The part of the bundle that holds the facts so far.
const EARLIER_FACTS: &str = "earlier_facts";

/// Typed facts drawn from the start of a [`Log`], each with its sources.
///
/// It lives in the context, beside its log. A guard asks how far it is [`behind`](Self::behind),
/// an effect calls [`Model::summarize`], and an action stores the result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary<F> {
    facts: Vec<Fact<F>>,
    covers: usize,
}

/// One fact of a [`Summary`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Fact<F> {
    /// What is known.
    pub fact: F,
    /// The entries that show it.
    #[schemars(length(min = 1, max = 8))]
    pub sources: Vec<Citation>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Summary")]
struct Facts<F> {
    // Bounded, since they go into every checkpoint.
    #[schemars(length(max = 32))]
    facts: Vec<Fact<F>>,
}

impl<F> Summary<F> {
    /// The facts: at most 32.
    #[must_use]
    pub fn facts(&self) -> &[Fact<F>] {
        &self.facts
    }

    /// How many entries at the end of `log` it does not cover yet.
    #[doc(alias = "unsummarized_count")]
    #[must_use]
    pub fn behind<T>(&self, log: &Log<T>) -> usize {
        log.len().saturating_sub(self.covers)
    }
}

impl<F> Default for Summary<F> {
    fn default() -> Self {
        Self {
            facts: Vec::new(),
            covers: 0,
        }
    }
}

impl Model {
    /// Folds the entries that `summary` is behind into a new summary. Sources call the log `name`.
    ///
    /// The instructions of `bundle` say what is worth remembering. Entries that do not fit its
    /// budget stay uncovered until the next call, so none is skipped.
    ///
    /// # Errors
    ///
    /// As any call, and [`LlmError::ContextOverflow`] if the next entry alone is over the budget.
    pub async fn summarize<F, T, S>(
        &self,
        io: &Io<S>,
        bundle: Bundle,
        summary: &Summary<F>,
        name: &str,
        log: &Log<T>,
    ) -> Result<Summary<F>, LlmError>
    where
        F: Serialize + DeserializeOwned + JsonSchema + Clone,
        T: Serialize + DeserializeOwned + Send + 'static,
        S: Send + Sync + ?Sized,
    {
        let pending_count = summary.behind(log);
        if pending_count == 0 {
            return Ok(summary.clone());
        }
        let task = format!(
            "Update `{EARLIER_FACTS}` with the new entries in `{name}`. Return every fact that still \
             holds, old or new, with its sources."
        );
        let bundle = bundle
            .append_instructions(&task)
            .summary(EARLIER_FACTS, summary);
        let fitted = bundle
            .add_log_entries(name, log, pending_count, Retention::Oldest)
            .fit(&io.loader())
            .await?;
        let is_sent = |index: &usize| {
            fitted.sources.contains(&Citation {
                document: name.to_owned(),
                span: index.to_string(),
            })
        };
        let covers = summary.covers + (summary.covers..log.len()).take_while(is_sent).count();
        let (io, contract) = (Call::erase_services(io), Contract::for_type());
        let Facts { facts } = ask::call_model(self, &io, &contract, fitted, Options::new()).await?;
        Ok(Summary { facts, covers })
    }
}
