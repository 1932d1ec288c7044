//! Moving a snapshot from one definition of a workflow to the next.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::macrostep::{Trace, TypedMacrostep};
use super::meta::Meta;
use super::runtime_state::{ControlState, HistoryValue, RuntimeState, insert_id};
use super::snapshot::Snapshot;
use super::table::{EffectId, EffectKind, Ids, Kind, StateId, Table, TimerId, Trigger};
use super::visitor::Stored;
use super::workflow::{Workflow, iter_leaves};

/// Says how the runs of an older definition become runs of this one.
///
/// [`migrate`](Self::migrate) converts the data. All else goes over by name: a state keeps its
/// tokens, a timer its deadline, an effect its key or the fact that it has acted, and an edge its
/// count. A run that would lose one of these is left as it is, with the reason, unless the name is
/// in [`RENAMED`](Self::RENAMED) or [`DROPPED`](Self::DROPPED).
///
/// Timers and effects that are new to the run's states start with the migration, and automatic
/// edges are taken. No `#[enter]` or `#[exit]` action runs for the move itself.
///
/// ```
/// use staterail::MigrateFrom;
/// # mod v1 {
/// #     #[derive(staterail::States, Clone)]
/// #     pub enum Leave { #[state(initial)] Asked { days: u32 }, #[state(done)] Granted }
/// #     #[staterail::workflow]
/// #     impl Leave { #[on] fn grant(_: leave::Asked) -> leave::Granted { leave::Granted } }
/// # }
/// # #[derive(staterail::States, Clone)]
/// # pub enum Leave { #[state(initial)] Pending { hours: u32 }, #[state(done)] Granted }
/// # #[staterail::workflow]
/// # impl Leave { #[on] fn grant(_: leave::Pending) -> leave::Granted { leave::Granted } }
///
/// impl MigrateFrom<v1::Leave> for Leave {
///     const RENAMED: &[(&str, &str)] = &[("Asked", "Pending")];
///
///     fn migrate(state: v1::Leave, context: ()) -> Result<(Self, ()), String> {
///         let state = match state {
///             v1::Leave::Asked { days } => Self::Pending { hours: days * 8 },
///             v1::Leave::Granted => Self::Granted,
///         };
///         Ok((state, context))
///     }
/// }
/// # fn main() {}
/// ```
#[diagnostic::on_unimplemented(
    message = "there is no migration from `{Old}` to `{Self}`",
    note = "write one: `impl MigrateFrom<{Old}> for {Self}`"
)]
pub trait MigrateFrom<Old: Workflow>: Workflow {
    /// The old and the new name of states (by path), timers, effects and edges with a `max`.
    ///
    /// What lies within a renamed state follows it. An old name may be listed twice, if runs go
    /// different ways.
    const RENAMED: &[(&str, &str)] = &[];

    /// The old names that a run may lose. Tokens for a state that is dropped become stale.
    const DROPPED: &[&str] = &[];

    /// Converts a state and its context. Like an action, it is pure.
    ///
    /// It is also called for each state that the run remembers, as history or as the input of an
    /// effect.
    ///
    /// # Errors
    /// The reason why this run should stay with the old definition.
    fn migrate(state: Old, context: Old::Context) -> Result<(Self, Self::Context), String>;

    /// Converts an event that a run holds for later, or that a sender with the old definition sends
    /// after the run has moved. `None` says that it reads as it is.
    fn migrate_event(_event: Old::Event) -> Option<Self::Event> {
        None
    }
}

/// What a migration says about names.
#[derive(Clone, Copy)]
pub(crate) struct Names {
    pub renamed: &'static [(&'static str, &'static str)],
    pub dropped: &'static [&'static str],
}

impl Names {
    pub fn of<Old: Workflow, New: MigrateFrom<Old>>() -> Self {
        Self {
            renamed: New::RENAMED,
            dropped: New::DROPPED,
        }
    }

