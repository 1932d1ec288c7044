//! Constants as the values of options.

use std::time::Duration;

use staterail::__private::{DurationText, Retry};
use staterail::{Reason, Snapshot, States, Timestamp, Workflow, workflow};

mod limits {
    pub const ATTEMPTS: u8 = 7;
    pub const BACKOFF: std::time::Duration = std::time::Duration::from_mins(10);
}

const GRAPH_VERSION: u32 = 4;
const QUEUE: &str = "uploads";
const EXPIRY: Duration = Duration::from_mins(90);

/// The same workflow for each spelling of its values.
macro_rules! define_upload {
    ($module:ident, $graph:expr, $attempts:expr, $backoff:expr, $timeout:expr, $queue:expr, $max:expr, $delay:expr) => {
        mod $module {
            use super::*;

            #[derive(States, Clone, Debug, PartialEq)]
            pub enum Upload {
                #[state(initial)]
                Sending,
                #[state(done)]
                Sent,
                #[state(failed)]
                Expired,
            }
            pub use upload::*;

            #[workflow(graph = $graph, schema = $graph)]
            impl Upload {
                #[allow(dead_code)]
                const MAX_RESTARTS: usize = 2;

                #[effect(harmless, retry(attempts = $attempts, backoff = $backoff), timeout = $timeout, queue = $queue)]
                async fn send(_: &Sending) {}
                #[on(send.ok)]
                fn finish(_: Sending) -> Sent { Sent }
                #[on(send.err)]
                fn give_up(_: Sending) -> Expired { Expired }
                #[on(max = $max)]
                fn restart(_: Sending) -> Sending { Sending }
                #[guard]
                fn is_never(_: &Sending) -> bool { false }
                #[after($delay, guard = is_never)]
                fn assume_sent(_: Sending) -> Sent { Sent }
                #[after($delay)]
                fn expire(_: Sending) -> Expired { Expired }
            }
        }
    };
}

define_upload!(literal, 4, 7, "10m", "20s", "uploads", 2, "1h 30m");
define_upload!(
    constant,
    GRAPH_VERSION,
    limits::ATTEMPTS,
    limits::BACKOFF,
    Duration::from_secs(2 * 10),
    QUEUE,
    Self::MAX_RESTARTS,
    EXPIRY
);

#[test]
fn constants_compile_to_the_table_of_equal_literals() {
    assert_eq!(constant::Upload::graph(), literal::Upload::graph());
    let (actual, expected) = (constant::Upload::TABLE, literal::Upload::TABLE);
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
    let retry = Retry {
        attempts: 7,
        backoff: limits::BACKOFF,
        max_backoff: limits::BACKOFF,
    };
    assert_eq!(actual.effects[0].retry, Some(retry));
}

#[test]
fn constant_max_and_delay_apply_at_run_time() {
    use constant::{Sending, Upload, UploadEvent};

    let mut upload = Snapshot::<Upload>::start((), Sending).unwrap();
    upload.step(UploadEvent::Restart).unwrap();
    upload.step(UploadEvent::Restart).unwrap();
    let refused = upload.step(UploadEvent::Restart).unwrap_err();
    assert!(matches!(refused.reason(), Reason::Exhausted { .. }));

    assert_eq!(upload.timers().count(), 1);
    upload.advance(Timestamp::from_millis(5_399_999)).unwrap();
    assert_eq!(upload.state(), &Upload::Sending);
    upload.advance(Timestamp::EPOCH + EXPIRY).unwrap();
    assert_eq!(upload.state(), &Upload::Expired);
}

/// The text is part of stored fingerprints.
#[test]
fn constant_delay_text_is_stable() {
    let longest = Duration::new(u64::MAX - 86_400 - u64::MAX % 86_400 + 86_399, 999_999_999);
    for (duration, expected) in [
        (Duration::ZERO, "0s"),
        (Duration::from_hours(24), "1d"),
        (Duration::from_millis(61_500), "1m 1s 500ms"),
        (longest, "213503982334600d 23h 59m 59s 999ms 999us 999ns"),
    ] {
        assert_eq!(DurationText::new(duration).as_str(), expected);
    }
}
