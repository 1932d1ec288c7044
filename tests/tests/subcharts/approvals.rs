//! A subchart with an effect, a hook, a guard, a timer and a `max`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::{Io, States, subchart};

pub const REMINDER_INTERVAL: Duration = Duration::from_hours(24);

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub approver: String,
    pub request_count: u32,
}

pub trait SendMail: Send + Sync {
    fn send_mail(&self, recipient: &str, idempotency_key: &str);
}

#[derive(States, Clone, Serialize, Deserialize)]
#[states(subchart)]
pub enum Approval {
    #[state(initial)]
    Notifying,
    Pending,
    #[state(done, only_via = approve)]
    Approved {
        by: String,
    },
    #[state(failed)]
    Lapsed,
}
pub use approval::*;

#[subchart(context = Policy, services = dyn SendMail)]
impl Approval {
    #[enter]
    fn count_request(_: &Notifying, policy: &mut Policy) {
        policy.request_count += 1;
    }

    #[effect(retry(attempts = 2))]
    async fn notify(_: &Notifying, policy: &Policy, io: Io<dyn SendMail>) -> Result<(), String> {
        io.send_mail(&policy.approver, io.key());
        Ok(())
    }

    #[on(notify.ok)]
    fn wait(_: Notifying) -> Pending {
        Pending
    }

    #[guard]
    fn is_approver(by: &str, ctx: &Policy) -> bool {
        by == ctx.approver
    }

    #[on(guard = is_approver)]
    fn approve(_: Pending, by: &str) -> Approved {
        Approved { by: by.into() }
    }

    #[after(REMINDER_INTERVAL, max = 1)]
    fn remind(_: Pending) -> Notifying {
        Notifying
    }

    #[after(REMINDER_INTERVAL)]
    fn expire(_: Pending) -> Lapsed {
        Lapsed
    }
}
