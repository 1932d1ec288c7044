//! Counters that show that the seeds reach the situations which the invariants are about.

use std::collections::BTreeMap;
use std::fmt;

use super::config::Fault;

/// The seeds must reach each of these, or its invariant would be vacuous.
const REQUIRED_SITUATIONS: &[&str] = &[
    "attempt: abandoned",
    "attempt: aborted by terminate",
    "attempt: cancelled",
    "attempt: crashed",
    "attempt: failed",
    "attempt: outcome unused",
    "attempt: timed out",
    "child: cancelled",
    "child: started",
    "child: terminated",
    "clock: stepped back",
    "clock: stepped forward",
    "clock: timer fired after a step back",
    "commit: conflict",
    "commit: fenced",
    "commit: write reservation",
    "deploy: request repeated on another build",
    "deploy: run passed to another worker",
    "deploy: run resumed by a new worker",
    "effect: compensation",
    "effect: late outcome applied",
    "effect: partition at its limit",
    "effect: queue at its limit",
    "effect: spare permit reused",
    "effect: retried",
    "effect: retried by an operator",
    "event: held",
    "event: held, then refused",
    "fan-out: over 256 items in doubt",
    "gate: approval stale after an amendment",
    "index: run backfilled",
    "index: run written by a build without it",
    "migration: run migrated",
    "migration: token used afterwards",
    "operator: resolved",
    "operator: terminated",
    "operator: terminated a busy run from a slow client",
    "outage: longer than a lease",
    "parked: in doubt",
    "parked: unreadable",
    "parked: unstorable",
    "region: event applied to one region",
    "region: event refused for the wrong region",
    "restore: commits were lost",
    "restore: effect started again with a new key",
    "restore: lost token refused",
    "sender: approved an expired review",
    "sender: duplicate",
    "sender: key reused",
    "sender: stale step",
    "sender: stale token",
    "sender: store failed",
    "sender: unconfirmed, committed",
    "sender: unconfirmed, not committed",
    "step: fan-out results",
    "step: held event",
    "step: history state",
    "step: join",
    "step: timer",
    "step: unknown edge",
];

/// A count for each situation and detail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<(&'static str, &'static str), u64>);

impl Coverage {
    pub fn increment(&mut self, situation: &'static str, detail: &'static str) {
        *self.0.entry((situation, detail)).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        for (key, count) in other.0 {
            *self.0.entry(key).or_default() += count;
        }
    }

    /// The required situations that were not reached, and the faults that missed a common call.
    pub fn list_missing(&self) -> Vec<(&'static str, &'static str)> {
        let faults = ["commit", "load_run", "claim"]
            .into_iter()
            .flat_map(|method| Fault::ALL.map(|fault| (fault.name(), method)));
        let situations = REQUIRED_SITUATIONS.iter().map(|&situation| (situation, ""));
        (situations.chain(faults))
            .filter(|&(situation, detail)| !self.contains(situation, detail))
            .collect()
    }

    pub fn contains(&self, situation: &'static str, detail: &'static str) -> bool {
        self.0.contains_key(&(situation, detail))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.iter()).try_for_each(|((situation, detail), count)| {
            writeln!(f, "{count:>10} {situation} {detail}")
        })
    }
}
