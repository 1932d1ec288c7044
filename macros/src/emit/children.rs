//! Passes a child run's last state to the functions that take only its `done` or `failed` states.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Type;

use super::{Emitter, respan};
use crate::model::{Argument, Call, Edge, EffectId, Trigger};
use crate::parse::{OutcomeKind, Param, Ty};

impl Emitter<'_> {
    /// The payload parameter of `call`, if `edge` takes a child run's outcome and that parameter is
    /// not written with the child's whole enum.
    fn find_narrowed_param<'c>(
        &self,
        edge: &Edge,
        call: &Call<'c>,
    ) -> Option<(EffectId, &'c Param)> {
        let Trigger::Outcome(effect, OutcomeKind::Ok | OutcomeKind::Err) = edge.trigger else {
            return None;
        };
        let declaration = &self.chart.effects[effect];
        let output =
            (declaration.call.function.output.as_ref()).filter(|_| declaration.decl.child)?;
        let (child, param) = (output.inside("Child")?, call.payload().next()?);
        is_narrower(&param.ty, child).then_some((effect, param))
    }

    /// Whether `call` is an action that takes only some of a child run's states.
    pub(super) fn is_narrowing_action(&self, call: &Call) -> bool {
        let Some(&(Argument::State(source), _)) = call.arguments.first() else {
            return false;
        };
        let mut edges = self.chart.edges_of(source).map(|(_, edge)| edge);
        edges.any(|edge| {
            std::ptr::eq(edge.action.function, call.function)
                && self.find_narrowed_param(edge, call).is_some()
        })
    }

    /// Rebinds `__value0`, which is the payload or a reference to it, to the type that `call` takes.
    pub(super) fn emit_narrowing(
        &self,
        edge: &Edge,
        call: &Call,
        is_borrowed: bool,
    ) -> Option<TokenStream> {
        let (private, (_, param)) = (&self.private, self.find_narrowed_param(edge, call)?);
        let selection = match edge.takes_failure() {
            true => quote!(#private::FailedStates),
            false => quote!(#private::DoneStates),
        };
        let target = match param.ty.syntax {
            Type::Slice(_) => quote!(#private::Vec<_>),
            _ => quote!(_),
        };
        let narrow = respan(
            quote!(#private::narrow_payload::<#selection, _, #target>),
            &param.written,
        );
        Some(match is_borrowed {
            true => quote!(let __value0 = &#narrow(::core::clone::Clone::clone(__value0));),
            false => quote!(let __value0 = #narrow(__value0);),
        })
    }

    /// `Workflow::is_outcome_valid`, for the children whose outcomes some function narrows.
    pub(super) fn emit_outcome_validation(&self) -> Option<TokenStream> {
        let (private, edges) = (
            &self.private,
            self.chart.edges.iter().filter(|_| self.is_valid),
        );
        let narrowed = edges.flat_map(|edge| {
            let calls = edge
                .guards
                .iter()
                .map(|(guard, _)| guard)
                .chain([&edge.action]);
            calls.filter_map(|call| Some(self.find_narrowed_param(edge, call)?.0))
        });
        let effects: std::collections::BTreeSet<_> = narrowed.collect();
        effects.first()?;
        let arms = effects.into_iter().map(|id| {
            let validate = match self.chart.effects[id].items {
                Some(_) => quote!(is_fan_out_outcome_valid),
                None => quote!(is_child_outcome_valid),
            };
            let variant = self.outcome_variant(id);
            quote!(#variant(__outcome) => #private::#validate(__outcome),)
        });
        Some(quote! {
            fn is_outcome_valid(__outcome: &Self::Outcome) -> ::core::primitive::bool {
                match __outcome { #(#arms)* _ => true }
            }
        })
    }
}

/// Whether `ty` has anything but `child` in the containers of an outcome.
fn is_narrower(ty: &Ty, child: &Ty) -> bool {
    if let Type::Slice(slice) = &ty.syntax {
        is_narrower(&Ty::new(&slice.elem), child)
    } else if ["Vec", "Failure", "Partial"]
        .iter()
        .any(|container| ty.inside(container).is_some())
    {
        ty.parts.iter().any(|part| is_narrower(part, child))
    } else {
        ty.name != child.name
    }
}
