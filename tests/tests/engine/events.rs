//! Starting runs and sending them events.

use std::assert_matches;

use proptest::prelude::*;
use staterail::engine::{Cause, Happened};
use staterail::{Engine, Error, Reason, Snapshot, Token, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use crate::engine::workflows::support::*;

#[tokio::test]
async fn a_run_goes_on_after_a_restart_and_repeats_nothing() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let link = in_review(&engine, "t").await.token().to_string();
    drop(engine);

    let engine = open(store.url(), &services).await;
    let token: Token = link.parse().unwrap();
    assert_eq!(
        expect_applied(
            engine
                .send(token, approve("ada"))
                .by("ada@example.com")
                .await
                .unwrap()
        )
        .states,
        ["Sending"]
    );
    let end = with_timeout(engine.finished::<Support>("t")).await.unwrap();
    assert_eq!(end.state(), &Support::Sent { receipt: 1 });
    assert_eq!(
        load_taken_edges(&engine, "t").await,
        ["ask", "approve", "sent"]
    );
    assert_eq!(services.order(), ["write", "send"]);
    let Happened::Step {
        cause: Cause::Event { by, fields, .. },
        ..
    } = &load_history(&engine, "t").await[2]
    else {
        panic!("the approval is not the third entry");
    };
    assert_eq!(
        (by.as_deref(), &fields["by"]),
        (Some("ada@example.com"), &"ada".into())
    );
}

#[tokio::test]
async fn typed_handles_commit_each_transition() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let task = tokio::spawn(async move {
        let run = engine
            .start::<Support>("t", Ticket::default(), Drafting)
            .await?;
        let run = run.wait_for::<Review>().await?;
        let before = run.token();
        let run = run.note("fine".into()).await?;
        assert_eq!(run.token(), before, "staying put keeps the visit");
        let run: SupportRun<Sending> = run.approve("ada".into()).await?;
        assert_eq!(run.state().draft, 1);
        assert_eq!(run.finished().await?.context().notes, ["fine", "ada"]);
        run.wait_for::<Review>().await.map(drop)
    });
    assert_matches!(
        with_timeout(task).await.unwrap(),
        Err(Error::OutOfReach {
            state: "Review",
            ..
        })
    );
}

#[tokio::test]
async fn a_refused_transition_leaves_nothing_and_uses_up_no_key() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let run = in_review(&engine, "t").await;
    let before = engine.show("t").await.unwrap();

    let declined = run.approve(String::new()).key("k").await.unwrap_err();
    assert!(
        declined.to_string().contains("nobody is named"),
        "{declined}"
    );
    assert_eq!(engine.show("t").await.unwrap(), before);

    declined
        .handle
        .approve("ada".into())
        .key("k")
        .await
        .unwrap()
        .finished()
        .await
        .unwrap();
    let Err(Error::Refused(refused)) = engine.send(any_visit("t"), SupportEvent::Revise).await
    else {
        panic!("a finished run took an event");
    };
    assert_eq!(
        (refused.reason(), refused.states()),
        (&Reason::NotAccepted, vec!["Sent"])
    );
}

#[tokio::test]
async fn an_approval_sent_twice_is_applied_once() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let run = in_review(&engine, "t").await;
    let token = run.token();
    let first = expect_applied(engine.send(&token, approve("ada")).key("k").await.unwrap());
    with_timeout(engine.finished::<Support>("t")).await.unwrap();

    let again = expect_applied(engine.send(&token, approve("ada")).key("k").await.unwrap());
    assert_eq!(
        (&again, first.repeated, again.repeated),
        (&first, false, true)
    );
    let typed = run.approve("ada".into()).key("k").await.unwrap();
    assert_eq!((typed.token(), typed.state().draft), (first.token, 1));
    let other = engine.send(&token, approve("eve")).key("k").await;
    assert_matches!(other, Err(Error::KeyReused { .. }));
    assert_eq!(
        load_taken_edges(&engine, "t").await,
        ["ask", "approve", "sent"]
    );
    assert_eq!(services.calls("send").len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn senders_that_race_in_two_engines_get_one_step_for_each_key() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engines = [
        open(store.url(), &services).await,
        open(store.url(), &services).await,
    ];
    let token = in_review(&engines[0], "t").await.token();
    let sends = (0..40).map(|n| {
        let text = (n / 4).to_string();
        let send = engines[n % 2]
            .send(&token, SupportEvent::Note { text: text.clone() })
            .key(text);
        tokio::spawn(send.into_future())
    });
    let mut receipts = Vec::new();
    for send in sends.collect::<Vec<_>>() {
        receipts.push(expect_applied(send.await.unwrap().unwrap()));
    }
    for same_key in receipts.chunks(4) {
        assert!(same_key.iter().all(|receipt| *receipt == same_key[0]));
        assert_eq!(
            same_key.iter().filter(|receipt| !receipt.repeated).count(),
            1
        );
    }
    assert_eq!(
        engines[1]
            .snapshot::<Support>("t")
            .await
            .unwrap()
            .context()
            .notes
            .len(),
        10
    );
}

