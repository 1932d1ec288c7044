//! Effects, child runs, timers, and the actions on entry and exit.

use super::binding::Payload;
use super::{Argument, Builder, Call, Effect, EffectId, StateId, Timer, TimerId};
use crate::errors::format_suggestion;
use crate::parse::{Delay, EffectDecl, FnDecl, FunctionKind, PassMode, name};

impl<'a> Builder<'a, '_> {
    pub(super) fn add_effects(&mut self) {
        for function in &self.chart.decl.functions {
            self.scope = function.scope;
            if let FunctionKind::Effect(decl) = &function.kind {
                self.chart.incomplete |= self.add_effect(function, decl).is_none();
            }
        }
    }

    fn add_effect(&mut self, function: &'a FnDecl, decl: &'a EffectDecl) -> Option<()> {
        let call = self.bind_by_position(function, |_, _, _| false)?;
        let Argument::State(state) = call.arguments[0].0 else {
            return None;
        };
        self.check_effect_signature(&call, decl)?;
        let id = self.chart.effects.len();
        let [items, partition, priority] =
            [&decl.each, &decl.partition, &decl.priority].map(|helper| {
                let helper = self.resolve_helper(helper.as_ref()?, false)?;
                let call = self.bind_by_name(helper, &function.ident, &[state], &Payload::None)?;
                self.refuse_meta(&call).map(|()| call)
            });
        if let (None, Some(helper)) = (
            &decl.queue,
            decl.partition.as_ref().or(decl.priority.as_ref()),
        ) {
            self.errors.add(
                helper,
                "`partition` and `priority` order the attempts in a queue, and this effect has none",
                "add `queue = \"name\"`",
            );
        }
        let undo = decl.undo.as_ref().and_then(|ty| self.resolve_state(ty));
        if let (Some(harmless), Some(_)) = (&decl.harmless, &decl.undo) {
            self.errors.add(
                harmless,
                "a harmless effect leaves nothing to undo",
                "remove `harmless` or `undo`",
            );
        }
        let after = decl
            .after
            .as_ref()
            .map(|delay| self.add_timer(function, state, delay, Some(id)));
        let output = function.output.as_ref();
        let fallible = output
            .and_then(|ty| ty.name.as_ref())
            .is_some_and(|ident| name(ident).ends_with("Result"));
        let success = output.and_then(|ty| if fallible { ty.parts.first() } else { Some(ty) });
        let chooses =
            decl.each.is_none() && success.is_some_and(|ty| ty.inside("Choice").is_some());
        self.chart.states[state].effects.push(id);
        self.chart.effects.push(Effect {
            call,
            decl,
            state,
            items,
            partition,
            priority,
            undo,
            after,
            fallible,
            chooses,
        });
        Some(())
    }

    fn check_effect_signature(&mut self, call: &Call<'a>, decl: &EffectDecl) -> Option<()> {
        let FnDecl {
            ident,
            asyncness,
            output,
            ..
        } = call.function;
        if decl.child
            && output
                .as_ref()
                .is_none_or(|output| output.inside("Child").is_none())
        {
            return self.fail(
                ident,
                format!("`{ident}` must say which run to start"),
                "return `Child<OtherWorkflow>`",
            );
        }
        if !decl.child && asyncness.is_none() {
            self.errors.add(
                ident,
                format!("the effect `{ident}` is not `async`"),
                format!("write `async fn {ident}`"),
            );
        }
        let runs_on_copy = decl.child || self.chart.decl.options.name.is_some();
        for &(argument, param) in &call.arguments {
            if matches!(argument, Argument::State(_) | Argument::Context)
                && (param.pass_mode == PassMode::Value
                    || param.pass_mode == PassMode::Mut && runs_on_copy)
            {
                let message = if runs_on_copy {
                    "in the engine an effect reads a copy of the state and the context, and changes neither"
                } else {
                    "an effect borrows the state and the context"
                };
                let help = format!(
                    "take `&{}`, and make the change in the action that takes the outcome",
                    param.ty.text()
                );
                self.errors.add(&param.written, message, help);
            }
        }
        self.refuse_meta(call)?;
        let expected = usize::from(decl.each.is_some());
        match call.payload().nth(expected) {
            Some(extra) => {
                let help = "read it from the state or the context; only an effect with `each` takes one item";
                self.fail(
                    &extra.written,
                    format!("nothing gives `{ident}` this value"),
                    help,
                )
            }
            None if call.payload().count() < expected => self.fail(
                &decl.each,
                format!("`{ident}` takes no item"),
                "add a parameter that takes one by value",
            ),
            None => Some(()),
        }
    }

    /// `Meta` belongs to a step, and effects run between steps.
    fn refuse_meta(&mut self, call: &Call) -> Option<()> {
        match call
            .arguments
            .iter()
            .find(|(argument, _)| *argument == Argument::Meta)
        {
            Some((_, param)) => {
                let help =
                    "keep what it needs in the state; `io.attempt()` counts an effect's attempts";
                self.fail(
                    &param.written,
                    "only guards, actions and timers are given `Meta`",
                    help,
                )
            }
            None => Some(()),
        }
    }

    /// Edges of one state with one delay share a timer, so that a later one is the fallback of an
    /// earlier one.
    pub(super) fn add_timer(
        &mut self,
        user: &'a FnDecl,
        state: StateId,
        delay: &'a Delay,
        effect: Option<EffectId>,
    ) -> TimerId {
        let timers = &self.chart.timers;
        let shares = |&&id: &&TimerId| {
            effect.is_none() && timers[id].effect.is_none() && timers[id].delay == delay
        };
        if let Some(&id) = self.chart.states[state].timers.iter().find(shares) {
            return id;
        }
        let computed = match delay {
            Delay::Fixed(..) | Delay::Constant(_) => None,
            Delay::Computed(ident) => (self.resolve_helper(ident, false)).and_then(|function| {
                self.bind_by_name(function, &user.ident, &[state], &Payload::None)
            }),
        };
        let id = self.chart.timers.len();
        self.chart.timers.push(Timer {
            name: user.name(),
            state,
            delay,
            computed,
            effect,
        });
        self.chart.states[state].timers.push(id);
        id
    }

    /// Resolves `ident` to an effect, or reports why it names none.
    pub(super) fn resolve_effect(&mut self, ident: &syn::Ident) -> Option<EffectId> {
        let written = name(ident);
        if let Some(id) = self
            .chart
            .effects
            .iter()
            .position(|effect| effect.call.function.ident == *ident)
        {
            return Some(id);
        }
        let message = format!("this workflow has no effect `{written}`");
        let names: Vec<_> = self.chart.effects.iter().map(Effect::name).collect();
        match self
            .functions
            .get(&(self.scope, written.clone()))
            .map(|function| &function.kind)
        {
            Some(FunctionKind::Effect(_) | FunctionKind::Broken { .. }) => None,
            Some(FunctionKind::Helper) => {
                self.fail(ident, message, format!("put `#[effect]` on `fn {ident}`"))
            }
            _ if names.is_empty() => {
                self.fail(ident, message, format!("add `#[effect] async fn {ident}`"))
            }
            _ => self.fail(ident, message, format_suggestion(&written, &names)),
        }
    }

    pub(super) fn add_hooks(&mut self) {
        for function in &self.chart.decl.functions {
            self.scope = function.scope;
            let FunctionKind::Hook(hook) = function.kind else {
                continue;
            };
            let Some(call) = self.bind_by_position(function, |_, _, _| false) else {
                continue;
            };
            let (Argument::State(state), param) = call.arguments[0] else {
                continue;
            };
            if param.pass_mode == PassMode::Value {
                let help = format!("take `&mut {0}` or `&{0}`", param.ty.text());
                self.errors.add(
                    &param.written,
                    "an action on entry or exit borrows its state",
                    help,
                );
            } else if let Some(output) = &function.output {
                let help = "remove the return type, or use `#[auto]` for a transition";
                self.errors.add(
                    output,
                    "an action on entry or exit cannot return a state",
                    help,
                );
            } else if let Some(value) = call.payload().next() {
                let help = "it can take its state, a reference to the context and `&Meta`";
                self.errors.add(
                    &value.written,
                    "an action on entry or exit has no payload",
                    help,
                );
            }
            self.chart.hooks.push((hook, state, call));
        }
    }
}
