//! Emits the constants that attributes name, with the checks that `parse` makes on a literal.
//!
//! Each is a hidden associated constant of the enum, so it can use `Self` and the impl block's
//! parameters, and the table can refer to it by name.

use std::collections::BTreeMap;
use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};

use super::{Emitter, respan, span_at};
use crate::model::{MIN_RECURRING_DELAY, RecurringTimers, TimerId};
use crate::parse::{Constant, ConstantKind, Delay, Setting};

/// A value that the table's text can hold.
pub(super) trait ToSource {
    /// An expression for it, in an impl block of the enum that imports `__private::*`.
    fn to_source(&self) -> String;
}

impl ToSource for u32 {
    fn to_source(&self) -> String {
        self.to_string()
    }
}

impl ToSource for String {
    fn to_source(&self) -> String {
        format!("{self:?}")
    }
}

impl ToSource for syn::LitStr {
    fn to_source(&self) -> String {
        self.value().to_source()
    }
}

impl ToSource for Duration {
    fn to_source(&self) -> String {
        format!("Duration::new({}, {})", self.as_secs(), self.subsec_nanos())
    }
}

impl<T: ToSource> ToSource for Setting<T> {
    fn to_source(&self) -> String {
        match self {
            Self::Literal(literal) => literal.to_source(),
            Self::Constant(constant) => format!("Self::{}", constant.ident),
        }
    }
}

impl<T: ToSource> ToSource for Option<T> {
    fn to_source(&self) -> String {
        self.as_ref().map_or_else(
            || "None".into(),
            |value| format!("Some({})", value.to_source()),
        )
    }
}

/// The source of the text that the graph shows for a timer's delay. That of a constant is its
/// value, so that the fingerprint changes with it.
pub(super) fn get_delay_source(id: TimerId, delay: &Delay) -> String {
    match delay {
        Delay::Constant(_) => format!("Self::__TIMER_{id}.as_str()"),
        delay => delay.text().to_source(),
    }
}

