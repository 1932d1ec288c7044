//! Compares the responses that senders received with the history.

use std::collections::BTreeSet;

use staterail::Error;
use staterail::engine::{Cause, Happened, HeldEvent, HistoryEntry, Receipt};

use super::RunChecker;
use crate::simulation::requests::{Command, Request, Response};
use crate::simulation::state::require;
use crate::simulation::workflows::article::REVIEW_TIMEOUT_MS;

fn get_sender(entry: &Happened) -> Option<&str> {
    match entry {
        Happened::Step {
            cause: Cause::Event { by, .. },
            ..
        }
        | Happened::Held { by, .. }
        | Happened::Refused { by, .. }
        | Happened::Resolved { by, .. }
        | Happened::Retried { by }
        | Happened::Terminated { by, .. } => by.as_deref(),
        _ => None,
    }
}

fn get_cause(entry: &HistoryEntry) -> Option<&Cause> {
    match &entry.what {
        Happened::Step { cause, .. } => Some(cause),
        _ => None,
    }
}

impl Request {
    fn is_approval(&self) -> bool {
        self.event().is_some_and(|event| event.name == "approve")
    }

    fn is_stale(&self) -> bool {
        matches!(self.response, Response::Rejected(Error::Stale { .. }))
    }

    fn has_region_token(&self) -> bool {
        self.event()
            .is_some_and(|event| event.fields["region"].is_string())
    }
}

