//! Each check can be waived on the item that breaks it.
#![deny(warnings)]

use staterail::*;

#[derive(States, Clone)]
enum Poll {
    #[state(initial)]
    Polling,
    #[state(allow(shape))]
    Stuck,
    #[state(migrated)]
    Imported,
    #[state(only_via = approve)]
    Charging,
    Refunding,
    #[state(failed)]
    Lost,
}
use poll::*;

#[workflow]
impl Poll {
    #[after("1m", allow(loops))]
    fn again(_: Polling) -> Polling {
        Polling
    }
    #[on]
    fn approve(_: Polling) -> Charging {
        Charging
    }
    #[on(approve, allow(choice))]
    fn never(_: Polling) -> Stuck {
        Stuck
    }
    #[on(allow(gates))]
    fn force(_: Polling) -> Charging {
        Charging
    }
    #[on]
    fn adopt(_: Imported) -> Polling {
        Polling
    }
    #[effect(undo = Refunding, allow(choice, sagas))]
    async fn charge(_: &Charging) -> Result<(), String> {
        Ok(())
    }
    #[on(charge.ok)]
    fn charged(_: Charging) -> Either<Lost, Refunding> {
        Either::A(Lost)
    }
    #[on]
    fn refunded(_: Refunding) -> Lost {
        Lost
    }
}

fn main() {
    assert_eq!(
        PollMachine::new(Polling).force().snapshot().effects(),
        ["charge"]
    );
}
