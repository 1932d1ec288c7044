//! The contract of a model that picks its workflow's next event.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::contract::{Contract, decode_wrapped};
use super::schema::{OutputSchema, build_object_schema};
use crate::machine::table::EventId;
use crate::machine::visitor::{EventVisitor, FieldVisitor, ModelEvents};
use crate::machine::{Choice, Stored};

/// Collects the `#[on(model)]` events of a workflow, whose fields must all have a schema.
#[derive(Default)]
pub struct EventChoices(Vec<EventChoice>);

struct EventChoice {
    event: EventId,
    doc: &'static str,
    fields: Vec<(&'static str, GenerateSchema)>,
}

type GenerateSchema = fn(&mut SchemaGenerator) -> Schema;

impl EventVisitor for EventChoices {
    fn event(&mut self, event: EventId, doc: &'static str) {
        self.0.push(EventChoice {
            event,
            doc,
            fields: Vec::new(),
        });
    }
}

impl<T: JsonSchema> FieldVisitor<T> for EventChoices {
    fn field(&mut self, name: &'static str) {
        if let Some(choice) = self.0.last_mut() {
            choice
                .fields
                .push((name, SchemaGenerator::subschema_for::<T>));
        }
    }
}

impl EventChoice {
    /// The event as it is serialized: `{"name": {fields}}`, or `"name"` if it has none.
    fn build_schema(&self, name: &str, generator: &mut SchemaGenerator) -> Schema {
        let fields = self
            .fields
            .iter()
            .map(|&(field, generate)| (field, generate(generator)));
        let mut schema = if self.fields.is_empty() {
            json_schema!({ "type": "string", "enum": [name] })
        } else {
            build_object_schema([(name, build_object_schema(fields))])
        };
        if !self.doc.trim().is_empty() {
            schema.insert("description".into(), self.doc.trim().into());
        }
        schema
    }
}

/// The contract that admits the model events named in `offered`, unless there are none.
pub(super) fn build_contract<'a, W>(offered: &[&str]) -> Option<Contract<'a, Choice<W>>>
where
    W: Stored + ModelEvents<EventChoices>,
{
    let mut choices = EventChoices::default();
    W::model_events(&mut choices);
    let name = |choice: &EventChoice| W::TABLE.events[choice.event].name;
    choices.0.retain(|choice| offered.contains(&name(choice)));
    choices.0.first()?;
    let schema = OutputSchema::new("Choice", |generator| {
        let events: Vec<_> = choices
            .0
            .iter()
            .map(|choice| choice.build_schema(name(choice), generator))
            .collect();
        json_schema!({ "description": "The next step.", "anyOf": events })
    });
    Some(Contract {
        schema,
        decode: decode_wrapped,
        rules: Vec::new(),
    })
}
