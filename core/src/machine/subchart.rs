//! What connects a subchart to the workflow that nests it.

use alloc::sync::Arc;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use super::io::Io;
use super::start::DefaultState;
use super::state::{
    BorrowState, BorrowVariant, CloneState, CloneVariant, Is, SameType, State, StateIndex, StateOf,
    Variant,
};
use super::table::{StateId, TargetRef};
use super::target::{ActionResult, DeepHistory, Either, History, Target, TargetValue};
use super::workflow::{ContainsEnum, Workflow};

/// The state `S` of the enum that the state `Parent` holds.
///
/// If a workflow nests one enum more than once, this says which occurrence is meant. It derefs to
/// `S`.
///
/// ```
/// use staterail::{In, States, subchart, workflow};
///
/// #[derive(States)]
/// #[states(subchart)]
/// enum Approval {
///     #[state(initial)] Pending,
///     #[state(done)] Approved { by: String },
/// }
/// use approval::*;
///
/// #[subchart]
/// impl Approval {
///     #[on] fn approve(_: Pending, by: String) -> Approved { Approved { by } }
/// }
///
/// #[derive(States)]
/// enum Expense {
///     #[state(initial, nested)] Manager(Approval),
///     #[state(nested)] Finance(Approval),
///     #[state(done)] Paid { released_by: String },
/// }
/// use expense::*;
///
/// #[workflow]
/// impl Expense {
///     #[auto] fn forward(_: In<Manager, Approved>) -> Finance { Finance }
///     #[auto] fn pay(state: In<Finance, Approved>) -> Paid {
///         Paid { released_by: state.into_inner().by }
///     }
/// }
///
/// let pending = ExpenseMachine::new(In::new(Pending));
/// let paid = pending.manager_approve("lead".into()).finance_approve("controller".into());
/// assert_eq!(paid.state().released_by, "controller");
/// ```
pub struct In<Parent, S> {
    state: S,
    parent: PhantomData<fn() -> Parent>,
}

impl<Parent, S> In<Parent, S> {
    /// Wraps `state`, for an action that enters it.
    #[inline]
    pub const fn new(state: S) -> Self {
        Self {
            state,
            parent: PhantomData,
        }
    }

    /// The state's own struct.
    #[inline]
    pub fn into_inner(self) -> S {
        self.state
    }
}

impl<Parent, S> From<S> for In<Parent, S> {
    fn from(state: S) -> Self {
        Self::new(state)
    }
}

impl<Parent, S> Deref for In<Parent, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.state
    }
}

impl<Parent, S> DerefMut for In<Parent, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.state
    }
}

impl<Parent, S: Clone> Clone for In<Parent, S> {
    fn clone(&self) -> Self {
        Self::new(self.state.clone())
    }
}

impl<Parent, S: PartialEq> PartialEq for In<Parent, S> {
    fn eq(&self, other: &Self) -> bool {
        self.state == other.state
    }
}

impl<Parent, S: Eq> Eq for In<Parent, S> {}

impl<Parent, S: fmt::Debug> fmt::Debug for In<Parent, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}

/// A state's struct in zero or more [`In`]s.
pub trait QualifiedState: Sized {
    /// The key of its enum's occurrence: the enum's own key, paired with each `Parent`.
    type Key: 'static;
    /// Its index in that enum.
    type Index: StateIndex;
    /// The struct.
    type Struct;

    /// Adds the wrappers.
    fn from_struct(state: Self::Struct) -> Self;
    /// Removes the wrappers.
    fn into_struct(self) -> Self::Struct;
}

impl<S: State> QualifiedState for S {
    type Key = S::Key;
    type Index = S::Index;
    type Struct = S;

    #[inline]
    fn from_struct(state: S) -> S {
        state
    }

    #[inline]
    fn into_struct(self) -> S {
        self
    }
}

impl<Parent: 'static, S: QualifiedState> QualifiedState for In<Parent, S> {
    type Key = (Parent, S::Key);
    type Index = S::Index;
    type Struct = S::Struct;

    #[inline]
    fn from_struct(state: S::Struct) -> Self {
        Self::new(S::from_struct(state))
    }

    #[inline]
    fn into_struct(self) -> S::Struct {
        self.state.into_struct()
    }
}

#[diagnostic::do_not_recommend]
impl<Parent, S: QualifiedState, Where> Is<Where> for In<Parent, S> where
    ((Parent, S::Key), S::Index): SameType<Where>
{
}

impl<Parent, S: DefaultState> DefaultState for In<Parent, S> {
    fn build_default() -> Self {
        Self::new(S::build_default())
    }
}

#[diagnostic::do_not_recommend]
impl<W, Parent: 'static, S: QualifiedState> StateOf<W> for In<Parent, S>
where
    W: ContainsEnum<(Parent, S::Key), Enum: Variant<S::Index, State = S::Struct>>,
{
    #[inline]
    fn id() -> StateId {
        W::id(S::Index::VARIANT) - S::Index::ID_OFFSET
    }

    #[inline]
    fn into_leaf_value(self) -> Option<W::LeafValue> {
        W::Enum::wrap(self.into_struct()).map(W::leaf_value)
    }

    #[inline]
    fn from_leaf_value(leaf_value: Option<W::LeafValue>) -> Option<Self> {
        W::Enum::unwrap(leaf_value.and_then(W::value)).map(Self::from_struct)
    }
}

#[diagnostic::do_not_recommend]
impl<W, Parent: 'static, S: QualifiedState> BorrowState<W> for In<Parent, S>
where
    W: ContainsEnum<(Parent, S::Key), Enum: BorrowVariant<S::Index, State = S::Struct>>,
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

