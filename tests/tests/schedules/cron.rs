//! Cron expressions, time zones and conversions of `Timestamp`.

use std::time::{Duration, SystemTime};

use staterail::Timestamp;
use staterail::engine::{CatchUpPolicy, Cron, Schedule};
use staterail::testing::Kit;

use crate::schedules::fixture::{Fixture, build_schedule, parse_time};
use crate::schedules::workflows::{Job, Script, job};

/// The next `count` occurrences in Berlin after `time`, in UTC and without the year.
fn list_occurrences(expression: &str, time: &str, count: usize) -> Vec<String> {
    let cron = Cron::new(expression, "Europe/Berlin").unwrap();
    let times = std::iter::successors(Some(parse_time(time)), |&time| {
        Some(cron.find_next_after(time))
    });
    let format = |time| {
        jiff::Timestamp::from(time)
            .strftime("%m-%d %H:%M")
            .to_string()
    };
    times.skip(1).take(count).map(format).collect()
}

#[test]
fn fixed_time_occurs_once_a_day_through_daylight_saving_changes() {
    // Berlin's clocks skip 02:00 to 03:00 on 31 March 2030, and repeat that hour on 27 October.
    let spring = list_occurrences("30 2 * * *", "2030-03-30T00:00Z", 3);
    assert_eq!(spring, ["03-30 01:30", "03-31 01:00", "04-01 00:30"]);
    let autumn = list_occurrences("30 2 * * *", "2030-10-26T00:00Z", 3);
    assert_eq!(autumn, ["10-26 00:30", "10-27 00:30", "10-28 01:30"]);
    let list = list_occurrences("30 2,14 * * *", "2030-10-26T23:00Z", 2);
    assert_eq!(list, ["10-27 00:30", "10-27 13:30"]);
    // A schedule searches again from just before each occurrence.
    let just_before = list_occurrences("30 2 * * *", "2030-03-31T00:59:59.999Z", 1);
    assert_eq!(just_before, ["03-31 01:00"]);
}

#[test]
fn hourly_expression_keeps_its_interval_through_daylight_saving_changes() {
    let spring = list_occurrences("30 * * * *", "2030-03-31T00:00Z", 3);
    assert_eq!(spring, ["03-31 00:30", "03-31 01:30", "03-31 02:30"]);
    let autumn = list_occurrences("30 * * * *", "2030-10-27T00:00Z", 3);
    assert_eq!(autumn, ["10-27 00:30", "10-27 01:30", "10-27 02:30"]);
}

#[test]
fn invalid_name_expression_or_time_zone_is_refused_with_its_value() {
    let cases = [
        ("a~b", "@daily", "UTC", "a~b"),
        ("a", "61 * * * *", "UTC", "61 * * * *"),
        ("a", "* * *", "UTC", "* * *"),
        ("a", "0 0 30 2 *", "UTC", "\"0 0 30 2 *\" matches no date"),
        ("a", "0 0 0 1 1 * 2031", "UTC", "2031"),
        ("a", "@reboot", "UTC", "@reboot"),
        ("a", "", "UTC", "the cron expression is empty"),
        ("a", "@daily", "Europe/Berlim", "Europe/Berlim"),
    ];
    for (name, expression, time_zone, expected) in cases {
        let error = Schedule::cron(name, expression, time_zone).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn open_refuses_a_schedule_that_cannot_work() {
    let (fixture, daily) = (Fixture::new(), build_schedule("@daily"));
    let zero_window = daily
        .clone()
        .catch_up(CatchUpPolicy::Within(Duration::ZERO));
    let no_target = Schedule::cron("sync", "@daily", "UTC").unwrap();
    let cases = [
        (
            staterail::Engine::builder("memory:").schedule(daily.clone()),
            "`sync` starts job",
        ),
        (
            fixture.configure().schedule(no_target),
            "`sync` starts no workflow",
        ),
        (fixture.configure().schedule(zero_window), "got 0ns"),
        (
            fixture.configure().schedule(daily.clone()).schedule(daily),
            "registered twice",
        ),
    ];
    for (builder, expected) in cases {
        let error = builder.open().await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn kit_runs_a_year_of_a_monthly_schedule_in_local_time() {
    let script = Script::default();
    let monthly = Schedule::cron("invoices", "0 9 1 * *", "Europe/Berlin").unwrap();
    let monthly = monthly.start::<Job>(|scheduled_at| (scheduled_at, job::Working));
    let kit = Kit::open(|builder| builder.register::<Job>(script.clone()).schedule(monthly));
    kit.await
        .unwrap()
        .advance(Duration::from_hours(365 * 24))
        .await;
    let run_ids = script.list_attempts();
    assert_eq!(run_ids.len(), 12);
    assert_eq!(
        run_ids[2..4],
        [
            "invoices-2030-03-01T08:00:00Z",
            "invoices-2030-04-01T07:00:00Z"
        ]
    );
}

#[test]
fn timestamp_round_trips_and_saturates() {
    for time in [-1, 0, 1_893_456_000_123].map(Timestamp::from_millis) {
        assert_eq!(Timestamp::from(SystemTime::from(time)), time);
        assert_eq!(Timestamp::from(jiff::Timestamp::from(time)), time);
    }
    let [min, max] = [i64::MIN, i64::MAX].map(Timestamp::from_millis);
    assert_eq!(
        [min, max].map(jiff::Timestamp::from),
        [jiff::Timestamp::MIN, jiff::Timestamp::MAX]
    );
    assert!(SystemTime::from(min) < SystemTime::from(max));
    assert_eq!(
        Cron::new("@daily", "UTC").unwrap().find_next_after(max),
        max
    );
}
