//! Why a step was not taken.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt::{self, Display};
use core::ops::Deref;
use core::panic::AssertUnwindSafe;

use super::table::{ROOT, StateId, Table};

/// The error of a guard or an action, without its type.
pub type ErasedError = Arc<dyn Any + Send + Sync>;

/// How many leaves a refusal holds without the heap.
const INLINE_LEAF_COUNT: usize = 8;

/// An input that the machine did not take. The machine is as it was.
#[derive(Clone)]
pub struct Refused {
    table: &'static Table,
    input: &'static str,
    /// The first active leaves, padded with [`ROOT`].
    leaves: [u32; INLINE_LEAF_COUNT],
    reason: Reason,
    /// One pointer for all that is rare keeps the destructor small enough to be inlined.
    details: Option<Arc<RefusalDetails>>,
}

struct RefusalDetails {
    more_leaves: Vec<StateId>,
    /// It is never mutated, so a panic cannot leave it inconsistent.
    error: AssertUnwindSafe<Option<ErasedError>>,
}

/// A [`Refused`] with the error of the guard or action that caused it. It derefs to the `Refused`.
#[derive(Clone)]
pub struct TypedRefused<E> {
    pub(super) refused: Refused,
    pub(super) error: Option<E>,
}

/// The name of a guard that refused, and its reason if it gave one.
pub struct GuardRejection(pub &'static str, pub Option<Cow<'static, str>>);

/// The cause of a [`Refused`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No active state has an edge for it.
    NotAccepted,
    /// A guard said no. If several did, this is the first.
    Guard {
        /// The guard's name.
        guard: &'static str,
        /// The reason that it gave.
        why: Option<Cow<'static, str>>,
    },
    /// An action returned an error.
    #[non_exhaustive]
    Action {
        /// The action's name.
        action: &'static str,
        /// The error's `Display` text, or else its `Debug` text.
        message: String,
    },
    /// Its edge has been taken as often as its `max` allows.
    Exhausted {
        /// That `max`.
        max: u32,
    },
    /// An active state defers it. The engine holds such an event until a state accepts it.
    Deferred,
    /// It is the outcome of an effect, or a timer, that the machine does not wait for.
    NotAwaited,
    /// It is the outcome of a child run, with a success that is not a `done` state or a failure that is
    /// not a `failed` state, and an edge takes only those.
    UnexpectedChildState,
    /// It led to automatic steps that did not terminate.
    Spinning {
        /// The actions that repeat.
        cycle: Vec<&'static str>,
    },
}

impl From<GuardRejection> for Reason {
    #[inline]
    fn from(GuardRejection(guard, why): GuardRejection) -> Self {
        Self::Guard { guard, why }
    }
}

impl Refused {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(
        table: &'static Table,
        input: &'static str,
        leaves: impl IntoIterator<Item = StateId>,
        reason: Reason,
    ) -> Self {
        let (mut leaves, mut first_leaves) = (leaves.into_iter(), [0; INLINE_LEAF_COUNT]);
        for (entry, leaf) in first_leaves.iter_mut().zip(&mut leaves) {
            *entry = leaf as u32;
        }
        let details = leaves.next().map(|next| {
            let more_leaves = [next].into_iter().chain(leaves).collect();
            let error = AssertUnwindSafe(None);
            Arc::new(RefusalDetails { more_leaves, error })
        });
        Self {
            table,
            input,
            leaves: first_leaves,
            reason,
            details,
        }
    }

    /// The error that a guard or an action returned, if it is an `E`.
    ///
    /// The value is kept only if its type is `Send`, `Sync` and `'static`, and in memory mentions no
    /// generic parameter. A typed handle returns a [`TypedRefused`], which has no such limits.
    #[must_use]
    pub fn downcast_error<E: Any>(&self) -> Option<&E> {
        self.details.as_ref()?.error.as_ref()?.downcast_ref()
    }

    #[inline]
    pub(super) fn with_error(mut self, error: Option<ErasedError>) -> Self {
        if error.is_some() {
            let (more_leaves, error) = (self.get_more_leaves().to_vec(), AssertUnwindSafe(error));
            self.details = Some(Arc::new(RefusalDetails { more_leaves, error }));
        }
        self
    }

