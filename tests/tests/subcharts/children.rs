//! A child run's `ok` edge takes its `done` states, and its `err` edge its `failed` states.

use serde::{Deserialize, Serialize};
use staterail::testing::Kit;
use staterail::{
    Child, Error, Failure, Outcome, Partial, Reason, Snapshot, States, any_visit, workflow,
};

use crate::subcharts::generic::{Lost, Open, Review, ReviewDone, ReviewEvent, ReviewFailed};

#[derive(States, Clone, Serialize, Deserialize)]
enum Audit {
    #[state(initial)]
    Sampling,
    Scanning,
    #[state(done)]
    Reported {
        summary: String,
    },
}
use audit::*;

fn describe_review(review: ReviewDone<u64>) -> String {
    match review {
        ReviewDone::Accepted(state) => format!("accepted {}", state.document),
        ReviewDone::Withdrawn(_) => "withdrawn".into(),
    }
}

#[rustfmt::skip]
#[workflow(name = "audit")]
impl Audit {
    #[child] fn sample(_: &Sampling) -> Child<Review<u64>> { Child::new((), Open) }
    #[guard] fn is_withdrawn(review: &ReviewDone<u64>) -> bool { matches!(review, ReviewDone::Withdrawn(_)) }
    #[on(sample.ok, guard = is_withdrawn)] fn scan_all(_: Sampling) -> Scanning { Scanning }
    #[on(sample.ok)] fn report(_: Sampling, review: ReviewDone<u64>) -> Reported { Reported { summary: describe_review(review) } }
    #[on(sample.err)]
    fn report_loss(_: Sampling, failure: Failure<Lost>) -> Reported {
        Reported { summary: failure.map(|lost| lost.reason).to_string() }
    }

    fn list_items(_: &Scanning) -> [u8; 2] { [0, 1] }
    #[child(each = list_items)] fn scan(_: &Scanning, _item: u8) -> Child<Review<u64>> { Child::new((), Open) }
    #[on(scan.ok)]
    fn report_all(_: Scanning, reviews: Vec<ReviewDone<u64>>) -> Reported {
        Reported { summary: Vec::from_iter(reviews.into_iter().map(describe_review)).join(", ") }
    }
    #[on(scan.err)]
    fn report_partial(_: Scanning, failure: Failure<Partial<ReviewDone<u64>, ReviewFailed>>) -> Reported {
        Reported { summary: format!("{:?}", failure.error().map(|partial| &partial.results)) }
    }
}

async fn open_kit() -> Result<Kit, Error> {
    Kit::open(|engine| engine.register::<Audit>(()).register::<Review<u64>>(())).await
}

async fn run_audit(kit: &Kit, run_id: &str) -> Result<String, Error> {
    let run = kit.start::<Audit>(run_id, (), Sampling).await?;
    Ok(run.wait_for::<Reported>().await?.state().summary)
}

#[tokio::test]
async fn ok_edge_takes_the_done_state_of_a_real_child() -> Result<(), Error> {
    let kit = open_kit().await?;
    let run = kit.start::<Audit>("a", (), Sampling).await?;
    let children = kit.list(&staterail::engine::Filter::default()).await?;
    let child = children.iter().find(|child| &*child.id != "a").unwrap();
    kit.send::<Review<u64>, _>(any_visit(&child.id), ReviewEvent::Submit { document: 7 })
        .await?;
    assert_eq!(
        run.wait_for::<Reported>().await?.state().summary,
        "accepted 7"
    );
    Ok(())
}

#[tokio::test]
async fn guards_failures_and_fan_outs_take_final_states() -> Result<(), Error> {
    let (kit, lost) = (
        open_kit().await?,
        Review::Lost {
            reason: "misfiled".into(),
        },
    );
    kit.stub(AuditOutcome::Sample).err(lost.clone());
    assert_eq!(run_audit(&kit, "failed").await?, "misfiled");

    kit.stub(AuditOutcome::Sample).ok(Review::Withdrawn);
    kit.stub_each(AuditOutcome::Scan)
        .ok(Review::Withdrawn)
        .item(1)
        .ok(Review::Accepted { document: 3 });
    assert_eq!(run_audit(&kit, "all").await?, "withdrawn, accepted 3");

    kit.stub_each(AuditOutcome::Scan)
        .ok(Review::Withdrawn)
        .item(1)
        .err(lost);
    let expected = r#"Some([Ok(Withdrawn), Err(Error(Lost { reason: "misfiled" }))])"#;
    assert_eq!(run_audit(&kit, "partial").await?, expected);
    Ok(())
}

#[tokio::test]
async fn outcome_with_another_state_is_refused() -> Result<(), Error> {
    let mut snapshot = Snapshot::<Audit>::start((), Sampling).unwrap();
    for outcome in [
        Outcome::Ok(Review::Open),
        Outcome::Err(Failure::Error(Review::Withdrawn)),
    ] {
        let refused = snapshot.settle(AuditOutcome::Sample(outcome)).unwrap_err();
        assert_eq!(refused.reason(), &Reason::UnexpectedChildState);
        assert_eq!(snapshot.effects(), ["sample"]);
    }

    let kit = open_kit().await?;
    kit.stub(AuditOutcome::Sample).ok(Review::Open);
    let error = run_audit(&kit, "a").await.unwrap_err();
    assert!(matches!(error, Error::Parked { .. }), "{error}");
    Ok(())
}
