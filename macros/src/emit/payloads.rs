//! The types that carry events: their generic parameters, and their fields' types and values.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Ident, Lifetime, Type};

use super::events::variant;
use super::generics::{Generics, list_names, replace_self};
use super::{Emitter, respan};
use crate::model::{Argument, EventField, EventId, FieldKind, ROOT_ENUM, Trigger};
use crate::parse::{PassMode, Ty};

/// The event enum, or the struct of one event that has an `impl Trait` payload.
pub(super) struct EventType {
    pub ident: Ident,
    /// The events that it carries.
    pub events: Vec<EventId>,
    pub is_struct: bool,
    /// Whether a field borrows from the caller.
    pub is_borrowing: bool,
    /// The parameters of the enum's definition.
    pub own_generics: Generics,
    /// The parameters of an impl for it and the workflow.
    pub impl_generics: Generics,
    /// The type within such an impl.
    pub ty: TokenStream,
}

/// The lifetime of whatever a payload borrows from the caller.
pub(super) fn payload_lifetime() -> Lifetime {
    Lifetime::new("'__payload", Span::call_site())
}

pub(super) fn borrows_from_caller(ty: &TokenStream) -> bool {
    list_names(ty).contains("'__payload")
}

impl Emitter<'_> {
    pub(super) fn build_event_types(&self) -> Vec<EventType> {
        let is_opaque = |field: &EventField| matches!(field.kind, FieldKind::Opaque);
        let (structs, variants): (Vec<_>, Vec<_>) = (0..self.chart.events.len())
            .partition(|&event| self.chart.events[event].fields.iter().any(is_opaque));
        let structs = (structs.into_iter()).map(|event| self.build_event_type(vec![event], true));
        let event_enum = self.build_event_type(variants, false);
        [event_enum].into_iter().chain(structs).collect()
    }

    fn build_event_type(&self, events: Vec<EventId>, is_struct: bool) -> EventType {
        let fields = || (events.iter()).flat_map(|&event| &self.chart.events[event].fields);
        let types = fields().map(|field| self.emit_field_type(field));
        let types = quote!(#(#types,)*);
        let mut impl_generics = self.generics.clone();
        let mut is_borrowing = borrows_from_caller(&types);
        for field in fields() {
            if let (FieldKind::Opaque, Type::ImplTrait(opaque)) =
                (&field.kind, &field.param.ty.syntax)
            {
                let bounds = self.resolve_type(&opaque.bounds);
                is_borrowing |= borrows_from_caller(&bounds);
                impl_generics = impl_generics.with_type(&get_type_parameter(field), bounds);
            }
        }
        if is_borrowing {
            impl_generics = impl_generics.with_lifetime(&payload_lifetime());
        }
        let own_generics = impl_generics.restrict(&types, self.is_stored());
        let (ident, arguments) = if is_struct {
            let name = format!("{}Event", variant(&self.chart.events[events[0]].ident));
            (self.generated_ident(&name), quote!(<#types>))
        } else {
            (self.generated_ident("Event"), own_generics.apply(quote!()))
        };
        EventType {
            ty: quote!(#ident #arguments),
            ident,
            events,
            is_struct,
            is_borrowing,
            own_generics,
            impl_generics,
        }
    }

    pub(super) fn find_event_type(&self, event: EventId) -> &EventType {
        let mut structs = self.event_types[1..].iter();
        (structs.find(|ty| ty.events == [event])).unwrap_or(&self.event_types[0])
    }

    /// Whether a field of the event enum borrows a type that need not be `'static`. Then the enum has
    /// no instance that `Workflow::Event` could name.
    pub(super) fn lacks_owned_event_type(&self) -> bool {
        let events = self.event_types[0].events.iter();
        (events.flat_map(|&event| &self.chart.events[event].fields))
            .map(|field| self.emit_field_type(field))
            .any(|ty| borrows_from_caller(&ty) && self.generics.is_mentioned_in(&ty))
    }

    /// `Workflow::Event`.
    pub(super) fn emit_owned_event_type(&self) -> TokenStream {
        if self.lacks_owned_event_type() {
            return quote!(!);
        }
        let ty = self.event_types[0].ty.clone();
        (self.generics).replace_free_lifetimes(ty, &syn::parse_quote!('static))
    }

    /// A type from a signature, as it must be written outside that function.
    pub(super) fn resolve_type(&self, ty: &impl ToTokens) -> TokenStream {
        let ty = replace_self(ty.to_token_stream(), &self.owner.to_token_stream());
        (self.generics).replace_free_lifetimes(ty, &payload_lifetime())
    }

    /// The type of `field` in its event.
    pub(super) fn emit_field_type(&self, field: &EventField) -> TokenStream {
        let private = &self.private;
        let ty = match &field.kind {
            FieldKind::Written => field.param.full_type().to_token_stream(),
            FieldKind::Into(ty) => quote!(#ty),
            FieldKind::AsRef(ty) => quote!(&#ty),
            FieldKind::Owned(Ty {
                syntax: Type::Slice(slice),
                ..
            }) => {
                let item = &slice.elem;
                quote!(#private::Vec<#item>)
            }
            FieldKind::Owned(ty) if ty.is("str") => quote!(#private::String),
            FieldKind::Owned(ty) => quote!(<#ty as #private::ToOwned>::Owned),
            FieldKind::Opaque => {
                let parameter = get_type_parameter(field);
                match field.param.pass_mode {
                    PassMode::Value => quote!(#parameter),
                    PassMode::Ref => quote!(&#parameter),
                    PassMode::Mut => quote!(&mut #parameter),
                }
            }
        };
        self.resolve_type(&ty)
    }

    /// The generic parameters and the parameters of the typed method of `event`.
    pub(super) fn emit_method_parameters(&self, event: EventId) -> (TokenStream, TokenStream) {
        let fields = &self.chart.events[event].fields;
        if fields.is_empty() {
            return Default::default();
        }
        let params = fields.iter().map(|field| {
            let (ident, ty) = (&field.ident, self.resolve_type(field.param.full_type()));
            quote!(#ident: #ty,)
        });
        let (params, lifetime) = (quote!(#(#params)*), payload_lifetime());
        let generics = borrows_from_caller(&params).then(|| quote!(<#lifetime>));
        (quote!(#generics), params)
    }

    /// The event that the typed method of `event` builds from its parameters.
    pub(super) fn emit_event_value(&self, event: EventId) -> TokenStream {
        let fields = self.chart.events[event].fields.iter().map(|field| {
            let (ident, private) = (&field.ident, &self.private);
            let as_ref = |ty| {
                let ty = self.resolve_type(ty);
                quote!(::core::convert::AsRef::<#ty>::as_ref(&#ident))
            };
            match &field.kind {
                FieldKind::Written | FieldKind::Opaque => quote!(#ident),
                FieldKind::Into(_) => quote!(#ident: ::core::convert::Into::into(#ident)),
                FieldKind::AsRef(ty) => {
                    let reference = as_ref(ty);
                    quote!(#ident: #reference)
                }
                FieldKind::Owned(ty) => {
                    let reference = match field.param.pass_mode {
                        PassMode::Value => as_ref(ty),
                        _ => quote!(#ident),
                    };
                    quote!(#ident: #private::ToOwned::to_owned(#reference))
                }
            }
        });
        let path = self.event_variant(event);
        quote!(#path { #(#fields),* })
    }

    /// Refuses a borrowed payload whose type is the context's under an alias, which only rustc can see.
    pub(super) fn emit_payload_assertions(&self) -> TokenStream {
        let (chart, private) = (self.chart, &self.private);
        let Some(context) =
            (chart.decl.options.context.as_ref()).filter(|_| self.generics.is_empty())
        else {
            return TokenStream::new();
        };
        let actions = chart.edges.iter().filter(|edge| {
            let mut arguments = edge.action.arguments.iter();
            matches!(edge.trigger, Trigger::Event(_))
                && edge.action.function.scope == ROOT_ENUM
                && arguments.all(|(argument, _)| *argument != Argument::Context)
        });
        let references = (actions.flat_map(|edge| edge.action.payload()))
            .filter(|param| param.pass_mode != PassMode::Value && param.ty.name.is_some());
        let assertions = references.map(|param| {
            let ty = (self.generics)
                .replace_free_lifetimes(param.ty.to_token_stream(), &syn::parse_quote!('_));
            let message =
                "this reference is read as a payload, but has the context's type: name it `ctx`";
            let assertion =
                quote!(::core::assert!(!<#private::TypePair<#ty, #context>>::IS_SAME, #message));
            let assertion = respan(assertion, &param.written);
            quote!(const _: () = { use #private::DifferentTypes as _; #assertion };)
        });
        assertions.collect()
    }
}

/// The type parameter that stands for the `impl Trait` of `field`.
fn get_type_parameter(field: &EventField) -> Ident {
    format_ident!("__Payload{}", variant(&field.ident))
}