    /// The name of the event, effect or timer.
    #[must_use]
    pub fn input(&self) -> &'static str {
        self.input
    }

    /// The cause.
    #[must_use]
    pub fn reason(&self) -> &Reason {
        &self.reason
    }

    /// The paths of the active leaves. If no edge accepts an event that was sent to one region, the
    /// leaves of the other regions are omitted.
    #[must_use]
    pub fn states(&self) -> Vec<&'static str> {
        self.leaves()
            .iter()
            .map(|&leaf| self.table.states[leaf].name)
            .collect()
    }

    /// The events that have an edge from the active states.
    #[must_use]
    pub fn accepted(&self) -> Vec<&'static str> {
        let leaves = self.leaves();
        self.table
            .accepted(&leaves)
            .map(|event| self.table.events[event].name)
            .collect()
    }

    fn leaves(&self) -> Vec<StateId> {
        let first_leaves = self.leaves.iter().map(|&leaf| leaf as StateId);
        (first_leaves.filter(|&leaf| leaf != ROOT))
            .chain(self.get_more_leaves().iter().copied())
            .collect()
    }

    fn get_more_leaves(&self) -> &[StateId] {
        (self.details.as_ref()).map_or(&[], |details| &details.more_leaves)
    }
}

impl Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (input, state) = (self.input, self.states().join("` + `"));
        match &self.reason {
            Reason::NotAccepted => {
                write!(
                    f,
                    "`{input}` is not a transition out of `{state}`, which accepts "
                )?;
                match self.accepted().as_slice() {
                    [] => f.write_str("no event"),
                    accepted => write!(f, "`{}`", accepted.join("`, `")),
                }
            }
            Reason::Guard { guard, why } => {
                write!(f, "the guard `{guard}` refused `{input}` in `{state}`")?;
                why.as_ref().map_or(Ok(()), |why| write!(f, ": {why}"))
            }
            Reason::Action { action, message } => {
                write!(
                    f,
                    "the action `{action}` refused `{input}` in `{state}`: {message}"
                )
            }
            Reason::Exhausted { max } => {
                write!(f, "`{input}` has used up its `max = {max}` in `{state}`")
            }
            Reason::Deferred => write!(f, "`{input}` is deferred in `{state}`"),
            Reason::NotAwaited => write!(f, "`{state}` is not waiting for `{input}`"),
            Reason::UnexpectedChildState => write!(
                f,
                "the outcome of `{input}` must hold a `done` state if it is `ok`, and a `failed` state if it is `err`"
            ),
            Reason::Spinning { cycle } => write!(
                f,
                "`{input}` in `{state}` starts automatic steps that never end: `{}`, and again",
                cycle.join("`, `")
            ),
        }
    }
}

impl fmt::Debug for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Refused({self})")
    }
}

impl core::error::Error for Refused {}

impl<E> TypedRefused<E> {
    /// The error, unless the refusal has another cause, such as a guard that returns `bool`.
    #[must_use]
    pub fn error(&self) -> Option<&E> {
        self.error.as_ref()
    }

    /// The error if it is a `T`, whether that is `E` or the error type of another guard or action of the
    /// call. See [`Refused::downcast_error`].
    #[must_use]
    pub fn downcast_error<T: Any>(&self) -> Option<&T>
    where
        E: Any,
    {
        match &self.error {
            Some(error) => (error as &dyn Any).downcast_ref(),
            None => self.refused.downcast_error(),
        }
    }

    /// Moves the [`error`](Self::error) out.
    #[must_use]
    pub fn into_error(self) -> Option<E> {
        self.error
    }
}

impl<E> Deref for TypedRefused<E> {
    type Target = Refused;

    fn deref(&self) -> &Refused {
        &self.refused
    }
}

/// Keeps the error's text, and drops its value.
impl<E> From<TypedRefused<E>> for Refused {
    fn from(typed: TypedRefused<E>) -> Self {
        typed.refused
    }
}

impl<E> Display for TypedRefused<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refused.fmt(f)
    }
}

impl<E> fmt::Debug for TypedRefused<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.refused, f)
    }
}

impl<E> core::error::Error for TypedRefused<E> {}
