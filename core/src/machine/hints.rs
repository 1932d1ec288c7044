//! Traits that generated code uses only so that rustc reports a common error once, with its fix.

use serde::{Deserialize, Serialize};

use super::visitor::Data;
use super::workflow::miscompiled;

/// The type of the parameter that takes an outcome whose payload is a `Payload`.
#[diagnostic::on_unimplemented(
    message = "this edge receives `{Payload}`, not `{Self}`",
    label = "take `{Payload}`, or remove the parameter",
    note = "an `ok` edge receives the effect's value, its `err` edge a `Failure<E>`, since it can also time out, \
            its `unknown` edge a `Doubt`, and `#[on(err)]` an `EffectError`"
)]
pub trait OutcomeParameter<Payload> {
    /// Returns `payload`.
    fn from_payload(payload: Payload) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T> OutcomeParameter<T> for T {
    #[inline]
    fn from_payload(payload: T) -> T {
        payload
    }
}

/// Returns `payload`, which must have the type of the parameter that it is passed to.
#[inline]
pub fn pass_outcome<Parameter: OutcomeParameter<Payload>, Payload>(payload: Payload) -> Parameter {
    Parameter::from_payload(payload)
}

/// Stands in for the effects of a workflow that has an outcome that cannot be stored.
pub trait UnstorableEffects {
    /// Never runs, since such a workflow does not compile.
    fn __visit<V>(_: &mut V) {
        miscompiled()
    }
}

/// The condition of a generated enum's `Serialize` impl on one field. Like [`DeserializeField`], it
/// fails as [`Data`] does, so that rustc reports both as one error.
pub trait SerializeField: Serialize {}

impl<T: Data> SerializeField for T {}

/// The condition of a generated enum's `Deserialize` impl on one field. It is not [`Data`], whose
/// higher-ranked supertrait is ambiguous if two fields' types are equal only after normalization.
pub trait DeserializeField<'de>: Deserialize<'de> {}

impl<T: Data> DeserializeField<'_> for T {}
