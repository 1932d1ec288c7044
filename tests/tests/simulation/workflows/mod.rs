//! Workflows that together use every feature of the engine.

pub mod article;
pub mod contract;
pub mod edition;
pub mod invoice;
pub mod order;
pub mod payroll;

use serde::{Deserialize, Serialize};
use staterail::Stored;
use staterail::engine::Builder;

use self::invoice::{current, next, previous};
use super::config::Build;
use super::services::MockServices;

pub const PLAIN_QUEUE: &str = "drafting";
pub const PARTITIONED_QUEUE: &str = "publishing";

/// The key in [`PARTITIONED_QUEUE`] of the visit `visit_id`.
pub fn compute_partition(visit_id: u32) -> u32 {
    visit_id / 3 % 2
}

/// The context of every workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunContext {
    /// How many states with effects were entered. It identifies a visit independently of the engine.
    pub visit_count: u32,
    /// Set when an event is applied to a visit, a region or data that its sender did not see.
    pub has_misdirected_event: bool,
    /// Set when an action receives a value from which a build has dropped a field.
    pub has_lost_field: bool,
    /// Makes some snapshots large enough to be stored outside the checkpoint.
    pub padding: String,
}

/// What an effect's attribute declares, repeated for the invariants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EffectSpec {
    pub name: &'static str,
    pub safety: Safety,
    pub queue: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    AtMostOnce,
    /// Declares two attempts.
    Idempotent,
    /// Declares two attempts, or one that is repeated after a crash.
    Harmless,
}

impl Safety {
    const fn named(self, name: &'static str) -> EffectSpec {
        EffectSpec {
            name,
            safety: self,
            queue: None,
        }
    }

    const fn queued(self, name: &'static str, queue: &'static str) -> EffectSpec {
        EffectSpec {
            queue: Some(queue),
            ..self.named(name)
        }
    }

    pub fn max_attempts(self) -> u32 {
        if self == Self::AtMostOnce { 1 } else { 2 }
    }
}

/// Registers what `build` has of `workflows` and their children. Without `services`, the engine is
/// a client.
pub fn register_workflows(
    mut builder: Builder,
    workflows: &[&str],
    build: Build,
    services: Option<&MockServices>,
) -> Builder {
    let includes = |name| workflows.contains(&name);
    if includes("order") || includes("edition") {
        builder = register_workflow::<order::Order>(builder, services);
    }
    if includes("article") || includes("edition") {
        builder = register_workflow::<article::Article>(builder, services);
    }
    if includes("edition") {
        builder = register_workflow::<edition::Edition>(builder, services);
    }
    if includes("contract") {
        builder = register_workflow::<contract::Contract>(builder, services);
    }
    if includes("payroll") {
        builder = register_workflow::<payroll::Payroll>(builder, services);
    }
    match build {
        _ if !includes("invoice") => builder,
        Build::Previous => register_workflow::<previous::Invoice>(builder, services),
        Build::Current => register_workflow::<current::Invoice>(builder, services),
        Build::Next => {
            let builder = register_workflow::<current::Invoice>(builder, services);
            register_workflow::<next::Invoice>(builder, services)
                .migration::<current::Invoice, next::Invoice>()
        }
    }
}

fn register_workflow<W: Stored<Services = MockServices>>(
    builder: Builder,
    services: Option<&MockServices>,
) -> Builder {
    match services {
        Some(services) => builder.register::<W>(services.clone()),
        None => builder.register_remote::<W>(),
    }
}
