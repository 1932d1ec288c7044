//! Bounds that generated code applies only where a feature needs them, each with its own diagnostic.

use core::fmt::{self, Debug};
use core::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// `Clone`, as the condition of a generated impl.
///
/// `INDEX` keeps apart the bounds of two fields whose types differ only in a lifetime, which rustc
/// would report as ambiguous.
pub trait CloneField<const INDEX: usize> {
    /// Calls [`Clone::clone`].
    fn clone_field(&self) -> Self;
}

impl<T: Clone, const INDEX: usize> CloneField<INDEX> for T {
    #[inline]
    fn clone_field(&self) -> Self {
        self.clone()
    }
}

/// `Debug`, as the condition of a generated impl. See [`CloneField`] for `INDEX`.
pub trait DebugField<const INDEX: usize> {
    /// The field as a trait object.
    fn as_debug(&self) -> &dyn Debug;
}

impl<T: Debug, const INDEX: usize> DebugField<INDEX> for T {
    fn as_debug(&self) -> &dyn Debug {
        self
    }
}

/// `Serialize` and `Deserialize` as one bound, so that a type with neither gets one error.
#[diagnostic::on_unimplemented(
    message = "a workflow with a `name` is stored, so `{Self}` must be `Serialize` and `Deserialize`",
    label = "`{Self}` cannot be stored",
    note = "add `#[derive(Serialize, Deserialize)]`, or remove `name` to keep the machine in memory"
)]
pub trait SerdeBound: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> SerdeBound for T {}

// This never applies. With one candidate impl, rustc would report each of its bounds. With two it reports
// `SerdeBound` itself, and omits the errors that this implies.
#[diagnostic::do_not_recommend]
impl<T: SerdeBound> SerdeBound for T where for<'any> (): Unimplemented {}

/// Has no impl.
pub trait Unimplemented {}

/// Formats a struct as the derive of `Debug` does. `names` has the struct's name and then, unless it
/// is a tuple struct, those of its fields, separated by spaces.
///
/// # Errors
/// If `f` fails.
pub fn format_fields(
    f: &mut fmt::Formatter<'_>,
    names: &str,
    values: &[&dyn Debug],
) -> fmt::Result {
    let (title, field_names) = names.split_once(' ').unwrap_or((names, ""));
    if field_names.is_empty() {
        let mut tuple = f.debug_tuple(title);
        for value in values {
            tuple.field(value);
        }
        return tuple.finish();
    }
    let mut fields = f.debug_struct(title);
    for (name, value) in field_names.split(' ').zip(values) {
        fields.field(name, value);
    }
    fields.finish()
}

macro_rules! clone_bounds {
    ($($(#[$attribute:meta])* $name:ident $(, $function:ident)?;)*) => {$(
        $(#[$attribute])*
        pub trait $name: Clone {}

        #[diagnostic::do_not_recommend]
        impl<T: Clone> $name for T {}

        $(
            #[doc = concat!("Clones `value` under the bound `", stringify!($name), "`.")]
            #[inline]
            pub fn $function<T: $name>(value: &T) -> T {
                value.clone()
            }
        )?
    )*};
}

clone_bounds! {
    /// A field of a leaf that a history state records.
    #[diagnostic::on_unimplemented(
        message = "a history state records this field, so `{Self}` must be `Clone`",
        label = "`{Self}` is not `Clone`",
        note = "implement `Clone`, or keep the value in the context, or return a state in place of `History` or `DeepHistory`"
    )]
    HistoryClone, clone_for_history;

    /// A payload that several actions take in one step.
    #[diagnostic::on_unimplemented(
        message = "several regions can take this payload in one step, so `{Self}` must be `Clone`",
        label = "`{Self}` is not `Clone`",
        note = "implement `Clone`, or take the payload by reference, or take it in one action only"
    )]
    PayloadClone, clone_for_region;

    /// The enum or the context of a workflow whose automatic edges form a cycle.
    #[diagnostic::on_unimplemented(
        message = "this workflow's automatic edges form a cycle, so `{Self}` must be `Clone`",
        label = "a step that never leaves the cycle is rolled back to a copy",
        note = "derive `Clone`, or put an event, a timer or an effect on the cycle"
    )]
    CycleClone, clone_for_cycle;

    /// The state or the context of an action that can fail after changing it.
    #[diagnostic::on_unimplemented(
        message = "this action can fail after it has changed `{Self}`, so that type must be `Clone`",
        label = "a refusal restores a copy of this",
        note = "take it by shared reference, or return the state with the error: `Result<Next, (State, Error)>`",
        note = "if the action changes nothing through a `&mut` before it fails, add `allow(rollback)` to its `#[on]`"
    )]
    ActionClone, clone_for_action;

    /// The enum or the context of a workflow in which an action can fail after other actions have run.
    #[diagnostic::on_unimplemented(
        message = "this action can fail after an `#[exit]` action or another region's action has run, so `{Self}` must be `Clone`",
        label = "a refusal restores a copy of the whole machine",
        note = "derive `Clone`, or refuse in a `#[guard]`, which runs before anything changes"
    )]
    StepClone, clone_for_step;

    /// The enum, the context or the events of a workflow with a `name`.
    #[diagnostic::on_unimplemented(
        message = "a workflow with a `name` is stored, so `{Self}` must be `Clone`",
        label = "the engine applies each step to a copy",
        note = "add `#[derive(Clone)]`, or remove `name` to keep the machine in memory"
    )]
    StoredClone;
}

/// Tells whether `A` and `B` are one type. Lookup finds the inherent constant if they are, and that of
/// [`DifferentTypes`] otherwise.
pub struct TypePair<A: ?Sized, B: ?Sized>(PhantomData<A>, PhantomData<B>);

impl<T: ?Sized> TypePair<T, T> {
    /// They are.
    pub const IS_SAME: bool = true;
}

/// See [`TypePair`].
pub trait DifferentTypes {
    /// They are not.
    const IS_SAME: bool = false;
}

impl<A: ?Sized, B: ?Sized> DifferentTypes for TypePair<A, B> {}
