//! Typed handles: a driver, and the proof that it is in some state.
//!
//! `#[workflow]` emits one handle type for each workflow, a wrapper of [`At`] that has a method for
//! each event. The [`Driver`] decides what such a call does: a [`Snapshot`] steps at once, and the
//! engine's run returns a future that commits.

use core::fmt;
use core::marker::PhantomData;

use super::call::extract_state;
use super::driver::{
    Driver, Fallibility, FromDriver, Handle, LocalDriver, Success, TransitionType, Visits,
};
use super::refusal::{Refused, TypedRefused};
use super::reply::{ErrorSelector, OutputSelector};
use super::snapshot::Snapshot;
use super::state::{BorrowState, CloneState, StateOf};
use super::table::{ROOT, StateId, Table};
use super::workflow::{EventDispatch, Workflow, list_slots, miscompiled};

/// A driver that is in the state `S`. Every typed handle derefs to it.
pub struct At<S, D> {
    /// Public for generated patterns. `state` keeps the struct from being built, and a handle lends
    /// it only by shared reference.
    #[doc(hidden)]
    pub driver: D,
    state: PhantomData<fn() -> S>,
}

impl<S: StateOf<D::Workflow>, D: Driver> At<S, D> {
    /// The only way to make one, so a state cannot be forged.
    #[doc(hidden)]
    #[inline]
    pub fn check(driver: D) -> Result<Self, D> {
        if driver.snapshot().is_active(S::id()) {
            Ok(Self {
                driver,
                state: PhantomData,
            })
        } else {
            Err(driver)
        }
    }

    /// A copy of the state's data. A handle has this method wherever the state's own fields are
    /// `Clone`, even if its enum is not.
    #[must_use]
    pub fn state(&self) -> S
    where
        D::Workflow: Clone,
    {
        self.snapshot().get().unwrap_or_else(|| miscompiled())
    }

    #[doc(hidden)]
    pub fn clone_state(&self) -> S
    where
        S: CloneState<D::Workflow>,
    {
        S::clone_from_root(self.snapshot().state()).unwrap_or_else(|| miscompiled())
    }

    /// Borrows the state's data, as a struct with a reference to each field.
    ///
    /// ```
    /// use staterail::{States, workflow};
    ///
    /// struct Socket { port: u16 } // Not `Clone`.
    ///
    /// #[derive(States)]
    /// enum Link {
    ///     #[state(initial)] Open { socket: Socket },
    ///     #[state(done)] Closed,
    /// }
    ///
    /// #[workflow]
    /// impl Link {
    ///     #[on] fn close(_: link::Open) -> link::Closed { link::Closed }
    /// }
    ///
    /// let open = LinkMachine::new(link::Open { socket: Socket { port: 443 } });
    /// assert_eq!(open.state_ref().socket.port, 443);
    /// let socket: Socket = open.into_state().socket;
    /// ```
    #[inline]
    pub fn state_ref(&self) -> S::Ref<'_>
    where
        S: BorrowState<D::Workflow>,
    {
        S::borrow_from(self.snapshot().state()).unwrap_or_else(|| miscompiled())
    }

    /// The context.
    #[inline]
    pub fn context(&self) -> &<D::Workflow as Workflow>::Context {
        self.snapshot().context()
    }

    /// The snapshot of this handle.
    #[inline]
    pub fn snapshot(&self) -> &Snapshot<D::Workflow> {
        self.driver.snapshot()
    }
}

impl<S: StateOf<W>, W: Workflow> At<S, Snapshot<W>> {
    #[doc(hidden)]
    pub fn into_parts(self) -> (S, W::Context) {
        let (root, context) = self.driver.into_parts();
        (
            extract_state(Some(root)).unwrap_or_else(|| miscompiled()),
            context,
        )
    }
}

impl<S, D: Driver> fmt::Debug for At<S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        format_driver(&self.driver, f)
    }
}

/// Formats a handle as its snapshot.
///
/// # Errors
/// If `f` fails.
pub fn format_driver<D: Driver>(driver: &D, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    fmt::Debug::fmt(driver.snapshot(), f)
}

/// The handle that the compiler found `driver` must have.
#[inline]
pub fn expect_handle<N: FromDriver<D>, D>(driver: D) -> N {
    let Ok(handle) = N::try_from_driver(driver) else {
        miscompiled()
    };
    handle
}

/// Moves a handle to another active state, or returns it.
///
/// # Errors
/// If that state is not active.
pub fn refocus<H: FromDriver<D>, N: FromDriver<D>, D>(handle: H) -> Result<N, H> {
    N::try_from_driver(handle.into_driver()).map_err(expect_handle)
}

/// The active leaf that shares the most ancestors with `focus`: the one in its region.
#[inline]
pub fn nearest_leaf<D: Driver>(driver: &D, focus: StateId) -> StateId {
    let (table, root) = (D::Workflow::TABLE, driver.snapshot().state());
    let top = root.top();
    if table.states[top].end == top + 1 {
        return top;
    }
    find_nearest_leaf(table, list_slots(root).as_ref(), focus).unwrap_or(top)
}

