use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::testing::{Kit, block_on};
use staterail::{Io, States, workflow};
use tokio::sync::oneshot;

use crate::testing::Test;
use crate::testing::flows::*;

async fn times_out_after_a_day() -> Test {
    let kit = kit().await;
    let run = kit.start::<Support>("a", (), Drafting).await?;
    kit.advance(24 * HOUR - Duration::from_millis(1)).await;
    kit.expect::<Support, Review>("a").await?;
    assert_eq!(run.wait_for::<Escalated>().await?.state().why, "late");
    assert_eq!(kit.elapsed(), 24 * HOUR);
    Ok(())
}

#[test]
fn time_skips_in_a_plain_test() -> Test {
    block_on(times_out_after_a_day())
}

#[tokio::test(flavor = "multi_thread")]
async fn time_skips_on_many_threads() -> Test {
    times_out_after_a_day().await
}

#[tokio::test(start_paused = true)]
async fn time_skips_under_a_paused_runtime() -> Test {
    times_out_after_a_day().await
}

#[tokio::test]
async fn each_timer_on_the_way_fires_at_its_own_time() -> Test {
    let kit = kit().await;
    let start = kit.now();
    for id in ["a", "b", "c"] {
        kit.start::<Support>(id, (), Drafting).await?;
        kit.advance(HOUR).await;
    }
    kit.advance(1000 * 365 * 24 * HOUR).await;
    for (id, hours) in [("a", 24), ("b", 25), ("c", 26)] {
        let last = kit.history_back(id, u64::MAX, 1).await?.remove(0);
        assert_eq!(last.at.since(start), hours * HOUR);
    }
    Ok(())
}

#[tokio::test]
async fn two_waits_at_once_skip_no_further_than_the_later() -> Test {
    let kit = kit().await;
    let mut runs = Vec::new();
    for id in ["a", "b", "c"] {
        runs.push(kit.start::<Support>(id, (), Drafting).await?);
        kit.advance(HOUR).await;
    }
    tokio::try_join!(runs[0].finished(), runs[1].finished())?;
    assert_eq!(kit.elapsed(), 25 * HOUR);
    kit.expect::<Support, Review>("c").await.map(drop)
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Fetch {
    #[state(initial)]
    Fetching,
    Idle,
    Ticking,
    #[state(done)]
    Closed,
}

type Line = Mutex<Option<oneshot::Receiver<()>>>;

#[workflow(name = "fetch", services = Line)]
impl Fetch {
    #[effect(harmless, timeout = "1h")]
    async fn get(_: &fetch::Fetching, io: Io<Line>) {
        let line = io.lock().unwrap().take();
        line.unwrap().await.unwrap();
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    #[on(get.ok)]
    fn got(_: fetch::Fetching) -> fetch::Idle {
        fetch::Idle
    }
    #[on(get.err)]
    fn lost(_: fetch::Fetching) -> fetch::Closed {
        fetch::Closed
    }
    #[after("1ms")]
    fn hurry(_: fetch::Fetching) -> fetch::Closed {
        fetch::Closed
    }
    #[on]
    fn close(_: fetch::Idle) -> fetch::Closed {
        fetch::Closed
    }
    #[on]
    fn wind(_: fetch::Idle) -> fetch::Ticking {
        fetch::Ticking
    }
    #[after("1d", allow(loops))]
    fn tick(_: fetch::Ticking) -> fetch::Ticking {
        fetch::Ticking
    }
    #[on]
    fn stop(_: fetch::Ticking) -> fetch::Closed {
        fetch::Closed
    }
}

async fn fetched() -> Result<(Kit, FetchRun<fetch::Idle>), staterail::Error> {
    let (answer, line) = oneshot::channel();
    let kit = Kit::open(|engine| engine.register::<Fetch>(Some(line).into())).await?;
    let run = kit.start::<Fetch>("a", (), fetch::Fetching).await?;
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(20));
        answer.send(())
    });
    Ok((kit, run.wait_for::<fetch::Idle>().await?))
}

#[tokio::test]
async fn the_clock_stands_still_while_an_effect_waits_for_the_world() -> Test {
    assert_eq!(fetched().await?.0.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test]
async fn a_wait_in_vain_says_where_the_run_is_and_what_it_accepts() -> Test {
    let (kit, run) = fetched().await?;
    assert_eq!(
        run.finished().await.unwrap_err().to_string(),
        "the wait would never end, since nothing is due: \
         run `a` is waiting in `Idle`; it accepts `close`, `wind`"
    );
    let run = run.wind().await?;
    let elsewhere = kit.expect::<Fetch, fetch::Closed>("a").await.unwrap_err();
    assert_eq!(
        elsewhere.to_string(),
        "the test expected `Closed`, but run `a` is waiting in `Ticking`; \
         it accepts `stop`; it has a timer for `tick`"
    );
    let endless = run.finished().await.unwrap_err().to_string();
    assert!(
        endless.contains("no result after 1000 deadlines"),
        "{endless}"
    );
    Ok(())
}
