//! Calls [`process`] directly: there is no store, task or clock.

use std::assert_matches;
use std::sync::{Arc, mpsc};

use serde::{Deserialize, Serialize};

use super::command::{
    AdminCommand, AdminRequest, Command, EventRequest, Request, SendOutcome, StartRequest,
};
use super::input::{
    AttemptCompletion, EffectRouter, Isolation, PrefetchedRows, RunState, TransactionContext,
    TransactionInput,
};
use super::output::TransactionOutput;
use super::process;
use crate::data::Keyring;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::definition::input::{EncodedInput, Payload};
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::HeldRequest;
use crate::engine::format::encoding::unpack;
use crate::engine::format::history::{AttemptStats, RequestMetadata, StoredEvent};
use crate::engine::format::invocation::AttemptId;
use crate::engine::format::visit::list_leaves;
use crate::engine::random::SeededRng;
use crate::engine::run::LoadedRun;
use crate::machine::workflow::event_name;
use crate::machine::{Doubt, Outcome};
use crate::store::{Millis, Status, WorkerId};
use crate::{States, workflow};

const WORKER_ID: WorkerId = WorkerId(7);
const HOUR_MS: Millis = 3_600_000;

#[derive(States, Clone, Serialize, Deserialize)]
#[states(crate = crate)]
enum Payout {
    #[state(initial)]
    Review {
        cents: u32,
    },
    Paying,
    #[state(done)]
    Paid,
    #[state(failed)]
    Dropped,
}
use payout::*;

#[derive(Clone, Serialize, Deserialize)]
struct Quote {
    cents: u32,
}

#[workflow(name = "payout")]
#[rustfmt::skip]
impl Payout {
    #[on] fn edit(review: &mut Review, cents: u32) { review.cents = cents }
    #[on] fn requote(review: &mut Review, quote: Quote) { review.cents = quote.cents }
    #[on] fn approve(_: Review) -> Paying { Paying }
    #[after("1h")] fn expire(_: Review) -> Dropped { Dropped }
    #[effect] async fn pay(_: &Paying) -> Result<(), ()> { Ok(()) }
    #[on(pay.ok)] fn record_payment(_: Paying) -> Paid { Paid }
    #[on(pay.err)] fn record_failure(_: Paying) -> Dropped { Dropped }
    #[on] fn cancel(_: Paying) -> Dropped { Dropped }
}

struct DefaultRouter;

impl EffectRouter for DefaultRouter {}

/// One run, as a process that commits every change would hold it.
struct Fixture {
    definition: Arc<WorkflowDefinition>,
    run: Option<LoadedRun>,
    rows: PrefetchedRows,
    now: Millis,
    rng: SeededRng,
    is_worker: bool,
    has_permit: bool,
    running_attempts: Vec<AttemptId>,
}

impl Fixture {
    fn new() -> Self {
        Self {
            definition: Arc::new(WorkflowDefinition::new::<Payout>()),
            run: None,
            rows: PrefetchedRows::default(),
            now: 1_800_000_000_000,
            rng: SeededRng::new(1),
            is_worker: true,
            has_permit: true,
            running_attempts: Vec::new(),
        }
    }

    fn start_run() -> Self {
        let mut fixture = Self::new();
        fixture.call(fixture.build_start(100)).0.unwrap();
        fixture
    }

    fn build_start(&self, cents: u32) -> StartRequest {
        let input = EncodedInput::for_start::<Payout>((), Review { cents }, &Keyring::default());
        StartRequest {
            options: Default::default(),
            definition: self.definition.clone(),
            input: input.unwrap(),
        }
    }

    fn build_event(&self, event: &PayoutEvent) -> EventRequest {
        let input = EncodedInput::new(event, &Keyring::default()).unwrap();
        EventRequest::new(
            event_name::<Payout>(event),
            input,
            self.definition.version.clone(),
        )
    }

    fn process(
        &mut self,
        commands: &mut [Command],
        completions: &[AttemptCompletion],
    ) -> TransactionOutput {
        let versions = [self.definition.version.clone()];
        let context = TransactionContext {
            now: self.now,
            worker: self.is_worker.then_some((WORKER_ID, &versions)),
            is_draining: false,
            fan_out_concurrency: 4,
            keys: &Keyring::default(),
            rng: &self.rng,
            router: &DefaultRouter,
        };
        let input = TransactionInput {
            run_id: &"payout-1".into(),
            run: self
                .run
                .as_ref()
                .map_or(RunState::Missing, RunState::Loaded),
            rows: &self.rows,
            completions,
            commands,
            is_running_locally: &|id| self.running_attempts.contains(&id),
            acquire_permit: &mut |_, _| self.has_permit,
            reservation_nonce: None,
            isolation: Isolation::None,
        };
        let output = process(context, input);
        self.run = output.run.as_deref().cloned();
        self.running_attempts.extend(&output.claimed_attempts);
        for write in output.change.iter().flat_map(|change| &change.runs) {
            for (key, bytes) in &write.dedup_records {
                self.rows
                    .dedup_records
                    .insert(key.clone(), unpack(bytes).unwrap());
            }
        }
        output
    }

