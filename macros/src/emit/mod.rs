//! Writes the code. Every path in it is absolute, so the user's names can shadow nothing.

pub mod callback;
mod calls;
mod children;
mod constants;
mod docs;
mod effects;
mod event_methods;
mod events;
mod final_states;
mod generic_code;
mod generics;
mod handles;
mod hints;
mod indexes;
mod leaf_values;
mod payloads;
mod replies;
mod run_effect;
mod start;
mod states;
mod subcharts;
mod table;

use std::cell::OnceCell;

use proc_macro2::{Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Ident;
use syn::spanned::Spanned;

pub use states::states;

use self::events::EventNames;
use self::generics::Generics;
use self::payloads::EventType;
use self::replies::ReplyTypes;
use crate::model::{Analysis, Chart, EffectId, ROOT, ROOT_ENUM, Routes, SlotLayout, StateId};
use crate::parse::{Param, name};

struct Emitter<'a> {
    analysis: &'a Analysis<'a>,
    chart: &'a Chart<'a>,
    routes: Routes,
    has_eventless_cycle: bool,
    /// Whether to call the user's functions. After an error only the types are emitted, so that
    /// their uses compile and nothing fails twice.
    is_valid: bool,
    /// `staterail`.
    krate: &'a syn::Path,
    /// `staterail::__private`.
    private: TokenStream,
    /// The workflow's enum.
    owner: &'a syn::Path,
    /// The impl block's parameters. Each generated type but the events and outcomes takes them first.
    generics: Generics,
    /// The event enum, and then the struct of each event that has an `impl Trait` payload.
    event_types: Vec<EventType>,
    reply_types: ReplyTypes,
    /// See [`assign_advice_functions`](Self::assign_advice_functions).
    advice_effects: Vec<EffectId>,
    slots: SlotLayout,
    /// By state. An unoptimized macro builds tokens slowly, and each type is written many times.
    state_types: Vec<StateTypes>,
    /// By event, likewise.
    event_names: Vec<EventNames>,
    /// The name of the handle's struct.
    handle_ident: Ident,
    vis: TokenStream,
}

#[derive(Clone, Default)]
struct StateTypes {
    state: OnceCell<TokenStream>,
    /// The handle for the driver `__D`.
    handle: OnceCell<TokenStream>,
}

