//! Schedules across workers, crashes and deploys.

use std::time::Duration;

use staterail::engine::Schedule;
use staterail::testing::Kit;

use crate::schedules::fixture::{Fixture, build_schedule, compute_time, list_job_minutes, settle};
use crate::schedules::workflows::{Job, Script, job};

#[tokio::test(start_paused = true)]
async fn each_occurrence_starts_once_among_workers_that_come_and_go() {
    let fixture = Fixture::new();
    let open = || fixture.open_with(build_schedule("* * * * *"));
    let mut workers = <[_; 3]>::from(tokio::join!(open(), open(), open()));
    // It would get the schedule's run as often as the others, if it could claim it.
    let bystander = fixture.open().await;
    for minute in 1..=6 {
        fixture.sleep_past_minute(minute).await;
        assert_eq!(
            list_job_minutes(&bystander).await,
            Vec::from_iter(1..=minute)
        );
        workers[minute as usize % 3] = open().await;
    }
    assert_eq!(fixture.script.list_attempts().len(), 6);
    assert_eq!(
        bystander.show_schedule("sync").await.unwrap().started_count,
        6
    );
}

#[tokio::test]
async fn each_occurrence_starts_once_at_every_crash_point_of_the_kit() {
    let point_count = Kit::restart_everywhere(
        |builder| {
            builder
                .register::<Job>(Script::default())
                .schedule(build_schedule("* * * * *"))
        },
        async |kit| {
            kit.advance(Duration::from_secs(150)).await;
            assert_eq!(list_job_minutes(kit).await, [1, 2]);
            assert_eq!(kit.show_schedule("sync").await?.started_count, 2);
            Ok(())
        },
    );
    assert!(point_count.await.unwrap() >= 10);
}

#[tokio::test(start_paused = true)]
async fn new_expression_applies_from_the_deploy_and_keeps_an_overdue_occurrence() {
    let fixture = Fixture::new();
    let first = fixture.open_with(build_schedule("*/10 * * * *")).await;
    fixture.sleep_past_minute(15).await;
    first.shutdown().await.unwrap();

    let second = fixture.open_with(build_schedule("*/2 * * * *")).await;
    fixture.sleep_past_minute(18).await;
    assert_eq!(list_job_minutes(&second).await, [10, 16, 18]);
    second.shutdown().await.unwrap();

    fixture.sleep_past_minute(21).await;
    let third = fixture.open_with(build_schedule("*/5 * * * *")).await;
    fixture.sleep_past_minute(25).await;
    assert_eq!(list_job_minutes(&third).await, [10, 16, 18, 20, 25]);
}

#[tokio::test(start_paused = true)]
async fn surviving_build_restores_its_expression_and_clients_change_nothing() {
    let fixture = Fixture::new();
    let new = fixture.open_with(build_schedule("@hourly")).await;
    let load_expression = async || {
        new.show_schedule("sync")
            .await
            .unwrap()
            .cron
            .expression()
            .to_owned()
    };
    new.pause_schedule("sync").await.unwrap();
    let client = fixture
        .configure()
        .schedule(build_schedule("@weekly"))
        .client();
    let _client = client.open().await.unwrap();
    settle().await;
    assert_eq!(load_expression().await, "@hourly");

    let old = fixture.open_with(build_schedule("@yearly")).await;
    settle().await;
    old.shutdown().await.unwrap();
    assert_eq!(load_expression().await, "@yearly");
    fixture.sleep_past_minute(10).await;
    assert_eq!(load_expression().await, "@hourly");
    assert!(new.show_schedule("sync").await.unwrap().is_paused);
}

#[tokio::test(start_paused = true)]
async fn removed_schedule_starts_nothing_until_it_is_deleted() {
    let fixture = Fixture::new();
    let first = fixture.open_with(build_schedule("* * * * *")).await;
    fixture.sleep_past_minute(1).await;
    let error = first.delete_schedule("sync", "ada").await.unwrap_err();
    assert!(
        error.to_string().contains("a worker declares it"),
        "{error}"
    );
    let check = fixture
        .configure()
        .check(&Default::default(), |_, _| {})
        .await;
    assert!(check.unwrap().passes(), "a build may remove a schedule");
    first.shutdown().await.unwrap();

    let other = Schedule::cron("other", "@yearly", "UTC").unwrap();
    let second = fixture
        .open_with(other.start::<Job>(|time| (time, job::Working)))
        .await;
    fixture.sleep_past_minute(4).await;
    let views = second.list_schedules().await.unwrap();
    let served = Vec::from_iter(views.iter().map(|view| (&*view.name, view.run.served)));
    assert_eq!(served, [("other", true), ("sync", false)]);
    assert_eq!(views[1].next_at, Some(compute_time(2)));

    second.delete_schedule("sync", "ada").await.unwrap();
    assert_eq!(second.list_schedules().await.unwrap().len(), 1);
    let third = fixture.open_with(build_schedule("* * * * *")).await;
    fixture.sleep_past_minute(5).await;
    assert_eq!(list_job_minutes(&third).await, [1, 5]);
}
