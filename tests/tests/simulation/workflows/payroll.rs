//! One large fan-out, which keeps its worker committing and can have hundreds of items in doubt.

use serde::{Deserialize, Serialize};
use staterail::{Io, States, workflow};

use super::{EffectSpec, RunContext, Safety};
use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};

pub const ITEM_COUNT: u32 = 320;
pub const TRANSFER: EffectSpec = Safety::AtMostOnce.named("transfer");

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Payroll {
    #[state(initial)]
    Transferring,
    #[state(done)]
    Transferred,
    #[state(failed)]
    Incomplete,
}
pub use self::payroll::*;

#[workflow(name = "payroll", context = RunContext, services = MockServices)]
impl Payroll {
    fn list_employees(_state: &Transferring) -> Vec<u32> {
        (0..ITEM_COUNT).collect()
    }
    #[effect(each = list_employees, timeout = "20s")]
    async fn transfer(
        _: &Transferring,
        employee: u32,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(&io, TRANSFER, 0, Some(employee)).await
    }
    #[on(transfer.ok)]
    fn record_success(_: Transferring) -> Transferred {
        Transferred
    }
    #[on(transfer.err)]
    fn record_failure(_: Transferring) -> Incomplete {
        Incomplete
    }
    #[on(transfer.unknown)]
    fn record_doubt(_: Transferring) -> Incomplete {
        Incomplete
    }
    #[on]
    fn comment(_: &mut Transferring) {}
}