    /// The first match of `lookup` for `old`, under a new name or its own.
    pub fn find<T>(&self, old: &str, mut lookup: impl FnMut(&str) -> Option<T>) -> Option<T> {
        let exact = self.renamed.iter().filter(|(from, _)| *from == old);
        let around = self.renamed.iter().filter_map(|(from, to)| {
            let rest = old.strip_prefix(from)?;
            rest.starts_with('.').then(|| format!("{to}{rest}"))
        });
        (exact.map(|&(_, to)| to.into()).chain(around))
            .find_map(|new| lookup(&new))
            .or_else(|| lookup(old))
    }

    /// Like `find`, but no match is an error unless `old` may be dropped.
    pub fn keep<T>(
        &self,
        what: &str,
        old: &str,
        lookup: impl FnMut(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        match self.find(old, lookup) {
            None if !self.dropped.contains(&old) => Err(format!(
                "it would lose {what} `{old}`: list that name in `RENAMED` or `DROPPED`"
            )),
            found => Ok(found),
        }
    }
}

/// What went over in a migration, before any automatic step.
pub(crate) struct Carried {
    /// The new active states in document order, each with the old one whose visit it continues.
    pub states: Vec<(StateId, Option<StateId>)>,
    /// The old and the new ID of each effect that is still awaited.
    pub effects: Vec<(EffectId, EffectId)>,
}

/// The active states of one definition.
struct Active {
    table: &'static Table,
    /// In document order.
    states: Ids,
}

impl Active {
    fn new<W: Workflow>(state: &W) -> Self {
        let leaves: Ids = iter_leaves(state).collect();
        Self {
            table: W::TABLE,
            states: W::TABLE.active(&leaves),
        }
    }

    fn timers(&self) -> impl Iterator<Item = TimerId> {
        let own = |&state: &StateId| self.table.states[state].details().timers;
        self.states.iter().flat_map(own).copied()
    }

    fn effects(&self) -> impl Iterator<Item = EffectId> {
        let own = |&state: &StateId| self.table.states[state].details().effects;
        self.states.iter().flat_map(own).copied()
    }

    fn state(&self, name: &str) -> Option<StateId> {
        (self.states.iter().copied()).find(|&id| self.table.states[id].name == name)
    }

    fn timer(&self, name: &str) -> Option<TimerId> {
        self.timers().find(|&id| self.table.timers[id].name == name)
    }

    fn effect(&self, name: &str) -> Option<EffectId> {
        self.effects()
            .find(|&id| self.table.effects[id].name == name)
    }

    fn has_edge(&self, state: StateId, is_match: fn(Trigger) -> bool) -> bool {
        let edges = &self.table.edges[self.table.edges_of(state)];
        edges.iter().any(|edge| is_match(edge.trigger))
    }

    /// Whether `state` has finished, and has an edge for that.
    fn is_done(&self, state: StateId) -> bool {
        let rests = |compound| {
            let mut rows = self.states.iter().map(|&id| &self.table.states[id]);
            rows.any(|row| row.parent == compound && row.is_final())
        };
        self.has_edge(state, |trigger| trigger == Trigger::Done)
            && match self.table.states[state].kind {
                Kind::Parallel => self.table.children(state).all(rests),
                _ => rests(state),
            }
    }
}

/// One state of the old definition beside what a migration made of it.
struct Pair {
    old: Active,
    new: Active,
    names: Names,
}

impl Pair {
    fn new<Old: Workflow, New: MigrateFrom<Old>>(old: &Old, new: &New) -> Self {
        Self {
            old: Active::new(old),
            new: Active::new(new),
            names: Names::of::<Old, New>(),
        }
    }

