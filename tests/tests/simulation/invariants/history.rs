//! The invariants of a run's history and final state.

use staterail::engine::{AttemptEnd, Cause, Happened, HeldEvent, Park, Status};
use staterail::store::internal::{Direction, HistoryRange};

use super::RunChecker;
use crate::simulation::config::Scenario;
use crate::simulation::state::require;

/// Two crashes make a run a suspect, and two more during its probes park it.
const MIN_CRASH_LOOP_DISRUPTIONS: u32 = 4;

impl RunChecker<'_> {
    pub async fn check_history(&self) {
        let run_id = &self.view.summary.id;
        let committed = self.database.lock_log().runs[run_id].clone();
        let range = HistoryRange {
            start_seq: 0,
            direction: Direction::Forward,
            limit: u32::MAX,
        };
        let stored = self
            .database
            .store
            .load_history(committed.number, range)
            .await
            .unwrap();
        let is_complete = stored == committed.history
            && stored.iter().map(|row| row.seq).eq(0..self.view.entries);
        require!(self, HistoryReplays, is_complete, "the history has a gap");
        let replay = self.database.observer.replay(run_id).await.unwrap();
        require!(self, HistoryReplays, replay.agrees(), "{replay}");

        require!(
            self,
            DeployIsCompatible,
            self.view.context["has_lost_field"] == false,
            "a field was dropped"
        );
        for entry in self.iter_entries() {
            let Happened::Parked { why: reason } = entry else {
                continue;
            };
            let is_expected = match reason {
                Park::InDoubt { .. } | Park::Unstorable { .. } => true,
                Park::Unreadable(_) => self.sim.config.has_scenario(Scenario::RollingDeploy),
                Park::CrashLoop => {
                    self.sim.lock_state().disruption_count >= MIN_CRASH_LOOP_DISRUPTIONS
                }
                _ => false,
            };
            require!(
                self,
                NoRunIsStranded,
                is_expected,
                "it was parked: {reason}"
            );
        }
    }

    /// Each call uses one token, so a completion that is recorded twice shows in the total.
    pub fn check_usage(&self, all_runs: &[Self]) {
        let id = &self.view.summary.id;
        let is_included = |run: &&Self| {
            run.view.summary.id == *id || run.view.summary.parent.as_ref() == Some(id)
        };
        let call_count: usize = all_runs
            .iter()
            .filter(is_included)
            .map(|run| run.calls.len())
            .sum();
        let token_count = self.view.usage.input_tokens;
        require!(
            self,
            HistoryReplays,
            token_count <= call_count as u64,
            "{token_count} tokens for {call_count} calls"
        );
    }

    pub fn check_idle_state(&self, all_runs: &[Self]) {
        let view = &self.view;
        let is_awaited = |child: &Self| {
            let mut child_ids = view.effects.iter().flat_map(|effect| &effect.children);
            child_ids.any(|id| **id == *child.view.summary.id)
        };
        let mut live_children = (all_runs.iter())
            .filter(|run| run.view.summary.parent.as_ref() == Some(&view.summary.id))
            .filter(|run| run.view.summary.status.is_live());
        let is_idle = match view.summary.status {
            Status::Parked => view.parked.is_some(),
            Status::Waiting => !view.accepted.is_empty() && view.timers.is_empty(),
            Status::Running => view.timers.is_empty() && live_children.clone().any(is_awaited),
            _ => view.held.is_empty() && view.effects.is_empty(),
        };
        require!(self, NoRunIsStranded, is_idle, "it is stranded: {view:?}");
        let is_unreadable = matches!(view.parked, Some(Park::Unreadable(_)));
        require!(
            self,
            DeployIsCompatible,
            !is_unreadable,
            "it is still parked after the deploy"
        );

        let is_accepted = |held: &HeldEvent| {
            view.accepted
                .iter()
                .any(|accepted| accepted.event == held.event)
        };
        let is_blocked = view.parked.is_some() || !view.held.iter().any(is_accepted);
        require!(
            self,
            NoRunIsStranded,
            is_blocked,
            "it holds an event that it accepts: {:?}",
            view.held
        );

        let has_orphan =
            live_children.any(|child| !is_awaited(child) && child.view.parked.is_none());
        require!(
            self,
            NoRunIsStranded,
            !has_orphan,
            "a child that it has abandoned is still live"
        );
    }

    pub fn count_entries(&self) {
        let (sim, summary) = (self.sim, &self.view.summary);
        sim.lock_state()
            .coverage
            .increment("run:", summary.status.name());
        let (mut held_senders, mut is_terminated) = (Vec::new(), false);
        for entry in &self.history {
            sim.count_situation(match &entry.what {
                Happened::Step { cause, edges, .. } => match cause {
                    Cause::Start if summary.parent.is_some() => "child: started",
                    Cause::Migration { .. } => "migration: run migrated",
                    Cause::Event { by, .. } if by.as_deref() == summary.parent.as_deref() => {
                        "child: cancelled"
                    }
                    Cause::Event { by, .. } if held_senders.contains(&by) => "step: held event",
                    Cause::Event { event, .. } if event == "resume" => "step: history state",
                    Cause::Timer { .. } => "step: timer",
                    Cause::Outcome { outcome, .. } if outcome.get("unknown").is_some() => {
                        "step: unknown edge"
                    }
                    _ if edges.iter().any(|edge| edge == "publish") => "step: join",
                    Cause::Outcome { outcome, .. } if outcome.is_array() => "step: fan-out results",
                    _ => "step: other",
                },
                Happened::Held { by, .. } => {
                    held_senders.push(by);
                    "event: held"
                }
                Happened::Refused { .. } => "event: held, then refused",
                Happened::Attempt { end, .. } => match end {
                    AttemptEnd::Crashed => "attempt: crashed",
                    AttemptEnd::TimedOut => "attempt: timed out",
                    AttemptEnd::Cancelled => "attempt: cancelled",
                    AttemptEnd::Failed(_) => "attempt: failed",
                    AttemptEnd::Abandoned if is_terminated => "attempt: aborted by terminate",
                    AttemptEnd::Abandoned => "attempt: abandoned",
                    AttemptEnd::Unused(_) => "attempt: outcome unused",
                    _ => continue,
                },
                Happened::Parked { why } => match why {
                    Park::InDoubt { .. } => "parked: in doubt",
                    Park::Unstorable { .. } => "parked: unstorable",
                    Park::Unreadable(_) => "parked: unreadable",
                    Park::CrashLoop => "parked: crash loop",
                    _ => continue,
                },
                Happened::Resolved { .. } => "operator: resolved",
                Happened::Retried { by: None } => "deploy: run resumed by a new worker",
                Happened::Retried { .. } => "operator: retried",
                Happened::Terminated { why, .. } => {
                    is_terminated = true;
                    if why == "simulated" {
                        "operator: terminated"
                    } else {
                        "child: terminated"
                    }
                }
                _ => continue,
            });
        }
        let is_timer = |entry: &Happened| {
            matches!(
                entry,
                Happened::Step {
                    cause: Cause::Timer { .. },
                    ..
                }
            )
        };
        if sim.config.has_scenario(Scenario::ClockSteps)
            && let Some(index) = self
                .history
                .array_windows()
                .position(|[first, second]| first.at > second.at)
            && self.iter_entries().skip(index + 1).any(is_timer)
        {
            sim.count_situation("clock: timer fired after a step back");
        }
    }
}
