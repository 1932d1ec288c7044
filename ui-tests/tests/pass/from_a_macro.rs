//! A workflow that a `macro_rules!` writes, with a state behind a `cfg` that holds, and one that does not.
#![deny(warnings)]

use staterail::*;

macro_rules! claim {
    ($module:ident, $gate:meta, $payload:ty, $body:block) => {
        mod $module {
            #[derive(staterail::States, Clone)]
            pub enum Claim {
                #[state(initial)] Filed { amount: $payload },
                #[cfg($gate)] Appealed,
                #[state(done)] Closed,
            }
            pub use claim::*;

            #[staterail::workflow]
            impl Claim {
                #[on] fn close(_: Filed, _paid: $payload) -> Closed $body
                #[cfg($gate)] #[on] fn appeal(_: Filed) -> Appealed { Appealed }
                #[cfg($gate)] #[cfg(all())] #[on(close)] fn close_appeal(_: Appealed) -> Closed { Closed }
            }
        }
    };
}

claim!(with, all(), u32, { Closed });
claim!(without, any(), Vec<u8>, { Closed });

fn main() {
    assert_eq!(
        (
            with::Claim::graph().edges.len(),
            without::Claim::graph().edges.len()
        ),
        (3, 1)
    );
    let closed = with::ClaimMachine::new(with::Filed { amount: 1 })
        .appeal()
        .close(2);
    assert_eq!(closed.snapshot().progress(), Progress::Done);
}
