//! The cost of token usage, at prices that the user gives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::LlmError;
use crate::machine::ModelUsage;

/// The price of one million tokens of a model, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

impl Price {
    /// Cached tokens cost the same as other `input` tokens until their prices are set. Reasoning
    /// is `output`.
    pub const fn per_million_tokens(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cache_read: None,
            cache_write: None,
        }
    }

    /// Sets the price of input that is read from the provider's cache.
    pub const fn cache_read(mut self, price: f64) -> Self {
        self.cache_read = Some(price);
        self
    }

    /// Sets the price of input that is written to the provider's cache.
    pub const fn cache_write(mut self, price: f64) -> Self {
        self.cache_write = Some(price);
        self
    }

    /// Returns `None` if a price is negative or not finite.
    fn compute_cost(&self, usage: &ModelUsage) -> Option<f64> {
        let cached_tokens = (usage.cache_read_tokens).saturating_add(usage.cache_write_tokens);
        let terms = [
            (usage.input_tokens.saturating_sub(cached_tokens), self.input),
            (
                usage.cache_read_tokens,
                self.cache_read.unwrap_or(self.input),
            ),
            (
                usage.cache_write_tokens,
                self.cache_write.unwrap_or(self.input),
            ),
            (usage.output_tokens, self.output),
        ];
        let costs = terms.into_iter().map(|(token_count, price)| {
            (price.is_finite() && price >= 0.0).then_some(token_count as f64 * price / 1e6)
        });
        costs.sum()
    }
}

/// A [`Price`] for each model, by the name that [`Model::name`](super::Model::name) gives.
///
/// ```
/// use staterail::llm::{Price, Prices};
/// use staterail::{ModelUsage, Usage};
///
/// let prices = Prices::new().with("large", Price::per_million_tokens(2.0, 10.0));
/// let usage = ModelUsage::new("large", Usage { input_tokens: 500_000, output_tokens: 100_000 });
/// assert_eq!(prices.compute_cost(&[usage])?, 2.0);
/// # Ok::<(), staterail::llm::LlmError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct Prices(BTreeMap<String, Price>);

impl Prices {
    /// An empty price list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the price of the model `model_name`.
    pub fn with(mut self, model_name: impl Into<String>, price: Price) -> Self {
        self.0.insert(model_name.into(), price);
        self
    }

    /// The cost of `usage_by_model`, as a run's view or an attempt's history entry lists it.
    ///
    /// # Errors
    ///
    /// [`LlmError::Setup`] if a model has no price, or one that is negative or not finite. An
    /// unknown price never counts as zero.
    pub fn compute_cost(&self, usage_by_model: &[ModelUsage]) -> Result<f64, LlmError> {
        usage_by_model.iter().try_fold(0.0, |total, usage| {
            let name = &usage.model;
            let price = (self.0.get(name))
                .ok_or_else(|| LlmError::setup(format!("model `{name}` has no price")))?;
            let cost = price.compute_cost(usage).ok_or_else(|| {
                LlmError::setup(format!(
                    "a price of model `{name}` is negative or not finite"
                ))
            })?;
            Ok(total + cost)
        })
    }
}
