//! An error's advice survives the pointers and containers around it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::testing::{Kit, block_on};
use staterail::{Advice, Failure, Partial, Retryable, States, workflow};

#[derive(Clone, Serialize, Deserialize)]
enum NetworkError {
    Busy,
    Throttled(u64),
    Denied,
    Reset,
}
use NetworkError::{Busy, Denied, Reset, Throttled};

impl Retryable for NetworkError {
    fn advice(&self) -> Advice {
        match self {
            Busy => Advice::Retry,
            Throttled(seconds) => Advice::RetryAfter(Duration::from_secs(*seconds)),
            Denied => Advice::GiveUp,
            Reset => Advice::Unknown,
        }
    }
}

/// Has one impl for itself and another for its `Box`.
#[derive(Clone, Serialize, Deserialize)]
struct BoxedError(u8);

impl Retryable for BoxedError {
    fn advice(&self) -> Advice {
        Advice::GiveUp
    }
}

impl Retryable for Box<BoxedError> {
    fn advice(&self) -> Advice {
        Advice::Unknown
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Newtype(NetworkError);

impl Deref for Newtype {
    type Target = NetworkError;

    fn deref(&self) -> &NetworkError {
        &self.0
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Traced<E>(E);

impl<E: Retryable> Retryable for Traced<E> {
    fn advice(&self) -> Advice {
        self.0.advice()
    }
}

type SharedError = Arc<Box<NetworkError>>;

/// Runs an effect that always fails with each error, and checks the state that the run ends in.
macro_rules! advice_tests {
    ($($name:ident: $error_type:ty = $error:expr => $expected:ident;)*) => {$(
        mod $name {
            use super::*;

            #[derive(States, Clone, Serialize, Deserialize)]
            enum Payment {
                #[state(initial)] Charging,
                #[state(failed)] NotCharged,
                #[state(failed)] InDoubt,
            }
            use payment::*;

            #[workflow(name = "payment", allow(choice))]
            impl Payment {
                #[effect] async fn charge(_: &Charging) -> Result<(), $error_type> { Err($error) }
                #[on(charge.err)] fn record_failure(_: Charging) -> NotCharged { NotCharged }
                #[on(charge.unknown)] fn record_doubt(_: Charging) -> InDoubt { InDoubt }
            }

            #[test]
            fn advice_decides_the_outcome() {
                block_on(async {
                    let kit = Kit::open(|engine| engine.register::<Payment>(())).await.unwrap();
                    kit.start::<Payment>("payment", (), Charging).await.unwrap();
                    kit.settle().await;
                    let snapshot = kit.snapshot::<Payment>("payment").await.unwrap();
                    assert_eq!(snapshot.states(), [stringify!($expected)]);
                });
            }
        }
    )*};
}

advice_tests! {
    boxed: Box<NetworkError> = Box::new(Reset) => InDoubt;
    boxed_definite: Box<NetworkError> = Box::new(Denied) => NotCharged;
    alias: SharedError = Arc::new(Box::new(Reset)) => InDoubt;
    cow: Cow<'static, NetworkError> = Cow::Owned(Reset) => InDoubt;
    newtype: Box<Newtype> = Box::new(Newtype(Reset)) => InDoubt;
    generic_wrapper: Traced<Arc<NetworkError>> = Traced(Arc::new(Reset)) => InDoubt;
    own_box_impl: Option<Box<BoxedError>> = Some(Box::new(BoxedError(0))) => InDoubt;
    map: HashMap<String, SharedError> = [(String::new(), Arc::new(Box::new(Reset)))].into() => InDoubt;
    seven_wrappers: Box<Partial<u8, Vec<Option<Failure<SharedError>>>>> = Box::new(Partial {
        results: vec![Err(Failure::Error(vec![None, Some(Failure::Error(Arc::new(Box::new(Reset))))]))],
    }) => InDoubt;
    no_impl: Vec<Box<str>> = vec!["declined".into()] => NotCharged;
}

#[test]
fn container_gives_the_most_cautious_advice_of_its_errors() {
    let minute = Advice::RetryAfter(Duration::from_mins(1));
    assert_eq!(Vec::<NetworkError>::new().advice(), Advice::Retry);
    assert_eq!([Throttled(60), Busy, Throttled(1)].advice(), minute);
    assert_eq!([Denied, Throttled(60)].advice(), Advice::GiveUp);
    assert_eq!([Denied, Reset, Busy].advice(), Advice::Unknown);
}
