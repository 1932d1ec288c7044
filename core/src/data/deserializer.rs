//! Deserializes the MessagePack that [`serializer`](super::serializer) writes.
//!
//! It accepts what `rmp-serde` accepts, except that the fields of a variant must be a list or have names. Unlike
//! that crate, it validates its input in the same pass, reports the offset of an error, and reads
//! `serde_json`'s text numbers and raw values in any build.
//!
//! A function that is generic over a visitor is compiled for each of a user's types and variants,
//! and so is each method of the visitor that it calls. Those functions are therefore short, call
//! few methods, and have no closures.

use std::fmt::{self, Display};
use std::iter;
use std::marker::PhantomData;

use rmp::Marker;
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Unexpected, Visitor};

use super::erased::DeclaredNames;
use super::json_text::{self, HAS_ARBITRARY_PRECISION, NUMBER_KEY, RAW_VALUE_KEY};
use super::limits::MAX_DEPTH;
use super::node::{Node, Token};

type Result<T> = std::result::Result<T, ReadError>;

/// The unconsumed input, and the depth.
type Position<'de> = (&'de [u8], usize);

/// Boxed, so that results stay small.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ReadError(pub Box<ReadErrorDetails>);

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ReadErrorDetails {
    /// Serde's message, which may quote a value.
    pub message: String,
    /// The offset of the innermost member that was being read. `None` for the whole value.
    pub offset: Option<usize>,
    /// Whether the input is not valid MessagePack.
    pub is_malformed: bool,
}

impl ReadError {
    #[cold]
    fn malformed() -> Self {
        Self(Box::new(ReadErrorDetails {
            is_malformed: true,
            ..ReadErrorDetails::default()
        }))
    }
}

impl Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for ReadError {}

impl de::Error for ReadError {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self(Box::new(ReadErrorDetails {
            message: message.to_string(),
            ..ReadErrorDetails::default()
        }))
    }
}

pub(super) struct Deserializer<'de> {
    /// The bytes that are not consumed yet.
    input: &'de [u8],
    total_len: usize,
    /// The number of open containers. An error leaves them open.
    depth: usize,
    /// Stays set if a `Deserialize` implementation discards the error.
    is_malformed: bool,
    /// Collected only if this is `Some`.
    pub declared_names: Option<Vec<DeclaredNames>>,
}

impl<'de> Deserializer<'de> {
    pub fn new(input: &'de [u8]) -> Self {
        Self {
            input,
            total_len: input.len(),
            depth: 0,
            is_malformed: false,
            declared_names: None,
        }
    }