    fn visits(&self) -> Result<Vec<(StateId, Option<StateId>)>, String> {
        let mut visits: Vec<_> = self.new.states.iter().map(|&id| (id, None)).collect();
        // Innermost first, since it is their tokens that people hold.
        for &old in self.old.states.iter().rev() {
            let name = self.old.table.states[old].name;
            let lookup = |name: &str| {
                let free = (self.new.state(name)?, None);
                visits.iter().position(|visit| *visit == free)
            };
            let takes_events = |trigger| matches!(trigger, Trigger::Event(_));
            let at = if self.old.has_edge(old, takes_events) {
                self.names.keep("the tokens of", name, lookup)?
            } else {
                self.names.find(name, lookup)
            };
            if let Some(at) = at {
                visits[at].1 = Some(old);
            }
        }
        Ok(visits)
    }

    /// The old and the new ID of each of `effects` that is not dropped.
    fn effects(&self, effects: &[EffectId]) -> Result<Vec<(EffectId, EffectId)>, String> {
        let mut pairs: Vec<(EffectId, EffectId)> = Vec::new();
        for &old in effects {
            let is_free = |new: &EffectId| pairs.iter().all(|(_, taken)| taken != new);
            let lookup = |name: &str| self.new.effect(name).filter(is_free);
            let name = self.old.table.effects[old].name;
            let new = self.names.keep("the effect", name, lookup)?;
            pairs.extend(new.map(|new| (old, new)));
        }
        Ok(pairs)
    }

    /// The timers and the effects of the new states that the run has not had yet.
    fn list_unstarted(
        &self,
        before: &ControlState,
        after: &ControlState,
    ) -> (Vec<TimerId>, Vec<EffectId>) {
        let (old, new, names) = (&self.old, &self.new, &self.names);
        let is_spent = |timer: &TimerId| before.timers.get(*timer).is_none();
        let spent: Vec<_> = (old.timers().filter(is_spent))
            .filter_map(|id| names.find(old.table.timers[id].name, |name| new.timer(name)))
            .collect();
        let begun: Vec<_> = (old.effects().map(|id| &old.table.effects[id]))
            .filter(|row| row.after.is_none_or(|timer| is_spent(&timer)))
            .filter_map(|row| names.find(row.name, |name| new.effect(name)))
            .collect();
        let is_begun = |id: &EffectId| {
            begun.contains(id) || after.awaited.contains(id) || after.acted.contains(id)
        };
        let timers = new.timers().filter(|id| {
            let effect = new.table.timers[*id].effect;
            after.timers.get(*id).is_none()
                && !spent.contains(id)
                && !effect.is_some_and(|effect| is_begun(&effect))
        });
        let effects = new
            .effects()
            .filter(|id| !is_begun(id) && new.table.effects[*id].after.is_none());
        (timers.collect(), effects.collect())
    }

    /// Refuses to start an effect that has side effects, if the run may have passed it already.
    fn forbid_repeat(&self, effect: EffectId) -> Result<(), String> {
        let (old, name) = (self.old.table, self.new.table.effects[effect].name);
        let is_same = |other: &str| (other == name).then_some(());
        let is_behind = |owner: StateId| {
            let within: Vec<_> = (owner..old.states[owner].end).collect();
            let is_leaf = |state: &&StateId| old.children(**state).next().is_none();
            let reached = old.reachable_states(&within);
            !self.old.states.contains(&owner)
                && self.old.states.iter().filter(is_leaf).any(|&s| reached[s])
        };
        let is_repeat = old.effects.iter().any(|row| {
            row.kind != EffectKind::Harmless
                && self.names.find(row.name, is_same).is_some()
                && is_behind(row.state)
        });
        if is_repeat {
            return Err(format!(
                "it would start `{name}`, which may have acted already: \
                 lead to a later state, or get there by an event"
            ));
        }
        Ok(())
    }
}

impl<Old: Stored> Snapshot<Old> {
    /// The state and the context alone, converted.
    pub(crate) fn converted<New: MigrateFrom<Old>>(&self) -> Result<Snapshot<New>, String> {
        let (state, context) = New::migrate(self.state().clone(), self.context.clone())?;
        Ok(Snapshot {
            state: Some(state),
            context,
            runtime_state: None,
        })
    }

