use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use staterail::data::{Blob, Secret};
use staterail::testing::{Coverage, Tour};
use staterail::{Either, States, workflow};

use crate::testing::Test;
use crate::testing::flows::*;

#[tokio::test]
async fn the_report_names_each_branch_that_was_missed() -> Test {
    let mut coverage = Coverage::<Support>::default();
    for confidence in [50, 51] {
        let kit = kit().await;
        kit.stub(SupportOutcome::Write).ok(confidence);
        let run = kit.start::<Support>("a", (), Drafting).await?;
        if confidence == 50 {
            run.wait_for::<Review>().await?.approve().await?;
        }
        run.finished().await?;
        coverage += kit.coverage();
    }
    assert_eq!(
        coverage.to_string(),
        "support: 4 of 9 transitions taken
  missed Drafting --write.ok--> Sending (`route`)
  missed Drafting --write.err--> Escalated (`give_up`)
  missed Review --revise (max 2)--> Drafting (`revise`)
  missed Review --revise--> Escalated (`tire`)
  missed Sending --send.err--> Escalated (`bounced`)"
    );
    Ok(())
}

fn support_tour() -> Tour<Support> {
    Tour::new((), Drafting)
        .ok(SupportOutcome::Write, 50)
        .ok(SupportOutcome::Send, 1)
}

#[tokio::test]
async fn a_tour_goes_round_a_bounded_loop_and_waits_for_timers() -> Test {
    let tour = support_tour().ok(SupportOutcome::Write, 90);
    tour.walk().await?.assert_complete();
    let paths = tour.paths()?;
    let late = "Drafting --write.ok--> Review --after 24h--> Escalated";
    let path = paths.iter().find(|path| path.to_string() == late).unwrap();
    let snapshots = path.walk().await?;
    assert_eq!(snapshots[2].get::<Escalated>().unwrap().why, "late");
    Ok(())
}

#[tokio::test]
#[should_panic = "8 of 9 transitions taken\n  missed Drafting --write.ok--> Sending"]
async fn a_tour_that_lacks_a_sample_says_what_it_missed() {
    support_tour().walk().await.unwrap().assert_complete();
}

#[tokio::test]
async fn a_tour_covers_regions_history_doubt_and_exits_from_effects() -> Test {
    let signature = Some(Secret::new(&"ada".to_owned()));
    let tour = Tour::<Launch>::new((), phase::Preparing)
        .event(LaunchEvent::Pass { signature: None })
        .event(LaunchEvent::Pass { signature })
        .ok(LaunchOutcome::Compose, Blob::new(&"text".to_owned()));
    tour.walk().await?.assert_complete();
    Ok(())
}

#[tokio::test]
async fn a_tour_covers_fan_outs_and_children() -> Test {
    let tour = Tour::<Batch>::new(Vec::new(), batch::Scoring { items: 0 })
        .ok(BatchOutcome::Ask, Support::Sent { receipt: 1 });
    let missed = tour.walk().await?.missed();
    assert!(missed.iter().map(|edge| &edge.action).eq(["spoil"]));
    let tour = tour.start(Vec::new(), batch::Scoring { items: 2 });
    tour.walk().await?.assert_complete();
    Ok(())
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Fickle {
    #[state(initial)]
    Counting { count: u32 },
    #[state(done)]
    First,
    #[state(done)]
    Later,
}

static ASKED: AtomicU32 = AtomicU32::new(0);

#[workflow(name = "fickle")]
impl Fickle {
    #[on]
    fn add(state: &mut fickle::Counting, more: u32) {
        state.count = state.count.checked_add(more).expect("too many");
    }
    #[on]
    fn ask(_: fickle::Counting, impure: bool) -> Either<fickle::First, fickle::Later> {
        if !impure || ASKED.fetch_add(1, SeqCst) == 0 {
            Either::A(fickle::First)
        } else {
            Either::B(fickle::Later)
        }
    }
}

fn fickle_tour() -> Tour<Fickle> {
    Tour::new((), fickle::Counting { count: 0 })
}

#[tokio::test]
async fn a_search_with_no_end_stops() -> Test {
    let tour = fickle_tour().event(FickleEvent::Add { more: 1 });
    assert_eq!(tour.walk().await?.missed().len(), 2);
    Ok(())
}

#[test]
fn a_panic_comes_with_the_path_to_it() {
    let tour = fickle_tour().event(FickleEvent::Add { more: u32::MAX });
    assert_eq!(
        tour.paths().unwrap_err().to_string(),
        "the path Counting --add--> Counting fails at `add`: the workflow's code panicked: too many"
    );
}

#[tokio::test]
async fn an_impure_action_is_found_out() {
    let tour = fickle_tour().event(FickleEvent::Ask { impure: true });
    assert_eq!(
        tour.walk().await.unwrap_err().to_string(),
        "the path Counting --ask--> First fails: expected `First`, but run `tour` is done in `Later`"
    );
}
