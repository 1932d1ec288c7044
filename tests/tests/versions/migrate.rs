//! What a migration keeps and refuses.

use std::assert_matches;

use serde_json::{Value::Null, json};
use staterail::engine::{Access, Cause, Happened, Migrate, Migrated, Verdict};
use staterail::store::Memory;
use staterail::{Engine, Error, MigrateFrom, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use super::orders::*;

fn why<'a>(report: &'a Migrated, run: &str) -> &'a str {
    let finding = report
        .findings
        .listed
        .iter()
        .find(|finding| &*finding.run == run);
    &finding
        .unwrap_or_else(|| panic!("`{run}` is not in: {report}"))
        .why
}

#[tokio::test]
async fn a_run_keeps_its_deadline_token_keys_and_counts() {
    let (store, services) = (store::fresh(), MockServices::default());
    let old = first_release(store.url(), &services).await;
    place(&old, "a", Plan::Follow).await;
    let revise = |engine: &Engine| {
        engine
            .send(any_visit("a"), v1::OrderEvent::Revise { euros: 9 })
            .key("k")
    };
    let receipt = expect_applied(revise(&old).await.unwrap());
    let before = old.show("a").await.unwrap();
    old.shutdown().await.unwrap();

    let new = second_release(store.url(), &services).open().await.unwrap();
    let report = migrate(&new).await;
    assert_eq!(
        report.to_string(),
        "1 run moved, and 0 stayed\n\
         1 from Open.Review of order (graph 1, schema 1) to Active.Review of order (graph 2, schema 1)"
    );
    let after = new.show("a").await.unwrap();
    assert_eq!(after.state, json!({"Active": {"Review": {"cents": 900}}}));
    let [nudge, lapse] = &after.timers[..] else {
        panic!("{:?}", after.timers)
    };
    assert_eq!(
        (&*nudge.name, &*lapse.name, lapse.due),
        ("nudge", "lapse", before.timers[0].due)
    );
    let tokens = |view: &staterail::engine::RunView| -> Vec<_> {
        view.active
            .iter()
            .map(|state| state.token.clone())
            .collect()
    };
    assert_eq!(tokens(&after), tokens(&before));
    assert_eq!(expect_applied(revise(&new).await.unwrap()), receipt);

    let again = v2::OrderEvent::Revise { cents: 5 };
    expect_applied(
        new.send(&before.active[1].token, again.clone())
            .await
            .unwrap(),
    );
    let third = new.send(any_visit("a"), again).await;
    assert_matches!(third, Err(Error::Refused(_)), "the count of two went over");
    assert_eq!(migrate(&new).await.runs(), 0);
}

#[tokio::test]
async fn the_history_records_it_stays_readable_and_replays_across_it() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = second_release(store.url(), &services).open().await.unwrap();
    place(&engine, "a", Plan::Follow).await;
    send(&engine, "a", "revise", json!({"euros": 9})).await;
    let how = Migrate {
        run: Some("a".into()),
        by: Some("ops".into()),
        ..Migrate::default()
    };
    assert_eq!(engine.migrate(&how, |_, _| {}).await.unwrap().runs(), 1);
    send(&engine, "a", "note", Null).await;
    assert_eq!(
        engine.replay("a").await.unwrap().to_string(),
        "all 4 steps agree"
    );
    assert_eq!(
        engine.show_at("a", 1).await.unwrap().state,
        json!({"Open": {"Review": {"euros": 9}}})
    );
    assert_eq!(
        engine.show_at("a", 2).await.unwrap().states,
        ["Active.Review"]
    );

    let reader = || Engine::builder(store.url()).access(Access::ReadOnly);
    let later = reader()
        .register_remote::<v2::Order>()
        .open()
        .await
        .unwrap();
    let causes: Vec<_> = (load_history(&later, "a").await.into_iter())
        .filter_map(|what| {
            if let Happened::Step { cause, .. } = what {
                Some(cause)
            } else {
                None
            }
        })
        .collect();
    assert_matches!(&causes[1], Cause::Event { fields, .. } if *fields == json!({"euros": 9}));
    let Cause::Migration { from, to, by } = &causes[2] else {
        panic!("{causes:?}")
    };
    assert_eq!((from.graph, to.graph, by.as_deref()), (1, 2, Some("ops")));
    assert_eq!(
        later.replay("a").await.unwrap().to_string(),
        "all 2 steps from step 2 on agree"
    );
    let gone = later.show_at("a", 1).await.unwrap_err().to_string();
    assert!(
        gone.contains("(graph 1, schema 1) is not registered"),
        "{gone}"
    );

    let earlier = reader()
        .register_remote::<v1::Order>()
        .open()
        .await
        .unwrap();
    let verdict = earlier.replay("a").await.unwrap().verdict;
    assert_matches!(verdict, Verdict::CannotVerify { step: 2, .. });
    let changed = reader()
        .migration::<v1::Order, careless::Order>()
        .open()
        .await
        .unwrap();
    let verdict = changed.replay("a").await.unwrap().verdict;
    assert_matches!(verdict, Verdict::Differs { step: 2, .. });
}

