//! Each form of parameter in a subchart, and each way for a parent to supply it.
#![deny(warnings)]

mod tokens {
    use staterail::{States, subchart};

    #[derive(States)]
    #[states(subchart)]
    pub(crate) enum Lexer<'a> {
        #[state(initial)] Idle,
        #[state(done)] Word { text: &'a str },
    }

    #[subchart]
    impl<'a> Lexer<'a> {
        #[on] pub(super) fn feed(_: lexer::Idle, text: &'a str) -> lexer::Word<'a> { lexer::Word { text } }
        #[on] fn inspect(_: &lexer::Idle, output: &mut Vec<u8>, callback: Box<dyn Fn(&str) -> u8>) { output.push(callback("x")) }
    }
}

#[derive(staterail::States)]
enum Parser<'input> {
    #[state(initial, nested)] Key(tokens::Lexer<'input>),
    #[state(nested)] Value(tokens::Lexer<'input>),
}

#[staterail::workflow(allow(shape))]
impl<'input> Parser<'input> {
    #[on(done)] fn read_value(_: parser::Key) -> parser::Value { parser::Value }
}

macro_rules! define_delivery {
    ($visibility:vis $name:ident) => {
        mod $name {
            use serde::{Deserialize, Serialize};
            use staterail::{Child, EffectResult, Failure, Io, Meta, States, Timestamp, subchart};
            use super::{Courier, courier};

            #[derive(Clone)]
            pub struct Mailer;

            #[derive(States, Clone, Serialize, Deserialize)]
            #[states(subchart)]
            pub enum Delivery {
                #[state(initial)] Quoting,
                Booking,
                Shipping,
                #[state(done)] Delivered { at: u8 },
            }
            pub use delivery::*;

            #[subchart(context = u8, services = Mailer)]
            impl Delivery {
                fn get_tenant(ctx: &u8) -> u8 { *ctx }
                #[effect(harmless, queue = "mail", partition = get_tenant)]
                $visibility async fn quote(_: &Quoting, _io: Io<Mailer>) -> EffectResult<u32> { Ok(1) }
                #[guard] fn is_cheap(price: u32, ctx: u8) -> bool { price < ctx.into() }
                #[on(quote.ok, guard = is_cheap)] fn book_now(_: Quoting, _price: u32, _meta: &Meta) -> Booking { Booking }
                #[on(quote.ok)] fn skip_booking(_: Quoting) -> Shipping { Shipping }

                #[effect] async fn book(_: &Booking, _io: &Io<Mailer>) -> EffectResult<String> { Ok(String::new()) }
                #[on(book.ok)] fn ship(_: Booking) -> Shipping { Shipping }
                fn get_deadline(meta: &Meta) -> Timestamp { meta.now }
                #[after(get_deadline)] fn give_up(_: Booking) -> Shipping { Shipping }

                #[child] fn dispatch(_: &Shipping) -> Child<Courier> { Child::new((), courier::Driving) }
                #[on(dispatch.ok)] fn arrive(_: Shipping, end: courier::Arrived) -> Delivered { Delivered { at: end.door } }
                #[on(dispatch.err)] fn lose(_: Shipping, _failure: Failure<courier::CourierFailed>) -> Delivered { Delivered { at: 0 } }
            }
        }
    };
}
define_delivery!(pub(crate) first);
define_delivery!(second);

use serde::{Deserialize, Serialize};
use staterail::{In, Outcome, Snapshot, States, workflow};

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Courier { #[state(initial)] Driving, #[state(done)] Arrived { door: u8 } }

#[workflow(name = "courier")]
impl Courier {
    #[on] fn arrive(_: courier::Driving, door: u8) -> courier::Arrived { courier::Arrived { door } }
}

#[derive(Clone, Serialize, Deserialize)]
struct Limits { prices: (u8, u8) }

struct Services { cloned: first::Mailer, shared: std::sync::Arc<second::Mailer> }

// The two enums are different types with the same names.
#[derive(States, Clone, Serialize, Deserialize)]
enum Order {
    #[state(initial, nested, context = prices.0, services = cloned)] Outbound(first::Delivery),
    #[state(nested, context = prices.1, services = shared)] Return(second::Delivery),
    #[state(done)] Closed { door: u8 },
}
use order::*;

#[workflow(name = "order", context = Limits, services = Services)]
impl Order {
    #[auto] fn send_back(_: In<Outbound, first::Delivered>) -> Return { Return }
    #[auto] fn close(state: In<Return, second::Delivered>) -> Closed { Closed { door: state.at } }
    #[on(err)] fn fail_outbound(_: Outbound) -> Closed { Closed { door: 0 } }
    #[on(err)] fn fail_return(_: Return) -> Closed { Closed { door: 0 } }
    #[index] fn is_booking(_state: &In<Return, second::Booking>) -> bool { true }
}

fn main() {
    let (input, mut output) = (String::from("a=b"), Vec::new());
    let key = ParserMachine::new(parser::Key).key_inspect(&mut output, Box::new(|text| text.as_bytes()[0]));
    let value = key.key_feed(&input[..1]).value_feed(&input[2..]);
    assert_eq!((value.into_state().text, output), ("b", vec![b'x']));

    let mut order = Snapshot::<Order>::start(Limits { prices: (5, 50) }, Outbound).unwrap();
    order.settle(OrderOutcome::OutboundQuote(Outcome::Ok(9))).unwrap();
    order.settle(OrderOutcome::OutboundDispatch(Outcome::Ok(Courier::Arrived { door: 1 }))).unwrap();
    order.settle(OrderOutcome::ReturnQuote(Outcome::Ok(9))).unwrap();
    assert_eq!(order.effects(), ["return_book"]);
    order.advance(order.now()).unwrap();
    order.settle(OrderOutcome::ReturnDispatch(Outcome::Ok(Courier::Arrived { door: 2 }))).unwrap();
    assert_eq!(order.get::<Closed>().unwrap().door, 2);
}
