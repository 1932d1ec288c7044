//! A rolling deploy that adds a `#[serde(default)]` field loses no data and needs no operator.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::{Builder, Park, Status};
use staterail::{Engine, Error, Failure, Io, Partial, States, any_visit, workflow};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Paused, Proxy};

use crate::guarantees::backend::{Backend, CallError, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;

on_both_stores!(
    paused: old_worker_hands_over_a_run_with_a_new_context_field,
    old_worker_hands_over_a_held_event_with_a_new_field,
    old_worker_hands_over_effect_results_with_a_new_field,
    parked_run_resumes_when_a_compatible_worker_opens,
    old_client_event_is_held_or_refused_without_loss,
    new_worker_finishes_the_run_of_an_old_client,
);

/// One build of a workflow whose context, event and effect result all have the type `Note`.
macro_rules! define_build {
    ($module:ident $(, $new_field:ident)?) => {
        mod $module {
            use self::rental::*;
            use super::*;

            #[derive(Clone, Debug, Serialize, Deserialize)]
            pub struct Note {
                pub text: String,
                $(
                    #[serde(default, skip_serializing_if = "Option::is_none")]
                    pub $new_field: Option<String>,
                )?
            }

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Rental {
                #[state(initial, defer(sign))]
                Requested,
                #[state(defer(sign))]
                Inspecting,
                Inspected { reports: Vec<Note> },
                #[state(done)]
                Signed { reports: Vec<Note>, terms: Note },
                #[state(failed)]
                Rejected,
            }

            #[workflow(name = "rental", context = Note, services = Backend)]
            impl Rental {
                #[on]
                fn confirm(_: Requested) -> Inspecting {
                    Inspecting
                }

                fn list_rooms() -> Vec<u32> {
                    vec![0, 1]
                }

                // The new build sets the new field only in the run `results`.
                #[effect(each = list_rooms)]
                async fn inspect(_: &Inspecting, room: u32, io: Io<Backend>) -> Result<Note, CallError> {
                    let text = Backend::call(&io, stringify!($module), room).await?;
                    Ok(Note { $($new_field: io.run_id().eq("results").then(|| "en".into()),)? text })
                }

                #[on(inspect.ok)]
                fn record_reports(_: Inspecting, reports: Vec<Note>) -> Inspected {
                    Inspected { reports }
                }

                #[on(inspect.err)]
                fn reject(_: Inspecting, _failure: Failure<Partial<Note, CallError>>) -> Rejected {
                    Rejected
                }

                #[on]
                fn sign(inspected: Inspected, terms: Note) -> Signed {
                    Signed { reports: inspected.reports, terms }
                }
            }

            pub fn configure(store: std::sync::Arc<dyn staterail::store::Store>, backend: &Backend) -> Builder {
                Engine::builder(store).register::<Rental>(backend.clone())
            }

            pub async fn open_worker(store: &Paused, backend: &Backend) -> Engine {
                configure(store.connect(), backend).open().await.unwrap()
            }

            pub async fn open_client(store: &Paused) -> Engine {
                configure(store.connect(), &Backend::default()).client().open().await.unwrap()
            }
        }
    };
}

define_build!(old);
define_build!(new, language);

/// A new worker that cannot claim due runs, and so gets only those that are handed over to it.
async fn open_passive_worker(store: &Paused, backend: &Backend) -> Engine {
    let link = Link::new(store.connect());
    link.set_faults(|faults| faults.failing_method = "claim");
    new::configure(link.store(), backend).open().await.unwrap()
}

fn build_old_note() -> serde_json::Value {
    json!({"text": "note"})
}

fn build_new_note() -> serde_json::Value {
    json!({"text": "note", "language": "en"})
}

/// Starts a run, and sends the `sign` event that it defers until its inspection is over.
async fn start_rental(
    engine: &Engine,
    run_id: &str,
    context: serde_json::Value,
    terms: serde_json::Value,
) {
    engine
        .start_json("rental", run_id, &context, &json!(null))
        .await
        .unwrap();
    expect_held(
        engine
            .send_json(any_visit(run_id), "sign", json!({"terms": terms}))
            .await,
    );
}

async fn confirm_rental(engine: &Engine, run_id: &str) -> SendResult {
    engine
        .send_json(any_visit(run_id), "confirm", json!(null))
        .await
}

async fn old_worker_hands_over_a_run_with_a_new_context_field(store: Paused) {
    let (backend, client) = (Backend::default(), new::open_client(&store).await);
    // The run is offered to the newest worker first, which here cannot read it either.
    let _workers = [
        open_passive_worker(&store, &backend).await,
        old::open_worker(&store, &backend).await,
        old::open_worker(&store, &backend).await,
    ];
    start_rental(&client, "r", build_new_note(), build_old_note()).await;
    expect_applied(confirm_rental(&client, "r").await);

    assert_eq!(
        wait_until_done(&client, "r").await.context,
        build_new_note()
    );
    assert_eq!(count_parks(&client, "r").await, 0);
    assert_eq!(
        (
            backend.list_calls("old").len(),
            backend.list_calls("new").len()
        ),
        (0, 2)
    );
}

async fn old_worker_hands_over_a_held_event_with_a_new_field(store: Paused) {
    let (backend, client) = (Backend::default(), new::open_client(&store).await);
    let _workers = [
        open_passive_worker(&store, &backend).await,
        old::open_worker(&store, &backend).await,
    ];
    start_rental(&client, "r", build_old_note(), build_new_note()).await;
    expect_applied(confirm_rental(&client, "r").await);

    assert_eq!(
        wait_until_done(&client, "r").await.state["Signed"]["terms"],
        build_new_note()
    );
    assert_eq!(count_parks(&client, "r").await, 0);
}

async fn old_worker_hands_over_effect_results_with_a_new_field(store: Paused) {
    let backend = Backend::new(|_| Response::Blocked(Ok(())));
    let first_worker = new::configure(store.connect(), &backend)
        .fan_out(1)
        .open()
        .await
        .unwrap();
    start_rental(&first_worker, "results", build_old_note(), build_old_note()).await;
    expect_applied(confirm_rental(&first_worker, "results").await);
    backend.wait_for_calls("new", 1).await;
    let (shutdown, ()) = tokio::join!(biased; first_worker.shutdown(), async { backend.unblock() });
    shutdown.unwrap();

    let new_worker = open_passive_worker(&store, &backend).await;
    let _old_worker = old::open_worker(&store, &backend).await;
    let view = wait_until_done(&new_worker, "results").await;
    let expected = json!([{"text": "receipt 0", "language": "en"}, {"text": "receipt 1"}]);
    assert_eq!(view.state["Signed"]["reports"], expected);
    assert_eq!(count_parks(&new_worker, "results").await, 0);
}

async fn parked_run_resumes_when_a_compatible_worker_opens(store: Paused) {
    let (backend, client) = (Backend::default(), new::open_client(&store).await);
    let _old_worker = old::open_worker(&store, &backend).await;
    let run_ids = ["a", "b", "c"];
    for run_id in run_ids {
        start_rental(&client, run_id, build_new_note(), build_old_note()).await;
        expect_applied(confirm_rental(&client, run_id).await);
        assert_matches!(wait_until_parked(&client, run_id).await, Park::Unreadable(why) if why.contains("language"));
    }

    // Another old worker tries them first, and the new one has capacity for one run at a time.
    let _other_old_worker = old::open_worker(&store, &backend).await;
    let _new_worker = new::configure(store.connect(), &backend)
        .concurrency(1)
        .open()
        .await
        .unwrap();
    for run_id in run_ids {
        let view = wait_for_view(&client, run_id, |view| view.summary.status == Status::Done).await;
        assert_eq!(view.context, build_new_note());
        assert_eq!(count_parks(&client, run_id).await, 1);
    }
}

async fn old_client_event_is_held_or_refused_without_loss(store: Paused) {
    let (old_client, new_client) = (
        old::open_client(&store).await,
        new::open_client(&store).await,
    );
    start_rental(&new_client, "r", build_new_note(), build_new_note()).await;
    let view = old_client.show("r").await.unwrap();
    assert_matches!(
        confirm_rental(&old_client, "r").await,
        Err(Error::Unreadable { .. })
    );
    assert_eq!(old_client.show("r").await.unwrap(), view);

    let _worker = new::open_worker(&store, &Backend::default()).await;
    let held = expect_held(confirm_rental(&old_client, "r").await);
    with_timeout(held.answer()).await.unwrap();
    let snapshot = with_timeout(old_client.finished::<old::Rental>("r"))
        .await
        .unwrap();
    assert_eq!(snapshot.context().text, "note");
    let view = wait_until_done(&old_client, "r").await;
    assert_eq!(
        [&view.context, &view.state["Signed"]["terms"]],
        [&build_new_note(); 2]
    );
    assert_replays(&new_client, "r").await;
}

async fn new_worker_finishes_the_run_of_an_old_client(store: Paused) {
    let client = old::open_client(&store).await;
    let worker = new::open_worker(&store, &Backend::default()).await;
    start_rental(&client, "r", build_old_note(), build_old_note()).await;
    expect_applied(confirm_rental(&client, "r").await);

    assert_eq!(
        wait_until_done(&client, "r").await.context,
        build_old_note()
    );
    assert_eq!(count_parks(&client, "r").await, 0);
    assert_replays(&worker, "r").await;
}
