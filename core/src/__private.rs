//! What generated code refers to. None of it is API.

pub use alloc::borrow::ToOwned;
pub use alloc::boxed::Box;
pub use alloc::string::{String, ToString};
pub use alloc::sync::Arc;
pub use alloc::vec::Vec;
pub use core::fmt::{Formatter, Result as FormatResult};
pub use core::marker::PhantomData;
pub use core::option::Option::{self, None, Some};
pub use core::result::Result::{self, Err, Ok};
pub use core::time::Duration;

pub use serde;
pub use staterail_macros::{compile, describe, report};

pub use crate::machine::advice::{
    DefaultAdvice, Errors, UnwrapContainer, UnwrapPointer, Unwrapped,
};
pub use crate::machine::bounds::{
    CloneField, DebugField, DifferentTypes, TypePair, clone_for_action, clone_for_cycle,
    clone_for_history, clone_for_region, clone_for_step, format_fields,
};
pub use crate::machine::call::{Call, GuardResult, IntoGuardResult, Leaf, run_action};
pub use crate::machine::child::{
    DoneStates, FailedStates, FromChildPayload, is_child_outcome_valid, is_fan_out_outcome_valid,
    narrow_payload,
};
pub use crate::machine::constant::{
    DurationText, get_default_max_backoff, is_workflow_name_valid, require_integer,
};
pub use crate::machine::driver::{
    Durable, Fallibility, Fallible, FromDriver, Handle, Infallible, LocalDriver, SendEvent,
    SendLocalEvent, TransitionTo, TransitionType, Visits,
};
pub use crate::machine::error_probe::{
    DescribeByDebug, DescribeByDisplay, DescribeByInto, DescribeByType, DiscardError, EraseProbe,
    TextProbe,
};
pub use crate::machine::handle::{
    At, expect_handle, format_driver, nearest_leaf, refocus, token_among,
};
pub use crate::machine::hints::{
    DeserializeField, SerializeField, UnstorableEffects, pass_outcome,
};
pub use crate::machine::index::IndexVisitor;
pub use crate::machine::local_effect::{
    IoFactory, LentState, RunEffects, ServiceSource, combine_outcomes, convert_to_outcome,
    perform_stored_effect, run_handle_effect,
};
pub use crate::machine::refusal::{ErasedError, GuardRejection};
pub use crate::machine::reply::{
    ErrorVariant, OptionalOutput, OutputVariant, RequiredOutput, TypedError,
};
pub use crate::machine::shared_state::{get_or_copy_active, share_active};
pub use crate::machine::slots::SlotCount;
pub use crate::machine::start::{DefaultState, InitialField};
pub use crate::machine::state::{
    BorrowVariant, Check, CloneState, CloneVariant, DataIndex, GenericEnum, Nested, State, Variant,
    VariantIndex, implicit,
};
pub use crate::machine::subchart::{
    ContextProjection, ExportedType, ProvideContext, ProvideServices, Qualify, Subchart, project_io,
};
pub use crate::machine::table::{
    CounterRow, DirectTable, EdgeRow, EffectKind, EffectRow, EventRow, Ids, Kind, Retry, Sender,
    StateDetails, StateId as Id, StateRow, Table, TargetRef, TimerRow, Trigger,
};
pub use crate::machine::table_builder::{PackedRows, TableBuilder, build_event_rows};
pub use crate::machine::target::{ActionResult, Target};
pub use crate::machine::time::Deadline;
pub use crate::machine::visitor::{
    EffectCardinality, EffectVisitor, EventVisitor, FieldVisitor, ModelEvents, NotResult,
    ResultParts, Returns, active, box_attempt, box_infallible_attempt, clone_stored, collect,
    describe_error, lend_active,
};
pub use crate::machine::workflow::{ContainsEnum, EventDispatch, miscompiled};
pub use crate::regression::StateList;
pub use crate::regression::assertion::{find_state, has_transition, has_trigger};
#[cfg(feature = "std")]
pub use crate::regression::suite::TransitionSuite;
