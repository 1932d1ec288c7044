//! Binds each parameter of a user's function to a state, the context or a payload field.

use syn::Ident;

use super::payloads::{get_spelling, takes_event};
use super::{Argument, Builder, Call, StateId};
use crate::errors::{format_suggestion, list};
use crate::parse::{FnDecl, FunctionKind, Param, PassMode, Ty, name};

/// The payload that a guard can name.
pub(super) enum Payload<'p> {
    None,
    /// The names of each field.
    Named(&'p [Vec<String>]),
    /// An outcome that the action does not name, so the guard may use any name.
    Unnamed,
}

impl<'a> Builder<'a, '_> {
    /// Binds by position: states first, then the context and the payload. Only the action of an
    /// outside event can borrow its payload. `is_source` tells whether a parameter that follows the
    /// first is another source of a join.
    pub(super) fn bind_by_position(
        &mut self,
        function: &'a FnDecl,
        is_source: impl Fn(&Self, &Param, StateId) -> bool,
    ) -> Option<Call<'a>> {
        let ident = &function.ident;
        let Some((first, rest)) = function.params.split_first() else {
            let help = format!(
                "take the state that it belongs to first, as in `fn {ident}(_: {})`",
                self.chart.states[1].ident
            );
            return self.fail(ident, format!("`{ident}` takes no state"), help);
        };
        let source = self.resolve_state(&first.ty)?;
        let mut arguments = vec![(Argument::State(source), first)];
        let (mut values, mut in_sources) = (0, true);
        let context_index = self.context_types[&self.scope].find_context(rest);
        for (index, param) in rest.iter().enumerate() {
            in_sources &= is_source(self, param, source);
            let argument = if in_sources {
                Argument::State(self.resolve_state(&param.ty)?)
            } else if param.ty.is("Io") || self.is_services(function, param) {
                Argument::Io
            } else if param.pass_mode != PassMode::Value
                && param.ty.is("Meta")
                && !self.is_context_named("Meta")
            {
                Argument::Meta
            } else if param.pass_mode == PassMode::Value
                || takes_event(function)
                    && context_index != Some(index)
                    && !(param.ty.is("Meta") && self.is_context_named("Meta"))
            {
                values += 1;
                Argument::Payload(values - 1)
            } else {
                let taken = arguments
                    .iter()
                    .any(|(argument, _)| *argument == Argument::Context);
                self.bind_context(param, taken)?
            };
            arguments.push((argument, param));
        }
        Some(Call {
            function,
            arguments,
        })
    }

    /// Whether `param` of `function` borrows the services, and not a context of the same type.
    fn is_services(&self, function: &FnDecl, param: &Param) -> bool {
        let options = self.chart.get_options(self.scope);
        let has_type = |ty: &Ty| get_spelling(ty) == get_spelling(&param.ty);
        matches!(&function.kind, FunctionKind::Effect(effect) if !effect.child)
            && param.pass_mode == PassMode::Ref
            && options.services.as_ref().is_some_and(has_type)
            && !options.context.as_ref().is_some_and(has_type)
    }

    fn is_context_named(&self, expected: &str) -> bool {
        self.get_context()
            .is_some_and(|context| context.is(expected))
    }

    /// The context type of the current scope.
    fn get_context(&self) -> Option<&'a Ty> {
        self.chart.get_options(self.scope).context.as_ref()
    }

    fn bind_context(&mut self, param: &Param, taken: bool) -> Option<Argument> {
        let owned = "only the action of an outside event can borrow its payload";
        let text = param.ty.text();
        match self.get_context() {
            Some(context)
                if taken || ["str", "String"].contains(&text.as_str()) && !context.is("String") =>
            {
                let message = format!(
                    "a reference after the state is the context, which is one `{}`",
                    context.text()
                );
                self.fail(&param.written, message, owned)
            }
            Some(_) => Some(Argument::Context),
            None if self.chart.decl.broken => None,
            None => {
                let attribute = self.chart.decl.attribute_name();
                let help = format!("declare one with `#[{attribute}(context = ..)]`; {owned}");
                self.fail(
                    &param.written,
                    format!("this would be the context, but the {attribute} has none"),
                    help,
                )
            }
        }
    }

    /// Finds the function that `ident` names: a `#[guard]`, or else a plain one.
    pub(super) fn resolve_helper(&mut self, ident: &Ident, guard: bool) -> Option<&'a FnDecl> {
        let fits = |function: &FnDecl| {
            if guard {
                matches!(function.kind, FunctionKind::Guard)
            } else {
                matches!(function.kind, FunctionKind::Helper)
            }
        };
        let what = if guard { "guard" } else { "plain function" };
        match self.functions.get(&(self.scope, name(ident))).copied() {
            Some(function) if fits(function) => Some(function),
            Some(FnDecl {
                kind: FunctionKind::Broken { .. },
                ..
            }) => None,
            Some(FnDecl {
                kind: FunctionKind::Helper,
                ..
            }) => {
                self.errors.add(
                    ident,
                    format!("`{ident}` is not a guard"),
                    format!("put `#[guard]` on `fn {ident}`"),
                );
                None
            }
            _ => {
                let names: Vec<_> = self
                    .chart
                    .decl
                    .functions
                    .iter()
                    .filter(|function| function.scope == self.scope && fits(function))
                    .map(FnDecl::name)
                    .collect();
                let help = if names.is_empty() {
                    format!(
                        "add {}`fn {ident}` to this impl block",
                        if guard { "`#[guard]` " } else { "" }
                    )
                } else {
                    format_suggestion(&name(ident), &names)
                };
                self.errors.add(
                    ident,
                    format!("this workflow has no {what} `{ident}`"),
                    help,
                );
                None
            }
        }
    }

    /// Binds by name, for a call from `user` while `sources` are active.
    pub(super) fn bind_by_name(
        &mut self,
        function: &'a FnDecl,
        user: &Ident,
        sources: &[StateId],
        payload: &Payload,
    ) -> Option<Call<'a>> {
        let bind = |param: &'a Param| {
            let field = match payload {
                Payload::Named(fields) => fields
                    .iter()
                    .position(|names| names.iter().any(|n| param.is_named(n))),
                _ => None,
            };
            let argument = match field {
                Some(field) => Argument::Payload(field),
                // Reported by the `purity` check.
                None if param.ty.is("Io") => Argument::Io,
                None if param.is_named("state") => {
                    Argument::State(self.resolve_active_state(param, user, sources)?)
                }
                // A parameter whose type is a source state may have any name.
                None if self
                    .find_candidates(&param.ty)
                    .iter()
                    .any(|id| sources.contains(id))
                    && !matches!(payload, Payload::Unnamed) =>
                {
                    Argument::State(self.resolve_active_state(param, user, sources)?)
                }
                None if param.is_named("ctx")
                    || matches!(function.kind, FunctionKind::Helper)
                        && self.guess_param_name(param) == Some("ctx") =>
                {
                    self.bind_context(param, false)?
                }
                None if param.is_named("meta") => Argument::Meta,
                None if matches!(payload, Payload::Unnamed)
                    && self.guess_param_name(param).is_none() =>
                {
                    Argument::Payload(0)
                }
                None => return self.report_unbound_param(function, param, user, payload),
            };
            Some((argument, param))
        };
        Some(Call {
            function,
            arguments: function.params.iter().map(bind).collect::<Option<_>>()?,
        })
    }

    fn resolve_active_state(
        &mut self,
        param: &'a Param,
        user: &Ident,
        sources: &[StateId],
    ) -> Option<StateId> {
        let state = self.resolve_state(&param.ty)?;
        if sources
            .iter()
            .any(|&source| self.chart.contains(state, source))
        {
            return Some(state);
        }
        let (expected, own) = (
            &self.chart.states[state].path,
            &self.chart.states[sources[0]].path,
        );
        let message = format!("this function reads `{expected}`, but `{user}` uses it in `{own}`");
        self.errors.add(
            &param.ty,
            message,
            format!(
                "write a second one that takes `state: &{}`",
                self.chart.states[sources[0]].ident
            ),
        );
        None
    }

    /// The name that a parameter of this type was probably meant to have.
    fn guess_param_name(&self, param: &Param) -> Option<&'static str> {
        let context = self.get_context();
        if context.is_some_and(|context| context.text() == param.ty.text()) {
            Some("ctx")
        } else if param.ty.is("Meta") {
            Some("meta")
        } else {
            (!self.find_candidates(&param.ty).is_empty()).then_some("state")
        }
    }

    fn report_unbound_param<T>(
        &mut self,
        function: &FnDecl,
        param: &Param,
        user: &Ident,
        payload: &Payload,
    ) -> Option<T> {
        let mut names = vec!["state", "ctx", "meta"];
        if let Payload::Named(fields) = payload {
            names.extend(
                fields
                    .iter()
                    .filter_map(|names| names.first())
                    .map(String::as_str),
            );
        }
        let written = param
            .name
            .as_ref()
            .map_or_else(|| param.pattern.to_string(), name);
        let guess = crate::errors::find_closest(&written, &names)
            .map(|index| names[index])
            .or(self.guess_param_name(param));
        let help = match guess {
            Some(guess) => format!("did you mean `{guess}`?"),
            None => format!("name it {}", list(&names, "or")),
        };
        let message = format!(
            "`{}` is given its parameters by name, and `{user}` has no `{written}`",
            function.ident
        );
        self.errors.add(&param.pattern, message, help);
        None
    }
}