#[tokio::test]
async fn a_chain_is_taken_whole_or_not_at_all_and_a_dry_run_only_says_so() {
    let (store, services) = (store::fresh(), MockServices::default());
    let build = || second_release(store.url(), &services).migration::<v2::Order, v3::Order>();
    let engine = build().open().await.unwrap();
    place(&engine, "first", Plan::Follow).await;
    place(&engine, "refused", Plan::RefuseSecond).await;
    let (shop, review) = (
        v2::Shop {
            notes: 3,
            plan: Plan::Follow,
        },
        v2::phase::Review { cents: 1 },
    );
    _ = engine
        .start::<v2::Order>("second", shop, review)
        .await
        .unwrap();
    let before = engine.show("refused").await.unwrap();

    let reader = build().access(Access::ReadOnly).open().await.unwrap();
    let dry_run = Migrate {
        dry_run: true,
        ..Migrate::default()
    };
    let mut told = Vec::new();
    let foreseen = reader
        .migrate(&dry_run, |done, total| told.push((done, total)))
        .await
        .unwrap();
    assert_eq!(told.last(), Some(&(3, 3)));
    let done = migrate(&engine).await;
    assert_eq!(
        (&foreseen.moves, &foreseen.findings),
        (&done.moves, &done.findings)
    );
    assert_eq!((done.runs(), why(&done, "refused")), (2, "not this one"));

    assert_eq!(engine.show("refused").await.unwrap(), before);
    assert_eq!(
        engine
            .snapshot::<v3::Order>("second")
            .await
            .unwrap()
            .context()
            .remarks,
        3
    );
    assert_eq!(
        engine.show("first").await.unwrap().summary.version.schema,
        2
    );
    assert_eq!(
        engine.replay("first").await.unwrap().to_string(),
        "all 3 steps agree"
    );
}

#[tokio::test]
async fn what_would_be_lost_or_repeated_keeps_a_run_where_it_is() {
    let (store, services) = (store::fresh(), MockServices::default());
    let old = first_release(store.url(), &services).await;
    place(&old, "timer", Plan::Follow).await;
    place(&old, "tokens", Plan::Pause).await;
    place(&old, "panic", Plan::Panic).await;
    pack(&old, "acted", Plan::Follow).await;
    pack(&old, "back", Plan::ChargeAgain).await;
    pack(&old, "remembered", Plan::Follow).await;
    send(&old, "remembered", "pause", Null).await;
    services.script("charge", [MockBehavior::Fail(MockError::Busy)]);
    place(&old, "held", Plan::Follow).await;
    send(&old, "held", "ship", json!({"carrier": "post"})).await;
    send(&old, "held", "approve", Null).await;
    wait_for_entry(&old, "held", |what| {
        matches!(what, Happened::Attempt { .. }).then_some(())
    })
    .await;
    old.shutdown().await.unwrap();

    let client = || Engine::builder(store.url()).client();
    let engine = client()
        .migration::<v1::Order, careless::Order>()
        .open()
        .await
        .unwrap();
    let report = migrate(&engine).await;
    assert_eq!(report.runs(), 0, "{report}");
    for (run, reason) in [
        ("timer", "lose the timer `expire`"),
        ("tokens", "lose the tokens of `Open.Review`"),
        ("panic", "panicked: as planned"),
        ("acted", "lose the effect `label`"),
        ("remembered", "lose the effect `label`"),
        ("held", "convert the event `ship`"),
    ] {
        assert!(why(&report, run).contains(reason), "{run}: {report}");
    }
    let engine = client()
        .migration::<v1::Order, v2::Order>()
        .open()
        .await
        .unwrap();
    let report = migrate(&engine).await;
    assert!(
        why(&report, "back").contains("start `charge`, which may have acted"),
        "{report}"
    );
}

