//! What `#[derive(States)]` says of an enum and of its state structs.

use core::marker::PhantomData;

use super::table::StateId;
use super::workflow::{ContainsEnum, Workflow};

/// An enum whose variants are states. Derive it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an enum of states",
    note = "add `#[derive(States)]` to `{Self}`"
)]
pub trait States: Sized {
    /// Identifies the enum whatever its generic arguments are.
    #[doc(hidden)]
    type Key: 'static;

    /// The index of this variant.
    #[doc(hidden)]
    fn variant(&self) -> usize;

    /// The variant at `index`, if it is a leaf without fields.
    #[doc(hidden)]
    #[must_use]
    fn from_variant(_index: usize) -> Option<Self> {
        None
    }
}

/// The struct of one state.
///
/// It cannot name its enum, since it has only the generic parameters that its fields mention.
pub trait State: Sized {
    /// The [`States::Key`] of the enum that declares it.
    type Key: 'static;
    /// Its index in that enum.
    type Index: StateIndex;

    /// The only value of a state without fields. It is no `Option`, since rustc checks a constant
    /// several times faster if its body is one value.
    const UNIT: Self = panic!("staterail bug: a state with fields has no constant value");
}

/// Converts between an enum and the struct of its state at `Index`.
///
/// A workflow names a state as `<Enum as Variant<Index, Workflow>>::State`. rustc's overlap check does not
/// resolve an associated type of another crate's enum unless the trait has a `Local` argument too.
pub trait Variant<Index: StateIndex, Local = ()>: States {
    /// The struct.
    type State: State;

    /// The variant of `state`, if that is a leaf. The default serves a state without fields.
    #[inline]
    fn wrap(_state: Self::State) -> Option<Self> {
        Self::from_variant(Index::VARIANT)
    }

    /// Moves the fields of `value` into the struct. The default serves a state without fields.
    #[inline]
    fn unwrap(_value: Option<Self>) -> Option<Self::State> {
        Some(Self::State::UNIT)
    }
}

/// Borrows the fields of the state at `Index`.
pub trait BorrowVariant<Index: StateIndex>: Variant<Index> {
    /// A struct with a reference to each field.
    type Ref<'a>
    where
        Self: 'a;

    /// The references. The caller has checked that the state is active.
    fn borrow_fields(&self) -> Option<Self::Ref<'_>>;
}

/// Clones the fields of the state at `Index`, although other variants may not be `Clone`.
pub trait CloneVariant<Index: StateIndex>: Variant<Index> {
    /// The clone. The caller has checked that the state is active.
    fn clone_fields(&self) -> Option<Self::State>;
}

macro_rules! impl_for_fieldless_state {
    ($index:ty $(, $parameter:ident)?) => {
        impl<E: Variant<$index> $(, const $parameter: usize)?> BorrowVariant<$index> for E {
            type Ref<'a> = E::State where E: 'a;

            fn borrow_fields(&self) -> Option<E::State> {
                E::unwrap(None)
            }
        }

        impl<E: Variant<$index> $(, const $parameter: usize)?> CloneVariant<$index> for E {
            fn clone_fields(&self) -> Option<E::State> {
                E::unwrap(None)
            }
        }
    };
}
impl_for_fieldless_state!(VariantIndex<N>, N);
impl_for_fieldless_state!(());

/// Names the enum in field `FIELD` of the nested or parallel variant `N`.
/// For `Local`, see [`Variant`].
pub trait Nested<const N: usize, const FIELD: usize, Local = ()> {
    /// The enum. The bound reports one that has no derive.
    type Enum: States;
}

/// Names the [`States::Key`] of a generic enum. For `Local`, see [`Variant`].
pub trait GenericEnum<Local> {
    /// The key.
    type Key;
}

/// The index `N` of a state without fields. The index of a region, which is a whole enum, is `()`.
pub struct VariantIndex<const N: usize>;

/// The index `N` of a leaf with fields.
pub struct DataIndex<const N: usize>;

/// An index in an enum of states.
pub trait StateIndex {
    /// The index of the variant, or of a region's first one.
    const VARIANT: usize;
    /// How far the state's ID is before that variant's.
    const ID_OFFSET: usize = 0;
}

impl<const N: usize> StateIndex for VariantIndex<N> {
    const VARIANT: usize = N;
}

impl<const N: usize> StateIndex for DataIndex<N> {
    const VARIANT: usize = N;
}

/// A region directly precedes its first child.
impl StateIndex for () {
    const VARIANT: usize = 0;
    const ID_OFFSET: usize = 1;
}

