//! Describes a run for the message of a failed test.

use crate::engine::format::visit::list_leaves;
use crate::engine::run::LoadedRun;
use crate::engine::text::DisplayNames;
use crate::store::Name;

/// Formats the run's status and states, and the events, effects and timers that are pending.
pub(super) fn describe_run(run: &LoadedRun) -> String {
    let (checkpoint, status) = (&run.checkpoint, run.metadata.status);
    let states = list_leaves(&checkpoint.visits);
    let mut text = format!("run `{}` is {status} in {}", run.id, DisplayNames(&states));
    if let Some(reason) = checkpoint.park_reason() {
        return format!("{text}: {reason}");
    }
    let Some(snapshot) = run.snapshot.get().ok().filter(|_| run.is_live()) else {
        return text;
    };
    let (table, leaves) = (snapshot.table(), snapshot.leaves());
    let events = table
        .accepted(&leaves)
        .map(|event| table.events[event].name.into());
    let effects = checkpoint
        .invocations
        .iter()
        .map(|invocation| invocation.effect_name.clone());
    let timers = snapshot
        .deadlines()
        .into_iter()
        .map(|(timer, _)| table.timers[timer].name.into());
    let held_events = checkpoint
        .held_events
        .iter()
        .map(|held| held.event.name.clone());
    let lists: [(&str, Vec<Name>); 4] = [
        ("accepts", events.collect()),
        ("awaits", effects.collect()),
        ("has a timer for", timers.collect()),
        ("holds", held_events.collect()),
    ];
    for (verb, names) in lists.iter().filter(|(_, names)| !names.is_empty()) {
        text += &format!("; it {verb} {}", DisplayNames(names));
    }
    text
}