#[tokio::test]
async fn an_effect_that_has_acted_is_not_run_again_even_through_history() {
    let (store, services) = (store::fresh(), MockServices::default());
    let old = first_release(store.url(), &services).await;
    pack(&old, "packing", Plan::Follow).await;
    pack(&old, "paused", Plan::Follow).await;
    send(&old, "paused", "pause", Null).await;
    old.shutdown().await.unwrap();

    let new = second_release(store.url(), &services).open().await.unwrap();
    assert_eq!(migrate(&new).await.runs(), 2);
    send(&new, "paused", "resume", Null).await;
    for run in ["packing", "paused"] {
        assert_eq!(new.show(run).await.unwrap().effects, []);
        send(&new, run, "ship", json!({"via": "rail"})).await;
        assert_eq!(load_taken_edges(&new, run).await.last().unwrap(), "ship");
    }
    assert_eq!(services.order(), ["charge", "label", "charge", "label"]);
}

#[tokio::test]
async fn held_events_are_converted_and_automatic_edges_are_taken() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = second_release(store.url(), &services).open().await.unwrap();
    place(&engine, "free", Plan::Follow).await;
    send(&engine, "free", "revise", json!({"euros": 0})).await;
    let token = engine.show("free").await.unwrap().active[1].token.clone();
    let ship = expect_held(
        engine
            .send(
                token,
                v1::OrderEvent::Ship {
                    carrier: "post".into(),
                },
            )
            .await
            .unwrap(),
    );

    assert!(migrate(&engine).await.is_complete());
    assert_eq!(
        with_timeout(ship.answer()).await.unwrap().states,
        ["Shipped"]
    );
    assert_eq!(
        engine.show("free").await.unwrap().state,
        json!({"Shipped": {"by": "post"}})
    );
    assert_eq!(
        load_taken_edges(&engine, "free").await,
        ["revise", "waive", "ship"]
    );
}

#[tokio::test]
async fn an_event_from_a_sender_that_is_two_versions_behind_is_converted() {
    let (store, services) = (store::fresh(), MockServices::default());
    let old = first_release(store.url(), &services).await;
    let new = second_release(store.url(), &services).register::<v3::Order>(services.clone());
    let new = new
        .migration::<v2::Order, v3::Order>()
        .open()
        .await
        .unwrap();
    for run in ["direct", "held"] {
        pack(&old, run, Plan::Follow).await;
    }
    assert_eq!(migrate(&new).await.runs(), 2);

    let ship = || v1::OrderEvent::Ship {
        carrier: "post".into(),
    };
    expect_applied(new.send(any_visit("direct"), ship()).await.unwrap());
    let revise = new
        .send(any_visit("held"), v1::OrderEvent::Revise { euros: 1 })
        .await
        .unwrap_err();
    assert!(
        revise.to_string().contains("convert the event `revise`"),
        "{revise}"
    );
    with_timeout(expect_held(old.send(any_visit("held"), ship()).await.unwrap()).answer())
        .await
        .unwrap();
    for run in ["direct", "held"] {
        assert_eq!(
            new.show(run).await.unwrap().state,
            json!({"Shipped": {"by": "post"}})
        );
        load_taken_edges(&new, run).await;
    }
}

