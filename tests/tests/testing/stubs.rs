use std::assert_matches;
use std::time::Duration;

use staterail::engine::Park;
use staterail::testing::Kit;
use staterail::{Doubt, Error};

use crate::testing::Test;
use crate::testing::flows::*;

#[tokio::test]
async fn replies_come_in_order_for_each_run_and_go_through_retries() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write)
        .err("busy".into())
        .crash()
        .ok(90);
    kit.stub(SupportOutcome::Send)
        .with(|call| Ok(call.run.len() as u32));
    for id in ["a", "bb"] {
        let run = kit.start::<Support>(id, (), Drafting).await?;
        assert_eq!(
            run.wait_for::<Sent>().await?.state().receipt,
            id.len() as u32
        );
    }
    let calls = kit.calls(SupportOutcome::Write);
    let attempts: Vec<_> = calls.iter().map(|call| call.attempt).collect();
    assert_eq!(attempts, [1, 2, 3, 1, 2, 3]);
    assert!(calls[0].key == calls[2].key && calls[0].key != calls[3].key);
    assert!(calls[0].at < calls[1].at);
    Ok(())
}

#[tokio::test]
async fn a_hang_and_a_slow_reply_run_into_the_timeout() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write).hang().after(HOUR).ok(90);
    let run = kit.start::<Support>("a", (), Drafting).await?;
    assert_eq!(run.wait_for::<Escalated>().await?.state().why, "timed out");
    assert_eq!(kit.calls(SupportOutcome::Write).len(), 3);
    assert!((90..100).contains(&kit.elapsed().as_secs()));
    Ok(())
}

#[tokio::test]
async fn a_slow_reply_keeps_the_run_in_its_state_and_its_queue_busy() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write).ok(90);
    kit.stub(SupportOutcome::Send)
        .after(Duration::from_secs(5))
        .ok(1);
    kit.start::<Support>("a", (), Drafting).await?;
    let second = kit.start::<Support>("b", (), Drafting).await?;
    kit.expect::<Support, Sending>("a").await?;
    second.finished().await?;
    assert_eq!(kit.elapsed().as_secs(), 10);
    Ok(())
}

#[tokio::test]
async fn doubt_parks_the_run_and_a_new_stub_replaces_the_old() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write).ok(90);
    kit.stub(SupportOutcome::Send).doubt();
    let run = kit.start::<Support>("a", (), Drafting).await?;
    assert_matches!(
        run.finished().await,
        Err(Error::Parked {
            why: Park::InDoubt {
                doubt: Doubt::Reported,
                ..
            },
            ..
        })
    );
    // With no replies, the effect's own code runs.
    kit.stub(SupportOutcome::Send);
    kit.retry("a", "ada").await?;
    assert_eq!(run.wait_for::<Sent>().await?.state().receipt, 7);
    Ok(())
}

#[tokio::test]
async fn items_are_stubbed_together_or_one_by_one() -> Test {
    let kit = kit().await;
    kit.stub_each(BatchOutcome::Score).item(1).ok(100);
    let run = kit
        .start::<Batch>("a", Vec::new(), batch::Scoring { items: 3 })
        .await?;
    assert_eq!(
        run.wait_for::<batch::Delegating>().await?.context(),
        &[0, 100, 2]
    );

    kit.stub_each(BatchOutcome::Score)
        .ok(1)
        .item(2)
        .err("no".into());
    let run = kit
        .start::<Batch>("b", Vec::new(), batch::Scoring { items: 3 })
        .await?;
    let run = run.wait_for::<batch::Spoiled>().await?;
    assert_eq!(run.state().failed, [false, false, true]);
    Ok(())
}

#[tokio::test]
async fn a_child_is_stubbed_whole_or_runs_on_stubs_of_its_own() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write).ok(90);
    let run = kit
        .start::<Batch>("a", Vec::new(), batch::Scoring { items: 0 })
        .await?;
    assert_eq!(
        run.finished()
            .await?
            .get::<batch::Answered>()
            .unwrap()
            .receipt,
        7
    );

    kit.stub(BatchOutcome::Ask)
        .after(99 * HOUR)
        .ok(Support::Sent { receipt: 8 });
    let run = kit
        .start::<Batch>("b", Vec::new(), batch::Scoring { items: 0 })
        .await?;
    assert_eq!(
        run.finished()
            .await?
            .get::<batch::Answered>()
            .unwrap()
            .receipt,
        8
    );
    assert_eq!(kit.elapsed(), 99 * HOUR);

    kit.stub(BatchOutcome::Ask).hang();
    let run = kit
        .start::<Batch>("c", Vec::new(), batch::Scoring { items: 0 })
        .await?;
    let endless = run.finished().await.unwrap_err().to_string();
    assert!(endless.ends_with("it awaits `ask`"), "{endless}");
    assert_eq!(kit.calls(SupportOutcome::Write).len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_effect_with_no_stub_and_no_services_says_so() -> Test {
    let kit = Kit::open(|engine| engine.register_remote::<Batch>()).await?;
    let run = kit
        .start::<Batch>("a", Vec::new(), batch::Scoring { items: 1 })
        .await?;
    let why = run.finished().await.unwrap_err().to_string();
    assert!(why.contains("`score`") && why.contains("no stub"), "{why}");
    Ok(())
}

#[tokio::test]
#[should_panic = "`score` is a fan-out: use `stub_each`"]
async fn a_fan_out_is_not_stubbed_whole() {
    kit().await.stub(BatchOutcome::Score);
}
