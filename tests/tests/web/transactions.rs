//! `"prepare": true` in the JSON API.

use serde_json::json;
use staterail_tests::store;

use super::fixture::InspectorFixture;
use super::schedules::build_start;

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn prepared_calls_take_effect_when_their_statements_are_executed() {
    let site = InspectorFixture::on(store::postgres()).await;
    let mut start = build_start("tally");
    start["prepare"] = true.into();
    let send = json!({"any_visit": "tally", "event": "add", "key": "k", "prepare": true});
    for (call, body, expected_step) in [("start", start, 0), ("send", send, 2)] {
        let prepared = site.post(call, body).await.json()["prepared"].take();
        let [sql, payload, key] =
            ["sql", "payload", "key"].map(|name| prepared[name].as_str().unwrap());
        assert!(site.engine.answer("tally", key).await.is_err());
        site.store
            .psql(&sql.replace("$1)", &format!("'\\x{payload}')")));
        let receipt = site.engine.answer("tally", key).await.unwrap();
        assert_eq!(receipt.step, expected_step);
    }
}
