//! The values that can start a run.

use super::workflow::Workflow;

/// A value that starts a run of `W`: [`Workflow::Start`], or an initial state that holds it.
///
/// Like an edge that returns it, a state with substates enters its initial one, whose fields must then
/// be `Default`.
///
/// ```
/// use staterail::{States, workflow};
///
/// #[derive(States)]
/// enum Job {
///     #[state(initial, nested)] Running(Phase),
///     #[state(done)] Stopped,
/// }
///
/// #[derive(States)]
/// enum Phase {
///     #[state(initial)] Fetching { retry_count: u32 },
/// }
///
/// #[workflow]
/// impl Job {
///     #[on] fn stop(_: job::Running) -> job::Stopped { job::Stopped }
/// }
///
/// assert_eq!(JobMachine::new(job::Running).state().retry_count, 0);
/// assert_eq!(JobMachine::new(phase::Fetching { retry_count: 2 }).state().retry_count, 2);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{W}` cannot start in `{Self}`",
    label = "expected the struct of the state that is marked `#[state(initial)]`",
    note = "pass the innermost initial state; a state that holds it will do if its fields are `Default`"
)]
pub trait StartState<W: Workflow> {
    /// The state that the run starts in.
    fn into_start(self) -> W::Start;
}

#[diagnostic::do_not_recommend]
impl<W: Workflow<Start = S>, S> StartState<W> for S {
    #[inline]
    fn into_start(self) -> S {
        self
    }
}

/// The struct of an initial state whose fields are all `Default`.
pub trait DefaultState {
    /// The state with each field's default.
    fn build_default() -> Self;
}

/// `Default`, as the condition of a generated [`DefaultState`] impl. `INDEX` keeps apart the bounds of
/// fields whose types differ only in a lifetime.
pub trait InitialField<const INDEX: usize> {
    /// Calls [`Default::default`].
    fn build_default() -> Self;
}

impl<T: Default, const INDEX: usize> InitialField<INDEX> for T {
    fn build_default() -> Self {
        T::default()
    }
}
