//! Model tokens and their cost.

use maud::{Html, html};

use super::components::format_number;
use crate::ops::web::Inspector;
use crate::{ModelUsage, Usage};

pub(super) fn format_tokens(usage: Usage) -> String {
    let [input, output] = [usage.input_tokens, usage.output_tokens].map(format_number);
    format!("{input} tokens in, {output} out")
}

/// The tokens, and their cost if `by_model` accounts for all of them and each model has a price.
pub(super) fn render_usage(inspector: &Inspector, usage: Usage, by_model: &[ModelUsage]) -> Html {
    let attributed = by_model.iter().map(|model| model.usage().total());
    let is_attributed = attributed.fold(0, u64::saturating_add) == usage.total();
    html! {
        @if usage.total() > 0 {
            span { (format_tokens(usage)) }
            @if let Some(cost) = compute_cost(inspector, by_model).filter(|_| is_attributed) {
                span { "cost " (format!("{cost:.4}")) }
            }
        }
    }
}

#[cfg(feature = "llm")]
fn compute_cost(inspector: &Inspector, by_model: &[ModelUsage]) -> Option<f64> {
    inspector.prices.compute_cost(by_model).ok()
}

#[cfg(not(feature = "llm"))]
fn compute_cost(_: &Inspector, _: &[ModelUsage]) -> Option<f64> {
    None
}