    /// Reads the whole input as one value.
    pub fn read_all<T: Deserialize<'de>>(&mut self) -> Result<T> {
        let result = self.read_value(PhantomData);
        if self.is_malformed || result.is_ok() && !self.input.is_empty() {
            return Err(ReadError::malformed());
        }
        result
    }

    #[inline]
    fn read_value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let start = self.position();
        let result = seed.deserialize(&mut *self);
        self.end_value(start, result)
    }

    #[inline]
    fn position(&self) -> Position<'de> {
        (self.input, self.depth)
    }

    /// Completes the reading of the value at `start`.
    #[inline]
    fn end_value<T>(&mut self, (input, depth): Position<'de>, mut result: Result<T>) -> Result<T> {
        match &mut result {
            Ok(_) if self.depth != depth => self.resume_after(input, depth),
            Ok(_) => {}
            Err(error) => _ = error.0.offset.get_or_insert(self.total_len - input.len()),
        }
        result
    }

    /// Skips the value at `start`, inside which a `Deserialize` implementation discarded an error.
    #[cold]
    fn resume_after(&mut self, start: &'de [u8], depth: usize) {
        (self.input, self.depth) = (start, depth);
        self.is_malformed |= Node::read(&mut self.input).is_none();
    }

    #[cold]
    fn mark_malformed(&mut self) -> ReadError {
        self.is_malformed = true;
        ReadError::malformed()
    }

    #[inline]
    fn read_token(&mut self) -> Result<Token<'de>> {
        Token::read(&mut self.input).ok_or_else(|| self.mark_malformed())
    }

    /// Consumes the next token if it is the single byte `marker`.
    #[inline]
    fn skip_marker(&mut self, marker: Marker) -> bool {
        let is_next = self.input.first() == Some(&marker.to_u8());
        self.input = &self.input[usize::from(is_next)..];
        is_next
    }

    #[inline]
    fn record_names(&mut self, names: &'static [&'static str]) {
        if let Some(declared_names) = &mut self.declared_names {
            declared_names.push((self.total_len - self.input.len(), names));
        }
    }

    #[inline]
    fn open_container(&mut self, member_count: usize) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH || member_count > self.input.len() {
            return Err(self.mark_malformed());
        }
        Ok(())
    }

    /// Visits the `count` members of the list or map whose header was just consumed.
    #[inline]
    fn visit_members<V: Visitor<'de>>(
        &mut self,
        is_list: bool,
        count: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.open_container(count)?;
        let mut remaining_count = count;
        let members = Members {
            deserializer: self,
            remaining_count: &mut remaining_count,
        };
        let result = match is_list {
            true => visitor.visit_seq(members),
            false => visitor.visit_map(members),
        };
        self.close_container(count, remaining_count, result)
    }

    /// Fails if a visitor has returned `result` with `remaining_count` of `count` members unread.
    #[inline]
    fn close_container<T>(
        &mut self,
        count: usize,
        remaining_count: usize,
        result: Result<T>,
    ) -> Result<T> {
        if result.is_ok() {
            if remaining_count > 0 {
                return Err(de::Error::invalid_length(count, &"fewer elements"));
            }
            self.depth -= 1;
        }
        result
    }

    #[inline]
    fn read_text(&mut self, bytes: &'de [u8]) -> Result<&'de str> {
        str::from_utf8(bytes).map_err(|_| self.mark_malformed())
    }

    /// Consumes the entry of a number that is stored as text, unless a `serde_json::Number` of
    /// this build can keep digits that a MessagePack number cannot.
    #[inline]
    fn read_text_number(&mut self, is_primitive_expected: bool) -> Option<Token<'de>> {
        let mut rest = self.input;
        let digits = json_text::read_entry(&mut rest, NUMBER_KEY)?;
        let number = if is_primitive_expected || !*HAS_ARBITRARY_PRECISION {
            // Beyond the range of `f64`: a `Value` reads infinity as null, and the loss is reported.
            json_text::parse_nearest_number(digits).or(digits.parse().ok().map(Token::F64))?
        } else {
            json_text::parse_exact_number(digits)?
        };
        self.input = rest;
        Some(number)
    }

    #[inline]
    fn visit_token<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value> {
        match token {
            Token::Text(bytes) => visitor.visit_borrowed_str(self.read_text(bytes)?),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::List(count) => self.visit_members(true, count, visitor),
            Token::Record(1) if let Some(number) = self.read_text_number(false) => {
                self.visit_primitive(number, visitor)
            }
            Token::Record(count) | Token::Map(count) => self.visit_members(false, count, visitor),
            _ => self.visit_primitive(token, visitor),
        }
    }

    /// Passes a number as the widest type, which takes far fewer of the visitor's methods.
    #[inline]
    fn visit_scalar<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value> {
        match token {
            Token::Text(bytes) => visitor.visit_borrowed_str(self.read_text(bytes)?),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::F32(value) => visitor.visit_f64(value.into()),
            Token::F64(value) => visitor.visit_f64(value),
            _ => Err(self.reject_token(token, &visitor)),
        }
    }

    /// Passes an integer as the narrowest type, which every wider visitor method accepts too.
    #[inline]
    fn visit_primitive<V: Visitor<'de>>(
        &mut self,
        token: Token<'de>,
        visitor: V,
    ) -> Result<V::Value> {
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value @ ..=0xff) => visitor.visit_u8(value as u8),
            Token::Unsigned(value @ ..=0xffff) => visitor.visit_u16(value as u16),
            Token::Unsigned(value @ ..=0xffff_ffff) => visitor.visit_u32(value as u32),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value @ -0x80..0) => visitor.visit_i8(value as i8),
            Token::Signed(value @ -0x8000..0) => visitor.visit_i16(value as i16),
            Token::Signed(value @ -0x8000_0000..0) => visitor.visit_i32(value as i32),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            _ => Err(self.reject_token(token, &visitor)),
        }
    }

    #[cold]
    fn reject_token(&mut self, token: Token<'_>, expected: &dyn de::Expected) -> ReadError {
        let unexpected = match token {
            Token::List(_) => Unexpected::Seq,
            Token::Record(_) | Token::Map(_) => Unexpected::Map,
            _ => Unexpected::Other("scalar"),
        };
        // The members of a container are still unread.
        self.depth += 1;
        de::Error::invalid_type(unexpected, expected)
    }

    /// Reads a token where a number or a `bool` is expected.
    #[inline]
    fn read_primitive(&mut self) -> Result<Token<'de>> {
        let start = self.input;
        Ok(match self.read_token()? {
            Token::Record(1) if let Some(number) = self.read_text_number(true) => number,
            Token::Text(_) if let Some(token) = parse_object_key(start) => token,
            token => token,
        })
    }

    /// Consumes a number that is stored as text, or the key of a JSON object.
    fn read_digits(&mut self) -> Option<&'de str> {
        let mut rest = self.input;
        let digits = match Token::read(&mut rest)? {
            Token::Record(1) => json_text::read_entry(&mut rest, NUMBER_KEY)?,
            _ => json_text::get_object_key(self.input)?,
        };
        self.input = rest;
        Some(digits)
    }

    /// Reads a list or a tuple. Bytes are accepted as a list of `u8`.
    #[inline]
    fn read_compound<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.read_token()? {
            Token::Bytes(bytes) => visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied())),
            token => self.visit_token(token, visitor),
        }
    }

    /// Consumes what precedes the name of a variant. Returns true if the variant has a payload.
    #[inline]
    fn open_variant(&mut self, variants: &'static [&'static str]) -> Result<bool> {
        self.record_names(variants);
        let mut rest = self.input;
        let has_payload = matches!(
            Token::read(&mut rest),
            Some(Token::Record(1) | Token::Map(1))
        );
        if has_payload {
            self.input = rest;
            self.open_container(0)?;
        }
        Ok(has_payload)
    }

    /// Consumes the header of a variant's fields. Returns whether they are a list, and their count.
    #[inline]
    fn open_fields(
        &mut self,
        names: &'static [&'static str],
        expected: &dyn de::Expected,
    ) -> Result<(bool, usize)> {
        self.record_names(names);
        let (is_list, count) = match self.read_token()? {
            Token::List(count) => (true, count),
            Token::Record(count) | Token::Map(count) => (false, count),
            token => return Err(self.reject_token(token, expected)),
        };
        self.open_container(count)?;
        Ok((is_list, count))
    }

    /// Reads a `RawValue`, or any other value as JSON text.
    fn read_json_text(&mut self) -> Result<String> {
        let mut rest = self.input;
        let node = Node::read(&mut rest).ok_or_else(|| self.mark_malformed())?;
        match json_text::get_text(node, RAW_VALUE_KEY) {
            Some(text) => {
                self.input = rest;
                Ok(text.to_owned())
            }
            None => serde_json::Value::deserialize(self).map(|json| json.to_string()),
        }
    }
}

