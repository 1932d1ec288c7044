//! The `support` workflow.

use std::assert_matches;
use std::time::Duration;

use proptest::prelude::*;
use staterail::llm::{LlmError, Model, Reply, Script};
use staterail::testing::{Kit, Tour};
use staterail::{Error, Failure, Outcome, Snapshot, Timestamp, any_visit, data};
use staterail_examples::support::stage::{Preparing, Review};
use staterail_examples::support::states::{Escalated, Paused, Sent};
use staterail_examples::support::writing::FailedTransient;
use staterail_examples::support::{
    Draft, Outbox, Services, Support, SupportEvent, SupportOutcome, SupportPausedResume, Ticket,
    stand_in,
};
use tempfile::TempDir;

const ROUTINE: &str = "I forgot my password. How do I reset it?";
const UNUSUAL: &str = "Do you sell gift cards for weddings?";
const CUSTOMER: &str = "customer@example.com";
const BUSY: LlmError = LlmError::RateLimited { retry_after: None };

fn ticket(text: &str) -> Ticket {
    Ticket {
        from: CUSTOMER.into(),
        text: text.into(),
    }
}

fn draft(confidence: f64) -> Draft {
    Draft {
        text: "Hello".into(),
        confidence,
    }
}

/// The real effects, with one ticket started as `t`.
struct Desk {
    kit: Kit,
    outbox: Outbox,
    _directory: TempDir,
}

impl Desk {
    async fn open(model: Model, text: &str) -> Result<Self, Error> {
        let directory = tempfile::tempdir().unwrap();
        let outbox = Outbox(directory.path().join("outbox.jsonl"));
        let services = Services {
            model,
            outbox: outbox.clone(),
        };
        let kit = Kit::open(|engine| engine.register::<Support>(services)).await?;
        kit.start::<Support>("t", ticket(text), Preparing).await?;
        Ok(Self {
            kit,
            outbox,
            _directory: directory,
        })
    }

    fn mailed(&self) -> Vec<String> {
        self.outbox
            .mails()
            .unwrap()
            .into_iter()
            .map(|mail| mail.to)
            .collect()
    }
}

#[tokio::test]
async fn every_transition_can_be_taken() -> Result<(), Error> {
    let tour = Tour::<Support>::new(ticket(ROUTINE), Preparing)
        .ok(SupportOutcome::Write, draft(0.8))
        .ok(SupportOutcome::Write, draft(0.79))
        .ok(SupportOutcome::Check, Vec::new())
        .ok(SupportOutcome::Send, "receipt".into())
        .event(SupportEvent::Revise {
            feedback: "Shorter".into(),
        });
    tour.walk().await?.assert_complete();
    Ok(())
}

#[tokio::test]
async fn a_confident_draft_skips_review() -> Result<(), Error> {
    let desk = Desk::open(stand_in(), ROUTINE).await?;
    desk.kit.expect::<Support, Sent>("t").await?;
    assert_eq!(desk.mailed(), [CUSTOMER]);
    assert!(
        desk.outbox.mails().unwrap()[0]
            .text
            .contains("Reset password")
    );
    Ok(())
}