#[tokio::test]
async fn an_approval_of_one_draft_does_not_approve_the_next() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let (first, old_handle) = (in_review(&engine, "t").await, in_review(&engine, "t").await);
    let old_token = first.token();
    let second = with_timeout(first.revise().await.unwrap().wait_for::<Review>())
        .await
        .unwrap();
    assert_eq!(second.state().draft, 2);

    assert_matches!(
        engine.send(old_token, approve("ada")).await,
        Err(Error::Stale { .. })
    );
    assert_matches!(
        old_handle.approve("ada".into()).await.unwrap_err().error,
        Error::Stale { .. }
    );
    assert_eq!(
        engine.show("t").await.unwrap().accepted[0].token,
        second.token()
    );
    assert_eq!(services.order(), ["write", "write"]);
    let writes = services.calls("write");
    assert_ne!(writes[0].key, writes[1].key, "each visit has its own key");
}

#[tokio::test]
async fn starting_again_gives_the_first_answer_unless_the_input_differs() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let start = |drafts| {
        engine.start::<Support>(
            "t",
            Ticket {
                drafts,
                notes: Vec::new(),
            },
            Drafting,
        )
    };
    let (first, at_once) = tokio::join!(start(0), start(0));
    let first = first.unwrap();
    with_timeout(first.wait_for::<Review>()).await.unwrap();

    assert_eq!(at_once.unwrap().token(), first.token());
    assert_eq!(start(0).await.unwrap().token(), first.token());
    assert_matches!(start(5).await, Err(Error::RunExists { .. }));
    assert_eq!(services.order(), ["write"]);
}

#[tokio::test]
async fn a_panic_on_an_outside_event_only_refuses_that_event() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let declined = in_review(&engine, "t")
        .await
        .note("boom".into())
        .await
        .unwrap_err();
    assert_matches!(&declined.error, Error::Panicked { message } if message == "a bad note");
    assert_eq!(
        declined
            .handle
            .note("a\0b".into())
            .await
            .unwrap()
            .context()
            .notes,
        ["a\0b"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_send_whose_future_is_dropped_is_still_committed() {
    let engine = open(store::paused().connect(), &MockServices::default()).await;
    let token = in_review(&engine, "t").await.token();
    tokio::select! {
        biased;
        _ = engine.send(token, approve("ada")).into_future() => panic!("it needs another task"),
        () = async {} => {}
    }
    assert!(
        with_timeout(engine.finished::<Support>("t"))
            .await
            .unwrap()
            .is::<Sent>()
    );
}

/// Sends each event, and gives what each was answered and how the run ended up.
async fn play(
    events: &[SupportEvent],
    restarts: bool,
) -> (Vec<String>, Vec<String>, Snapshot<Support>) {
    let (shared, services) = (
        staterail::store::Memory::new().unwrap(),
        MockServices::default(),
    );
    let mut engine: Engine = open(shared.connect(), &services).await;
    in_review(&engine, "t").await;
    let mut answers = Vec::new();
    for event in events {
        let answer = engine.send(any_visit("t"), event.clone()).await;
        answers.push(format!(
            "{:?}",
            answer.map(|answer| expect_applied(answer).states)
        ));
        tokio::time::sleep(secs(7)).await;
        if restarts {
            engine = open(shared.connect(), &services).await;
        }
    }
    (
        answers,
        load_taken_edges(&engine, "t").await,
        engine.snapshot("t").await.unwrap(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn restarting_after_every_event_changes_nothing(choices in prop::collection::vec((0..12, ".{0,4}"), 0..16)) {
        let events: Vec<_> = (choices.into_iter())
            .map(|(choice, text)| match choice {
                0 => approve(&text),
                1 | 2 => SupportEvent::Revise,
                _ => SupportEvent::Note { text },
            })
            .collect();
        let [steady, restarted] = [false, true].map(|restarts| run_with_paused_clock(play(&events, restarts)));
        prop_assert_eq!(steady, restarted);
    }
}
