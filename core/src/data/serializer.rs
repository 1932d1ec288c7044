//! Serializes a value as MessagePack.
//!
//! It differs from `rmp-serde` in three ways. Equal values give equal bytes, because hash maps and
//! hash sets are sorted. A value that the format cannot distinguish from another is refused. And
//! names are distinguishable from data, so that an error can show names and hide data: a map is
//! always a `map 32`, which a struct never is, and a unit variant is a `str 8` even when short,
//! which text never is.

use std::any::type_name;
use std::ops::Range;

use rmp::Marker;
use rmp::encode::{self, ByteBuf};
use serde::ser::{self, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::error::DataError;
use super::json_text::{self, NUMBER_KEY};
use super::limits::{MAX_ATTACHMENT_BYTES, MAX_DEPTH};
use super::node::{Container, Node, write_text};
use super::path::PathSegment;
use super::scope;

type Result<T = ()> = std::result::Result<T, DataError>;

/// The offset of each value in the output, with the name of its Rust type.
type TypeTrace = Vec<(usize, &'static str)>;

pub(super) struct Output {
    pub bytes: Vec<u8>,
    /// A checksum of the Rust types that were serialized, which the bytes do not record.
    pub type_checksum: u64,
    type_trace: Option<TypeTrace>,
}

impl Output {
    /// Returns the offset of each value of the type `name`. It needs a type trace.
    pub fn find_type_offsets(&self, name: &str) -> Vec<usize> {
        let entries = self.type_trace.iter().flatten();
        let entries = entries.filter(|(_, type_name)| *type_name == name);
        entries.map(|&(offset, _)| offset).collect()
    }

    /// Returns the first offset at which the type traces of two outputs differ.
    pub fn find_type_mismatch(&self, other: &Self) -> Option<usize> {
        let [left, right] = [self, other].map(|output| {
            let mut trace = output.type_trace.clone().unwrap_or_default();
            trace.sort_unstable();
            trace
        });
        let common_len = left.iter().zip(&right).take_while(|(a, b)| a == b).count();
        let mismatches = left
            .get(common_len)
            .into_iter()
            .chain(right.get(common_len));
        mismatches.map(|&(offset, _)| offset).min()
    }
}

pub(super) struct Serializer {
    output: ByteBuf,
    depth: usize,
    type_checksum: u64,
    type_trace: Option<TypeTrace>,
}

impl Serializer {
    #[inline]
    pub fn new(capacity: usize) -> Self {
        Self {
            output: ByteBuf::with_capacity(capacity),
            depth: 0,
            type_checksum: 0,
            type_trace: None,
        }
    }

    /// A slower serializer that also records where each Rust type occurs.
    pub fn with_type_trace(capacity: usize) -> Self {
        Self {
            type_trace: Some(Vec::new()),
            ..Self::new(capacity)
        }
    }

    pub fn write_all<T: Serialize + ?Sized>(mut self, value: &T) -> Result<Output> {
        value.serialize(&mut self)?;
        Ok(Output {
            bytes: self.output.into_vec(),
            type_checksum: self.type_checksum,
            type_trace: self.type_trace,
        })
    }

    #[inline]
    fn record_type(&mut self, name: &'static str) {
        self.type_checksum = self.type_checksum.wrapping_add(xxh3_64(name.as_bytes()));
        if self.type_trace.is_some() {
            self.trace_type(name);
        }
    }

    #[cold]
    fn trace_type(&mut self, name: &'static str) {
        let offset = self.len();
        self.type_trace.get_or_insert_default().push((offset, name));
    }

    #[inline]
    fn len(&self) -> usize {
        self.output.as_slice().len()
    }

    /// Fails as soon as the output, with `additional_len` more bytes, exceeds the largest limit.
    #[inline]
    fn check_size(&self, additional_len: usize) -> Result {
        if self.len().saturating_add(additional_len) > MAX_ATTACHMENT_BYTES {
            return Err(DataError::TooLarge {
                path: String::new(),
                limit: MAX_ATTACHMENT_BYTES,
            });
        }
        Ok(())
    }

    #[inline]
    fn open(&mut self, container: Container, len: usize) -> Result<Compound<'_>> {
        self.increment_depth()?;
        let start = self.len();
        container.write_header(len, self.output.as_mut_vec());
        let header = start..self.len();
        Ok(Compound {
            serializer: self,
            container,
            header,
            declared_count: len,
            member_count: 0,
            member_offsets: None,
            variant: None,
            field_key: None,
            is_json_number: false,
        })
    }

    /// Opens the fields of an enum variant, inside a record whose only key is the variant's name.
    fn open_variant(
        &mut self,
        variant: &'static str,
        container: Container,
        len: usize,
    ) -> Result<Compound<'_>> {
        self.increment_depth()?;
        Container::Record.write_header(1, self.output.as_mut_vec());
        write_text(variant, &mut self.output);
        Ok(Compound {
            variant: Some(variant),
            ..self.open(container, len)?
        })
    }

    #[inline]
    fn increment_depth(&mut self) -> Result {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(DataError::TooDeep {
                path: String::new(),
            });
        }
        Ok(())
    }
}

