//! Matches policies to the effects that they name.

use super::workflow::WorkflowDefinition;
use crate::engine::config::policy::EffectPolicy;
use crate::engine::error::Error;
use crate::store::Version;

#[derive(Default)]
pub(crate) struct Policies {
    pub omits_error_text: bool,
    entries: Vec<PolicyEntry>,
}

struct PolicyEntry {
    /// `workflow.effect`.
    name: String,
    /// `None` stands for every version that has the effect.
    version: Option<Version>,
    policy: EffectPolicy,
}

impl Policies {
    pub fn add(&mut self, name: String, version: Option<Version>, policy: EffectPolicy) {
        self.entries.push(PolicyEntry {
            name,
            version,
            policy,
        });
    }

    /// Applies the policies in order, so that a later one overrides an earlier one.
    pub fn apply(&self, definitions: &mut [WorkflowDefinition]) -> Result<(), Error> {
        let mut effects = Vec::new();
        for definition in definitions {
            for (row, effect) in definition.table.effects.iter().zip(&mut definition.effects) {
                effect.settings.stores_error_text = !self.omits_error_text;
                let name = format!("{}.{}", definition.version.workflow, row.name);
                effects.push((name, definition.version.clone(), row, &mut effect.settings));
            }
        }
        for entry in &self.entries {
            let build_error =
                |reason| Error::invalid("the policy", format!("of `{}` {reason}", entry.name));
            let mut is_matched = false;
            for (name, version, row, settings) in &mut effects {
                if *name == entry.name
                    && entry
                        .version
                        .as_ref()
                        .is_none_or(|expected| expected == version)
                {
                    entry.policy.apply(row, settings).map_err(build_error)?;
                    is_matched = true;
                }
            }
            if !is_matched {
                let names: Vec<_> = effects.iter().map(|(name, ..)| name).collect();
                return Err(build_error(format!(
                    "names no registered effect; those are {names:?}"
                )));
            }
        }
        Ok(())
    }
}
