//! What `?` makes of each kind of error.

use std::error::Error;
use std::io;
use std::time::Duration;

use anyhow::Context;
use staterail::data::DataError;
use staterail::engine::{EffectPolicy, Stage};
use staterail::{Advice, AttemptError, Doubt, EffectResult, Io, ResultExt, Retryable};

use crate::effects::job::*;

/// The message and the advice on retrying. A bare `?` never says that the effect did not act.
fn propagate<E>(error: E) -> (String, Advice)
where
    AttemptError: From<E>,
{
    let apply_question_mark = || -> EffectResult<()> { Err(error)? };
    let error = apply_question_mark().unwrap_err();
    assert_eq!(error.advice(), Advice::Unknown);
    (error.to_string(), error.retry_advice())
}

#[test]
fn foreign_error_keeps_its_chain_and_has_an_unknown_outcome() {
    let create_cause = || io::Error::other("connection reset");
    let boxed: Box<dyn Error + Send + Sync> = create_cause().into();
    let expected = ("connection reset".to_owned(), Advice::Unknown);
    assert_eq!(propagate(create_cause()), expected);
    assert_eq!(propagate(boxed), expected);
    assert_eq!(propagate("connection reset"), expected);

    let wrapped = Err::<(), _>(create_cause()).context("upload row 7");
    assert_eq!(
        propagate(wrapped.context("import").unwrap_err()),
        (
            "import: upload row 7: connection reset".into(),
            Advice::Unknown
        )
    );
    let not_send: Box<dyn Error> = create_cause().into();
    assert_eq!(AttemptError::from_error(&*not_send).message(), expected.0);
}

#[test]
fn own_errors_keep_their_advice_on_retrying() {
    let run = || "order-1".into();
    assert_eq!(propagate(DataError::Missing).1, Advice::GiveUp);
    assert_eq!(
        propagate(staterail::Error::UnknownRun { run: run() }).1,
        Advice::GiveUp
    );
    assert_eq!(
        propagate(staterail::Error::Overloaded { run: run() }).1,
        Advice::Retry
    );
    assert_eq!(propagate(staterail::Error::Unconfirmed).1, Advice::Unknown);
    let wrapped = anyhow::Error::new(DataError::Missing).context("after the charge");
    assert_eq!(propagate(wrapped).1, Advice::GiveUp);

    #[cfg(feature = "llm")]
    {
        let delay = Duration::from_secs(7);
        let error = staterail::llm::LlmError::RateLimited {
            retry_after: Some(delay),
        };
        assert_eq!(propagate(error).1, Advice::RetryAfter(delay));
    }
}

#[test]
fn result_methods_set_the_advice() {
    let (delay, parse) = (Duration::from_secs(3), || "x".parse::<u8>());
    let results = [
        parse().non_retryable(),
        parse().retryable(),
        parse().retry_after(delay),
    ];
    assert_eq!(
        results.map(|result| result.unwrap_err().advice()),
        [Advice::GiveUp, Advice::Retry, Advice::RetryAfter(delay)]
    );
}

#[test]
fn message_is_bounded_and_is_stored_as_a_string() {
    let error = AttemptError::from("€".repeat(5000));
    assert_eq!(error.message(), "€".repeat(1365));
    assert_eq!(serde_json::to_value(&error).unwrap(), error.message());
}

async fn reset_connection(_: Io<Script>) -> EffectResult<u64> {
    Err(io::Error::other("connection reset for ada@example.com"))?
}

fn build_failed_state(message: &str) -> Job {
    Job::Failed {
        message: message.into(),
    }
}

#[tokio::test(start_paused = true)]
async fn bare_question_mark_leaves_a_side_effect_in_doubt() {
    for (event, attempt_count) in [(JobEvent::StartCharge, 1), (JobEvent::StartImport, 2)] {
        let fixture = JobFixture::start(event, Script::new(reset_connection)).await;
        sleep_ms(5000).await;
        let attempt = fixture.describe_attempt().await;
        assert_eq!(
            (attempt.stage, attempt.attempt),
            (Stage::InDoubt(Doubt::Reported), attempt_count)
        );
        let history = format!("{:?}", fixture.list_attempt_ends().await);
        assert!(
            history.contains("connection reset for ada@example.com"),
            "{history}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn error_that_did_not_act_takes_the_err_edge() {
    let harmless = JobFixture::start(JobEvent::StartFetch, Script::new(reset_connection)).await;
    assert_eq!(
        harmless.wait_until_finished().await,
        build_failed_state("connection reset for ada@example.com")
    );

    for (advice, expected) in [(Advice::GiveUp, "attempt 1"), (Advice::Retry, "attempt 2")] {
        let script = Script::new(move |io| async move {
            Err(format!("attempt {}", io.attempt())).with_advice(advice)
        });
        let fixture = JobFixture::start(JobEvent::StartImport, script).await;
        assert_eq!(
            fixture.wait_until_finished().await,
            build_failed_state(expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn error_text_is_stored_only_if_the_user_chooses() {
    let script = Script::new(reset_connection);
    let fixture = JobFixture::start_with(JobEvent::StartFetch, script.clone(), |builder| {
        builder.store_error_text(false)
    })
    .await;
    let expected = format!("{} (text not stored)", std::any::type_name::<io::Error>());
    assert_eq!(
        fixture.wait_until_finished().await,
        build_failed_state(&expected)
    );
    let history = format!(
        "{:?}",
        fixture.engine.history(RUN_ID, 0, 100).await.unwrap()
    );
    assert!(
        history.contains(&expected) && !history.contains("ada@"),
        "{history}"
    );

    let policy = EffectPolicy::new().store_error_text(true);
    let fixture = JobFixture::start_with(JobEvent::StartFetch, script, |builder| {
        builder
            .store_error_text(false)
            .effect_policy(JobOutcome::Fetch, policy)
    })
    .await;
    assert_eq!(
        fixture.wait_until_finished().await,
        build_failed_state("connection reset for ada@example.com")
    );
}

#[tokio::test(start_paused = true)]
async fn own_error_ends_the_attempts_and_does_not_deny_an_earlier_side_effect() {
    let script = Script::new(|_| async { Err(DataError::Missing)? });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    sleep_ms(5000).await;
    let attempt = fixture.describe_attempt().await;
    assert_eq!(
        (attempt.stage, attempt.attempt),
        (Stage::InDoubt(Doubt::Reported), 1)
    );

    let script = Script::new(|_| async { Err(AttemptError::from_retryable(DataError::Missing)) });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    assert_eq!(
        fixture.wait_until_finished().await,
        build_failed_state(&DataError::Missing.to_string())
    );
}
