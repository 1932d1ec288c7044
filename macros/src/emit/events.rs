//! The enums of events and of outcomes.

use heck::ToUpperCamelCase;
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::Ident;

use super::generics::Generics;
use super::payloads::EventType;
use super::states::emit_field_bounds;
use super::{Emitter, is_derive_of, number, or_unit, span_at, span_at_ident};
use crate::model::{EffectId, EventId, ROOT};
use crate::parse::name;

/// The names that generated code has for one event.
pub(super) struct EventNames {
    /// `Approve`.
    pub variant: Ident,
    /// `SupportEvent::Approve`, or the name of the event's own struct.
    path: TokenStream,
}

impl Emitter<'_> {
    pub(super) fn build_event_names(&self) -> Vec<EventNames> {
        let names = self.chart.events.iter().enumerate().map(|(id, event)| {
            let (variant, ty) = (variant(&event.ident), self.find_event_type(id));
            let ident = &ty.ident;
            let path = match ty.is_struct {
                true => quote!(#ident),
                false => quote!(#ident::#variant),
            };
            EventNames { variant, path }
        });
        names.collect()
    }

    /// The path of the variant or the struct that carries `event`.
    pub(super) fn event_variant(&self, event: EventId) -> &TokenStream {
        &self.event_names[event].path
    }

    /// `SupportOutcome::Write`.
    pub(super) fn outcome_variant(&self, effect: EffectId) -> TokenStream {
        let (ty, variant) = (
            self.generated_ident("Outcome"),
            variant(&self.chart.effects[effect].call.function.ident),
        );
        quote!(#ty::#variant)
    }

    pub(super) fn is_stored(&self) -> bool {
        self.chart.decl.options.name.is_some()
    }

    pub(super) fn emit_event_types(&self) -> TokenStream {
        let structs = self.event_types[1..]
            .iter()
            .map(|ty| self.emit_event_struct(ty));
        let (events, outcomes) = (self.emit_event_enum(), self.emit_outcome_enum());
        let outputs = self.emit_output_enum();
        quote!(#events #(#structs)* #outcomes #outputs)
    }

    /// The attributes of the event enum and of the outcome enum.
    pub(super) fn emit_enum_attributes(&self, doc: &str) -> TokenStream {
        let private = &self.private;
        let serde = self.is_stored().then(|| {
            let path = quote!(#private::serde).to_string();
            quote! {
                #[derive(#private::serde::Serialize, #private::serde::Deserialize)]
                #[serde(crate = #path, deny_unknown_fields)]
            }
        });
        quote! {
            #[doc = #doc]
            #[allow(dead_code, private_bounds, private_interfaces, unreachable_pub, clippy::all, clippy::pedantic)]
            #serde
        }
    }

    pub(super) fn emit_serde_name(&self, name: &str) -> Option<TokenStream> {
        self.is_stored().then(|| quote!(#[serde(rename = #name)]))
    }

    fn emit_event_docs(&self, event: EventId) -> TokenStream {
        let event = &self.chart.events[event];
        let docs = &event.function.docs;
        let summary = docs
            .is_empty()
            .then(|| format!("The event `{}`.", event.name()));
        let summary = summary.iter();
        quote!(#(#docs)* #(#[doc = #summary])*)
    }

    fn emit_event_enum(&self) -> TokenStream {
        let Self {
            krate,
            vis,
            owner,
            chart,
            ..
        } = self;
        let EventType {
            ident,
            events,
            own_generics,
            impl_generics,
            ty,
            ..
        } = &self.event_types[0];
        let variants = events.iter().map(|&id| {
            let event = &chart.events[id];
            let (variant, docs) = (&self.event_names[id].variant, self.emit_event_docs(id));
            let fields = event.fields.iter().map(|field| {
                let (ident, ty) = (&field.ident, self.emit_field_type(field));
                let doc = format!("The payload's `{}`.", name(ident));
                quote!(#[doc = #doc] #ident: #ty)
            });
            let body = (!event.fields.is_empty()).then(|| quote!({ #(#fields),* }));
            let rename = self.emit_serde_name(&event.name());
            quote!(#docs #rename #variant #body)
        });
        let (params, bounds) = (own_generics.declare(quote!()), own_generics.where_clause());
        let derives = &chart.decl.options.derives;
        // A payload need not be `Debug`, and is safer out of logs.
        let debug = (!derives.iter().any(|path| is_derive_of(path, "Debug"))).then(|| {
            let variants = events.iter().map(|&id| self.event_variant(id));
            let names = events.iter().map(|&id| chart.events[id].name());
            quote! {
                impl #params ::core::fmt::Debug for #ty #bounds {
                    #[allow(unreachable_code)]
                    fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                        __f.write_str(match *self { #(#variants { .. } => #names,)* })
                    }
                }
            }
        });
        let fields = events.iter().flat_map(|&id| &chart.events[id].fields);
        let serde_bound = self.emit_serde_bound(fields.map(|field| self.emit_field_type(field)));
        let doc = format!("The outside events of `{}`.", chart.states[ROOT].ident);
        let (attributes, clone) = (self.emit_enum_attributes(&doc), self.emit_event_clone());
        let (impl_params, impl_bounds) = (
            impl_generics.declare(quote!()),
            impl_generics.where_clause(),
        );
        quote! {
            #[derive(#(#derives),*)]
            #attributes
            #serde_bound
            #vis enum #ident #params #bounds { #(#variants),* }
            #[allow(private_bounds, unused_parens, clippy::all, clippy::pedantic)]
            const _: () = {
                #clone
                #debug
                impl #impl_params #krate::EventOf<#owner> for #ty #impl_bounds {}
            };
        }
    }

    /// The event enum is `Clone` if every payload is.
    fn emit_event_clone(&self) -> TokenStream {
        let EventType {
            events,
            own_generics,
            ty,
            ..
        } = &self.event_types[0];
        let fields = (events.iter()).flat_map(|&id| &self.chart.events[id].fields);
        let types: Vec<_> = fields.map(|field| self.emit_field_type(field)).collect();
        let (field_bounds, traits) = emit_field_bounds(&self.private, "CloneField", types.iter());
        let mut traits = traits.iter();
        let arms = events.iter().map(|&id| {
            let fields = &self.chart.events[id].fields;
            let (path, traits) = (self.event_variant(id), traits.by_ref().take(fields.len()));
            let names: Vec<_> = fields.iter().map(|field| &field.ident).collect();
            quote!(#path { #(ref #names),* } => #path { #(#names: #traits::clone_field(#names)),* },)
        });
        let (params, bounds) = (own_generics.declare(quote!()), own_generics.where_clause());
        quote! {
            #[automatically_derived]
            impl #params ::core::clone::Clone for #ty #bounds #field_bounds {
                #[inline]
                fn clone(&self) -> Self { match *self { #(#arms)* } }
            }
        }
    }

    /// The struct of an event with an `impl Trait` payload, which is generic over its fields.
    fn emit_event_struct(&self, ty: &EventType) -> TokenStream {
        let (vis, ident, docs) = (&self.vis, &ty.ident, self.emit_event_docs(ty.events[0]));
        let fields = &self.chart.events[ty.events[0]].fields;
        let params: Vec<_> = (0..fields.len())
            .map(|index| format_ident!("Field{index}"))
            .collect();
        let fields = fields.iter().zip(&params).map(|(field, param)| {
            let (ident, doc) = (&field.ident, format!("Type: `{}`", field.type_text()));
            quote!(#[doc = #doc] pub #ident: #param)
        });
        quote! {
            #docs
            #[allow(dead_code, unreachable_pub, missing_debug_implementations)]
            #vis struct #ident<#(#params),*> { #(#fields),* }
        }
    }

    /// The impl block's parameters that the effects' results mention.
    fn compute_outcome_generics(&self) -> Generics {
        let types = (0..self.chart.effects.len()).map(|id| self.outcome_types(id));
        let (ok_types, error_types): (Vec<_>, Vec<_>) = types.unzip();
        (self.generics).restrict(&quote!(#(#ok_types, #error_types,)*), self.is_stored())
    }

    /// `Workflow::Outcome`.
    pub(super) fn emit_outcome_type(&self) -> TokenStream {
        let ident = self.generated_ident("Outcome");
        let arguments = self.compute_outcome_generics().apply(quote!());
        quote!(#ident #arguments)
    }

    fn emit_outcome_enum(&self) -> TokenStream {
        let Self {
            krate,
            vis,
            owner,
            chart,
            ..
        } = self;
        let variants = chart.effects.iter().enumerate().map(|(id, effect)| {
            let variant = variant(&effect.call.function.ident);
            let (ok, err) = self.outcome_types(id);
            let doc = format!("How `{}` ended.", effect.name());
            let rename = self.emit_serde_name(&effect.name());
            quote!(#[doc = #doc] #rename #variant(#krate::Outcome<#ok, #err>))
        });
        let title = chart.states[ROOT].ident;
        let serde_bound = self.emit_serde_bound(self.list_outcome_types());
        let doc = format!("The outcomes of the effects of `{title}`, for `Snapshot::settle`.");
        let (attributes, generics) = (
            self.emit_enum_attributes(&doc),
            self.compute_outcome_generics(),
        );
        let (ident, ty) = (self.generated_ident("Outcome"), self.emit_outcome_type());
        let (params, bounds) = (generics.declare(quote!()), generics.where_clause());
        let (impl_params, impl_bounds) = self.split_generics(quote!());
        quote! {
            #attributes
            #serde_bound
            #vis enum #ident #params #bounds { #(#variants),* }
            impl #impl_params #krate::OutcomeOf<#owner> for #ty #impl_bounds {}
        }
    }

    /// The payloads of every effect's `ok` and `err` edges.
    pub(super) fn list_outcome_types(&self) -> impl Iterator<Item = TokenStream> {
        (0..self.chart.effects.len()).flat_map(|id| <[_; 2]>::from(self.outcome_types(id)))
    }

    /// The payloads of an effect's `ok` and `err` edges.
    fn outcome_types(&self, id: EffectId) -> (TokenStream, TokenStream) {
        let (Self { krate, private, .. }, (ok, err)) = (self, self.emit_attempt_types(id));
        match self.chart.effects[id].decl.each {
            Some(_) => (
                quote!(#private::Vec<#ok>),
                quote!(#krate::Partial<#ok, #err>),
            ),
            None => (ok, err),
        }
    }

    /// The success and the error of one attempt of an effect.
    pub(super) fn emit_attempt_types(&self, id: EffectId) -> (TokenStream, TokenStream) {
        let Self { krate, private, .. } = self;
        let effect = &self.chart.effects[id];
        match &effect.call.function.output {
            Some(output) if effect.decl.child => {
                let child = output.inside("Child");
                (quote!(#child), quote!(#child))
            }
            output if !effect.fallible => (or_unit(output.as_ref()), quote!(#krate::NoError)),
            Some(output) if output.is("Result") && output.parts.len() == 2 => {
                let (ok, err) = (&output.parts[0], &output.parts[1]);
                (quote!(#ok), quote!(#err))
            }
            output => {
                let result = quote_spanned!(span_at(output)=> <#output as #private::ResultParts>);
                (quote!(#result::Ok), quote!(#result::Err))
            }
        }
    }

    pub(super) fn emit_outcome_fns(&self) -> TokenStream {
        let Self {
            krate,
            private,
            chart,
            ..
        } = self;
        let outcomes = (0..chart.effects.len()).map(|id| {
            let (variant, id) = (self.outcome_variant(id), number(id));
            quote!(#variant(ref __outcome) => __outcome.id(#id),)
        });
        let choosers: Vec<_> = (0..chart.effects.len())
            .filter(|&id| chart.effects[id].chooses)
            .map(|id| self.outcome_variant(id))
            .collect();
        let choices = (!choosers.is_empty()).then(|| {
            quote! {
                fn choice(__outcome: &Self::Outcome) -> #private::Option<Self::Event> {
                    match __outcome {
                        #(#choosers(#krate::Outcome::Ok(__choice)) => #private::Some(::core::clone::Clone::clone(__choice.event())),)*
                        _ => #private::None,
                    }
                }
                fn fail_choice(__outcome: &mut Self::Outcome, __failure: #krate::Failure<!>) {
                    match __outcome {
                        #(#choosers(__choice) => *__choice = #krate::Outcome::Err(__failure.widen()),)*
                        _ => {}
                    }
                }
            }
        });
        quote! {
            fn outcome_id(__outcome: &Self::Outcome) -> (#private::Id, #private::Trigger) {
                match *__outcome { #(#outcomes)* }
            }
            #choices
        }
    }

    /// Offers the types of the events that a model may choose to whoever can make a schema of them.
    pub(super) fn emit_model_events_impl(&self) -> TokenStream {
        let Self {
            private,
            owner,
            chart,
            ..
        } = self;
        let events: Vec<_> = chart
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.model)
            .collect();
        if events.is_empty() {
            return TokenStream::new();
        }
        let types = events
            .iter()
            .flat_map(|(_, event)| &event.fields)
            .map(|field| self.emit_field_type(field));
        let (params, bounds) = self.split_generics(quote!(__V));
        let visits = events.iter().map(|&(id, event)| {
            let id = number(id);
            let lines = event
                .function
                .docs
                .iter()
                .filter_map(|doc| doc.meta.require_name_value().ok())
                .map(|doc| &doc.value);
            let (names, types) = (
                event.fields.iter().map(|field| name(&field.ident)),
                event.fields.iter().map(|field| self.emit_field_type(field)),
            );
            quote! {
                #private::EventVisitor::event(__visitor, #id, ::core::concat!(#(#lines, "\n"),*));
                #(#private::FieldVisitor::<#types>::field(__visitor, #names);)*
            }
        });
        quote! {
            impl #params #private::ModelEvents<__V> for #owner #bounds __V: #private::EventVisitor #(+ #private::FieldVisitor<#types>)* {
                fn model_events(__visitor: &mut __V) { #(#visits)* }
            }
        }
    }
}

/// The variant for an event or an effect.
pub(super) fn variant(ident: &Ident) -> Ident {
    let camel = name(ident).to_upper_camel_case();
    let prefix = if camel.starts_with(char::is_alphabetic) && camel != "Self" {
        ""
    } else {
        "Effect"
    };
    Ident::new(&format!("{prefix}{camel}"), span_at_ident(ident))
}
