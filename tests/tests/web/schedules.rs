//! Starts and schedules through the JSON API.

use serde_json::{Value, json};
use staterail::data::Log;
use staterail::engine::Schedule;
use staterail_tests::store;
use staterail_tests::wait_until;

use super::workflows::{Tally, tally};

use super::fixture::{InspectorFixture, builder, inspector};

const DAY_MS: i64 = 86_400_000;

pub fn build_start(id: &str) -> Value {
    let state = json!({"Open": {"count": 0, "notes": []}});
    json!({"workflow": "tally", "id": id, "state": state})
}

#[tokio::test]
async fn api_starts_a_run_with_a_delay_or_an_event() {
    let site = InspectorFixture::new().await;
    let (mut delayed, starts_at) = (build_start("later"), site.engine.now().as_millis() + DAY_MS);
    delayed["starts_at"] = starts_at.into();
    assert!(site.post("start", delayed.clone()).await.json()["token"].is_string());
    assert_eq!(
        site.ok("/api/run?id=later").await.json()["starts_at"],
        starts_at
    );
    delayed["workflow"] = "taly".into();
    assert_eq!(site.post("start", delayed).await.problem(), "404 not_found");

    let mut request = build_start("now");
    request["event"] = "add".into();
    for expected_step in [1, 2] {
        let reply = site.post("start-or-send", request.clone()).await;
        assert_eq!(
            reply.json()["applied"]["step"],
            expected_step,
            "{}",
            reply.text
        );
    }
}

#[tokio::test]
async fn api_lists_pauses_and_backfills_a_schedule() {
    let store = store::fresh();
    let yearly = Schedule::cron("yearly", "@yearly", "UTC").unwrap();
    let yearly = yearly.start::<Tally>(|_| {
        (
            (),
            tally::Open {
                count: 0,
                notes: Log::default(),
            },
        )
    });
    let engine = builder(&store).schedule(yearly).open().await.unwrap();
    let site = InspectorFixture {
        router: inspector(&engine).router(),
        engine,
        store,
    };
    let wait_for_field = async |field: &str, expected: Value| {
        let load_field = async || site.ok("/api/schedules").await.json()[0][field].clone();
        wait_until(field, async || {
            (load_field().await == expected).then_some(())
        })
        .await;
    };
    let post = async |call: &str, body: Value| site.post(&format!("schedule/{call}"), body).await;

    post("pause", json!({"name": "yearly"})).await;
    wait_for_field("is_paused", true.into()).await;
    post(
        "backfill",
        json!({"name": "yearly", "from": 0, "to": 400 * DAY_MS}),
    )
    .await;
    wait_for_field("last_run_id", "yearly-1971-01-01T00:00:00Z".into()).await;
    let reversed = post("backfill", json!({"name": "yearly", "from": 1, "to": 0})).await;
    assert_eq!(reversed.problem(), "409 refused");
    post("trigger", json!({"name": "yearly"})).await;
    wait_for_field("started_count", 3.into()).await;
    post("resume", json!({"name": "yearly"})).await;
    wait_for_field("is_paused", false.into()).await;

    assert_eq!(
        post("pause", json!({"name": "other"})).await.problem(),
        "404 not_found"
    );
    assert_eq!(
        post("delete", json!({"name": "yearly"})).await.problem(),
        "409 conflict"
    );
}
