//! What a stored workflow implements, and how it passes its effects and model events to features that
//! generated code cannot name.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::any::Any;
use core::fmt::Display;
use core::marker::PhantomData;
use core::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bounds::{SerdeBound, StoredClone};
use super::call::extract_leaf_value;
use super::child::Child;
use super::effect::{Advice, NoError, Outcome, Partial};
use super::index::IndexVisitor;
use super::io::{Io, SharedState};
use super::snapshot::Snapshot;
use super::state::StateOf;
use super::table::EventId;
use super::workflow::{Workflow, miscompiled};

/// A value that the engine can store and send between tasks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored",
    note = "a stored value is `Serialize`, `Deserialize`, `Send` and `Sync`: add `#[derive(Serialize, Deserialize)]`",
    note = "if it is an effect's error, return `EffectResult<T>`, whose `?` takes any error"
)]
pub trait Data: Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// A workflow with a `name`, which the engine can run.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no name, so it cannot be stored",
    note = "give it one: `#[workflow(name = \"..\")]`"
)]
#[doc(alias = "DurableWorkflow")]
pub trait Stored:
    Workflow<
        Context: SerdeBound + Data + StoredClone,
        // `Data` is spelled out for the generated enums, so that an error names the field's type.
        Event: Serialize + DeserializeOwned + Send + Sync + 'static + StoredClone,
        Outcome: Serialize + DeserializeOwned + Send + Sync + 'static,
        Output: Serialize + DeserializeOwned + Send + Sync + 'static,
        Services: Send + Sync + 'static,
        Start: Send + 'static,
    > + SerdeBound
    + Data
    + StoredClone
{
    /// Shows `visitor` the code of each effect, in the table's order.
    #[doc(hidden)]
    fn effects(_: &mut impl EffectVisitor<Self>) {}

    /// Passes the function of each `#[index]` to `visitor`.
    #[doc(hidden)]
    fn visit_indexes(_: &mut impl IndexVisitor<Self>) {}
}

/// Implements [`Workflow::back_up`] for a workflow whose `name` already requires `Clone`.
pub fn clone_stored<W: Stored>(root: &W, context: &W::Context) -> (W, W::Context) {
    (root.clone(), context.clone())
}

/// One attempt of an effect.
pub type Attempt<'a, T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'a>>;

/// Boxes the future of an effect's function.
pub fn box_attempt<'a, T, E>(
    future: impl Future<Output = Result<T, E>> + Send + 'a,
) -> Attempt<'a, T, E> {
    Box::pin(future)
}

/// [`box_attempt`] for a function that returns no `Result`.
pub fn box_infallible_attempt<'a, T>(
    future: impl Future<Output = T> + Send + 'a,
) -> Attempt<'a, T, NoError> {
    Box::pin(async { Ok(future.await) })
}

/// Starts an attempt for one item.
pub type Perform<W, I, T, E> = for<'a> fn(AttemptInputs<'a, W>, I) -> Attempt<'a, T, E>;

/// Owns the copy of a state that an attempt borrows.
pub type StateStorage = Option<Box<dyn Any + Send>>;

/// What an attempt may borrow. The caller owns all of it, so that generated code needs no `async`
/// block, which rustc checks several times slower than a closure.
pub struct AttemptInputs<'a, W: Workflow> {
    /// The machine as of the effect's start.
    pub snapshot: &'a Snapshot<W>,
    /// The services.
    pub services: &'a W::Services,
    /// Absent in memory if no effect of the workflow takes an `Io`.
    pub(crate) io: Option<&'a Io<W::Services>>,
    /// The states that the items of a fan-out share in memory. In the engine, the host of `io` has them.
    pub(crate) shared_states: Option<&'a mut Vec<SharedState>>,
    /// For [`lend_active`].
    pub state_storage: &'a mut StateStorage,
}

impl<'a, W: Workflow> AttemptInputs<'a, W> {
    /// The `Io`, for a workflow with an effect that takes one.
    #[must_use]
    pub fn expect_io(&self) -> &'a Io<W::Services> {
        self.io.unwrap_or_else(|| miscompiled())
    }
}

/// The outcome of all the items of an `each` effect.
pub type FanOutOutcome<T, E> = Outcome<Vec<T>, Partial<T, E>>;

