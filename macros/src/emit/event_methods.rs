//! For each event, the handle's method, which exists only in the states that accept the event, and the
//! public trait for generic code.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::Ident;

use super::{Emitter, respan, respan_ident};
use crate::errors::list;
use crate::model::{EventId, ROOT, TransitionType};

/// Holds the tokens that all events share, so that they are built once.
struct MethodEmitter<'a> {
    emitter: &'a Emitter<'a>,
    /// The handle for the state `__S` and the driver `__D`.
    handle: TokenStream,
    /// The workflow's `where` clause.
    bounds: TokenStream,
    /// `impl<__D>`, `impl<__S, __D>` and `impl<__S, __D, __R, __O>`, with the workflow's parameters.
    route_header: TokenStream,
    method_header: TokenStream,
    trait_header: TokenStream,
    /// The argument that follows the state in a hidden trait, if the enum is generic.
    owner_argument: Option<TokenStream>,
    trait_lints: TokenStream,
}

/// What the method and the trait of one event have in common.
struct EventMethod {
    /// Such as `fn approve(self, by: String)`.
    signature: TokenStream,
    /// The hidden trait, which a handle implements in each state that accepts the event.
    accepts_trait: Ident,
    /// The library's trait that sends the event.
    sender: TokenStream,
    /// The bound on `__D`, if only a machine in memory can take the event.
    driver_bound: Option<TokenStream>,
    /// The event, built from the parameters.
    value: TokenStream,
}