pub fn workflow(analysis: &Analysis, is_valid: bool) -> TokenStream {
    let chart = analysis.chart;
    let root = chart.enums[0].decl;
    if chart.has_ambiguous_enum || chart.enums.iter().any(|of| of.decl.variants.is_empty()) {
        return TokenStream::new();
    }
    let (krate, has_eventless_cycle) = (&root.krate, analysis.has_eventless_cycle());
    let mut emitter = Emitter {
        analysis,
        chart,
        routes: Routes::new(analysis, has_eventless_cycle),
        has_eventless_cycle,
        is_valid,
        krate,
        private: quote!(#krate::__private),
        owner: &chart.decl.owner,
        generics: Generics::new(&chart.decl.generics, &chart.decl.owner),
        event_types: Vec::new(),
        reply_types: ReplyTypes::default(),
        advice_effects: Vec::new(),
        slots: SlotLayout::new(chart),
        state_types: vec![StateTypes::default(); chart.states.len()],
        event_names: Vec::new(),
        handle_ident: create_generated_ident(chart, "Handle"),
        // A private enum may have its impl block in another module.
        vis: if matches!(root.vis, syn::Visibility::Public(_)) {
            quote!(pub)
        } else {
            quote!(pub(crate))
        },
    };
    let docs = emitter.emit_transition_table();
    let allow = quote!(#[allow(dead_code, private_interfaces, private_bounds, irrefutable_let_patterns, unreachable_patterns, clippy::all, clippy::pedantic)]);
    // Short names for what is written once for each state or edge.
    let imports = quote! {
        #[allow(unused_imports)]
        use #krate::__private::{self as __rail, SendEvent as __SendEvent, State as __State, expect_handle as __expect, TransitionTo as __TransitionTo, run_action as __run_action};
    };
    if chart.decl.is_subchart {
        let hidden = [
            emitter.emit_enum_aliases(),
            emitter.emit_subchart_impls(),
            emitter.emit_constants(),
            emitter.emit_projections(),
            emitter.emit_import_hints(),
            emitter.emit_type_assertions(),
        ];
        return quote!(#docs #allow const _: () = { #imports #(#hidden)* };);
    }
    emitter.event_types = emitter.build_event_types();
    emitter.event_names = emitter.build_event_names();
    emitter.reply_types = emitter.collect_reply_types();
    emitter.advice_effects = emitter.assign_advice_functions();
    let (events, handles) = (emitter.emit_event_types(), emitter.emit_handle_types());
    let (event_traits, event_methods) = emitter.emit_event_methods();
    let hidden = [
        emitter.emit_enum_aliases(),
        emitter.emit_projections(),
        emitter.emit_leaf_types(),
        emitter.emit_workflow_impl(),
        emitter.emit_constants(),
        emitter.emit_event_dispatch(),
        emitter.emit_reply_impls(),
        emitter.emit_advice_functions(),
        emitter.emit_run_effect().unwrap_or_default(),
        emitter.emit_payload_assertions(),
        emitter.emit_stored_impl(),
        emitter.emit_index_constants().unwrap_or_default(),
        emitter.emit_model_events_impl(),
        emitter.emit_handle_impls(),
        event_methods,
        emitter.emit_start_impls(),
        emitter.emit_ancestor_conversions(),
        emitter.emit_state_list(),
        emitter.emit_import_hints(),
        emitter.emit_type_assertions(),
    ];
    quote! {
        #events
        #handles
        #event_traits
        #docs
        #allow
        const _: () = { #imports #(#hidden)* };
    }
}

impl Emitter<'_> {
    fn emit_workflow_impl(&self) -> TokenStream {
        let Self {
            krate,
            owner,
            chart,
            ..
        } = self;
        let options = &chart.decl.options;
        let (context, services) = (
            or_unit(options.context.as_ref()),
            or_unit(options.services.as_ref()),
        );
        let (event, outcome) = (self.emit_owned_event_type(), self.emit_outcome_type());
        let handle = self.handle_type(quote!(__S), quote!(__D));
        let (params, bounds) = self.split_generics(quote!());
        let start = self.state_type(chart.start());
        let (started, any) = (
            self.target_enum_type(self.routes.started),
            self.target_enum_type(self.routes.any),
        );
        let parts = [
            self.emit_table(),
            self.emit_outcome_fns(),
            self.emit_outcome_validation().unwrap_or_default(),
            self.emit_call_fns(),
            self.emit_leaf_fns(),
            self.emit_reply_items(),
        ];
        quote! {
            #[automatically_derived]
            impl #params #krate::Workflow for #owner #bounds {
                type Context = #context;
                type Services = #services;
                type Event = #event;
                type Outcome = #outcome;
                type Start = #start;
                type Handle<__S: #krate::StateOf<Self>, __D: #krate::Driver<Workflow = Self>> = #handle;
                type Started<__D: #krate::Driver<Workflow = Self>> = #started;
                type Any<__D: #krate::Driver<Workflow = Self>> = #any;
                #(#parts)*
            }
        }
    }

    /// The macro knows states by name and rustc knows them by type: they must mean the same.
    fn emit_type_assertions(&self) -> TokenStream {
        let states = self.chart.states.iter().enumerate();
        let (private, elided) = (quote!(__rail), syn::parse_quote!('_));
        let keys: Vec<_> = (0..self.chart.enums.len())
            .map(|of| self.enum_key(of))
            .collect();
        let checks = states.filter(|_| self.is_valid).flat_map(|(id, state)| {
            let (key, index, elided) = (
                &keys[state.of],
                self.emit_state_index(id, &private),
                &elided,
            );
            state.written.iter().map(move |written| {
                // The type keeps its own spans, so that rustc reports an unresolved name only once.
                let mut ty = written.to_token_stream();
                if written.has_arguments() {
                    ty = self.generics.replace_free_lifetimes(ty, elided);
                }
                quote_spanned!(span_at(&ty)=> __rail::Check<#ty, (#key, #index)>)
            })
        });
        if !self.has_arguments() {
            return quote!(struct __Checks(#(#checks),*););
        }
        let (owner, (params, bounds)) = (self.owner, self.split_generics(quote!()));
        quote!(fn __check #params(_: #owner) #bounds { #(let _: #checks;)* })
    }

    /// The type of `param`, which takes `state`, for the body of a generated function.
    fn emit_parameter_type(&self, state: StateId, param: &Param) -> TokenStream {
        let of = &self.chart.enums[self.chart.states[state].of];
        if self.has_arguments() || !of.decl.generics.params.is_empty() || of.scope != ROOT_ENUM {
            return self.state_type(state);
        }
        param.ty.to_token_stream()
    }

    /// The type of a state's index in its enum. `private` is the path of `__private`.
    fn emit_state_index(&self, id: StateId, private: &TokenStream) -> TokenStream {
        match self.chart.states[id].variant {
            Some((index, variant)) => states::emit_index_type(private, index, variant),
            None => quote!(()),
        }
    }

    /// Whether the state `id` has no data and is in no `In`, so that `State::UNIT` is its value.
    fn is_unit_state(&self, id: StateId) -> bool {
        let state = &self.chart.states[id];
        (state.variant).is_none_or(|(_, variant)| states::list_data_fields(variant).is_empty())
            && self.chart.enums[state.of].qualifiers.is_empty()
    }

    /// Whether the enum has generic arguments, be they parameters or not.
    fn has_arguments(&self) -> bool {
        let last = self.owner.segments.last();
        last.is_some_and(|last| !last.arguments.is_empty())
    }

    /// The impl block's parameters followed by `extra`, and its `where` clause.
    fn split_generics(&self, extra: TokenStream) -> (TokenStream, TokenStream) {
        (self.generics.declare(extra), self.generics.where_clause())
    }

    /// The type that selects the `ContainsEnum` impl of the enum at index `of`.
    fn enum_key(&self, of: usize) -> TokenStream {
        let (private, owner, ty) = (&self.private, self.owner, self.enum_type(of));
        if self.chart.enums[of].decl.generics.params.is_empty() {
            return self.emit_qualified_key(of, ty);
        }
        self.emit_qualified_key(of, quote!(<#ty as #private::GenericEnum<#owner>>::Key))
    }

    /// A generated type, such as `SupportEvent`.
    fn generated_ident(&self, suffix: &str) -> Ident {
        create_generated_ident(self.chart, suffix)
    }

    fn enum_type(&self, of: usize) -> TokenStream {
        let owner = self.owner;
        match of {
            0 => quote!(#owner),
            _ => {
                let (alias, arguments) =
                    (format_ident!("__Enum{of}"), self.generics.apply(quote!()));
                let separator = (!arguments.is_empty()).then(|| quote!(::));
                quote!(#alias #separator #arguments)
            }
        }
    }

    /// An enum's type where its alias is out of scope, through the enums that hold it.
    fn enum_path(&self, of: usize) -> TokenStream {
        let Self { private, owner, .. } = self;
        match self.chart.enums[of].holder {
            None => quote!(#owner),
            Some((holder, variant, field)) => {
                let (holder, variant, field) =
                    (self.enum_path(holder), number(variant), number(field));
                quote!(<#holder as #private::Nested<#variant, #field, #owner>>::Enum)
            }
        }
    }

    /// A state's type. Its module may be out of scope, so it is as the user wrote it or else found
    /// through its enum. A generic state is always found, since a signature may elide its lifetimes.
    fn state_type(&self, id: StateId) -> TokenStream {
        let cache = &self.state_types[id].state;
        cache.get_or_init(|| self.emit_state_type(id)).clone()
    }

    /// The handle of the state `id` for the driver `__D`.
    fn state_handle_type(&self, id: StateId) -> &TokenStream {
        let emit = || self.handle_type(self.state_type(id), quote!(__D));
        self.state_types[id].handle.get_or_init(emit)
    }

    fn emit_state_type(&self, id: StateId) -> TokenStream {
        let state = &self.chart.states[id];
        let is_usable = self.is_valid
            && !self.has_arguments()
            && self.chart.enums[state.of].decl.generics.params.is_empty();
        if let Some(written) = state.written.first().filter(|_| is_usable) {
            return quote!(#written);
        }
        self.emit_qualified_type(id)
    }
}

fn create_generated_ident(chart: &Chart, suffix: &str) -> Ident {
    let owner = chart.states[ROOT].ident;
    Ident::new(&(name(owner) + suffix), span_at_ident(owner))
}

/// Whether `path`, from a list of derives, names the trait `expected`.
fn is_derive_of(path: &syn::Path, expected: &str) -> bool {
    (path.segments.last()).is_some_and(|last| last.ident == expected)
}

fn or_unit(ty: Option<&impl ToTokens>) -> TokenStream {
    ty.map_or_else(|| quote!(()), ToTokens::to_token_stream)
}

/// The tokens of `source`. rustc's lexer is several times faster than `quote!` in an unoptimized macro,
/// so code that repeats for each state or edge is written as text if it needs none of the user's spans.
fn parse_source(source: &str) -> TokenStream {
    (source.parse()).unwrap_or_else(|error| syn::Error::from(error).into_compile_error())
}

fn number(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

/// Points rustc's errors at the user's tokens, while names still resolve as ours and lints still
/// know the code as generated.
fn span_at(tokens: &impl Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}

/// [`span_at`], without first converting `ident` to tokens.
fn span_at_ident(ident: &Ident) -> Span {
    Span::call_site().located_at(ident.span())
}

/// [`respan`] of `ident` to itself.
fn respan_ident(ident: &Ident) -> Ident {
    let mut generated = ident.clone();
    generated.set_span(span_at_ident(ident));
    generated
}

/// `code` as if it stood at the user's tokens, for an error that would span several places.
fn respan(code: impl ToTokens, to: &impl Spanned) -> TokenStream {
    let span = span_at(to);
    let relocate = |mut token: TokenTree| {
        token.set_span(span);
        token
    };
    code.into_token_stream().into_iter().map(relocate).collect()
}
