//! Outside events: deduplicated, and then applied, held or refused.

use super::command::{EventRequest, SendOutcome, StepResult};
use super::state::RunTransaction;
use super::step::PendingStep;
use super::tokens::list_event_edges;
use crate::data::MAX_VALUE_BYTES;
use crate::engine::definition::input::Payload;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::workflow::{StepInput, WorkflowDefinition};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::format::checkpoint::HeldRequest;
use crate::engine::format::history::{StoredEntry, StoredEvent, StoredInput};
use crate::engine::format::ids::generate_dedup_key;
use crate::engine::format::messages::{DedupOutcome, DedupRecord, EventMessage};
use crate::engine::format::token::TokenTarget;
use crate::machine::Reason;
use crate::machine::table::{ROOT, StateId};
use crate::store::{Attachments, Status};

/// Held events are part of the checkpoint, and each is tried again after every step.
const MAX_HELD_EVENTS: usize = 1000;

/// What an event that is not refused can do now.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and is usually `Apply`"
)]
pub(super) enum EventDisposition {
    Apply(PendingStep),
    /// An effect's outcome or an overdue step has to come first.
    Blocked,
    Deferred,
}

impl RunTransaction<'_> {
    pub fn handle_event(&mut self, request: &EventRequest) -> Result<SendOutcome, Error> {
        let (run, version) = (&self.run, &request.version);
        if version.workflow != run.metadata.version.workflow
            || request.requires_version && *version != run.metadata.version
        {
            return Err(run.build_wrong_workflow_error(version));
        }
        if let Some(outcome) = self.find_duplicate(request)? {
            return Ok(outcome);
        }
        let target = request
            .token
            .as_ref()
            .map(|token| self.resolve_token(token))
            .transpose()?;
        if run.metadata.status == Status::Terminated || run.definition.is_none() && !run.is_live() {
            return Err(run.build_ended_error());
        }
        self.validate_seen_seq(request.seen_seq)?;

        let mut event = StoredEvent {
            name: request.name.clone(),
            value: request.input.payload.bytes.clone(),
            sender: request.sender.clone(),
        };
        let mut version = version.numbers();
        let mut attachments = request.input.payload.attachments.clone();
        if let Some(definition) = &run.definition {
            let upgraded = definition.upgrade_event(&mut event, &mut version, &mut attachments);
            upgraded.map_err(build_upgrade_error)?;
        }
        self.rows.check_references(&attachments)?;
        let disposition = match run.definition.clone() {
            Some(definition) => self.classify_new_event(&definition, &event, target.as_ref())?,
            None => EventDisposition::Blocked,
        };

        let (dedup_key, request_digest) = (
            request.sender.dedup_key.clone(),
            request.input.digest.stored(),
        );
        let outcome = match disposition {
            EventDisposition::Apply(step) => {
                self.run.build_parked_error().map_or(Ok(()), Err)?;
                SendOutcome::Applied(self.apply_event(step, event, dedup_key, request_digest)?)
            }
            EventDisposition::Blocked | EventDisposition::Deferred => {
                let dedup_key =
                    dedup_key.unwrap_or_else(|| generate_dedup_key(request.sender.nonce));
                self.hold_event(HeldRequest {
                    event,
                    version,
                    dedup_key: dedup_key.clone(),
                    request_digest,
                    received_at: self.context.now,
                    target,
                    is_deferred: matches!(disposition, EventDisposition::Deferred),
                    is_pinned: request.seen_seq.is_some(),
                })?;
                SendOutcome::Held {
                    run_number: self.run.number,
                    dedup_key,
                }
            }
        };
        self.writes.attachments.merge(attachments);
        Ok(outcome)
    }

    /// The first reply, if the request's deduplication key was used before.
    fn find_duplicate(&self, request: &EventRequest) -> Result<Option<SendOutcome>, Error> {
        let Some(key) = &request.sender.dedup_key else {
            return Ok(None);
        };
        match self
            .writes
            .dedup_records
            .get(key)
            .or_else(|| self.rows.dedup_records.get(key))
        {
            Some(record) if request.input.digest.matches(record.request_digest) => {
                SendOutcome::from_dedup_outcome(record.outcome.clone(), self.run.number, key)
                    .map(Some)
            }
            Some(_) => Err(Error::KeyReused { key: key.clone() }),
            None => Ok(None),
        }
    }

    fn classify_new_event(
        &mut self,
        definition: &WorkflowDefinition,
        event: &StoredEvent,
        target: Option<&TokenTarget>,
    ) -> Result<EventDisposition, Error> {
        if self.flags.has_overdue_steps {
            return Ok(EventDisposition::Blocked);
        }
        if let Err(error) = self.run.snapshot.get() {
            return if self.run.is_live() {
                self.require_other_worker(error)
                    .map(|()| EventDisposition::Blocked)
            } else {
                Err(self.run.build_ended_error())
            };
        }
        let scope = self.compute_scope(definition.table, target);
        self.classify_event(definition, event, scope, target)
    }

    /// With a `target`, returns `Error::Stale` unless the token's holder saw the visits involved.
    pub fn classify_event(
        &mut self,
        definition: &WorkflowDefinition,
        event: &StoredEvent,
        scope: StateId,
        target: Option<&TokenTarget>,
    ) -> Result<EventDisposition, Error> {
        let table = definition.table;
        let step = match self.compute_step(StepInput::Event(&event.value, scope), 0) {
            Err(Error::Refused(refused)) if *refused.reason() == Reason::Deferred => {
                return match target {
                    Some(target) if !self.has_seen_deferring_state(table, &event.name, target) => {
                        Err(self.run.build_stale_error())
                    }
                    _ => Ok(EventDisposition::Deferred),
                };
            }
            Err(Error::Refused(refused))
                if *refused.reason() == Reason::NotAccepted
                    && scope != ROOT
                    && self.is_event_accepted(&event.name) =>
            {
                return Err(Error::WrongRegion {
                    run: self.run.id.clone(),
                    state: table.states[scope].name.into(),
                    event: event.name.clone(),
                });
            }
            step => step?,
        };
        if target.is_some_and(|target| !self.has_seen_sources(table, &step.trace, scope, target)) {
            return Err(self.run.build_stale_error());
        }
        let has_timed_out = list_event_edges(table, &step.trace).any(|(edge, _)| {
            self.blocked
                .timed_out_states
                .contains(&table.edges[edge].sources[0])
        });
        if has_timed_out || self.is_step_blocked(definition, &step, None) {
            return Ok(EventDisposition::Blocked);
        }
        Ok(EventDisposition::Apply(step))
    }

    fn is_event_accepted(&self, name: &str) -> bool {
        self.run.snapshot.decoded.as_ref().is_ok_and(|snapshot| {
            let (table, leaves) = (snapshot.table(), snapshot.leaves());
            table
                .accepted(&leaves)
                .any(|event| table.events[event].name == name)
        })
    }

    /// An output that cannot be stored refuses the event, since a repeat could not return it.
    fn encode_output(&self, step: &PendingStep) -> Result<Option<Payload>, Error> {
        let Some(output) = &step.trace.output else {
            return Ok(None);
        };
        let payload = catch_user_panic(|| Ok(step.snapshot.encode_output(&**output)?))?;
        self.rows.check_references(&payload.attachments)?;
        Ok(Some(payload))
    }

    fn apply_event(
        &mut self,
        step: PendingStep,
        event: StoredEvent,
        dedup_key: Option<String>,
        request_digest: u64,
    ) -> Result<StepResult, Error> {
        let output = self.encode_output(&step)?;
        self.apply_step(step, StoredInput::Event(event))?;
        self.run.checkpoint.timer_bursts.clear();
        let mut result = self.build_step_result();
        if let Some(output) = output {
            self.writes.attachments.merge(output.attachments);
            result.output = Some(output.bytes);
        }
        if let Some(dedup_key) = dedup_key {
            self.put_dedup_record(dedup_key, request_digest, result.to_dedup_outcome());
        }
        Ok(result)
    }

    /// Holds the event without running the workflow's code, or records why it cannot be held.
    pub fn handle_event_message(&mut self, message: EventMessage) {
        // It precedes the timers that were not due when it was sent, but no earlier event.
        let last_held = self.run.checkpoint.held_events.last();
        let earliest = last_held.map_or(0, |held| held.received_at);
        let mut held = HeldRequest {
            event: message.event,
            version: message.version,
            dedup_key: message.dedup_key,
            request_digest: message.request_digest,
            received_at: message.sent_at.min(self.context.now).max(earliest),
            target: None,
            is_deferred: false,
            is_pinned: message.seen_seq.is_some(),
        };
        let mut try_hold = || {
            let target = message
                .token
                .as_ref()
                .map(|token| self.resolve_token(token));
            held.target = target.transpose()?;
            if !self.run.is_live() {
                return Err(self.run.build_ended_error());
            }
            self.validate_seen_seq(message.seen_seq)?;
            self.rows.check_references(&message.attachments)?;
            self.hold_event(held.clone())
        };
        match try_hold() {
            Ok(()) => self.writes.attachments.merge(message.attachments),
            Err(error) => self.refuse_held_event(held, &error),
        }
    }

    pub fn can_hold(&self, event: &StoredEvent) -> bool {
        let others = &self.run.checkpoint.held_events;
        let byte_count: usize = others.iter().map(|held| held.event.value.len()).sum();
        others.len() < MAX_HELD_EVENTS && byte_count + event.value.len() <= MAX_VALUE_BYTES
    }

    pub fn hold_event(&mut self, held: HeldRequest) -> Result<(), Error> {
        if !self.can_hold(&held.event) {
            return Err(Error::TooManyHeld {
                run: self.run.id.clone(),
                events: MAX_HELD_EVENTS,
                bytes: MAX_VALUE_BYTES,
            });
        }
        self.append_entry(StoredEntry::Held(held.event.clone()));
        self.put_dedup_record(
            held.dedup_key.clone(),
            held.request_digest,
            DedupOutcome::Held,
        );
        self.run.checkpoint.held_events.push(held);
        Ok(())
    }

    /// Returns true if the run has changed, or if no further step may be taken.
    pub fn try_held_event(&mut self, definition: &WorkflowDefinition, index: usize) -> bool {
        let held = &self.run.checkpoint.held_events[index];
        if held.version == definition.version.numbers()
            && let Err(error) = definition.verify_event(&held.event.value)
            && self.decline_input(&held.event.name.clone(), &error)
        {
            return true;
        }
        let mut held = self.run.checkpoint.held_events.remove(index);
        match self.apply_held_event(definition, &mut held) {
            Ok(true) => {}
            Ok(false) => {
                self.run.checkpoint.held_events.insert(index, held);
                return false;
            }
            Err(error) => self.refuse_held_event(held, &error),
        }
        true
    }

    /// Returns false if the event has to stay held.
    fn apply_held_event(
        &mut self,
        definition: &WorkflowDefinition,
        held: &mut HeldRequest,
    ) -> Result<bool, Error> {
        let mut attachments = Attachments::default();
        let upgraded =
            definition.upgrade_event(&mut held.event, &mut held.version, &mut attachments);
        upgraded.map_err(build_upgrade_error)?;
        self.rows.check_references(&attachments)?;
        self.writes.attachments.merge(attachments);
        let scope = self.compute_scope(definition.table, held.target.as_ref());
        // Once its visit has ended or deferred it, the event is for the visits that follow.
        let mut visits = self.run.checkpoint.visits.iter();
        let target = held
            .target
            .as_ref()
            .filter(|target| !held.is_deferred && visits.any(|visit| visit.is_same(&target.visit)));
        match self.classify_event(definition, &held.event, scope, target) {
            Ok(EventDisposition::Apply(step)) => {
                let dedup_key = Some(held.dedup_key.clone());
                self.apply_event(step, held.event.clone(), dedup_key, held.request_digest)?;
                return Ok(true);
            }
            Ok(EventDisposition::Blocked) => {}
            Ok(EventDisposition::Deferred) => held.is_deferred = true,
            Err(Error::WrongRegion { .. }) if held.is_deferred => {}
            Err(Error::Refused(refused))
                if held.is_deferred && *refused.reason() == Reason::NotAccepted => {}
            Err(error) => return Err(error),
        }
        Ok(false)
    }

    pub fn refuse_held_event(&mut self, held: HeldRequest, error: &Error) {
        // The sender learns no more of a defect than an HTTP client would. The history has it all.
        let reason_for_sender = match error.kind() {
            ErrorKind::Internal => "its step failed; the run's history has the cause".to_owned(),
            _ => error.to_string(),
        };
        let outcome = DedupOutcome::Refused(reason_for_sender);
        self.put_dedup_record(held.dedup_key, held.request_digest, outcome);
        self.append_entry(StoredEntry::Refused {
            event_name: held.event.name,
            sender: held.event.sender,
            reason: error.to_string(),
        });
    }

    fn put_dedup_record(&mut self, key: String, request_digest: u64, outcome: DedupOutcome) {
        let record = DedupRecord {
            request_digest,
            outcome,
        };
        self.writes.dedup_records.insert(key, record);
    }
}

fn build_upgrade_error(reason: String) -> Error {
    Error::invalid("the event is of an earlier version than the run:", reason)
}
