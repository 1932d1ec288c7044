//! Finding the [`Retryable`] inside an effect's error type.
//!
//! Generated code knows the concrete type, so method lookup can choose among the rules below, in
//! order. Each call of `__unwrap_errors` removes one wrapper. A blanket `impl Retryable for Box<E>`
//! would instead conflict with the impl that a user may write for `Box<Local>`.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::ops::Deref;

use super::effect::{Advice, Failure, Partial, Retryable};

/// The errors of type `E` that an effect's error holds.
pub struct Errors<'a, E: ?Sized>(Vec<&'a E>);

impl<'a, E: ?Sized> Errors<'a, E> {
    /// The effect's error itself.
    pub fn new(error: &'a E) -> Self {
        Self([error].into())
    }
}

/// Rule 1: an error that is [`Retryable`] decides.
impl<E: Retryable + ?Sized> Errors<'_, E> {
    /// The advice of the errors.
    #[must_use]
    pub fn __unwrap_errors(self) -> Decided {
        Decided(combine_advice(self.0))
    }
}

/// Rule 2: a container passes the question to its elements.
pub trait UnwrapContainer<'a, E> {
    /// The elements.
    fn __unwrap_errors(self) -> Errors<'a, E>;
}

impl<'a, C: Container + ?Sized> UnwrapContainer<'a, C::Error> for Errors<'a, C> {
    fn __unwrap_errors(self) -> Errors<'a, C::Error> {
        Errors(self.0.into_iter().flat_map(C::iter_errors).collect())
    }
}

/// Rule 3: a pointer passes the question to its target.
pub trait UnwrapPointer<'a, E: ?Sized> {
    /// The targets.
    fn __unwrap_errors(&self) -> Errors<'a, E>;
}

impl<'a, P: Deref + ?Sized> UnwrapPointer<'a, P::Target> for Errors<'a, P> {
    fn __unwrap_errors(&self) -> Errors<'a, P::Target> {
        Errors(self.0.iter().map(|&pointer| &**pointer).collect())
    }
}

/// Rule 4: any other error advises a retry.
pub trait DefaultAdvice {
    /// That advice.
    fn __unwrap_errors(&mut self) -> Decided {
        Decided(Advice::Retry)
    }
}

impl<E: ?Sized> DefaultAdvice for Errors<'_, E> {}

/// The advice that the rules found.
pub struct Decided(Advice);

impl Decided {
    /// No wrapper is left to remove.
    #[must_use]
    pub fn __unwrap_errors(self) -> Self {
        self
    }
}

/// What is left after the last call of `__unwrap_errors`.
#[diagnostic::on_unimplemented(
    message = "this effect's error type has more than 7 levels of wrappers",
    label = "its advice cannot be found",
    note = "wrap it in a type of your own, and implement `Retryable` for that"
)]
pub trait Unwrapped {
    /// The advice.
    fn into_advice(self) -> Advice;
}

impl Unwrapped for Decided {
    fn into_advice(self) -> Advice {
        self.0
    }
}

/// The most cautious advice of `errors`, or [`Advice::Retry`] if there are none.
fn combine_advice<'a, E: Retryable + ?Sized + 'a>(
    errors: impl IntoIterator<Item = &'a E>,
) -> Advice {
    let rank = |advice: &Advice| match *advice {
        Advice::Retry => (0, None),
        Advice::RetryAfter(delay) => (1, Some(delay)),
        Advice::GiveUp => (2, None),
        Advice::Unknown => (3, None),
    };
    let advice = errors.into_iter().map(E::advice);
    advice.max_by_key(rank).unwrap_or(Advice::Retry)
}

/// A type that holds any number of errors.
pub trait Container {
    /// The type of one.
    type Error;

    /// The errors.
    fn iter_errors(&self) -> impl Iterator<Item = &Self::Error>;
}

/// Also implements [`Retryable`], which a user's generic wrapper may need of its parameter.
macro_rules! containers {
    ($([$($generics:tt)*] $container:ty => |$value:ident| $errors:expr;)*) => {$(
        impl<E, $($generics)*> Container for $container {
            type Error = E;

            fn iter_errors(&self) -> impl Iterator<Item = &E> {
                let $value = self;
                $errors
            }
        }

        impl<E: Retryable, $($generics)*> Retryable for $container {
            fn advice(&self) -> Advice {
                combine_advice(self.iter_errors())
            }
        }
    )*};
}

containers! {
    [] Option<E> => |option| option.iter();
    [] [E] => |slice| slice.iter();
    [const N: usize] [E; N] => |array| array.iter();
    [] Vec<E> => |list| list.iter();
    [] VecDeque<E> => |list| list.iter();
    [] BTreeSet<E> => |set| set.iter();
    [K] BTreeMap<K, E> => |map| map.values();
    [T] Result<T, E> => |result| result.as_ref().err().into_iter();
    [] Failure<E> => |failure| failure.error().into_iter();
    [T] Partial<T, E> => |partial| {
        (partial.results.iter()).filter_map(|result| result.as_ref().err()?.error())
    };
}

#[cfg(feature = "std")]
containers! {
    [S] std::collections::HashSet<E, S> => |set| set.iter();
    [K, S] std::collections::HashMap<K, E, S> => |map| map.values();
}

#[cfg(target_has_atomic = "ptr")]
impl<E: Retryable + ?Sized> Retryable for alloc::sync::Arc<E> {
    fn advice(&self) -> Advice {
        E::advice(self)
    }
}
