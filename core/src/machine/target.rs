//! What an action may return.

use alloc::borrow::Cow;
use core::marker::PhantomData;

use super::slots::SlotLayout;
use super::state::{State, StateOf};
use super::table::{StateId, TargetRef};
use super::workflow::{Slots, Workflow};

/// One of two to eight targets, for an action that branches. Each is an edge of the graph.
///
/// ```
/// use staterail::{Either, States, workflow};
///
/// #[derive(States, Clone)]
/// enum Claim {
///     #[state(initial)] Filed,
///     #[state(done)] Paid,
///     #[state(done)] Referred,
/// }
/// use claim::*;
///
/// #[workflow]
/// impl Claim {
///     #[on]
///     fn assess(_: Filed, cents: u64) -> Either<Paid, Referred> {
///         if cents < 10_000 { Either::A(Paid) } else { Either::B(Referred) }
///     }
/// }
///
/// let next = ClaimMachine::new(Filed).assess(250);
/// assert!(matches!(next, ClaimFiledAssess::Paid(_)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either<A, B, C = !, D = !, E = !, F = !, G = !, H = !> {
    /// The first target.
    A(A),
    /// The second.
    B(B),
    /// The third.
    C(C),
    /// The fourth.
    D(D),
    /// The fifth.
    E(E),
    /// The sixth.
    F(F),
    /// The seventh.
    G(G),
    /// The eighth.
    H(H),
}

/// A state that an action enters, with its data if it is a leaf.
pub struct TargetValue<W: Workflow> {
    pub(super) target_ref: TargetRef,
    pub(super) leaf_value: Option<W::LeafValue>,
}

/// The targets of a microstep, each in the first slot of its state.
pub(super) type TargetSlots<W> = Slots<W, Option<TargetValue<W>>>;

/// Where an action leads.
pub enum ActionResult<W: Workflow> {
    /// Nowhere: it is an internal transition.
    Stay,
    /// To one state.
    One(TargetValue<W>),
    /// To a state in each of several regions.
    Fork(TargetSlots<W>),
    /// It returned an error with this text, and its state and context are as before.
    Failed(Cow<'static, str>),
}

impl<W: Workflow> ActionResult<W> {
    /// The result that enters the leaf `state` with `leaf_value`.
    #[inline]
    pub fn from_leaf(state: StateId, leaf_value: W::LeafValue) -> Self {
        Self::One(TargetValue {
            target_ref: TargetRef::State(state),
            leaf_value: Some(leaf_value),
        })
    }

    /// Moves each target into its slot of `targets`.
    pub(super) fn move_into(self, targets: &mut TargetSlots<W>) {
        match self {
            Self::Stay | Self::Failed(_) => {}
            Self::One(target) => target.move_into(targets),
            Self::Fork(fork) => {
                for target in fork.into_iter().flatten() {
                    target.move_into(targets);
                }
            }
        }
    }
}

impl<W: Workflow> TargetValue<W> {
    pub(super) fn move_into(self, targets: &mut TargetSlots<W>) {
        let slot = W::TABLE.states[self.target_ref.state()].slot;
        targets.as_mut()[slot] = Some(self);
    }
}

/// The return type of an action of `W`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a state of `{W}`")]
pub trait Target<W: Workflow> {
    /// Where the action leads.
    fn into_next(self) -> ActionResult<W>;
}

#[diagnostic::do_not_recommend]
impl<W: Workflow, S: State + StateOf<W>> Target<W> for S {
    #[inline]
    fn into_next(self) -> ActionResult<W> {
        let target_ref = TargetRef::State(<S as StateOf<W>>::id());
        ActionResult::One(TargetValue {
            target_ref,
            leaf_value: StateOf::<W>::into_leaf_value(self),
        })
    }
}

impl<W: Workflow> Target<W> for ! {
    fn into_next(self) -> ActionResult<W> {
        match self {}
    }
}

macro_rules! either {
    ($($branch:ident)*) => {
        impl<W: Workflow, $($branch: Target<W>),*> Target<W> for Either<$($branch),*> {
            #[inline]
            fn into_next(self) -> ActionResult<W> {
                match self {
                    $(Self::$branch(target) => target.into_next(),)*
                }
            }
        }
    };
}
either!(A B C D E F G H);

macro_rules! forks {
    ($last:ident $value:ident) => {};
    ($first:ident $first_value:ident $($target:ident $value:ident)+) => {
        impl<W: Workflow, $first: Target<W>, $($target: Target<W>),+> Target<W>
            for ($first, $($target),+)
        {
            fn into_next(self) -> ActionResult<W> {
                let ($first_value, $($value),+) = self;
                let mut targets = W::SlotCount::empty();
                $first_value.into_next().move_into(&mut targets);
                $($value.into_next().move_into(&mut targets);)+
                ActionResult::Fork(targets)
            }
        }
        forks!($($target $value)+);
    };
}
forks!(A a B b C c D d E e F f G g H h I i J j K k L l);

macro_rules! history {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name<S>(PhantomData<fn() -> S>);

        impl<S> $name<S> {
            /// The way back into `S`.
            #[must_use]
            pub const fn new() -> Self {
                Self(PhantomData)
            }
        }

        impl<S> Default for $name<S> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<W: Workflow, S: StateOf<W>> Target<W> for $name<S> {
            fn into_next(self) -> ActionResult<W> {
                ActionResult::One(TargetValue { target_ref: TargetRef::$name(S::id()), leaf_value: None })
            }
        }
    };
}

history! {
    /// Returns to the child that `S` was in when it was last left, or to its initial child.
    ///
    /// A leaf gets its data back. A child with children of its own is entered by default.
    History
}

history! {
    /// Returns to the leaves that `S` was in when it was last left, with their data, or to its
    /// initial child.
    DeepHistory
}