/// Two runs get the same events at the same times, and one of them is migrated at some point.
#[tokio::test(start_paused = true)]
async fn a_migration_that_changes_nothing_cannot_be_told_from_none() {
    let (store, services) = (Memory::new().unwrap(), MockServices::default());
    let engine =
        sleepy(second_release(store.connect(), &services)).register::<v3::Order>(services.clone());
    let engine = engine
        .migration::<v2::Order, v3::Order>()
        .open()
        .await
        .unwrap();
    let (mut rng, mut moved_in) = (
        fastrand::Rng::with_seed(8),
        std::collections::BTreeSet::new(),
    );
    for round in 0..40 {
        let runs = [format!("{round}-stays"), format!("{round}-moves")];
        for run in &runs {
            let (shop, review) = (
                v2::Shop {
                    notes: 0,
                    plan: Plan::Follow,
                },
                v2::phase::Review { cents: 1 },
            );
            _ = engine.start::<v2::Order>(run, shop, review).await.unwrap();
        }
        let moment = rng.u32(..8);
        for step in 0..10 {
            if step == moment {
                let only = Migrate {
                    run: Some(runs[1].clone()),
                    ..Migrate::default()
                };
                let report = engine.migrate(&only, |_, _| {}).await;
                moved_in.extend(
                    report
                        .into_iter()
                        .flat_map(|report| report.moves[0].to_states.clone()),
                );
            }
            let event = [
                "note", "revise", "revise", "approve", "pause", "resume", "resume", "ship",
            ][rng.usize(..8)];
            let fields = match event {
                "revise" => json!({"cents": rng.u32(..5)}),
                "ship" => json!({"via": "post"}),
                _ => Null,
            };
            if event == "approve"
                && engine
                    .show(&runs[0])
                    .await
                    .unwrap()
                    .timers
                    .iter()
                    .any(|timer| timer.name == "lapse")
            {
                services.script("charge", vec![MockBehavior::Fail(MockError::Busy); 2]);
            }
            let mut seen = Vec::new();
            for run in &runs {
                let is_taken = engine
                    .send_json(any_visit(run), event, fields.clone())
                    .await
                    .is_ok();
                seen.push(json!(is_taken));
            }
            tokio::time::sleep(secs([1, 1, 100, 4000][rng.usize(..4)])).await;
            for run in &runs {
                let view = engine.show(run).await.unwrap();
                let calls = ["charge", "label"].map(|effect| {
                    services
                        .calls(effect)
                        .iter()
                        .filter(|call| call.run == *run)
                        .count()
                });
                seen.push(json!([view.state, view.timers, view.held.len(), calls]));
            }
            assert_eq!(
                (&seen[0], &seen[2]),
                (&seen[1], &seen[3]),
                "round {round}, step {step}"
            );
        }
        load_taken_edges(&engine, &runs[1]).await;
    }
    assert_eq!(moved_in.len(), 4, "every live state: {moved_in:?}");
}

impl MigrateFrom<v1::Order> for v3::Order {
    const RENAMED: &[(&str, &str)] = &[("expire", "laspe")];

    fn migrate(_: v1::Order, _: v1::Shop) -> Result<(Self, v3::Shop), String> {
        Err("unused".to_owned())
    }
}

impl MigrateFrom<v3::Order> for v1::Order {
    fn migrate(_: v3::Order, _: v3::Shop) -> Result<(Self, v1::Shop), String> {
        Err("unused".to_owned())
    }
}

#[tokio::test]
async fn a_migration_that_is_set_up_wrongly_is_refused_at_once() {
    let bare = || Engine::builder("memory:");
    let second = || second_release("memory:", &MockServices::default());
    for (builder, reason) in [
        (bare().migration::<v1::Order, v3::Order>(), "lists `laspe`"),
        (
            bare().migration::<v3::Order, v1::Order>(),
            "increment `graph` or `schema`",
        ),
        (
            second().migration::<v1::Order, v3::Order>(),
            "has two migrations",
        ),
        (
            bare()
                .register_remote::<careless::Order>()
                .migration::<v1::Order, v2::Order>(),
            "two types",
        ),
    ] {
        let error = builder.open().await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    let misspelt = Migrate {
        workflow: Some("ordre".into()),
        ..Migrate::default()
    };
    let error = second()
        .open()
        .await
        .unwrap()
        .migrate(&misspelt, |_, _| {})
        .await
        .unwrap_err();
    assert_matches!(error, Error::Unregistered { .. }, "{error}");
}
