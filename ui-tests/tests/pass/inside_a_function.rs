//! A workflow, and the types of its fields, local to a function.
#![deny(warnings)]

use staterail::*;

fn main() {
    #[derive(Clone, Default)]
    struct Coins(u8);

    #[derive(States, Clone)]
    enum Gate {
        #[state(initial, nested)]
        Locked(Paying),
        #[state(done)]
        Open { coins: Coins },
    }
    #[derive(States, Clone)]
    enum Paying {
        #[state(initial)]
        Waiting { coins: Coins },
    }

    #[workflow]
    impl Gate {
        #[on]
        fn push(s: paying::Waiting) -> gate::Open {
            gate::Open { coins: s.coins }
        }
    }

    assert_eq!(
        GateMachine::new(paying::Waiting { coins: Coins(2) })
            .push()
            .state()
            .coins
            .0,
        2
    );
}
