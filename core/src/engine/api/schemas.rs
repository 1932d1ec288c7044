//! The schemas of what an operator can send to a run.

use super::engine::Engine;
use crate::data::schema::{Schema, SchemaSource};
use crate::store::Version;

impl Engine {
    /// The schema of an event's field, if `version` is registered.
    pub(crate) fn derive_field_schema(
        &self,
        version: &Version,
        event_name: &str,
        field_name: &str,
    ) -> Option<Schema> {
        let definition = self.context.workflows.get(version)?;
        let event = definition.find_event(event_name)?;
        let &(field_name, _) = event.fields.iter().find(|(name, _)| *name == field_name)?;
        Some(
            definition
                .event_schema
                .derive_schema(&[event.name, field_name]),
        )
    }

    /// The type of an effect's success, if `version` is registered.
    pub(crate) fn find_success_type(
        &self,
        version: &Version,
        effect_name: &str,
    ) -> Option<SchemaSource> {
        let definition = self.context.workflows.get(version)?;
        let (effect, _) = definition.find_effect(effect_name)?;
        definition.effects[effect].code.success_schema()
    }
}