/// How many times an effect runs for one visit, and how its results become the workflow's outcome.
pub enum EffectCardinality<W: Workflow, I, T, E> {
    /// Once.
    One {
        /// Makes the only item, which is `()`.
        item: fn() -> I,
        /// Names the effect that the outcome belongs to.
        wrap: fn(Outcome<T, E>) -> W::Outcome,
    },
    /// Once for each item.
    Each {
        /// Lists the items. It is the user's code, and pure.
        items: fn(&Snapshot<W>) -> Vec<I>,
        /// Names the effect that the outcome belongs to.
        wrap: fn(FanOutOutcome<T, E>) -> W::Outcome,
    },
}

impl<W: Workflow, T, E> EffectCardinality<W, (), T, E> {
    /// [`Self::One`].
    pub fn once(wrap: fn(Outcome<T, E>) -> W::Outcome) -> Self {
        let item = <()>::default;
        Self::One { item, wrap }
    }
}

/// Builds the child for one item. The list has the copies of states that earlier items have made.
pub(crate) type StartChild<W, I, C> = fn(&Snapshot<W>, I, &mut Vec<SharedState>) -> Child<C>;

/// Receives each effect of `W` with its types.
pub trait EffectVisitor<W: Workflow> {
    /// An `#[effect]`.
    fn effect<I: Data, T: Data, E: Data>(
        &mut self,
        cardinality: EffectCardinality<W, I, T, E>,
        perform: Perform<W, I, T, E>,
        advice: fn(&E) -> Advice,
    );

    /// The `partition` function of the effect last visited. It is the user's code, and pure.
    fn partition(&mut self, get_partition: fn(&Snapshot<W>) -> String);

    /// The `priority` function of the effect last visited. It is the user's code, and pure.
    fn priority(&mut self, get_priority: fn(&Snapshot<W>) -> u8);

    /// A `#[child]`. `start` is the user's code, and pure.
    fn child<I: Data, C: Stored>(
        &mut self,
        cardinality: EffectCardinality<W, I, C, C>,
        start: StartChild<W, I, C>,
    );
}

/// A copy of the state that an effect runs in.
#[must_use]
pub fn active<S: StateOf<W>, W: Stored>(snapshot: &Snapshot<W>) -> S {
    let leaf_value = extract_leaf_value(Some(snapshot.state().clone()), S::id());
    let Some(state) = S::from_leaf_value(leaf_value) else {
        miscompiled()
    };
    state
}

/// [`active`], moved into `storage`.
pub fn lend_active<'a, S: StateOf<W> + Send + 'static, W: Stored>(
    snapshot: &Snapshot<W>,
    storage: &'a mut StateStorage,
) -> &'a S {
    let state: &dyn Any = &**storage.insert(Box::new(active::<S, W>(snapshot)));
    let Some(state) = state.downcast_ref() else {
        miscompiled()
    };
    state
}

/// The items of an `each` effect.
pub fn collect<I>(items: impl IntoIterator<Item = I>) -> Vec<I> {
    items.into_iter().collect()
}

/// An effect's error as `#[on(err)]` is given it.
pub fn describe_error(error: &impl Display) -> String {
    error.to_string()
}

/// Takes an effect's return type apart, whatever alias it is written with.
#[diagnostic::on_unimplemented(message = "an effect returns a `Result`, not `{Self}`")]
pub trait ResultParts {
    /// The success.
    type Ok;
    /// The error.
    type Err;
}

impl<T, E> ResultParts for Result<T, E> {
    type Ok = T;
    type Err = E;
}

/// Tells whether `T` is a `Result`. Lookup finds the inherent `RESULT` if so, and [`NotResult`] if not.
pub struct Returns<T>(PhantomData<T>);

impl<T, E> Returns<Result<T, E>> {
    /// It is.
    pub const RESULT: bool = true;
}

/// See [`Returns`].
pub trait NotResult {
    /// It is not.
    const RESULT: bool = false;
}

impl<T> NotResult for Returns<T> {}

/// Receives the `#[on(model)]` events of a workflow.
pub trait EventVisitor {
    /// An event, with its doc comment. Its fields follow.
    fn event(&mut self, event: EventId, doc: &'static str);
}

/// Receives a field of type `T` of the event last visited.
pub trait FieldVisitor<T>: EventVisitor {
    /// The field.
    fn field(&mut self, name: &'static str);
}

/// A workflow whose `#[on(model)]` events `V` can take every field of.
#[diagnostic::on_unimplemented(message = "`{Self}` has no `#[on(model)]` event")]
pub trait ModelEvents<V>: Workflow {
    /// Shows them to `visitor`.
    fn model_events(visitor: &mut V);
}
