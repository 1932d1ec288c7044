//! An expense claim with a new state, `Auditing`, and `cents` in place of `euros`.

use serde::{Deserialize, Serialize};
use staterail::{Io, States, workflow};

use self::expense::*;
use crate::bank::Bank;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Expense {
    #[state(initial)]
    Scoring {
        cents: u32,
    },
    Review {
        cents: u32,
    },
    Snoozed {
        cents: u32,
    },
    Auditing {
        cents: u32,
    },
    Paying {
        cents: u32,
    },
    Mailing {
        cents: u32,
    },
    #[state(done)]
    Paid {
        cents: u32,
    },
    #[state(failed)]
    Rejected,
}

#[workflow(name = "expense", graph = 2, schema = 2, services = Bank)]
impl Expense {
    #[effect(harmless)]
    async fn score(_: &Scoring, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "score").await
    }
    #[on(score.ok)]
    fn scored(s: Scoring) -> Review {
        Review { cents: s.cents }
    }
    #[on(score.err)]
    fn unscored(_: Scoring) -> Rejected {
        Rejected
    }

    #[on]
    fn snooze(s: Review) -> Snoozed {
        Snoozed { cents: s.cents }
    }
    #[after("1s")]
    fn wake(s: Snoozed) -> Review {
        Review { cents: s.cents }
    }
    #[after("24h")]
    fn expire(_: Review) -> Rejected {
        Rejected
    }
    #[on]
    fn reject(_: Review) -> Rejected {
        Rejected
    }
    #[on]
    fn approve(s: Review) -> Auditing {
        Auditing { cents: s.cents }
    }

    #[effect(harmless)]
    async fn audit(_: &Auditing, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "audit").await
    }
    #[on(audit.ok)]
    fn audited(s: Auditing) -> Paying {
        Paying { cents: s.cents }
    }
    #[on(audit.err)]
    fn flagged(_: Auditing) -> Rejected {
        Rejected
    }

    #[effect(retry(attempts = 3, backoff = "10ms"))]
    async fn pay(_: &Paying, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "pay").await
    }
    #[on(pay.ok)]
    fn paid(s: Paying) -> Mailing {
        Mailing { cents: s.cents }
    }
    #[on(pay.err)]
    fn unpaid(_: Paying) -> Rejected {
        Rejected
    }

    #[effect]
    async fn mail(_: &Mailing, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "mail").await
    }
    #[on(mail.ok)]
    fn mailed(s: Mailing) -> Paid {
        Paid { cents: s.cents }
    }
    #[on(mail.err)]
    fn bounced(s: Mailing) -> Paid {
        Paid { cents: s.cents }
    }
    #[on(mail.unknown)]
    fn perhaps_mailed(s: Mailing) -> Paid {
        Paid { cents: s.cents }
    }
}
