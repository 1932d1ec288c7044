//! Indexes: values that are computed from a snapshot, and by which the engine finds runs.

use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt;
use core::marker::PhantomData;

use super::snapshot::Snapshot;
use super::time::Timestamp;
use super::workflow::Workflow;

/// Names an `#[index]` of the workflow `W` whose function returns `T`.
///
/// `#[index] fn customer_id` defines the constant `CUSTOMER_ID` on the workflow's enum. A query
/// takes that constant, and only operands of its type.
pub struct Index<W, T> {
    name: &'static str,
    types: PhantomData<fn() -> (W, T)>,
}

impl<W, T> Index<W, T> {
    #[doc(hidden)]
    #[must_use]
    pub const fn new(name: &'static str) -> Self {
        let types = PhantomData;
        Self { name, types }
    }

    /// The name of its function.
    #[must_use]
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl<W, T> Clone for Index<W, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W, T> Copy for Index<W, T> {}

impl<W, T> fmt::Debug for Index<W, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index({})", self.name)
    }
}

/// The type of an index's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is a variant of `IndexValue`")]
pub enum IndexKind {
    Bool,
    Integer,
    Float,
    Text,
    Time,
}

/// The value of an index for one run.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum IndexValue {
    /// A `bool`.
    Bool(bool),
    /// An integer of at most 64 bits.
    Integer(i128),
    /// An `f32` or an `f64` other than NaN.
    Float(f64),
    /// A string.
    Text(String),
    /// A [`Timestamp`].
    Time(Timestamp),
}

/// What an `#[index]` function may return: a `bool`, an integer of at most 64 bits, a float, a
/// string or a [`Timestamp`], or an `Option` of one. `None` and NaN leave the run out of the index.
///
/// Index values are stored unencrypted, so a secret is not one:
///
/// ```compile_fail,E0277
/// fn expect_indexable<T: staterail::Indexable>() {}
/// expect_indexable::<Option<staterail::data::Secret<String>>>();
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be indexed",
    note = "an index is a `bool`, an integer, a float, a string or a `Timestamp`, or an `Option` of one",
    note = "a `Secret` can never be indexed, because index values are stored unencrypted"
)]
pub trait Indexable {
    /// The type that a query compares it with.
    type Operand;

    #[doc(hidden)]
    const KIND: IndexKind;

    #[doc(hidden)]
    fn to_index_value(&self) -> Option<IndexValue>;
}

/// What a query may compare an index of `T` with: a `T`, or for a `String` any kind of string.
#[diagnostic::on_unimplemented(message = "an index of `{T}` cannot be compared with `{Self}`")]
pub trait IndexOperand<T>: Indexable {}

macro_rules! impl_indexable {
    ($kind:ident($value:ident) = $convert:expr; $($type:ty => $operand:ty),*) => {$(
        impl Indexable for $type {
            type Operand = $operand;
            const KIND: IndexKind = IndexKind::$kind;

            #[allow(clippy::useless_conversion, reason = "`f32` shares the line of `f64`")]
            fn to_index_value(&self) -> Option<IndexValue> {
                let $value = self;
                $convert.map(IndexValue::$kind)
            }
        }

        impl IndexOperand<$operand> for $type {}
    )*};
}

impl_indexable!(Bool(value) = Some(*value); bool => bool);
impl_indexable!(Time(value) = Some(*value); Timestamp => Timestamp);
impl_indexable! {
    Integer(value) = Some(*value as i128);
    u8 => u8, u16 => u16, u32 => u32, u64 => u64, usize => usize,
    i8 => i8, i16 => i16, i32 => i32, i64 => i64, isize => isize
}
impl_indexable! {
    Float(value) = (!value.is_nan()).then_some(f64::from(*value));
    f32 => f32, f64 => f64
}
impl_indexable! {
    Text(value) = Some(String::from(&value[..]));
    String => String, &String => String, &str => String, Cow<'_, str> => String
}

#[diagnostic::do_not_recommend]
impl<T: Indexable> Indexable for Option<T> {
    type Operand = T::Operand;
    const KIND: IndexKind = T::KIND;

    fn to_index_value(&self) -> Option<IndexValue> {
        self.as_ref()?.to_index_value()
    }
}

/// Receives each `#[index]` of `W`.
pub trait IndexVisitor<W: Workflow> {
    /// `compute` is the user's code, and pure.
    fn visit_index(
        &mut self,
        name: &'static str,
        version: u32,
        kind: IndexKind,
        compute: fn(&Snapshot<W>) -> Option<IndexValue>,
    );
}