impl Emitter<'_> {
    pub(super) fn emit_constants(&self) -> TokenStream {
        let (decl, owner) = (self.chart.decl, self.owner);
        let versions = [&decl.options.graph, &decl.options.schema].into_iter();
        let constants = (versions.flatten().filter_map(Setting::as_constant))
            .chain(decl.options.name.as_ref().and_then(Setting::as_constant))
            .chain((decl.functions.iter()).flat_map(|function| function.kind.list_constants()));
        let mut definitions = BTreeMap::new();
        for constant in constants {
            (definitions.entry(constant.ident.clone()))
                .or_insert_with(|| self.emit_constant(constant));
        }
        if definitions.is_empty() {
            return TokenStream::new();
        }
        let recurring_timers = RecurringTimers::find(self.analysis);
        for (id, timer) in self.chart.timers.iter().enumerate() {
            if let Delay::Constant(constant) = timer.delay {
                let definition = self.emit_timer_text(id, constant, recurring_timers.contains(id));
                definitions.insert(format_ident!("__TIMER_{id}"), definition);
            }
        }
        let (idents, definitions): (Vec<_>, Vec<_>) = definitions.into_iter().unzip();
        let (params, bounds) = self.split_generics(quote!());
        // `cargo check` evaluates an associated constant only if a free one uses it.
        let evaluated = idents.iter().filter(|_| self.generics.is_empty());
        quote! {
            impl #params #owner #bounds { #(#[doc(hidden)] pub const #idents: #definitions;)* }
            #(const _: () = { let _value = #owner::#evaluated; };)*
        }
    }

    /// `Type = value`.
    fn emit_constant(&self, constant: &Constant) -> TokenStream {
        let (private, key, expression) = (&self.private, &constant.key, &constant.expression);
        match constant.kind {
            ConstantKind::Count => {
                let check = emit_assertion(
                    constant,
                    &quote!(0 < __count && __count <= ::core::primitive::u32::MAX as _),
                    &format!(
                        "`{key} = {constant}` is out of range: use 1 to {}",
                        u32::MAX
                    ),
                );
                let function = respan(quote!(#private::require_integer), expression);
                let integer = quote_spanned!(span_at(expression)=> #function(#expression));
                quote!(::core::primitive::u32 = {
                    let __count = #integer as ::core::primitive::i128;
                    #check
                    __count as _
                })
            }
            ConstantKind::Timeout => {
                let check = emit_assertion(
                    constant,
                    &quote!(!__timeout.is_zero()),
                    &format!(
                        "`{key} = {constant}` is zero, so every attempt would time out: use a longer duration"
                    ),
                );
                quote!(#private::Duration = {
                    let __timeout: #private::Duration = #expression;
                    #check
                    __timeout
                })
            }
            ConstantKind::WorkflowName => {
                let check = emit_assertion(
                    constant,
                    &quote!(#private::is_workflow_name_valid(__name)),
                    &format!(
                        "`{key} = {constant}` cannot be a workflow's name: use 1 to 64 ASCII letters, digits, `_`, `-` and `.`"
                    ),
                );
                quote!(&'static ::core::primitive::str = {
                    let __name: &::core::primitive::str = #expression;
                    #check
                    __name
                })
            }
            ConstantKind::Duration => quote!(#private::Duration = #expression),
            ConstantKind::Text => quote!(&'static ::core::primitive::str = #expression),
        }
    }

    /// `Type = value` for the text of a timer's constant delay, with the checks on that timer.
    fn emit_timer_text(&self, id: TimerId, constant: &Constant, is_recurring: bool) -> TokenStream {
        let (private, timers) = (&self.private, &self.chart.timers);
        let (timer, delay) = (&timers[id], self.emit_constant_path(constant));
        let state = &self.chart.states[timer.state];
        // Edges with equal delays share a timer, which only equal tokens can show for a constant.
        let siblings = (state.timers.iter())
            .filter(|&&other| timer.effect.is_none() && timers[other].effect.is_none());
        let distinct_checks = siblings.filter_map(|&other| {
            let other_nanos = match timers[other].delay {
                Delay::Fixed(_, duration) => {
                    let nanos = duration.as_nanos();
                    quote!(#nanos)
                }
                Delay::Constant(earlier) if other < id => {
                    let earlier = self.emit_constant_path(earlier);
                    quote!(#earlier.as_nanos())
                }
                _ => return None,
            };
            let message = format!(
                "`{}` and `{}` have the same delay in `{}`: write `{constant}` in both, so that they share a timer",
                timers[other].name, timer.name, state.path,
            );
            Some(emit_assertion(constant, &quote!(#delay.as_nanos() != #other_nanos), &message))
        });
        let rate_check = is_recurring.then(|| {
            let minimum = MIN_RECURRING_DELAY.as_nanos();
            let message = format!(
                "`{}` repeats without end, and `{constant}` is under {MIN_RECURRING_DELAY:?}: use a longer delay, or add `max = N` to an edge of the cycle",
                timer.name,
            );
            emit_assertion(constant, &quote!(#delay.as_nanos() >= #minimum), &message)
        });
        quote!(&'static #private::DurationText = {
            #(#distinct_checks)*
            #rate_check
            &#private::DurationText::new(#delay)
        })
    }

    /// An expression for the checked value of `constant`.
    pub(super) fn emit_constant_path(&self, constant: &Constant) -> TokenStream {
        let (owner, ident) = (self.owner, &constant.ident);
        quote!(#owner::#ident)
    }

    /// An expression for the value of `count`.
    pub(super) fn emit_count(&self, count: &Setting<u32>) -> TokenStream {
        match count {
            Setting::Literal(count) => quote!(#count),
            Setting::Constant(constant) => self.emit_constant_path(constant),
        }
    }
}

/// Reports `message` on `constant` unless `condition` holds.
fn emit_assertion(constant: &Constant, condition: &TokenStream, message: &str) -> TokenStream {
    quote_spanned!(span_at(&constant.expression)=> ::core::assert!(#condition, "{}", #message);)
}