/// A type that exists only if `S` is the state at `Where`: an enum's key, and an index.
pub struct Check<S: Is<Where>, Where>(PhantomData<(S, Where)>);

/// See [`Check`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is named like a state of this workflow, but here it means another type",
    note = "write the state's module too, as in `job::Over`"
)]
pub trait Is<Where> {}

#[diagnostic::do_not_recommend]
impl<S: State, Where> Is<Where> for S where (S::Key, S::Index): SameType<Where> {}

/// Type equality as a trait, since rustc shows no custom message for a mismatched projection.
pub trait SameType<T> {}

impl<T> SameType<T> for T {}

/// A state of the workflow `W`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a state of `{W}`")]
pub trait StateOf<W: Workflow>: Sized {
    /// Its ID in the graph.
    #[doc(hidden)]
    fn id() -> StateId;
    /// The leaf's data in the form that a step moves around.
    #[doc(hidden)]
    fn into_leaf_value(self) -> Option<W::LeafValue>;
    /// The reverse of `into_leaf_value`.
    #[doc(hidden)]
    fn from_leaf_value(leaf_value: Option<W::LeafValue>) -> Option<Self>;
}

#[diagnostic::do_not_recommend]
impl<W, S: State> StateOf<W> for S
where
    W: ContainsEnum<S::Key, Enum: Variant<S::Index, State = S>>,
{
    #[inline]
    fn id() -> StateId {
        W::id(S::Index::VARIANT) - S::Index::ID_OFFSET
    }

    #[inline]
    fn into_leaf_value(self) -> Option<W::LeafValue> {
        W::Enum::wrap(self).map(W::leaf_value)
    }

    #[inline]
    fn from_leaf_value(leaf_value: Option<W::LeafValue>) -> Option<Self> {
        W::Enum::unwrap(leaf_value.and_then(W::value))
    }
}

/// A state of `W` whose fields can be borrowed. Every state is one: generic code needs this bound to
/// call [`At::state_ref`](crate::At::state_ref).
#[diagnostic::on_unimplemented(message = "`{Self}` is not a state of `{W}`")]
pub trait BorrowState<W: Workflow>: StateOf<W> {
    /// A struct with a reference to each field, such as `link::borrowed::Open`. For a state without
    /// fields it is the state itself.
    type Ref<'a>
    where
        W: 'a;

    /// Borrows the fields. The caller has checked that the state is active in `root`.
    #[doc(hidden)]
    fn borrow_from(root: &W) -> Option<Self::Ref<'_>>;
}

#[diagnostic::do_not_recommend]
impl<W, S: State> BorrowState<W> for S
where
    W: ContainsEnum<S::Key, Enum: BorrowVariant<S::Index, State = S>>,
{
    type Ref<'a>
        = <W::Enum as BorrowVariant<S::Index>>::Ref<'a>
    where
        W: 'a;

    #[inline]
    fn borrow_from(root: &W) -> Option<Self::Ref<'_>> {
        root.find_enum()?.borrow_fields()
    }
}

/// A state of `W` whose fields are `Clone`.
pub trait CloneState<W: Workflow>: StateOf<W> {
    /// Clones the fields. The caller has checked that the state is active in `root`.
    fn clone_from_root(root: &W) -> Option<Self>;
}

impl<W, S: State> CloneState<W> for S
where
    W: ContainsEnum<S::Key, Enum: CloneVariant<S::Index, State = S>>,
{
    #[inline]
    fn clone_from_root(root: &W) -> Option<Self> {
        root.find_enum()?.clone_fields()
    }
}

/// The region of a parallel state that the enum `E` describes, as an edge's source or target.
pub struct Region<E>(PhantomData<fn() -> E>);

impl<E> Region<E> {
    /// The region, to be entered at its initial state.
    #[must_use]
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<E> Default for Region<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E: States> State for Region<E> {
    type Key = E::Key;
    type Index = ();
    const UNIT: Self = Self::new();
}

impl<E: States> Variant<()> for E {
    type State = Region<E>;

    fn wrap(_: Region<E>) -> Option<E> {
        None
    }
}

/// A field of a state that is entered with no action to fill it.
#[diagnostic::on_unimplemented(
    message = "this state can be entered by default, so its field of type `{Self}` needs `Default`",
    label = "`{Self}` has no default",
    note = "implement `Default` for `{Self}`, or return this state itself from each edge that enters its parent"
)]
pub trait DefaultField {
    /// The field's default.
    fn implicit() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Default> DefaultField for T {
    fn implicit() -> Self {
        T::default()
    }
}

/// The default of a field of a state that is entered with no action to fill it.
#[must_use]
pub fn implicit<T: DefaultField>() -> T {
    T::implicit()
}