    /// The whole snapshot under the new definition, at rest. `trace` is overwritten with the effects
    /// to start and the automatic steps taken.
    pub(crate) fn migrated<New: MigrateFrom<Old>>(
        &self,
        meta: &Meta,
        trace: &mut Trace,
    ) -> Result<(Snapshot<New>, Carried), String> {
        let (state, mut context) = self.converted::<New>()?.into_parts();
        let (pair, empty) = (Pair::new(self.state(), &state), RuntimeState::default());
        let before = self.runtime_state.as_deref().unwrap_or(&empty);
        let carried = Carried {
            states: pair.visits()?,
            effects: pair.effects(&before.control.awaited)?,
        };
        let mut runtime_state = Box::new(self.migrate_runtime_state::<New>(&pair, before)?);
        runtime_state.control.awaited = new_ids(&carried.effects);

        let (timers, effects) = pair.list_unstarted(&before.control, &runtime_state.control);
        let delayed = timers.iter().filter_map(|&id| New::TABLE.timers[id].effect);
        (effects.iter().copied().chain(delayed)).try_for_each(|id| pair.forbid_repeat(id))?;
        let finished = carried.states.iter().rev().filter_map(|&(new, old)| {
            let was_tried = old.is_some_and(|old| pair.old.is_done(old));
            (pair.new.is_done(new) && !was_tried).then_some(new)
        });

        let mut step = TypedMacrostep::<New>::new(
            Some(state),
            &mut context,
            &mut runtime_state,
            meta,
            Some(trace),
        );
        step.resume(&timers, &effects, finished)
            .map_err(|_| "the automatic steps that follow never end")?;
        let snapshot = Snapshot {
            state: Some(step.finish().0),
            context,
            runtime_state: Some(runtime_state),
        };
        Ok((snapshot, carried))
    }

    /// The runtime state under its new names, but for the effects that are awaited.
    fn migrate_runtime_state<New: MigrateFrom<Old>>(
        &self,
        pair: &Pair,
        source: &RuntimeState<Old>,
    ) -> Result<RuntimeState<New>, String> {
        let (old, new, names) = (Old::TABLE, New::TABLE, &pair.names);
        let before = &source.control;
        let mut after = ControlState {
            clock: before.clock,
            acted: new_ids(&pair.effects(&before.acted)?),
            ..ControlState::EMPTY
        };
        for (timer, &due) in before.timers.iter() {
            let lookup = |name: &str| pair.new.timer(name);
            let timer = names.keep("the timer", old.timers[timer].name, lookup)?;
            timer
                .into_iter()
                .for_each(|timer| after.timers.insert(timer, due));
        }
        // A timer that now starts an effect must not start one that is done.
        let is_done = |effect: EffectId| after.acted.contains(&effect);
        (after.timers).retain(|timer| !new.timers[timer].effect.is_some_and(is_done));
        for (edge, &count) in before.counts.iter() {
            let lookup = |name: &str| {
                (new.edges.iter()).position(|edge| edge.name == name && edge.max.is_some())
            };
            let edge = names.keep("the count of", old.edges[edge].name, lookup)?;
            edge.into_iter()
                .for_each(|edge| after.counts.insert(edge, count));
        }
        let mut after = RuntimeState::from(after);
        for (owner, record) in source.history.iter() {
            let (state, _) = New::migrate(record.state.clone(), self.context.clone())?;
            let then = Pair::new(&record.state, &state);
            let lookup = |name: &str| {
                (then.new.state(name)).filter(|&id| new.states[id].details().has_history)
            };
            if let Some(owner) = names.keep("the history of", old.states[owner].name, lookup)? {
                let acted = new_ids(&then.effects(&record.acted)?);
                after.history.insert(owner, HistoryValue { state, acted });
            }
        }
        Ok(after)
    }
}

fn new_ids(pairs: &[(EffectId, EffectId)]) -> Ids {
    let mut ids = Ids::new();
    for &(_, new) in pairs {
        insert_id(&mut ids, new);
    }
    ids
}