    fn call<R: Request>(&mut self, request: R) -> (Result<R::Reply, Error>, TransactionOutput) {
        let (sender, receiver) = mpsc::channel();
        let mut commands = [Command::new(request, move |reply| {
            sender.send(reply).unwrap()
        })];
        let output = self.process(&mut commands, &[]);
        commands.into_iter().for_each(Command::send_reply);
        (receiver.recv().unwrap(), output)
    }

    fn send(&mut self, event: &PayoutEvent) -> (Result<SendOutcome, Error>, TransactionOutput) {
        self.call(self.build_event(event))
    }

    fn complete_attempt(&mut self, result: AttemptResult) -> TransactionOutput {
        let id = self.running_attempts.remove(0);
        let stats = AttemptStats::new(id.attempt_number);
        self.process(
            &mut [],
            &[AttemptCompletion {
                id,
                effect_name: "pay".into(),
                result,
                stats,
                reserved_token_count: 0,
                heartbeat: None,
            }],
        )
    }

    fn run(&self) -> &LoadedRun {
        self.run.as_ref().unwrap()
    }

    #[track_caller]
    fn assert_state(&self, status: Status, state: &str) {
        let leaves = list_leaves(&self.run().checkpoint.visits);
        assert_eq!(
            (self.run().metadata.status, &*leaves.join("+")),
            (status, state)
        );
    }
}

fn create_success() -> AttemptResult {
    AttemptResult::Succeeded(Payload::from_untyped_outcome(&Outcome::Ok(())))
}

fn build_admin_request(command: AdminCommand, seen_seq: Option<u64>) -> AdminRequest {
    AdminRequest {
        command,
        seen_seq,
        sender: RequestMetadata::default(),
    }
}

#[test]
fn waiting_run_has_no_owner_and_is_due_at_its_timer() {
    let fixture = Fixture::start_run();
    fixture.assert_state(Status::Waiting, "Review");
    let metadata = &fixture.run().metadata;
    assert_eq!(
        (metadata.owner, metadata.due_at),
        (None, Some(fixture.now + HOUR_MS))
    );
}

#[test]
fn event_for_a_missing_run_writes_nothing() {
    let (reply, output) = Fixture::new().send(&PayoutEvent::Approve);
    assert_matches!(reply.err(), Some(Error::UnknownRun { .. }));
    assert!(output.change.is_none());
}

#[test]
fn repeated_start_writes_nothing_and_other_input_is_refused() {
    let mut fixture = Fixture::start_run();
    let (reply, output) = fixture.call(fixture.build_start(100));
    assert!(reply.is_ok() && output.change.is_none());
    let (reply, _) = fixture.call(fixture.build_start(200));
    assert_matches!(reply.err(), Some(Error::RunExists { .. }));
}

#[test]
fn step_and_claim_share_one_fenced_change() {
    let mut fixture = Fixture::start_run();
    let revision = fixture.run().revision;
    let (_, output) = fixture.send(&PayoutEvent::Approve);
    let change = output.change.unwrap();
    assert_eq!(
        (output.claimed_attempts.len(), change.fence),
        (1, Some(WORKER_ID))
    );
    assert_eq!(
        (
            change.runs[0].expected_revision,
            change.runs[0].history.len()
        ),
        (revision, 1)
    );

    let output = fixture.complete_attempt(create_success());
    fixture.assert_state(Status::Done, "Paid");
    assert_eq!(output.owner, None);
}

#[test]
fn attempt_is_claimed_only_by_a_worker_with_a_permit() {
    for (is_worker, has_permit) in [(false, true), (true, false)] {
        let mut fixture = Fixture {
            is_worker,
            has_permit,
            ..Fixture::start_run()
        };
        let (_, output) = fixture.send(&PayoutEvent::Approve);
        fixture.assert_state(Status::Running, "Paying");
        assert!(output.claimed_attempts.is_empty() && output.owner.is_none());
    }
}

#[test]
fn refused_event_writes_nothing() {
    let (reply, output) = Fixture::start_run().send(&PayoutEvent::Cancel);
    assert_matches!(reply.err(), Some(Error::Refused(_)));
    assert!(output.change.is_none());
}

#[test]
fn due_timer_precedes_an_event() {
    let mut fixture = Fixture::start_run();
    fixture.now += HOUR_MS;
    assert!(fixture.send(&PayoutEvent::Approve).0.is_err());
    fixture.assert_state(Status::Failed, "Dropped");
}