/// Whether `T` is a hash table, whose iteration order is arbitrary. Serde passes the collection
/// itself to `collect_seq` and `collect_map`. For a table that this misses, replay reports only
/// that the order differs.
fn is_unordered<T>() -> bool {
    let name = type_name::<T>();
    let name = name.split_once('<').map_or(name, |(name, _)| name);
    name.ends_with("HashMap") || name.ends_with("HashSet")
}

macro_rules! serialize_primitives {
    ($($method:ident($type:ty) => $write:ident;)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result {
            self.record_type(stringify!($type));
            let Ok(_) = encode::$write(&mut self.output, value.into());
            Ok(())
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Serializer {
    type Ok = ();
    type Error = DataError;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    serialize_primitives! {
        serialize_bool(bool) => write_bool;
        serialize_i8(i8) => write_sint;
        serialize_i16(i16) => write_sint;
        serialize_i32(i32) => write_sint;
        serialize_i64(i64) => write_sint;
        serialize_u8(u8) => write_uint;
        serialize_u16(u16) => write_uint;
        serialize_u32(u32) => write_uint;
        serialize_u64(u64) => write_uint;
        serialize_f32(f32) => write_f32;
        serialize_f64(f64) => write_f64;
    }

    fn serialize_i128(self, value: i128) -> Result {
        match i64::try_from(value) {
            Ok(small) => self.serialize_i64(small),
            Err(_) => self.serialize_bytes(&value.to_be_bytes()),
        }
    }

    fn serialize_u128(self, value: u128) -> Result {
        match u64::try_from(value) {
            Ok(small) => self.serialize_u64(small),
            Err(_) => self.serialize_bytes(&value.to_be_bytes()),
        }
    }

    fn serialize_char(self, value: char) -> Result {
        self.record_type("char");
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result {
        self.check_size(value.len())?;
        write_text(value, &mut self.output);
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.check_size(value.len())?;
        let Ok(()) = encode::write_bin(&mut self.output, value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result {
        let Ok(()) = encode::write_nil(&mut self.output);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let start = self.len();
        value.serialize(&mut *self)?;
        if self.output.as_slice()[start..] == [Marker::Null.to_u8()] {
            return Err(DataError::unstorable(
                "`Some` of `None`, `()` or null would read back as `None`; use an enum",
            ));
        }
        Ok(())
    }

    fn serialize_unit(self) -> Result {
        self.record_type("()");
        self.serialize_none()
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        self.record_type(name);
        self.serialize_none()
    }

    fn serialize_unit_variant(self, name: &'static str, _: u32, variant: &'static str) -> Result {
        self.record_type(name);
        let Ok(len) = u8::try_from(variant.len()) else {
            return self.serialize_str(variant);
        };
        self.output.as_mut_vec().extend([Marker::Str8.to_u8(), len]);
        self.output.as_mut_vec().extend(variant.as_bytes());
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        self.record_type(name);
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        let mut compound = self.serialize_struct(name, 1)?;
        compound.write_field(variant, value)?;
        compound.close()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Compound<'a>> {
        self.open(Container::List, len.unwrap_or(0))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Compound<'a>> {
        self.open(Container::List, len)
    }

    fn serialize_tuple_struct(self, name: &'static str, len: usize) -> Result<Compound<'a>> {
        self.record_type(name);
        self.open(Container::List, len)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a>> {
        self.record_type(name);
        self.open_variant(variant, Container::List, len)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'a>> {
        match len {
            Some(len) => self.open(Container::Map, len),
            // A struct with a flattened field, which may be a hash map.
            None => Ok(self.open(Container::Record, 0)?.with_sorting(true)),
        }
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Compound<'a>> {
        self.record_type(name);
        Ok(Compound {
            is_json_number: name == NUMBER_KEY,
            ..self.open(Container::Record, len)?
        })
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a>> {
        self.record_type(name);
        self.open_variant(variant, Container::Record, len)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        let mut items = items.into_iter();
        let mut compound = self
            .open(Container::List, items.size_hint().0)?
            .with_sorting(is_unordered::<I>());
        items.try_for_each(|item| compound.write_item(&item))?;
        compound.close()
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result {
        let mut entries = entries.into_iter();
        let mut compound = self
            .open(Container::Map, entries.size_hint().0)?
            .with_sorting(is_unordered::<I>());
        entries.try_for_each(|(key, value)| {
            ser::SerializeMap::serialize_entry(&mut compound, &key, &value)
        })?;
        compound.close()
    }

    /// Times, addresses and IDs are then text, which can be displayed without their types. Serde
    /// also assumes this for the values that it buffers for a flattened field or a tagged enum.
    fn is_human_readable(&self) -> bool {
        true
    }
}

/// A list, struct or map that is being serialized.
pub(super) struct Compound<'a> {
    serializer: &'a mut Serializer,
    container: Container,
    header: Range<usize>,
    /// The member count in the header.
    declared_count: usize,
    member_count: usize,
    /// Where each member starts. `Some` only if the members are to be sorted.
    member_offsets: Option<Vec<usize>>,
    variant: Option<&'static str>,
    /// The offset of the current map key, if it is the name of a field and not data.
    field_key: Option<usize>,
    is_json_number: bool,
}

impl Compound<'_> {
    #[inline]
    fn with_sorting(self, is_sorted: bool) -> Self {
        Self {
            member_offsets: is_sorted.then(Vec::new),
            ..self
        }
    }

    #[inline]
    fn begin_member(&mut self) -> Result {
        self.member_count += 1;
        if let Some(offsets) = &mut self.member_offsets {
            offsets.push(self.serializer.len());
        }
        self.serializer.check_size(0)
    }

    #[inline]
    fn write_value<T: Serialize + ?Sized>(
        &mut self,
        segment: PathSegment<'_>,
        value: &T,
    ) -> Result {
        match value.serialize(&mut *self.serializer) {
            Ok(()) => Ok(()),
            Err(error) => Err(self.prepend_path(error, segment)),
        }
    }

    #[cold]
    fn prepend_path(&self, error: DataError, segment: PathSegment<'_>) -> DataError {
        let output = self.serializer.output.as_slice();
        let field_name =
            (self.field_key).and_then(|offset| Node::read(&mut &output[offset..])?.text());
        let segment = field_name.map_or(segment, PathSegment::Field);
        let error = scope::restore_error(error).prepend_path(segment);
        match self.variant {
            Some(variant) => error.prepend_path(PathSegment::Field(variant)),
            None => error,
        }
    }

    fn write_item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.begin_member()?;
        self.write_value(PathSegment::Item(self.member_count - 1), value)
    }

    #[inline]
    fn write_field_name(&mut self, name: &'static str) -> Result {
        self.begin_member()?;
        write_text(name, &mut self.serializer.output);
        Ok(())
    }

    fn write_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result {
        self.write_field_name(name)?;
        self.write_value(PathSegment::Field(name), value)
    }

    #[inline]
    fn close(mut self) -> Result {
        if self.member_offsets.is_some() {
            self.sort_members();
        }
        if self.member_count != self.declared_count {
            self.rewrite_header();
        }
        if self.is_json_number {
            self.convert_json_number();
        }
        self.serializer.depth -= 1 + usize::from(self.variant.is_some());
        Ok(())
    }

    fn sort_members(&mut self) {
        let output = self.serializer.output.as_mut_vec();
        let mut offsets = self.member_offsets.take().unwrap_or_default();
        offsets.push(output.len());
        let mut members: Vec<_> = (offsets.array_windows())
            .map(|&[start, end]| (&output[start..end], start))
            .collect();
        members.sort_unstable();

        let trace = self
            .serializer
            .type_trace
            .as_deref_mut()
            .unwrap_or_default();
        // The entries of one member are adjacent in the trace, and follow those of earlier members.
        let trace_ranges: Vec<_> = match trace {
            [] => Vec::new(),
            _ => (members.iter())
                .map(|&(bytes, start)| {
                    let find_index = |end| trace.partition_point(|&(offset, _)| offset < end);
                    find_index(start)..find_index(start + bytes.len())
                })
                .collect(),
        };
        let mut sorted = Vec::with_capacity(output.len() - self.header.end);
        for (index, &(bytes, start)) in members.iter().enumerate() {
            for (offset, _) in &mut trace[trace_ranges.get(index).cloned().unwrap_or_default()] {
                *offset = *offset - start + self.header.end + sorted.len();
            }
            sorted.extend_from_slice(bytes);
        }
        output[self.header.end..].copy_from_slice(&sorted);
    }

    /// Replaces the declared member count with the actual one.
    fn rewrite_header(&mut self) {
        let output = self.serializer.output.as_mut_vec();
        // A flattened map whose only key is serde_json's must not be read as a number.
        let is_ambiguous = self.member_count == 1
            && json_text::read_entry(&mut &output[self.header.end..], NUMBER_KEY).is_some();
        let container = match self.container {
            Container::Record if is_ambiguous => Container::Map,
            container => container,
        };
        let mut header = Vec::new();
        container.write_header(self.member_count, &mut header);

        let trace = self.serializer.type_trace.iter_mut().flatten().rev();
        for (offset, _) in trace.take_while(|(offset, _)| *offset >= self.header.end) {
            *offset = *offset + header.len() - self.header.len();
        }
        output.splice(self.header.clone(), header);
    }

    /// Replaces the text of a `serde_json::Number` with a MessagePack number, if that is exact.
    #[cold]
    fn convert_json_number(&mut self) {
        let output = &mut self.serializer.output;
        let record = Node::from_valid(&output.as_slice()[self.header.start..]);
        let digits = json_text::get_text(record, NUMBER_KEY);
        let Some(number) = digits.and_then(json_text::parse_exact_number) else {
            return;
        };
        output.as_mut_vec().truncate(self.header.start);
        json_text::write_number(number, output);
    }
}

macro_rules! impl_compound {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = DataError;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                self.$write($($name,)? value)
            }

            #[inline]
            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

impl_compound! {
    SerializeSeq::serialize_element() => write_item;
    SerializeTuple::serialize_element() => write_item;
    SerializeTupleStruct::serialize_field() => write_item;
    SerializeTupleVariant::serialize_field() => write_item;
    SerializeStruct::serialize_field(name) => write_field;
    SerializeStructVariant::serialize_field(name) => write_field;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = DataError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.begin_member()?;
        let offset = self.serializer.len();
        self.field_key = None;
        self.serialize_value(key)?;
        // Serde writes a struct with a flattened field as a map. It passes field names as `str`,
        // whereas a flattened map passes its keys as their own type.
        if self.container == Container::Record && type_name::<T>() == type_name::<str>() {
            self.field_key = Some(offset);
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.write_value(
            PathSegment::Entry(self.member_count.saturating_sub(1)),
            value,
        )
    }

    fn end(self) -> Result {
        self.close()
    }
}
