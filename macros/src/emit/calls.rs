//! The functions that call the user's guards, actions and timers.
//!
//! Each call that moves data gets a function of its own: one `match` with every call in it would have
//! a huge frame in debug builds.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};

use super::payloads::EventType;
use super::replies::find_guard_error;
use super::{Emitter, number, respan, span_at};
use crate::model::{Argument, Call, Edge, Entry, EventField, EventId, StateId, Trigger};
use crate::parse::{Delay, Hook, OutcomeKind, Param, PassMode};

/// Whether a function owns the payload, as an action does, or borrows it.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Owned,
    Borrowed,
}

impl Emitter<'_> {
    pub(super) fn emit_call_fns(&self) -> TokenStream {
        let Self {
            krate,
            private,
            chart,
            ..
        } = self;
        let edges = || chart.edges.iter().enumerate().filter(|_| self.is_valid);
        let (outcome_kind, timestamp) = (quote!(#private::GuardResult), quote!(#krate::Timestamp));
        let miscompiled = quote!(#private::miscompiled());

        let guards = edges()
            .filter(|(_, edge)| !edge.guards.is_empty() && find_guarded_event(edge).is_none())
            .map(|(id, edge)| (id, self.emit_guards(edge, &outcome_kind)));
        let hooks = |expected: Hook| {
            let mut states: Vec<_> = chart
                .hooks
                .iter()
                .filter(|(hook, ..)| *hook == expected && self.is_valid)
                .map(|hook| hook.1)
                .collect();
            states.sort_unstable();
            states.dedup();
            states
                .into_iter()
                .map(move |state| (state, self.emit_hooks(expected, state)))
        };
        let deadlines = chart
            .timers
            .iter()
            .enumerate()
            .filter(|_| self.is_valid)
            .map(|(id, timer)| {
                let delay = match (timer.delay, &timer.computed) {
                    (Delay::Fixed(_, delay), _) => {
                        let (seconds, nanos) = (delay.as_secs(), delay.subsec_nanos());
                        quote!(#private::Duration::new(#seconds, #nanos))
                    }
                    (Delay::Constant(constant), _) => self.emit_constant_path(constant),
                    (_, call) => call
                        .as_ref()
                        .map(|call| self.build_invocation(call, &[], Access::Borrowed))
                        .into_token_stream(),
                };
                let span = timer
                    .computed
                    .as_ref()
                    .map_or_else(proc_macro2::Span::call_site, |call| {
                        span_at(&call.function.output)
                    });
                let deadline = respan(quote!(#private::Deadline::deadline), &span);
                let deadline = quote_spanned!(span=> #deadline(__delay, __call.meta.now));
                (
                    id,
                    self.wrap_in_fn(&timestamp, &quote!(let __delay = #delay; #deadline)),
                )
            });
        let dispatch = |name: &str,
                        output: &TokenStream,
                        arms: Vec<(usize, TokenStream)>,
                        otherwise: &TokenStream| {
            let name = format_ident!("{name}");
            let (ids, bodies): (Vec<_>, Vec<_>) = arms
                .into_iter()
                .map(|(id, body)| (number(id), body))
                .unzip();
            quote! {
                #[inline]
                fn #name(__id: #private::Id, __call: &mut #private::Call<'_, Self>) -> #output {
                    match __id { #(#ids => #bodies,)* _ => #otherwise }
                }
            }
        };
        let unit = quote!(());
        [
            self.emit_act_fn(),
            dispatch(
                "guard",
                &outcome_kind,
                guards.collect(),
                &quote!(#private::Ok(())),
            ),
            dispatch("enter", &unit, hooks(Hook::Enter).collect(), &unit),
            dispatch("exit", &unit, hooks(Hook::Exit).collect(), &unit),
            dispatch("deadline", &timestamp, deadlines.collect(), &miscompiled),
        ]
        .into_iter()
        .collect()
    }

    /// `Workflow::act`. The arm of an action that moves no data needs nothing generic, so it is the
    /// quickest to check and to build.
    fn emit_act_fn(&self) -> TokenStream {
        let Self { private, owner, .. } = self;
        let next = quote!(#private::ActionResult<#owner>);
        let edges = self.chart.edges.iter().enumerate();
        let edges = edges.filter(|(_, edge)| self.is_valid && find_taken_event(edge).is_none());
        let (mut unit_arms, mut other_arms) = (Vec::new(), Vec::new());
        for (id, edge) in edges {
            let id = number(id);
            if let Some(target) = self.find_unit_target(edge) {
                let call = self.build_invocation(&edge.action, &[], Access::Owned).call;
                let (value, target) = (self.emit_unit_leaf_value(target), number(target));
                unit_arms.push(quote!(#id => { let _ = #call; (#target, #value) }));
            } else {
                let body = self.emit_action(edge, &next);
                other_arms.push(quote!(#id => #body,));
            }
        }
        let mut body = quote!(match __id { #(#other_arms)* _ => #private::miscompiled() });
        if !unit_arms.is_empty() {
            let otherwise = match other_arms.is_empty() {
                true => quote!(#private::miscompiled()),
                false => quote!(return #body),
            };
            body = quote! {
                let (__target, __leaf_value) = match __id { #(#unit_arms)* _ => #otherwise };
                #private::ActionResult::from_leaf(__target, __leaf_value)
            };
        }
        quote! {
            #[inline]
            fn act(__id: #private::Id, __call: &mut #private::Call<'_, Self>) -> #next { #body }
        }
    }

    /// The only target of `edge`, if that is a leaf without fields and the action moves no data.
    fn find_unit_target(&self, edge: &Edge) -> Option<StateId> {
        let [branch] = &edge.branches[..] else {
            return None;
        };
        let [target] = branch[..] else { return None };
        let needs_no_local = |&(argument, param): &(Argument, &Param)| match argument {
            Argument::Context | Argument::Meta => param.pass_mode != PassMode::Value,
            _ => self.is_unit_argument(argument, param),
        };
        let is_unit = target.entry == Entry::Default
            && self.chart.states[target.state].is_leaf()
            && self.is_unit_state(target.state)
            && edge.error.is_none()
            && edge.output.is_none()
            && edge.action.arguments.iter().all(needs_no_local);
        is_unit.then_some(target.state)
    }

    /// Whether `argument` is a state that is passed as a constant, and stays in the machine.
    pub(super) fn is_unit_argument(&self, argument: Argument, param: &Param) -> bool {
        matches!(argument, Argument::State(state) if self.is_unit_state(state))
            && param.pass_mode != PassMode::Mut
    }

    /// An impl of `EventDispatch` for each type of event.
    pub(super) fn emit_event_dispatch(&self) -> TokenStream {
        let Self { private, owner, .. } = self;
        let impls = self
            .event_types
            .iter()
            .map(|ty| self.emit_dispatch_impl(ty));
        let never = self.lacks_owned_event_type().then(|| {
            let (params, bounds) = self.split_generics(quote!());
            quote!(impl #params #private::EventDispatch<!> for #owner #bounds { fn event_id(__event: &!) -> #private::Id { *__event } })
        });
        quote! {
            #(#impls)*
            #never
        }
    }

    fn emit_dispatch_impl(&self, event_type: &EventType) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let EventType {
            events,
            impl_generics,
            ty,
            ..
        } = event_type;
        let (params, bounds) = (
            impl_generics.declare(quote!()),
            impl_generics.where_clause(),
        );
        let list_edges = |find_event: fn(&Edge) -> Option<EventId>| {
            let edges = self.chart.edges.iter().enumerate();
            edges.filter(move |(_, edge)| {
                self.is_valid
                    && find_event(edge).is_some_and(|event| events.binary_search(&event).is_ok())
            })
        };
        let result = quote!(#private::GuardResult);
        let guards = list_edges(find_guarded_event).map(|(id, edge)| {
            let (id, body) = (number(id), self.emit_guards(edge, &result));
            quote!(#id => #body,)
        });
        let guards: TokenStream = guards.collect();
        let guard = (!guards.is_empty()).then(|| quote! {
            #[inline]
            fn guard_event(__id: #private::Id, __call: &mut #private::Call<'_, Self>, __event: &#private::Option<#ty>) -> #result {
                match __id { #guards _ => <Self as #krate::Workflow>::guard(__id, __call) }
            }
        });
        let next = quote!(#private::ActionResult<#owner>);
        let actions = list_edges(find_taken_event).map(|(id, edge)| {
            let (id, body) = (number(id), self.emit_action(edge, &next));
            quote!(#id => #body,)
        });
        let actions: TokenStream = actions.collect();
        let act = (!actions.is_empty()).then(|| {
            quote! {
                #[inline]
                fn act_on_event(
                    __id: #private::Id,
                    __call: &mut #private::Call<'_, Self>,
                    __event: &mut #private::Option<#ty>,
                    __is_last: ::core::primitive::bool,
                ) -> #next {
                    match __id { #actions _ => <Self as #krate::Workflow>::act(__id, __call) }
                }
            }
        });
        let variants = events.iter().map(|&id| self.event_variant(id));
        let ids = events.iter().copied().map(number);
        quote! {
            impl #params #private::EventDispatch<#ty> for #owner #bounds {
                #[inline]
                fn event_id(__event: &#ty) -> #private::Id { match *__event { #(#variants { .. } => #ids,)* } }
                #guard
                #act
            }
        }
    }

    /// Runs `body` in a function of its own.
    fn wrap_in_fn(&self, output: &TokenStream, body: &TokenStream) -> TokenStream {
        let Self { private, owner, .. } = self;
        let (params, bounds) = self.split_generics(quote!());
        quote!({
            #[inline]
            fn __call_user #params(__call: &mut #private::Call<'_, #owner>) -> #output #bounds { #body }
            __call_user(__call)
        })
    }

    /// [`wrap_in_fn`](Self::wrap_in_fn), with `__event` in scope if `event` is given.
    fn wrap_in_event_fn(
        &self,
        event: Option<EventId>,
        access: Access,
        output: &TokenStream,
        body: &TokenStream,
    ) -> TokenStream {
        let Self { private, owner, .. } = self;
        let Some(EventType {
            impl_generics, ty, ..
        }) = event.map(|event| self.find_event_type(event))
        else {
            return self.wrap_in_fn(output, body);
        };
        let (params, bounds) = (
            impl_generics.declare(quote!()),
            impl_generics.where_clause(),
        );
        let (inputs, arguments) = match access {
            Access::Borrowed => (quote!(__event: &#private::Option<#ty>), quote!(__event)),
            Access::Owned => (
                quote!(__event: &mut #private::Option<#ty>, __is_last: ::core::primitive::bool),
                quote!(__event, __is_last),
            ),
        };
        quote!({
            #[inline]
            fn __call_user #params(__call: &mut #private::Call<'_, #owner>, #inputs) -> #output #bounds { #body }
            __call_user(__call, #arguments)
        })
    }

    /// The fields of the event that `edge` takes, if it takes one.
    fn get_event_fields(&self, edge: &Edge) -> &[EventField<'_>] {
        match edge.trigger {
            Trigger::Event(event) => &self.chart.events[event].fields,
            _ => &[],
        }
    }

    fn emit_action(&self, edge: &Edge, next: &TokenStream) -> TokenStream {
        let (private, action) = (&self.private, &edge.action);
        let is_qualified = !self.chart.enums[action.function.scope]
            .qualifiers
            .is_empty();
        let has_reply = edge.error.is_some() || edge.output.is_some();
        if action.arguments.len() == 1 && !edge.is_internal() && !is_qualified && !has_reply {
            let function = self.emit_function_path(action.function);
            return quote!(__run_action(__call, #function));
        }
        let payload = action
            .payload()
            .next()
            .map(|_| self.emit_payload_bindings(edge, action, Access::Owned));
        let Invocation { take, call, put } =
            self.build_invocation(action, self.get_event_fields(edge), Access::Owned);
        let (save, check) = (edge.error.map(|error| {
            let ((save, restore), text) = (self.emit_rollback(edge, error), self.emit_store_error(error));
            let check = quote! {
                let __result = match __result {
                    #private::Ok(__success) => __success,
                    #private::Err(__error) => { #restore return #private::ActionResult::Failed(#text); }
                };
            };
            (save, check)
        })).unzip();
        let span = span_at(&action.function.output);
        let result = if edge.is_internal() {
            quote!(#private::ActionResult::Stay)
        } else {
            let target =
                self.emit_qualified_target(action.function, quote_spanned!(span=> __result));
            quote_spanned!(span=> #private::Target::into_next(#target))
        };
        let output = self.emit_store_output(edge);
        let body = quote!(#payload #take #save let __result = #call; #put #check #output #result);
        self.wrap_in_event_fn(find_taken_event(edge), Access::Owned, next, &body)
    }

    fn emit_guards(&self, edge: &Edge, outcome_kind: &TokenStream) -> TokenStream {
        let private = &self.private;
        let checks = edge.guards.iter().map(|entry @ (guard, negated)| {
            let payload = guard
                .payload()
                .next()
                .map(|_| self.emit_payload_bindings(edge, guard, Access::Borrowed));
            let (name, invoke) = (
                guard.function.name(),
                self.build_invocation(guard, self.get_event_fields(edge), Access::Borrowed),
            );
            let (method, name) = if *negated {
                (quote!(opposite), format!("!{name}"))
            } else {
                (quote!(into_guard_result), name)
            };
            let span = guard
                .function
                .output
                .as_ref()
                .map_or_else(|| span_at(&guard.function.ident), span_at);
            let conversion = respan(quote!(#private::IntoGuardResult::#method), &span);
            let conversion = quote_spanned!(span=> #conversion(__guard_result, #name));
            let (take, call, put) = (&invoke.take, &invoke.call, &invoke.put);
            // A typed reason becomes its text, or is dropped if the guard is negated.
            let convert = guard
                .function
                .reply
                .as_ref()
                .map(|_| match find_guard_error(entry) {
                    Some(error) => {
                        let text = self.emit_store_error(error);
                        quote!(let __guard_result = __guard_result.map_err(|__error| #text);)
                    }
                    None => quote!(let __guard_result = __guard_result.is_ok();),
                });
            quote_spanned!(span=> { #take #payload let __guard_result = #call; #convert #put #conversion?; })
        });
        let body = quote!(#(#checks)* #private::Ok(()));
        self.wrap_in_event_fn(
            find_guarded_event(edge),
            Access::Borrowed,
            outcome_kind,
            &body,
        )
    }

    fn emit_hooks(&self, expected: Hook, state: StateId) -> TokenStream {
        let calls = self
            .chart
            .hooks
            .iter()
            .filter(|hook| (hook.0, hook.1) == (expected, state));
        let calls = calls.map(|(.., call)| self.build_invocation(call, &[], Access::Owned));
        self.wrap_in_fn(&quote!(()), &quote!(#(#calls;)*))
    }

    /// Binds `__value0`, `__value1` and so on to the payload of an edge's trigger.
    fn emit_payload_bindings(&self, edge: &Edge, call: &Call, access: Access) -> TokenStream {
        let Self { krate, private, .. } = self;
        let (pattern, input) = match (edge.trigger, access) {
            (Trigger::Event(event), Access::Borrowed) => {
                (self.emit_event_pattern(event), quote!(__event))
            }
            (Trigger::Event(event), Access::Owned) => (
                self.emit_event_pattern(event),
                self.emit_take_event(edge, event),
            ),
            (Trigger::Outcome(effect, outcome_kind), _) => {
                let variant = self.outcome_variant(effect);
                let outcome_kind = match outcome_kind {
                    OutcomeKind::Ok => quote!(Ok),
                    OutcomeKind::Err => quote!(Err),
                    OutcomeKind::Unknown => quote!(Unknown),
                };
                let input = match access {
                    Access::Owned => quote!(__call.outcome.take()),
                    Access::Borrowed => quote!(&*__call.outcome),
                };
                (
                    quote!(#variant(#krate::Outcome::#outcome_kind(__value0))),
                    input,
                )
            }
            _ => return self.emit_caught_error(edge.sources[0], access),
        };
        let narrowing = self.emit_narrowing(edge, call, access == Access::Borrowed);
        quote!(let #private::Some(#pattern) = #input else { #private::miscompiled() }; #narrowing)
    }

    fn emit_event_pattern(&self, event: EventId) -> TokenStream {
        let (path, fields) = (self.event_variant(event), &self.chart.events[event].fields);
        let names = fields.iter().map(|field| &field.ident);
        let values = (0..fields.len()).map(|index| format_ident!("__value{index}"));
        quote!(#path { #(#names: #values),* })
    }

    /// Moves the event out. If another action of the step may need it too, all but the last get a clone.
    fn emit_take_event(&self, edge: &Edge, event: EventId) -> TokenStream {
        let mut concurrent = self.chart.list_concurrent_edges(edge);
        if !concurrent.any(|other| find_taken_event(other).is_some()) {
            return quote!(__event.take());
        }
        let private = &self.private;
        let fields = self.chart.events[event].fields.iter().enumerate();
        let clones = fields.map(|(index, field)| {
            let (ident, ty) = (&field.ident, &field.param.written);
            let value = format_ident!("__value{index}", span = span_at(ty));
            let clone = match field.param.pass_mode {
                PassMode::Mut => quote!(&mut **#value),
                _ => respan(quote!(#private::clone_for_region(#value)), ty),
            };
            quote!(#ident: #clone)
        });
        let (path, pattern) = (self.event_variant(event), self.emit_event_pattern(event));
        quote! {
            (match __event {
                #private::Some(#pattern) if !__is_last => #private::Some(#path { #(#clones),* }),
                _ => __event.take(),
            })
        }
    }

    /// Binds `__value0` to the failure of whichever effect within `state` failed, as text.
    fn emit_caught_error(&self, state: StateId, access: Access) -> TokenStream {
        let Self {
            krate,
            private,
            chart,
            ..
        } = self;
        let within = chart
            .effects
            .iter()
            .enumerate()
            .filter(|(_, effect)| chart.contains(state, effect.state));
        let arms = within.map(|(id, effect)| {
            let (variant, name) = (self.outcome_variant(id), effect.name());
            let describe = if effect.decl.child && effect.decl.each.is_none() {
                quote!(|_| #private::ToString::to_string("the child run failed"))
            } else {
                quote_spanned!(span_at(&effect.call.function.output)=> #private::describe_error)
            };
            quote! {
                #private::Some(#variant(#krate::Outcome::Err(__failure))) => __failure.caught(#name, #describe),
            }
        });
        let borrow = (access == Access::Borrowed).then(|| quote!(&));
        quote!(let __value0 = #borrow match &*__call.outcome { #(#arms)* _ => #private::miscompiled() };)
    }

    /// `fields` are those of the event whose payload `call` takes.
    fn build_invocation(&self, call: &Call, fields: &[EventField], access: Access) -> Invocation {
        let (mut take, mut put) = (TokenStream::new(), TokenStream::new());
        let arguments = call
            .arguments
            .iter()
            .enumerate()
            .map(|(index, &(argument, param))| {
                let span = span_at(&param.written);
                if self.is_unit_argument(argument, param) {
                    return match param.pass_mode {
                        PassMode::Value => quote_spanned!(span=> __State::UNIT),
                        _ => quote_spanned!(span=> &__State::UNIT),
                    };
                }
                let place = match argument {
                    Argument::State(state) => {
                        let local = format_ident!("__state{index}", span = span);
                        let ty = self.emit_parameter_type(state, param);
                        let mutable = (param.pass_mode == PassMode::Mut).then(|| quote!(mut));
                        take.extend(
                            quote_spanned!(span=> let #mutable #local = __call.take::<#ty>();),
                        );
                        if param.pass_mode != PassMode::Value || access == Access::Borrowed {
                            put.extend(quote!(__call.put(#local);));
                        }
                        quote!(#local)
                    }
                    Argument::Payload(field) => {
                        let local = format_ident!("__value{field}", span = span);
                        let is_reborrowed = param.pass_mode != PassMode::Value
                            && fields.get(field).is_some_and(EventField::is_reference);
                        let deref_count =
                            usize::from(access == Access::Borrowed) + usize::from(is_reborrowed);
                        let derefs = (0..deref_count).map(|_| quote_spanned!(span=> *));
                        quote!(#(#derefs)* #local)
                    }
                    Argument::Context => quote_spanned!(span=> *__call.context),
                    Argument::Meta | Argument::Io => quote_spanned!(span=> *__call.meta),
                };
                match param.pass_mode {
                    PassMode::Ref => quote_spanned!(span=> &#place),
                    PassMode::Mut => quote_spanned!(span=> &mut #place),
                    PassMode::Value if argument == Argument::Context => {
                        quote_spanned!(span=> &#place)
                    }
                    PassMode::Value if access == Access::Owned => match (argument, fields) {
                        (Argument::Payload(_), []) if !self.is_narrowing_action(call) => {
                            self.emit_outcome_argument(place, param)
                        }
                        _ => place,
                    },
                    PassMode::Value => quote_spanned!(span=> ::core::clone::Clone::clone(&#place)),
                }
            });
        let call = self.call_function(call, &arguments.collect::<Vec<_>>());
        Invocation { take, call, put }
    }
}

/// The event whose payload the action of `edge` takes.
fn find_taken_event(edge: &Edge) -> Option<EventId> {
    match edge.trigger {
        Trigger::Event(event) => edge.action.payload().next().map(|_| event),
        _ => None,
    }
}

/// The event whose payload a guard of `edge` reads.
fn find_guarded_event(edge: &Edge) -> Option<EventId> {
    let mut payload = edge.guards.iter().flat_map(|(guard, _)| guard.payload());
    match edge.trigger {
        Trigger::Event(event) => payload.next().map(|_| event),
        _ => None,
    }
}

/// A call, between moving its states out of the machine and putting back the borrowed ones.
struct Invocation {
    take: TokenStream,
    call: TokenStream,
    put: TokenStream,
}

impl ToTokens for Invocation {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { take, call, put } = self;
        tokens.extend(quote!({ #take let __result = #call; #put __result }));
    }
}