#[test]
fn dedup_key_gives_one_step() {
    let mut fixture = Fixture::start_run();
    let mut send_edit = |cents| {
        let mut request = fixture.build_event(&PayoutEvent::Edit { cents });
        request.sender.dedup_key = Some("request-1".into());
        let (reply, output) = fixture.call(request);
        (reply.err(), output.steps.len())
    };
    assert_matches!(send_edit(5), (None, 1));
    assert_matches!(send_edit(5), (None, 0));
    assert_matches!(send_edit(6), (Some(Error::KeyReused { .. }), 0));
}

#[test]
fn event_for_an_earlier_step_is_stale() {
    let mut fixture = Fixture::start_run();
    fixture.send(&PayoutEvent::Edit { cents: 900 }).0.unwrap();
    let mut approve_at = |seq| {
        let request = fixture.build_event(&PayoutEvent::Approve);
        fixture
            .call(EventRequest {
                seen_seq: Some(seq),
                ..request
            })
            .0
            .err()
    };
    assert_matches!(approve_at(0), Some(Error::Stale { .. }));
    assert_matches!(approve_at(2), Some(Error::Stale { .. }));
    assert_matches!(approve_at(1), None);
}

#[test]
fn exit_is_held_until_the_attempt_has_an_outcome() {
    let mut fixture = Fixture::start_run();
    fixture.send(&PayoutEvent::Approve).0.unwrap();
    let (reply, _) = fixture.send(&PayoutEvent::Cancel);
    assert!(matches!(reply, Ok(SendOutcome::Held { .. })));
    fixture.complete_attempt(create_success());
    fixture.assert_state(Status::Done, "Paid");
    assert!(fixture.run().checkpoint.held_events.is_empty());
}

#[test]
fn orphaned_attempt_parks_the_run_until_it_is_retried() {
    let mut fixture = Fixture::start_run();
    fixture.send(&PayoutEvent::Approve).0.unwrap();
    let first_attempt = fixture.running_attempts.remove(0);
    assert!(fixture.process(&mut [], &[]).claimed_attempts.is_empty());
    assert_matches!(
        fixture.run().checkpoint.park_reason(),
        Some(Park::InDoubt {
            doubt: Doubt::Crashed,
            ..
        })
    );

    let (reply, _) = fixture.call(build_admin_request(
        AdminCommand::Retry { reason: None },
        Some(1),
    ));
    assert_matches!(reply, Err(Error::Stale { .. }));
    let (_, output) = fixture.call(build_admin_request(
        AdminCommand::Retry { reason: None },
        None,
    ));
    assert!(
        output.claimed_attempts
            == [AttemptId {
                attempt_number: 2,
                ..first_attempt
            }]
    );
}

#[test]
fn termination_precedes_a_due_timer() {
    let mut fixture = Fixture::start_run();
    fixture.now += HOUR_MS;
    let command = AdminCommand::Terminate {
        reason: "duplicate".into(),
    };
    fixture.call(build_admin_request(command, None)).0.unwrap();
    fixture.assert_state(Status::Terminated, "Review");
}

#[test]
fn ids_do_not_repeat_after_a_restore() {
    let mut fixture = Fixture::start_run();
    let backup = LoadedRun {
        may_be_restored: true,
        ..fixture.run().clone()
    };
    let [before, after] = [(); 2].map(|()| {
        fixture.run = Some(backup.clone());
        fixture.now += 1;
        fixture.send(&PayoutEvent::Approve).1.claimed_attempts[0].invocation_id
    });
    assert!(before < after, "{before} {after}");
}

#[test]
fn held_event_with_an_unknown_field_parks_the_run_and_is_kept() {
    let mut fixture = Fixture::start_run();
    fixture.rows.worker_ids = Some(vec![WORKER_ID]);
    let value = serde_json::json!({"requote": {"quote": {"cents": 5, "currency": "EUR"}}});
    let value = crate::data::encode(&value).unwrap().bytes.into();
    let held_events = &mut fixture.run.as_mut().unwrap().checkpoint.held_events;
    held_events.push(HeldRequest {
        event: StoredEvent {
            name: "requote".into(),
            value,
            sender: RequestMetadata::default(),
        },
        version: (1, 1),
        dedup_key: "request-1".into(),
        request_digest: 0,
        received_at: fixture.now,
        target: None,
        is_deferred: false,
        is_pinned: false,
    });
    // The second transaction must not resume the run only to park it again.
    for _ in 0..2 {
        fixture.process(&mut [], &[]);
        let checkpoint = &fixture.run().checkpoint;
        assert_matches!(checkpoint.park_reason(), Some(Park::Unreadable(reason)) if reason.contains("`requote`"));
        assert_eq!(
            (checkpoint.held_events.len(), checkpoint.entry_count),
            (1, 2)
        );
    }
}