/// The number or `bool` in the key of a JSON object at the start of `input`.
#[cold]
fn parse_object_key(input: &[u8]) -> Option<Token<'static>> {
    let key = json_text::get_object_key(input)?;
    (key.parse().ok().map(Token::Bool)).or_else(|| json_text::parse_nearest_number(key))
}

macro_rules! deserialize_primitives {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let token = self.read_primitive()?;
            self.visit_primitive(token, visitor)
        }
    )*};
}

macro_rules! deserialize_wide_integers {
    ($($method:ident => $visit:ident($type:ty);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            if let Some(digits) = self.read_digits() {
                return match digits.parse() {
                    Ok(value) => visitor.$visit(value),
                    Err(_) => Err(de::Error::invalid_type(Unexpected::Other("scalar"), &visitor)),
                };
            }
            match self.read_token()? {
                Token::Unsigned(value) => visitor.$visit(value.into()),
                Token::Signed(value) if let Some(value) = <$type>::try_from(value).ok() => {
                    visitor.$visit(value)
                }
                Token::Bytes(bytes) if let Some(&bytes) = bytes.as_array() => {
                    visitor.$visit(<$type>::from_be_bytes(bytes))
                }
                token => Err(self.reject_token(token, &visitor)),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = ReadError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.read_token()?;
        self.visit_token(token, visitor)
    }

    serde::forward_to_deserialize_any! { bytes byte_buf char map str string unit }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.read_token()?;
        self.visit_scalar(token, visitor)
    }

    deserialize_primitives! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    deserialize_wide_integers! {
        deserialize_i128 => visit_i128(i128);
        deserialize_u128 => visit_u128(u128);
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.skip_marker(Marker::Null) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        if self.skip_marker(Marker::FixArray(0)) {
            visitor.visit_unit()
        } else {
            self.deserialize_any(visitor)
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == RAW_VALUE_KEY {
            let entry = (RAW_VALUE_KEY, self.read_json_text()?);
            return visitor.visit_map(MapDeserializer::new(iter::once(entry)));
        }
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.read_compound(visitor)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.read_compound(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.read_compound(visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.record_names(fields);
        match self.read_token()? {
            Token::List(count) => self.visit_members(true, count, visitor),
            Token::Record(1) if let Some(number) = self.read_text_number(false) => {
                self.visit_scalar(number, visitor)
            }
            Token::Record(count) | Token::Map(count) => self.visit_members(false, count, visitor),
            token => self.visit_scalar(token, visitor),
        }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let has_payload = self.open_variant(variants)?;
        let result = visitor.visit_enum(Variant {
            deserializer: self,
            has_payload,
        });
        if result.is_ok() {
            self.depth -= usize::from(has_payload);
        }
        result
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        Node::read(&mut self.input).ok_or_else(|| self.mark_malformed())?;
        visitor.visit_unit()
    }

    fn is_human_readable(&self) -> bool {
        true
    }
}

/// The unread members of a list, a record or a map.
struct Members<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    remaining_count: &'a mut usize,
}

impl Members<'_, '_> {
    /// Counts the next member, or returns false if there is none.
    #[inline]
    fn begin_member(&mut self) -> bool {
        let has_member = *self.remaining_count > 0;
        *self.remaining_count -= usize::from(has_member);
        has_member
    }
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de> {
    type Error = ReadError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.begin_member() {
            return Ok(None);
        }
        match self.deserializer.read_value(seed) {
            Ok(element) => Ok(Some(element)),
            Err(error) => Err(error),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(*self.remaining_count)
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de> {
    type Error = ReadError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.begin_member() {
            return Ok(None);
        }
        seed.deserialize(&mut *self.deserializer).map(Some)
    }

    /// What derived code calls. The default would instantiate four more functions for each struct.
    #[inline]
    fn next_key<K: Deserialize<'de>>(&mut self) -> Result<Option<K>> {
        if !self.begin_member() {
            return Ok(None);
        }
        match K::deserialize(&mut *self.deserializer) {
            Ok(key) => Ok(Some(key)),
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.deserializer.read_value(seed)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(*self.remaining_count)
    }
}

/// The fields of a struct variant. A workflow has many, and a key that can only be text takes few of
/// its visitor's methods.
struct NamedFields<'a, 'de>(Members<'a, 'de>);

impl<'de> NamedFields<'_, 'de> {
    #[inline]
    fn read_name(&mut self) -> Result<Option<BorrowedStrDeserializer<'de, ReadError>>> {
        if !self.0.begin_member() {
            return Ok(None);
        }
        let deserializer = &mut *self.0.deserializer;
        match deserializer.read_token()? {
            Token::Text(bytes) => Ok(Some(BorrowedStrDeserializer::new(
                deserializer.read_text(bytes)?,
            ))),
            token => Err(deserializer.reject_token(token, &"field identifier")),
        }
    }
}

impl<'de> de::MapAccess<'de> for NamedFields<'_, 'de> {
    type Error = ReadError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        match self.read_name()? {
            Some(name) => seed.deserialize(name).map(Some),
            None => Ok(None),
        }
    }

    /// Overridden for the same reason as in [`Members`].
    #[inline]
    fn next_key<K: Deserialize<'de>>(&mut self) -> Result<Option<K>> {
        match self.read_name() {
            Ok(Some(name)) => match K::deserialize(name) {
                Ok(key) => Ok(Some(key)),
                Err(error) => Err(error),
            },
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.0.deserializer.read_value(seed)
    }
}

/// An enum variant: its name, followed by its payload unless it is a unit variant.
struct Variant<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    has_payload: bool,
}

impl Variant<'_, '_> {
    #[inline]
    fn require_payload(&self) -> Result<()> {
        if !self.has_payload {
            let expected = &"a variant with data";
            return Err(de::Error::invalid_type(Unexpected::UnitVariant, expected));
        }
        Ok(())
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = ReadError;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self.deserializer)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = ReadError;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        if self.has_payload {
            self.deserializer.read_value(PhantomData::<()>)?;
        }
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.require_payload()?;
        self.deserializer.read_value(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.struct_variant(&[], visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.require_payload()?;
        let (start, deserializer) = (self.deserializer.position(), self.deserializer);
        let result = match deserializer.open_fields(fields, &visitor) {
            Ok((is_list, count)) => {
                let mut remaining_count = count;
                let members = Members {
                    deserializer,
                    remaining_count: &mut remaining_count,
                };
                let result = match is_list {
                    true => visitor.visit_seq(members),
                    false => visitor.visit_map(NamedFields(members)),
                };
                deserializer.close_container(count, remaining_count, result)
            }
            Err(error) => Err(error),
        };
        deserializer.end_value(start, result)
    }
}
