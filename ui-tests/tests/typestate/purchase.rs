//! A workflow that nests one subchart twice, with the features that must see through it.

use staterail::{In, States, assert_no_transition, assert_transition, workflow};

mod review {
    use std::time::Duration;

    use staterail::{States, subchart};

    // Private, so the parent cannot name them.
    const MAX_REMINDERS: u8 = 2;
    const EXPIRY: Duration = Duration::from_hours(36);

    #[derive(States)]
    #[states(subchart)]
    pub enum Signature {
        #[state(initial)]
        Requested { reminder_count: u8 },
        #[state(done)]
        Signed,
        #[state(failed)]
        Lapsed,
    }
    pub use signature::*;

    #[subchart]
    #[rustfmt::skip]
    impl Signature {
        #[on(max = MAX_REMINDERS)] fn remind(state: &mut Requested) { state.reminder_count += 1 }
        #[on] fn sign(_: Requested, _name: &str) -> Signed { Signed }
        #[after(EXPIRY)] fn lapse(_: Requested) -> Lapsed { Lapsed }
    }
}
use review::{Signature, Signed};

#[derive(States)]
pub enum Purchase {
    #[state(initial, nested)]
    Buyer(Signature),
    #[state(nested)]
    Seller(Signature),
    #[state(done)]
    Agreed,
    #[state(failed)]
    Void,
}
use self::purchase::*;

#[workflow]
#[rustfmt::skip]
impl Purchase {
    #[auto] fn forward(_: In<Buyer, Signed>) -> Seller { Seller }
    #[auto] fn agree(_: In<Seller, Signed>) -> Agreed { Agreed }
    #[on(done)] fn void_at_buyer(_: Buyer) -> Void { Void }
    #[on(done)] fn void_at_seller(_: Seller) -> Void { Void }
}

assert_transition!(Purchase, Seller.Requested, seller_sign => Seller.Signed);
assert_no_transition!(Purchase, Buyer.Requested, seller_sign);

#[test]
fn start_bounds_constants_and_conversions_apply_to_a_subchart() {
    fn sign<H: PurchaseAcceptsBuyerSign>(handle: H) -> H::Output {
        handle.buyer_sign("buyer")
    }

    let requested = PurchaseMachine::new(Buyer);
    let requested = requested.buyer_remind().unwrap().buyer_remind().unwrap();
    let requested = requested.buyer_remind().unwrap_err().handle;
    let requested = sign(requested)
        .into_snapshot()
        .at::<In<Seller, review::Requested>>();
    let seller: PurchaseMachine<Seller> = requested.unwrap().into();
    assert_eq!(seller.snapshot().states(), ["Seller.Requested"]);
}
