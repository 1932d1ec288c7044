//! Retries, timeouts and queue limits from configuration.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, from_value, json};
use staterail::engine::{EffectPolicy, Queue};
use staterail::{Engine, ResultExt};
use tokio::time::Instant;

use crate::effects::job::*;

fn parse_policies(config: Value) -> BTreeMap<String, EffectPolicy> {
    from_value(config).unwrap()
}

#[tokio::test(start_paused = true)]
async fn policy_replaces_attempts_and_backoff() {
    let script =
        Script::new(|io| async move { Err(format!("attempt {}", io.attempt())).retryable() });
    let policy = EffectPolicy::new()
        .attempts(4)
        .backoff(Duration::from_secs(10));
    let started_at = Instant::now();
    let fixture = JobFixture::start_with(JobEvent::StartImport, script, |builder| {
        builder.effect_policy(JobOutcome::Import, policy)
    })
    .await;
    assert_eq!(fixture.describe_attempt().await.limit, Some(4));
    assert_eq!(
        fixture.wait_until_finished().await,
        Job::Failed {
            message: "attempt 4".into()
        }
    );
    // 10 + 20 + 40 s, and up to half as long again.
    assert!((70..=105).contains(&started_at.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn named_policy_sets_the_timeout_and_retries_a_harmless_effect() {
    let script = Script::new(|io| async move {
        sleep_ms(if io.attempt() < 3 { 3000 } else { 1000 }).await;
        Ok(io.attempt().into())
    });
    let policies = parse_policies(json!({"job.fetch": {"timeout": "2s", "attempts": 3}}));
    let fixture = JobFixture::start_with(JobEvent::StartFetch, script, |builder| {
        builder.effect_policies(policies)
    })
    .await;
    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 3 });
}

#[tokio::test]
async fn bad_configuration_is_refused_with_its_value() {
    let create_builder = || Engine::builder("memory:").register_remote::<Job>();
    let policies = [
        (
            json!({"job.charge": {"attempts": 3}}),
            "of `job.charge` has `attempts` = 3, but the effect declares neither",
        ),
        (
            json!({"job.import": {"attempts": 0}}),
            "`attempts` must be above 0",
        ),
        (
            json!({"job.import": {"timeout": "0s"}}),
            "`timeout` must be above 0",
        ),
        (
            json!({"job.fetch": {"heartbeat_timeout": "5s"}}),
            "`heartbeat_timeout` = 5s, but the effect declares none",
        ),
        (
            json!({"job.imprt": {}}),
            "of `job.imprt` names no registered effect; those are [\"job.import\"",
        ),
    ];
    let queues = [
        (
            json!({"name": "a", "partition_concurrency": 0}),
            "`a` has a limit of zero: `partition_concurrency`",
        ),
        (
            json!({"name": "a", "partition_rate": {"attempts": 0, "per": "1s"}}),
            "`partition_rate` must be at least 1",
        ),
        (
            json!({"name": "a", "priority_aging": "730d"}),
            "`priority_aging` of 63072000s",
        ),
    ];
    let policies = policies.map(|(config, expected)| {
        (
            create_builder().effect_policies(parse_policies(config)),
            expected,
        )
    });
    let queues = queues.map(|(config, expected)| {
        (
            create_builder().queue(from_value(config).unwrap()),
            expected,
        )
    });
    for (builder, expected) in policies.into_iter().chain(queues) {
        let message = Box::pin(builder.open()).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    let error = from_value::<EffectPolicy>(json!({"timeout": "soon"})).unwrap_err();
    assert!(
        error.to_string().contains("\"soon\" is not a duration"),
        "{error}"
    );
    let error = from_value::<EffectPolicy>(json!({"harmless": true})).unwrap_err();
    assert!(
        error.to_string().contains("unknown field `harmless`"),
        "{error}"
    );
    let error = from_value::<Queue>(json!({"name": "a", "concurency": 1})).unwrap_err();
    assert!(
        error.to_string().contains("unknown field `concurency`"),
        "{error}"
    );
}

#[tokio::test]
async fn worker_does_not_open_without_the_queue_or_the_partition_that_it_needs() {
    let cases = [
        (Queue::new("fecth"), "`fetch` of `fetch` has no limits"),
        (
            Queue::new("fetch").partition_concurrency(1),
            "`fetch` limits each partition, but `fetch` has none",
        ),
    ];
    for (queue, expected) in cases {
        let builder = Engine::builder("memory:").register::<Job>(Script::new(|_| async { Ok(0) }));
        let message = Box::pin(builder.queue(queue).open())
            .await
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn configured_duration_in_months_or_years_is_refused() {
    for text in ["5M", "1 month", "2h 1y"] {
        let error = from_value::<EffectPolicy>(json!({"timeout": text})).unwrap_err();
        assert!(error.to_string().contains("months or years"), "{error}");
    }
}

#[test]
fn configured_duration_serializes_in_days() {
    for text in ["5m", "45d", "400d 1h 30m"] {
        let config = json!({"name": "a", "rate": {"attempts": 1, "per": text}});
        let queue = from_value::<Queue>(config).unwrap();
        assert_eq!(serde_json::to_value(queue).unwrap()["rate"]["per"], text);
    }
}
