//! Turns tokens into declarations, and reports the errors that one item shows by itself.
//!
//! Function bodies are never parsed: a syntax error in one is rustc's to report.

mod block;
mod callback;
mod function;
pub mod kind;
pub mod options;
mod reply;
pub mod setting;
mod states;
mod subchart;
mod types;

pub use block::{Block, parse_block};
pub use callback::{
    EnumTree, Options, Report, Request, SubchartDecl, WorkflowDecl, parse_collected_enums,
    parse_request,
};
pub use function::{FnDecl, Param, PassMode};
pub use kind::{EdgeDecl, EffectDecl, FunctionKind, Hook, OutcomeKind, Sender, TriggerDecl};
pub use options::Check;
pub use reply::{ErrorDecl, ReplyDecl};
pub use setting::{Constant, ConstantKind, Delay, Setting, refuse_calendar_units};
pub use states::{EnumDecl, FieldDecl, VariantDecl, VariantKind, parse_states};
pub use subchart::FieldPath;
pub use types::{Ty, find_conversion_target, strip_arguments};

/// An identifier as it reads in messages and stored data: without its `r#`.
pub fn name(ident: &syn::Ident) -> String {
    syn::ext::IdentExt::unraw(ident).to_string()
}
