//! An expense claim, as first released.

use serde::{Deserialize, Serialize};
use staterail::{Io, States, workflow};

use self::expense::*;
use crate::bank::Bank;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Expense {
    #[state(initial)]
    Scoring {
        euros: u32,
    },
    Review {
        euros: u32,
    },
    Snoozed {
        euros: u32,
    },

    Paying {
        euros: u32,
    },
    Mailing {
        euros: u32,
    },
    #[state(done)]
    Paid {
        euros: u32,
    },
    #[state(failed)]
    Rejected,
}

#[workflow(name = "expense", graph = 1, schema = 1, services = Bank)]
impl Expense {
    #[effect(harmless)]
    async fn score(_: &Scoring, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "score").await
    }
    #[on(score.ok)]
    fn scored(s: Scoring) -> Review {
        Review { euros: s.euros }
    }
    #[on(score.err)]
    fn unscored(_: Scoring) -> Rejected {
        Rejected
    }

    #[on]
    fn snooze(s: Review) -> Snoozed {
        Snoozed { euros: s.euros }
    }
    #[after("1s")]
    fn wake(s: Snoozed) -> Review {
        Review { euros: s.euros }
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
    fn approve(s: Review) -> Paying {
        Paying { euros: s.euros }
    }

    #[effect(retry(attempts = 3, backoff = "10ms"))]
    async fn pay(_: &Paying, io: Io<Bank>) -> Result<(), String> {
        Bank::call(io, "pay").await
    }
    #[on(pay.ok)]
    fn paid(s: Paying) -> Mailing {
        Mailing { euros: s.euros }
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
        Paid { euros: s.euros }
    }
    #[on(mail.err)]
    fn bounced(s: Mailing) -> Paid {
        Paid { euros: s.euros }
    }
    #[on(mail.unknown)]
    fn perhaps_mailed(s: Mailing) -> Paid {
        Paid { euros: s.euros }
    }
}
