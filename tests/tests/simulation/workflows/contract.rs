//! Two regions that accept the same events, so that only the token selects between them.

use serde::{Deserialize, Serialize};
use staterail::{Io, States, workflow};

use super::{RunContext, Safety};
use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};

pub const REGIONS: [&str; 2] = ["Legal", "Finance"];

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Contract {
    #[state(initial, parallel)]
    Negotiating(Legal, Finance),
    #[state(done)]
    Signed,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Legal {
    #[state(initial)]
    LegalPending,
    LegalCleared,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Finance {
    #[state(initial)]
    FinancePending,
    FinanceCleared,
}
pub use self::{contract::*, finance::*, legal::*};

/// `token_region` is `None` if the event was sent to the whole run.
fn record_region(ctx: &mut RunContext, token_region: Option<String>, moved_region: &str) {
    ctx.has_misdirected_event |= token_region.is_some_and(|region| region != moved_region);
}

#[workflow(name = "contract", context = RunContext, services = MockServices)]
impl Contract {
    #[enter]
    fn enter_legal_pending(_: &LegalPending, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    // While it runs, `clear` is held together with its region.
    #[effect(timeout = "2s")]
    async fn screen(
        _: &LegalPending,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::AtMostOnce.named("screen"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(screen.ok)]
    fn record_success(_: &mut LegalPending) {}
    #[on(screen.err)]
    fn record_failure(_: &mut LegalPending) {}
    #[on(screen.unknown)]
    fn record_doubt(_: &mut LegalPending) {}

    #[on(clear)]
    fn clear_legal(_: LegalPending, ctx: &mut RunContext, region: Option<String>) -> LegalCleared {
        record_region(ctx, region, "Legal");
        LegalCleared
    }
    #[on(reopen)]
    fn reopen_legal(_: LegalCleared, ctx: &mut RunContext, region: Option<String>) -> LegalPending {
        record_region(ctx, region, "Legal");
        LegalPending
    }
    #[on(clear)]
    fn clear_finance(
        _: FinancePending,
        ctx: &mut RunContext,
        region: Option<String>,
    ) -> FinanceCleared {
        record_region(ctx, region, "Finance");
        FinanceCleared
    }
    #[on(reopen)]
    fn reopen_finance(
        _: FinanceCleared,
        ctx: &mut RunContext,
        region: Option<String>,
    ) -> FinancePending {
        record_region(ctx, region, "Finance");
        FinancePending
    }
    #[on]
    fn sign(_: LegalCleared, _: FinanceCleared) -> Signed {
        Signed
    }
}