#[tokio::test]
async fn a_legal_threat_is_reviewed_however_sure_the_model_is() -> Result<(), Error> {
    let model = Model::new(Script::new([Reply::json(draft(1.0))]));
    let desk = Desk::open(model, "Refund me, or my LAWYER calls.").await?;
    let review = desk.kit.expect::<Support, Review>("t").await?;
    assert_eq!(review.state().concerns, ["a legal threat"]);
    assert!(desk.mailed().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_event_that_the_state_lacks_is_refused_and_leaves_nothing() -> Result<(), Error> {
    let Desk { kit, .. } = &Desk::open(stand_in(), UNUSUAL).await?;
    kit.expect::<Support, Review>("t").await?;
    let before = kit.show("t").await?;
    let Err(Error::Refused(refused)) = kit.send(any_visit("t"), SupportEvent::Resume).await else {
        panic!("`resume` was not refused");
    };
    assert_eq!(refused.accepted(), ["approve", "revise", "pause"]);
    assert_eq!(kit.show("t").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_duplicate_approval_sends_one_mail_even_across_a_restart() -> Result<(), Error> {
    let desk = Desk::open(stand_in(), UNUSUAL).await?;
    let token = desk.kit.expect::<Support, Review>("t").await?.token();
    let approve = || {
        desk.kit
            .send(token.clone(), SupportEvent::Approve)
            .key("click")
    };
    let first = approve().await?;
    desk.kit.expect::<Support, Sent>("t").await?;
    desk.kit.restart().await;
    assert_eq!(approve().await?, first);
    assert_eq!(desk.mailed(), [CUSTOMER]);
    Ok(())
}

#[tokio::test]
async fn an_approval_of_the_first_draft_does_not_send_the_second() -> Result<(), Error> {
    let desk = Desk::open(stand_in(), UNUSUAL).await?;
    let first = desk.kit.expect::<Support, Review>("t").await?;
    let stale = first.token();
    first.revise("Invoice download".into()).await?;

    let second = desk.kit.expect::<Support, Review>("t").await?.state().draft;
    assert!(
        second.text.contains("invoice") && second.confidence >= 0.8,
        "{second:?}"
    );
    let answer = desk.kit.send(stale, SupportEvent::Approve).await;
    assert_matches!(answer, Err(Error::Stale { .. }));
    assert!(desk.mailed().is_empty());
    Ok(())
}

#[tokio::test]
async fn repeated_errors_pass_through_the_transient_state_and_end_in_the_fallback()
-> Result<(), Error> {
    let script = Script::new([BUSY; 4].map(Reply::from));
    let Desk { kit, .. } = &Desk::open(Model::new(script.clone()), ROUTINE).await?;
    for calls in 1..=3 {
        kit.settle().await;
        assert!(kit.snapshot::<Support>("t").await?.is::<FailedTransient>());
        assert_eq!(script.requests().len(), calls);
        kit.restart().await;
        kit.advance(Duration::from_secs(30)).await;
    }
    let why = kit.expect::<Support, Escalated>("t").await?.state().why;
    assert_eq!(why, "`write`: the provider's rate limit was reached");
    assert_eq!(script.requests().len(), 4);
    Ok(())
}

#[tokio::test]
async fn an_error_that_will_not_pass_is_escalated_at_once() -> Result<(), Error> {
    let desk = Desk::open(
        Model::new(Script::new([LlmError::Truncated.into()])),
        ROUTINE,
    )
    .await?;
    desk.kit.expect::<Support, Escalated>("t").await?;
    assert_eq!(desk.kit.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test]
async fn a_review_is_reminded_after_4_hours_and_expires_after_24() -> Result<(), Error> {
    let desk = Desk::open(stand_in(), UNUSUAL).await?;
    desk.kit
        .advance(Duration::from_hours(4) - Duration::from_secs(1))
        .await;
    assert!(desk.mailed().is_empty());
    desk.kit.advance(Duration::from_secs(1)).await;
    assert_eq!(desk.mailed(), ["reviewers@example.com"]);

    assert!(desk.kit.finished::<Support>("t").await?.is::<Escalated>());
    assert_eq!(desk.kit.elapsed(), Duration::from_hours(24));
    assert_eq!(desk.mailed().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_paused_ticket_does_not_expire_and_resumes_with_its_draft() -> Result<(), Error> {
    let Desk { kit, .. } = &Desk::open(stand_in(), UNUSUAL).await?;
    let review = kit.expect::<Support, Review>("t").await?;
    let before = review.state();
    review.pause().await?;
    kit.advance(Duration::from_hours(100)).await;
    kit.restart().await;

    let paused = kit.expect::<Support, Paused>("t").await?;
    let SupportPausedResume::Review(review) = paused.resume().await? else {
        panic!("it did not go back to the review");
    };
    assert_eq!(review.state().draft, before.draft);
    assert_eq!(kit.calls(SupportOutcome::Write).len(), 1);
    Ok(())
}

#[tokio::test]
async fn compliance_does_not_wait_for_the_draft_and_is_not_redone_after_a_pause()
-> Result<(), Error> {
    let kit = Kit::open(|engine| engine.register_remote::<Support>()).await?;
    kit.stub(SupportOutcome::Write).hang().ok(draft(0.1));
    kit.stub(SupportOutcome::Check).ok(vec!["a concern".into()]);
    kit.start::<Support>("t", ticket(ROUTINE), Preparing)
        .await?;
    kit.settle().await;
    let states = kit.snapshot::<Support>("t").await?.states();
    assert_eq!(
        states,
        [
            "Open.Preparing.Writing.Drafting",
            "Open.Preparing.Compliance.Checked"
        ]
    );

    for event in [SupportEvent::Pause, SupportEvent::Resume] {
        kit.send(any_visit("t"), event).await?;
    }
    assert_eq!(
        kit.expect::<Support, Review>("t").await?.state().concerns,
        ["a concern"]
    );
    assert_eq!(kit.calls(SupportOutcome::Check).len(), 1);
    Ok(())
}

/// Gives a snapshot one of its inputs, and says whether it was taken.
fn feed(snapshot: &mut Snapshot<Support>, input: u8, now: Timestamp) -> bool {
    let taken = match input {
        0 => snapshot.settle(SupportOutcome::Write(Outcome::Ok(draft(0.3)))),
        1 => snapshot.settle(SupportOutcome::Write(Outcome::Err(Failure::Error(BUSY)))),
        2 => snapshot.settle(SupportOutcome::Check(Outcome::Ok(Vec::new()))),
        3 => snapshot.settle(SupportOutcome::Remind(Outcome::Ok(()))),
        4 => snapshot.step(SupportEvent::Revise {
            feedback: "Shorter".into(),
        }),
        5 => snapshot.step(SupportEvent::Pause),
        6 => snapshot.step(SupportEvent::Resume),
        7 => snapshot.step(SupportEvent::Approve),
        _ => snapshot.advance(now),
    };
    taken.is_ok()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn saving_and_loading_after_every_event_changes_nothing(inputs in prop::collection::vec(0..10_u8, 0..50)) {
        let mut kept = Snapshot::<Support>::start(ticket(ROUTINE), Preparing).unwrap();
        let mut reloaded = kept.clone();
        for (hours, input) in (1..).zip(inputs) {
            let now = Timestamp::EPOCH + Duration::from_hours(hours);
            prop_assert_eq!(feed(&mut kept, input, now), feed(&mut reloaded, input, now));
            let saved = data::encode(&reloaded).unwrap().bytes;
            prop_assert_eq!(&saved, &data::encode(&kept).unwrap().bytes);
            reloaded = data::decode(&saved).unwrap();
        }
    }
}