#[inline]
fn find_nearest_leaf(table: &Table, slots: &[StateId], focus: StateId) -> Option<StateId> {
    let find_within = |state| {
        let mut leaves = slots.iter().copied();
        leaves.find(|&leaf| leaf != ROOT && table.contains(state, leaf))
    };
    (table.ancestors_inclusive(focus).chain([ROOT])).find_map(find_within)
}

/// The token of the first of `target_states` that lies around the [`nearest_leaf`].
pub fn token_among<D: Driver + Visits>(
    driver: &D,
    focus: StateId,
    target_states: &[StateId],
) -> D::Token {
    let leaf = nearest_leaf(driver, focus);
    let target = target_states
        .iter()
        .find(|&&target| D::Workflow::TABLE.contains(target, leaf));
    driver.token_of(*target.unwrap_or_else(|| miscompiled()))
}

/// A typed call that was refused, with the handle as it was.
///
/// `R` is a [`TypedRefused`] where a guard or an action of the call has an error type of its own.
///
/// ```
/// use std::num::{IntErrorKind, ParseIntError};
/// use staterail::{States, workflow};
///
/// #[derive(States)]
/// enum Form {
///     #[state(initial)] Editing { text: String },
///     #[state(done)] Valid { quantity: u8 },
/// }
/// use form::*;
///
/// #[workflow]
/// impl Form {
///     #[on]
///     fn submit(state: &Editing) -> Result<Valid, ParseIntError> {
///         Ok(Valid { quantity: state.text.parse()? })
///     }
/// }
///
/// let rejected = FormMachine::new(Editing { text: "300".into() }).submit().unwrap_err();
/// assert_eq!(rejected.error().unwrap().kind(), &IntErrorKind::PosOverflow);
/// assert_eq!(rejected.handle.state().text, "300");
/// ```
#[derive(Debug)]
#[doc(alias = "StepError")]
pub struct Rejected<H, R = Refused> {
    /// The handle, to try something else with.
    pub handle: H,
    /// Why the call was refused.
    pub refused: R,
}

impl<H, E> Rejected<H, TypedRefused<E>> {
    /// See [`TypedRefused::error`].
    #[must_use]
    pub fn error(&self) -> Option<&E> {
        self.refused.error()
    }
}

impl<H, R: fmt::Display> fmt::Display for Rejected<H, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refused.fmt(f)
    }
}

impl<H: fmt::Debug, R: core::error::Error> core::error::Error for Rejected<H, R> {}

impl<H, R: Into<Refused>> From<Rejected<H, R>> for Refused {
    fn from(rejected: Rejected<H, R>) -> Self {
        rejected.refused.into()
    }
}

impl<W: Workflow> Driver for Snapshot<W> {
    type Workflow = W;
    type Reply<H: Handle<Driver = Self>, R: TransitionType<Self>> =
        <R::Acceptance as Fallibility>::Result<
            Success<R, Self>,
            Rejected<H, <R::Error as ErrorSelector<W>>::Refusal>,
        >;

    #[inline]
    fn snapshot(&self) -> &Self {
        self
    }

    #[inline]
    fn send<H: Handle<Driver = Self>, R: TransitionType<Self>>(
        handle: H,
        event: W::Event,
    ) -> Self::Reply<H, R> {
        Self::send_local::<H, R, _>(handle, event)
    }
}

impl<W: Workflow> LocalDriver for Snapshot<W> {
    #[inline]
    fn send_local<H: Handle<Driver = Self>, R: TransitionType<Self>, E>(
        handle: H,
        event: E,
    ) -> Self::Reply<H, R>
    where
        W: EventDispatch<E>,
    {
        // Field by field, or the optimizer carries the padding along, which costs more than the step.
        let Self {
            state,
            context,
            runtime_state,
        } = handle.into_driver();
        let mut snapshot = Self {
            state,
            context,
            runtime_state,
        };
        R::Acceptance::result(match snapshot.step_from(H::State::id(), event) {
            Ok(output) => {
                let next = expect_handle::<R::Next, _>(snapshot);
                let Ok(success) = R::Output::attach(next, output) else {
                    miscompiled()
                };
                Ok(success)
            }
            Err(refusal) => Err(Rejected {
                handle: expect_handle(snapshot),
                refused: R::Error::select(refusal),
            }),
        })
    }
}

/// From snapshots to typed handles.
impl<W: Workflow> Snapshot<W> {
    /// The typed handle of the active state, to `match` on.
    #[must_use]
    #[doc(alias = "into_typed")]
    pub fn typed(self) -> W::Any<Self> {
        expect_handle(self)
    }

    /// The typed handle of the state `S`.
    ///
    /// # Errors
    /// Returns the snapshot if `S` is not active.
    #[inline]
    pub fn at<S: StateOf<W>>(self) -> Result<W::Handle<S, Self>, Self> {
        FromDriver::try_from_driver(self)
    }
}