impl<W, Parent: 'static, S: QualifiedState> CloneState<W> for In<Parent, S>
where
    W: ContainsEnum<(Parent, S::Key), Enum: CloneVariant<S::Index, State = S::Struct>>,
{
    #[inline]
    fn clone_from_root(root: &W) -> Option<Self> {
        root.find_enum()?.clone_fields().map(Self::from_struct)
    }
}

#[diagnostic::do_not_recommend]
impl<W: Workflow, Parent, S> Target<W> for In<Parent, S>
where
    Self: StateOf<W>,
{
    #[inline]
    fn into_next(self) -> ActionResult<W> {
        ActionResult::One(TargetValue {
            target_ref: TargetRef::State(Self::id()),
            leaf_value: self.into_leaf_value(),
        })
    }
}

/// Converts what a subchart's action returns to a target in the occurrence that `Parent` holds.
pub trait Qualify<Parent> {
    /// `Self` with each state in an `In<Parent, _>`.
    type Qualified;

    /// Wraps each state.
    fn qualify(self) -> Self::Qualified;
}

impl<Parent, S: QualifiedState> Qualify<Parent> for S {
    type Qualified = In<Parent, S>;

    #[inline]
    fn qualify(self) -> In<Parent, S> {
        In::new(self)
    }
}

impl<Parent> Qualify<Parent> for ! {
    type Qualified = !;

    fn qualify(self) -> ! {
        match self {}
    }
}

macro_rules! qualify_histories {
    ($($history:ident)*) => {$(
        impl<Parent, S> Qualify<Parent> for $history<S> {
            type Qualified = $history<In<Parent, S>>;

            fn qualify(self) -> Self::Qualified {
                $history::new()
            }
        }
    )*};
}
qualify_histories!(History DeepHistory);

macro_rules! qualify_either {
    ($($branch:ident)*) => {
        impl<Parent, $($branch: Qualify<Parent>),*> Qualify<Parent> for Either<$($branch),*> {
            type Qualified = Either<$($branch::Qualified),*>;

            #[inline]
            fn qualify(self) -> Self::Qualified {
                match self {
                    $(Self::$branch(target) => Either::$branch(target.qualify()),)*
                }
            }
        }
    };
}
qualify_either!(A B C D E F G H);

macro_rules! qualify_forks {
    ($last:ident $value:ident) => {};
    ($first:ident $first_value:ident $($target:ident $value:ident)+) => {
        impl<Parent, $first: Qualify<Parent>, $($target: Qualify<Parent>),+> Qualify<Parent>
            for ($first, $($target),+)
        {
            type Qualified = ($first::Qualified, $($target::Qualified),+);

            fn qualify(self) -> Self::Qualified {
                let ($first_value, $($value),+) = self;
                ($first_value.qualify(), $($value.qualify()),+)
            }
        }
        qualify_forks!($($target $value)+);
    };
}
qualify_forks!(A a B b C c D d E e F f G g H h I i J j K k L l);

/// An enum of states with a `#[subchart]` impl block.
pub trait Subchart {
    /// What its functions take as their context.
    type Context: ?Sized;
    /// What its effects reach through their [`Io`].
    type Services: ?Sized;
}

/// Names the `N`th type in a subchart's signatures, for a parent that lacks the subchart's imports.
pub trait ExportedType<const N: usize> {
    /// The type.
    type Type: ?Sized;
}

/// Borrows a subchart's context `C` from its parent's context `P`.
pub struct ContextProjection<P: ?Sized, C: ?Sized> {
    /// For a function that reads it.
    pub get: fn(&P) -> &C,
    /// For an action that changes it.
    pub get_mut: fn(&mut P) -> &mut C,
}

/// Requires that a parent's context, or a field of it, is a subchart's context `C`.
#[diagnostic::on_unimplemented(
    message = "this subchart needs a context of type `{C}`, but is given a `{Self}`",
    label = "expected `{C}`",
    note = "name a field of that type in the parent's context: `#[state(nested, context = my_field)]`"
)]
pub trait ProvideContext<C: ?Sized> {
    /// Returns `self`.
    fn as_context(&self) -> &C;
    /// Returns `self`.
    fn as_context_mut(&mut self) -> &mut C;
}

#[diagnostic::do_not_recommend]
impl<C: ?Sized> ProvideContext<C> for C {
    #[inline]
    fn as_context(&self) -> &C {
        self
    }

    #[inline]
    fn as_context_mut(&mut self) -> &mut C {
        self
    }
}

/// Converts a parent's services, or a field of them, to a subchart's services `S`.
#[diagnostic::on_unimplemented(
    message = "this subchart needs services of type `{S}`",
    label = "expected `{S}`",
    note = "name a field of the parent's services: `#[state(nested, services = my_field)]`",
    note = "the field is an `Arc<{S}>`, or a `{S}` that is `Clone`"
)]
pub trait ProvideServices<S: ?Sized> {
    /// The services for one attempt.
    fn to_services(&self) -> Arc<S>;
}

#[diagnostic::do_not_recommend]
impl<S: Clone> ProvideServices<S> for S {
    fn to_services(&self) -> Arc<S> {
        Arc::new(self.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<S: ?Sized> ProvideServices<S> for Arc<S> {
    fn to_services(&self) -> Arc<S> {
        Arc::clone(self)
    }
}

/// `io` with the services that `project` makes of its own.
pub fn project_io<P: ?Sized, S: ?Sized>(io: &Io<P>, project: fn(&Arc<P>) -> Arc<S>) -> Io<S> {
    Io::new(project(&io.services), Arc::clone(&io.host))
}