impl Emitter<'_> {
    /// Returns the public traits, and the hidden items.
    pub(super) fn emit_event_methods(&self) -> (TokenStream, TokenStream) {
        let owner = self.owner;
        let emit_header = |extra| {
            let params = self.generics.declare(extra);
            quote!(impl #params)
        };
        let emitter = MethodEmitter {
            emitter: self,
            handle: self.handle_type(quote!(__S), quote!(__D)),
            bounds: self.generics.where_clause(),
            route_header: emit_header(quote!(__D)),
            method_header: emit_header(quote!(__S, __D)),
            trait_header: emit_header(quote!(__S, __D, __R, __O)),
            owner_argument: self.has_arguments().then(|| quote!(, #owner)),
            trait_lints: quote!(#[allow(dead_code, private_bounds, private_interfaces, unreachable_pub, clippy::all, clippy::pedantic)]),
        };
        let mut routes = vec![Vec::new(); self.chart.events.len()];
        for route in &self.routes.routes {
            routes[route.event].push(route);
        }
        let (mut traits, mut hidden) = (Vec::new(), Vec::new());
        for (id, routes) in routes.iter().enumerate() {
            let (method, state_list) = (
                emitter.describe_method(id),
                self.list_accepting_states(routes),
            );
            let (declaration, trait_impl) = emitter.emit_public_trait(id, &method);
            traits.push(declaration);
            hidden.push(emitter.emit_hidden_trait(id, &method, &state_list));
            if self.chart.events[id].incomplete {
                hidden.push(emitter.emit_fallback_route(&method));
            } else {
                hidden.extend(
                    routes
                        .iter()
                        .map(|route| emitter.emit_route(&method, route)),
                );
            }
            hidden.extend([trait_impl, emitter.emit_method(id, &method, &state_list)]);
        }
        (
            TokenStream::from_iter(traits),
            TokenStream::from_iter(hidden),
        )
    }

    /// The outermost sources of `routes`, as text.
    fn list_accepting_states(&self, routes: &[&TransitionType]) -> String {
        let states = &self.chart.states;
        let mut is_accepting = vec![false; states.len()];
        routes
            .iter()
            .for_each(|route| is_accepting[route.from] = true);
        let sources = routes.iter().map(|route| &states[route.from]);
        let outermost = sources.filter(|state| !is_accepting[state.parent]);
        list(
            &outermost.map(|state| &state.path).collect::<Vec<_>>(),
            "and",
        )
    }
}

impl MethodEmitter<'_> {
    fn describe_method(&self, id: EventId) -> EventMethod {
        let (emitter, owner) = (self.emitter, self.emitter.owner);
        let (ident, variant) = (
            respan_ident(&emitter.chart.events[id].ident),
            &emitter.event_names[id].variant,
        );
        let (generics, params) = emitter.emit_method_parameters(id);
        let event_type = emitter.find_event_type(id);
        let is_local = event_type.is_struct || event_type.is_borrowing;
        EventMethod {
            signature: quote!(fn #ident #generics(self, #params)),
            accepts_trait: Ident::new(&format!("__Accepts{variant}"), ident.span()),
            sender: match is_local {
                true => quote!(__rail::SendLocalEvent),
                false => quote!(__SendEvent),
            },
            driver_bound: is_local.then(|| quote!(__D: __rail::LocalDriver<Workflow = #owner>,)),
            value: emitter.emit_event_value(id),
        }
    }

    fn emit_hidden_trait(
        &self,
        id: EventId,
        method: &EventMethod,
        state_list: &str,
    ) -> TokenStream {
        let Emitter { chart, owner, .. } = self.emitter;
        let (name, ident) = (chart.events[id].name(), &method.accepts_trait);
        let message = format!("`{name}` is not a transition out of `{{__S}}`");
        let note = format!("`{name}` is accepted in {state_list}");
        // Limits each impl to the enum's visibility, even one for a nested state that is named through
        // a projection. Otherwise its route could expose a private state.
        let visibility_limit = match self.owner_argument {
            Some(_) => Some(quote!(, __W)),
            None => (chart.enums.len() > 1).then(|| quote!(, __W = #owner)),
        };
        let visibility_limit = visibility_limit.map(|parameter| respan(parameter, ident));
        quote_spanned! {ident.span()=>
            #[diagnostic::on_unimplemented(message = #message, label = "not accepted in `{__S}`", note = #note)]
            pub trait #ident<__S #visibility_limit> { type Route; }
        }
    }

    fn emit_route(&self, method: &EventMethod, route: &TransitionType) -> TokenStream {
        let Self {
            emitter,
            bounds,
            route_header,
            owner_argument,
            ..
        } = self;
        let (state, handle) = (
            emitter.state_type(route.from),
            emitter.state_handle_type(route.from),
        );
        let emit_fallibility = |is_certain| match is_certain {
            true => quote!(__rail::Infallible),
            false => quote!(__rail::Fallible),
        };
        let to = emitter.target_enum_type(route.to);
        // Defaults are omitted, since a large chart has many routes.
        let arguments = match emitter.emit_reply_selectors(route) {
            None if route.is_infallible && route.is_never_held => to,
            selectors => {
                let acceptance = emit_fallibility(route.is_infallible);
                let immediacy = emit_fallibility(route.is_never_held);
                quote!(#to, #acceptance, #immediacy, #selectors)
            }
        };
        let accepts = &method.accepts_trait;
        quote!(#route_header #accepts<#state #owner_argument> for #handle #bounds { type Route = __TransitionTo<#arguments>; })
    }

    /// Accepts the event in every state, since an error has removed one of its edges.
    fn emit_fallback_route(&self, method: &EventMethod) -> TokenStream {
        let Self {
            handle,
            bounds,
            method_header,
            owner_argument,
            ..
        } = self;
        let accepts = &method.accepts_trait;
        quote! {
            #method_header #accepts<__S #owner_argument> for #handle #bounds {
                type Route = __TransitionTo<Self, __rail::Fallible>;
            }
        }
    }

    /// The bound is on the handle and not on `__S`, or rustc would drop the message.
    fn emit_method(&self, id: EventId, method: &EventMethod, state_list: &str) -> TokenStream {
        let Self {
            emitter,
            handle,
            bounds,
            method_header,
            owner_argument,
            ..
        } = self;
        let EventMethod {
            signature,
            accepts_trait,
            sender,
            driver_bound,
            value,
        } = method;
        let (owner, docs) = (emitter.owner, &emitter.chart.events[id].function.docs);
        let accepted = format!("\n\nAccepted in {state_list}.");
        let accepts = quote!(#accepts_trait<__S #owner_argument>);
        // With the route in the return type, rustc omits a long note from the error of an illegal call.
        let send = quote!(#sender<#owner, <Self as #accepts>::Route>);
        quote! {
            #method_header #handle #bounds #driver_bound Self: #accepts {
                #(#docs)*
                #[doc = #accepted]
                #[inline]
                pub #signature -> <Self as #send>::Reply where Self: #send {
                    <Self as #send>::send(self, #value)
                }
            }
        }
    }

    /// Returns the declaration and the impl. The trait has only the parameters that the payload mentions.
    fn emit_public_trait(&self, id: EventId, method: &EventMethod) -> (TokenStream, TokenStream) {
        let Self {
            emitter,
            handle,
            bounds,
            trait_header,
            owner_argument,
            trait_lints,
            ..
        } = self;
        let EventMethod {
            signature,
            accepts_trait,
            sender,
            value,
            ..
        } = method;
        let Emitter {
            chart, owner, vis, ..
        } = emitter;
        let (event, title) = (&chart.events[id], chart.states[ROOT].ident);
        let ident = emitter.generated_ident(&format!("Accepts{}", emitter.event_names[id].variant));
        let types =
            (event.fields.iter()).map(|field| emitter.resolve_type(field.param.full_type()));
        let generics = emitter
            .generics
            .restrict_to(&types.map(|ty| quote!(#ty,)).collect());
        let (params, arguments, own_bounds) = (
            generics.declare(quote!()),
            generics.apply(quote!()),
            generics.where_clause(),
        );
        let name = event.name();
        let doc = format!("The handles of `{title}` whose state accepts `{name}`.");
        let message = format!("`{{Self}}` is not a handle of `{title}` that accepts `{name}`");
        let declaration = quote! {
            #[doc = #doc]
            #[diagnostic::on_unimplemented(message = #message)]
            #trait_lints
            #vis trait #ident #params #own_bounds {
                /// What the handle's own method returns.
                type Output;
                /// Calls the handle's own method.
                #signature -> Self::Output;
            }
        };
        // The route and the output are parameters, since a projection would expose a private enum.
        let trait_impl = quote! {
            #[diagnostic::do_not_recommend]
            #trait_header #ident #arguments for #handle
            #bounds Self: #accepts_trait<__S #owner_argument, Route = __R> + #sender<#owner, __R, Reply = __O>
            {
                type Output = __O;
                #[inline]
                #signature -> __O { <Self as #sender<#owner, __R>>::send(self, #value) }
            }
        };
        (declaration, trait_impl)
    }
}