impl RunChecker<'_> {
    fn find_entries(&self, request: &Request) -> Vec<&HistoryEntry> {
        let entries = self.history.iter();
        entries
            .filter(|entry| get_sender(&entry.what) == Some(&request.sender))
            .collect()
    }

    pub async fn check_responses(&self) {
        for request in &self.requests {
            // The request, and the others with its deduplication key.
            let same_key_requests: Vec<_> = (self.requests.iter().copied())
                .filter(|other| {
                    other.sender == request.sender
                        || request
                            .dedup_key()
                            .is_some_and(|key| other.dedup_key() == Some(key))
                })
                .collect();
            self.check_response(request, &same_key_requests);
            if let (Response::Applied(receipt), Some(key)) =
                (&request.response, request.dedup_key())
            {
                let stored = self.database.observer.answer(&request.run_id, key).await;
                let is_same = stored.as_ref().ok() == Some(receipt);
                require!(
                    self,
                    OneStepPerKey,
                    is_same,
                    "the key of {request:?} now gives {stored:?}"
                );
            }
            self.count_response(request, &same_key_requests);
        }
        let start_tokens = self
            .requests
            .iter()
            .filter_map(|request| match &request.response {
                Response::Started(token) => Some(token),
                _ => None,
            });
        let start_tokens: Vec<_> = start_tokens.collect();
        let are_equal = start_tokens
            .array_windows()
            .all(|[first, second]| first == second);
        require!(
            self,
            OneStepPerKey,
            are_equal,
            "its starts returned {start_tokens:?}"
        );
    }

    fn check_response(&self, request: &Request, same_key_requests: &[&Request]) {
        let has_entry = !self.find_entries(request).is_empty();
        let entries = same_key_requests
            .iter()
            .flat_map(|other| self.find_entries(other));
        let entries: Vec<_> = entries.map(|entry| &entry.what).collect();
        let held_count = entries
            .iter()
            .filter(|entry| matches!(entry, Happened::Held { .. }))
            .count();
        let final_count = entries.len() - held_count;
        require!(
            self,
            OneStepPerKey,
            held_count <= 1 && final_count <= 1,
            "{request:?} led to {entries:?}"
        );

        let is_consistent = match &request.response {
            Response::Started(_) | Response::Unconfirmed => true,
            Response::Applied(receipt) => self.is_receipt_recorded(request, receipt),
            Response::Held => {
                let is_match =
                    |held: &HeldEvent| request.dedup_key().is_none_or(|key| held.key == key);
                held_count > 0 && (final_count > 0 || self.view.held.iter().any(is_match))
            }
            // A retry does nothing if a worker has just resumed the run.
            Response::Done => {
                has_entry
                    || matches!(request.command, Command::Retry)
                        && self
                            .iter_entries()
                            .any(|entry| *entry == Happened::Retried { by: None })
            }
            Response::Rejected(Error::RefusedLater { .. }) => {
                !has_entry
                    && matches!(
                        entries[..],
                        [_, Happened::Refused { .. }] | [Happened::Refused { .. }, _]
                    )
            }
            Response::Rejected(Error::KeyReused { .. }) => {
                let mut others = same_key_requests
                    .iter()
                    .filter(|other| other.event() != request.event());
                !has_entry && others.any(|other| !self.find_entries(other).is_empty())
            }
            Response::Rejected(Error::RunExists { .. }) => false,
            Response::Rejected(_) => !has_entry,
        };
        require!(
            self,
            ResponseMatchesHistory,
            is_consistent,
            "{request:?} contradicts {entries:?}"
        );
    }

    fn is_receipt_recorded(&self, request: &Request, receipt: &Receipt) -> bool {
        let entry = self
            .history
            .get(receipt.step as usize)
            .map(|entry| &entry.what);
        let Some(Happened::Step {
            cause: Cause::Event { event, by, key, .. },
            states,
            ..
        }) = entry
        else {
            return false;
        };
        request.event().is_some_and(|sent| sent.name == event)
            && (key.as_deref(), states) == (request.dedup_key(), &receipt.states)
            && receipt.repeated == (by.as_ref() != Some(&request.sender))
    }

    fn count_response(&self, request: &Request, same_key_requests: &[&Request]) {
        let has_entry = |request| !self.find_entries(request).is_empty();
        self.sim.count_situation(match &request.response {
            Response::Applied(receipt) if receipt.repeated => {
                if same_key_requests
                    .iter()
                    .any(|other| other.build != request.build && has_entry(other))
                {
                    self.sim
                        .count_situation("deploy: request repeated on another build");
                }
                "sender: duplicate"
            }
            Response::Applied(_) if request.has_region_token() => {
                "region: event applied to one region"
            }
            Response::Rejected(Error::WrongRegion { .. }) => {
                "region: event refused for the wrong region"
            }
            Response::Rejected(Error::Stale { .. }) if request.is_pinned => "sender: stale step",
            Response::Rejected(Error::Stale { .. }) => "sender: stale token",
            Response::Rejected(Error::KeyReused { .. }) => "sender: key reused",
            Response::Rejected(Error::Store(_)) => "sender: store failed",
            Response::Rejected(_) => "sender: refused",
            Response::Unconfirmed if has_entry(request) => "sender: unconfirmed, committed",
            Response::Unconfirmed => "sender: unconfirmed, not committed",
            _ => "sender: acknowledged",
        });
    }

    /// A request acts only on what its sender saw, and is stale only if that has changed.
    pub fn check_targets(&self) {
        require!(
            self,
            EventReachesOnlyItsTarget,
            self.view.context["has_misdirected_event"] == false,
            "an event was applied to a visit, a region or an amount that its sender did not see"
        );
        for request in &self.requests {
            match request.seen {
                Some(seen) if !self.sim.is_rolled_back(seen.position) => {
                    self.check_freshness(request, &self.history[seen.entry_count..]);
                }
                Some(_) if request.is_stale() => {
                    self.sim.count_situation("restore: lost token refused")
                }
                _ => {}
            }
        }
    }

    /// `unseen_entries` were appended after the sender read the run.
    fn check_freshness(&self, request: &Request, unseen_entries: &[HistoryEntry]) {
        let is_own = |entry: &HistoryEntry| get_sender(&entry.what) == Some(&request.sender);
        let is_migration = |cause: &Cause| matches!(cause, Cause::Migration { .. });
        if let Some(index) = unseen_entries.iter().position(is_own) {
            let mut causes = unseen_entries[..index].iter().filter_map(get_cause);
            let is_fresh = !request.is_pinned || causes.clone().next().is_none();
            require!(
                self,
                StaleInputIsRejected,
                is_fresh,
                "{request:?} was accepted after a later step"
            );
            if request.is_approval() && causes.any(is_migration) {
                self.sim.count_situation("migration: token used afterwards");
            }
        } else if request.is_stale() {
            let mut causes = unseen_entries.iter().filter_map(get_cause);
            let has_changed = if request.is_pinned {
                !unseen_entries.is_empty()
            } else {
                causes.clone().any(|cause| !is_migration(cause))
            };
            require!(
                self,
                ResponseMatchesHistory,
                has_changed,
                "{request:?} is stale although nothing changed"
            );
            let first_event = causes.find_map(|cause| match cause {
                Cause::Event { event, .. } => Some(&**event),
                _ => None,
            });
            if request.is_approval() && !request.is_pinned && first_event == Some("amend") {
                self.sim
                    .count_situation("gate: approval stale after an amendment");
            }
        }
    }

    /// An article's review accepts an approval only before its deadline, and expires only after it.
    pub fn check_review_deadline(&self) {
        if self.view.summary.version.workflow != "article" {
            return;
        }
        let (mut deadline, mut senders_held_in_time) = (None, BTreeSet::new());
        for HistoryEntry { at, what, seq, .. } in &self.history {
            let is_overdue = deadline.is_some_and(|deadline| at.as_millis() >= deadline);
            if let (Happened::Held { by, .. }, false) = (what, is_overdue) {
                senders_held_in_time.insert(by);
            }
            let Happened::Step { cause, states, .. } = what else {
                continue;
            };
            match cause {
                Cause::Event { event, by, .. } if event == "approve" => {
                    let is_in_time = !is_overdue || senders_held_in_time.contains(by);
                    require!(
                        self,
                        StaleInputIsRejected,
                        is_in_time,
                        "the approval of step {seq} was overdue"
                    );
                }
                Cause::Timer { timer } if timer == "expire" => {
                    require!(
                        self,
                        StaleInputIsRejected,
                        is_overdue,
                        "the timer of step {seq} fired early"
                    );
                    if self
                        .requests
                        .iter()
                        .any(|request| request.is_approval() && request.is_stale())
                    {
                        self.sim
                            .count_situation("sender: approved an expired review");
                    }
                }
                _ => {}
            }
            let is_in_review = states.iter().any(|state| state.ends_with("Review"));
            deadline = is_in_review.then(|| deadline.unwrap_or(at.as_millis() + REVIEW_TIMEOUT_MS));
        }
    }
}
