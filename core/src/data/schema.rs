//! Derives the schema of a type's JSON from its `Deserialize` implementation.
//!
//! Each probe follows one path into the type, records which method of the deserializer the type
//! calls there, and fails. No value is ever built, so a type that validates its input works too.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};
use serde_json::Value;

use super::reference::SECRET_TAG;

/// A type beyond either limit, such as a recursive one, is described as JSON.
const MAX_PATH_LEN: usize = 16;
const MAX_CONTAINER_COUNT: usize = 64;

thread_local! {
    /// The results of the current probe. They cannot be in its error, which a type may replace.
    static SHAPE: Cell<Option<Shape>> = const { Cell::new(None) };
    static KEY_ID: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The JSON that a type accepts, as far as a form has an input for it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Schema {
    Unit,
    Boolean,
    Integer,
    Float,
    Text,
    /// A list, a map, or a type that serde does not describe.
    Json,
    /// A secret, or JSON that contains one.
    Secret {
        is_text: bool,
    },
    Optional(Box<Schema>),
    Record(Vec<(String, Schema)>),
    /// A unit variant has no schema.
    Enum(Vec<(String, Option<Schema>)>),
}

impl Schema {
    fn contains_secret(&self) -> bool {
        match self {
            Self::Secret { .. } => true,
            Self::Optional(inner) => inner.contains_secret(),
            Self::Record(fields) => fields.iter().any(|(_, field)| field.contains_secret()),
            Self::Enum(variants) => (variants.iter())
                .any(|(_, payload)| payload.as_ref().is_some_and(Self::contains_secret)),
            _ => false,
        }
    }

    pub fn for_json(contains_secret: bool) -> Self {
        match contains_secret {
            true => Self::Secret { is_text: false },
            false => Self::Json,
        }
    }
}

/// A Rust type, reduced to what deriving its schema needs.
#[derive(Clone, Copy)]
pub(crate) struct SchemaSource {
    deserialize: fn(Probe<'_>),
    pub type_name: &'static str,
}

impl SchemaSource {
    pub fn new<T: DeserializeOwned>() -> Self {
        Self {
            deserialize: |probe| drop(T::deserialize(probe)),
            type_name: std::any::type_name::<T>(),
        }
    }

    /// The schema at `keys`, which name nested variants and fields.
    pub fn derive_schema(self, keys: &[&'static str]) -> Schema {
        let mut explorer = Explorer {
            source: self,
            path: keys.iter().copied().map(Step::Key).collect(),
            container_count: 0,
            is_truncated: false,
        };
        let schema = explorer.describe().unwrap_or(Schema::Json);
        let json = Schema::for_json(schema.contains_secret());
        match schema {
            _ if !explorer.is_truncated => schema,
            Schema::Optional(_) => Schema::Optional(Box::new(json)),
            _ => json,
        }
    }
}

/// Tells the current probe, if there is one, that it has reached a blob, a log or a secret of `T`.
pub(super) fn record_reference<T: DeserializeOwned>(tag: &str) {
    if SHAPE.take().is_some() {
        let accepts = |value: Value| T::deserialize(&value).is_ok();
        let is_text = accepts("0".into()) && !accepts(0.into());
        SHAPE.set(Some(Shape::Leaf(match is_text {
            _ if tag == SECRET_TAG => Schema::Secret { is_text },
            true => Schema::Text,
            false => Schema::Json,
        })));
    }
}

#[derive(Clone, Copy)]
enum Step {
    /// Into an option, a newtype, a list, the values of a map with string keys, or a tuple's first item.
    Inner,
    /// Into a field or a variant.
    Key(&'static str),
}

/// What a type asks a deserializer for.
enum Shape {
    Leaf(Schema),
    UnitVariant,
    Optional,
    Newtype,
    Collection,
    Record(&'static [&'static str]),
    Enum(&'static [&'static str]),
}

struct Explorer {
    source: SchemaSource,
    path: Vec<Step>,
    container_count: usize,
    is_truncated: bool,
}

impl Explorer {
    /// Returns the shape at `path`, and the ID of the last key on it.
    fn run_probe(&self) -> (Option<Shape>, Option<u64>) {
        let deserialize = || (self.source.deserialize)(Probe(&self.path));
        drop(catch_unwind(AssertUnwindSafe(deserialize)));
        (SHAPE.take(), KEY_ID.take())
    }

    /// Returns `None` for a unit variant.
    fn describe(&mut self) -> Option<Schema> {
        let shape = self.run_probe().0.unwrap_or(Shape::Leaf(Schema::Json));
        let is_container = matches!(shape, Shape::Record(_) | Shape::Enum(_));
        self.container_count += usize::from(is_container);
        let is_past_limit = self.path.len() >= MAX_PATH_LEN
            || is_container && self.container_count > MAX_CONTAINER_COUNT;
        Some(match shape {
            Shape::Leaf(schema) => schema,
            Shape::UnitVariant => return None,
            _ if is_past_limit => {
                self.is_truncated = true;
                Schema::Json
            }
            Shape::Optional => Schema::Optional(Box::new(self.describe_inner())),
            Shape::Newtype => self.describe_inner(),
            Shape::Collection => {
                // The collection is JSON anyway, so a limit inside it does not affect its siblings.
                let was_truncated = self.is_truncated;
                let element = self.describe_inner();
                self.is_truncated = was_truncated;
                Schema::for_json(element.contains_secret())
            }
            Shape::Record(names) => {
                let members = self.describe_members(names).into_iter();
                let fields = members.map(|(name, field)| (name, field.unwrap_or(Schema::Json)));
                Schema::Record(fields.collect())
            }
            Shape::Enum(names) => Schema::Enum(self.describe_members(names)),
        })
    }

    fn describe_inner(&mut self) -> Schema {
        self.path.push(Step::Inner);
        let schema = self.describe();
        self.path.pop();
        schema.unwrap_or(Schema::Json)
    }

    /// `names` includes aliases, each next to the name that it stands for.
    fn describe_members(&mut self, names: &[&'static str]) -> Vec<(String, Option<Schema>)> {
        let (mut members, mut previous_id) = (Vec::new(), None);
        for &name in names {
            self.path.push(Step::Key(name));
            let (_, id) = self.run_probe();
            if id.is_none() || id != previous_id {
                members.push((name.to_owned(), self.describe()));
            }
            previous_id = id;
            self.path.pop();
        }
        members
    }
}

/// A deserializer, with the rest of the path that it follows.
#[derive(Clone, Copy)]
struct Probe<'a>(&'a [Step]);

fn build_stop_error() -> Error {
    de::Error::custom("end of the probe")
}

impl Probe<'_> {
    /// Records `shape` if the path ends here, and returns the error that stops the probe.
    fn stop(self, shape: Shape) -> Error {
        SHAPE.set(self.0.is_empty().then_some(shape));
        build_stop_error()
    }

    /// The probe for the rest of the path.
    fn advance(self) -> Self {
        Self(self.0.get(1..).unwrap_or_default())
    }

    fn deserialize_key<'de, K: DeserializeSeed<'de>>(self, seed: K) -> Result<K::Value, Error> {
        let name = match self.0.first() {
            Some(&Step::Key(name)) => name,
            _ => "0",
        };
        let key = seed.deserialize(StrDeserializer::<Error>::new(name))?;
        // A derived implementation decodes a name and its aliases as one variant of a fieldless enum.
        let is_derived = size_of::<K::Value>() == 1;
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        KEY_ID.set(is_derived.then(|| hasher.hash_one(mem::discriminant(&key))));
        Ok(key)
    }
}

macro_rules! deserialize_leaves {
    ($($schema:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(self.stop(Shape::Leaf(Schema::$schema)))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    deserialize_leaves! {
        Unit: deserialize_unit;
        Boolean: deserialize_bool;
        Integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        Integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        Float: deserialize_f32 deserialize_f64;
        Text: deserialize_char deserialize_str deserialize_string deserialize_identifier;
        Json: deserialize_any deserialize_ignored_any deserialize_bytes deserialize_byte_buf;
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Optional)),
            _ => visitor.visit_some(self.advance()),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Newtype)),
            _ => visitor.visit_newtype_struct(self.advance()),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Collection)),
            _ => visitor.visit_seq(self),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Collection)),
            _ => visitor.visit_map(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Record(fields))),
            _ => visitor.visit_map(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            [] => Err(self.stop(Shape::Enum(variants))),
            _ => visitor.visit_enum(self),
        }
    }
}

impl<'de> de::SeqAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        // A type that ignores the probe's error must not be given elements without end.
        seed.deserialize(self.advance())?;
        Err(build_stop_error())
    }
}

impl<'de> de::MapAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.deserialize_key(seed).map(Some)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.advance())?;
        Err(build_stop_error())
    }
}

impl<'de> de::EnumAccess<'de> for Probe<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<K: DeserializeSeed<'de>>(self, seed: K) -> Result<(K::Value, Self), Error> {
        Ok((self.deserialize_key(seed)?, self.advance()))
    }
}

impl<'de> de::VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Err(self.stop(Shape::UnitVariant))
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}
