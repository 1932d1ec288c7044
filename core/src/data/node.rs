//! Navigates stored bytes without copying them, and without their Rust type.

use std::collections::HashMap;

use rmp::Marker;
use rmp::encode::ByteBuf;

use super::error::DataError;
use super::limits::MAX_DEPTH;
use super::path::PathSegment;

// The first of each range of markers that hold a length. They are the most frequent by far, and
// `rmp` converts a marker in a call of its own.
const FIX_MAP: u8 = 0x80;
const FIX_ARRAY: u8 = 0x90;
const FIX_STR: u8 = 0xa0;

/// A MessagePack scalar, or the header of a container with its member count.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    List(usize),
    /// A struct or a variant, whose keys are names from the program.
    Record(usize),
    /// A map, whose keys are data.
    Map(usize),
}

impl<'a> Token<'a> {
    /// Consumes the next token of `input`. Returns `None` if it is truncated or invalid.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        Some(match *input.split_off_first()? {
            byte @ ..FIX_MAP => Self::Unsigned(byte.into()),
            byte @ FIX_MAP..FIX_ARRAY => Self::Record((byte - FIX_MAP).into()),
            byte @ FIX_ARRAY..FIX_STR => Self::List((byte - FIX_ARRAY).into()),
            byte @ FIX_STR..0xc0 => Self::Text(input.split_off(..usize::from(byte - FIX_STR))?),
            byte => return Self::read_after(Marker::from_u8(byte), input),
        })
    }

    #[inline(never)]
    fn read_after(marker: Marker, input: &mut &'a [u8]) -> Option<Self> {
        #[inline]
        fn read_number(input: &mut &[u8], width: usize) -> Option<u64> {
            Some(
                input
                    .split_off(..width)?
                    .iter()
                    .fold(0, |n, &byte| n << 8 | u64::from(byte)),
            )
        }
        #[inline]
        fn read_length(input: &mut &[u8], width: usize) -> Option<usize> {
            read_number(input, width)?.try_into().ok()
        }
        #[inline]
        fn read_slice<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
            let len = read_length(input, width)?;
            input.split_off(..len)
        }

        Some(match marker {
            Marker::Null => Self::Nil,
            Marker::False => Self::Bool(false),
            Marker::True => Self::Bool(true),
            Marker::U8 => Self::Unsigned(read_number(input, 1)?),
            Marker::U16 => Self::Unsigned(read_number(input, 2)?),
            Marker::U32 => Self::Unsigned(read_number(input, 4)?),
            Marker::U64 => Self::Unsigned(read_number(input, 8)?),
            Marker::FixNeg(n) => Self::Signed(n.into()),
            Marker::I8 => Self::Signed((read_number(input, 1)? as i8).into()),
            Marker::I16 => Self::Signed((read_number(input, 2)? as i16).into()),
            Marker::I32 => Self::Signed((read_number(input, 4)? as i32).into()),
            Marker::I64 => Self::Signed(read_number(input, 8)? as i64),
            Marker::F32 => Self::F32(f32::from_bits(read_number(input, 4)? as u32)),
            Marker::F64 => Self::F64(f64::from_bits(read_number(input, 8)?)),
            Marker::Str8 => Self::Text(read_slice(input, 1)?),
            Marker::Str16 => Self::Text(read_slice(input, 2)?),
            Marker::Str32 => Self::Text(read_slice(input, 4)?),
            Marker::Bin8 => Self::Bytes(read_slice(input, 1)?),
            Marker::Bin16 => Self::Bytes(read_slice(input, 2)?),
            Marker::Bin32 => Self::Bytes(read_slice(input, 4)?),
            Marker::Array16 => Self::List(read_length(input, 2)?),
            Marker::Array32 => Self::List(read_length(input, 4)?),
            Marker::Map16 => Self::Record(read_length(input, 2)?),
            Marker::Map32 => Self::Map(read_length(input, 4)?),
            _ => return None,
        })
    }
}

/// The kind of a value that has members. See [`Token`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Container {
    List,
    Record,
    Map,
}

impl Container {
    #[inline]
    pub fn write_header(self, member_count: usize, output: &mut Vec<u8>) {
        let count = u32::try_from(member_count).unwrap_or(u32::MAX);
        let marker = match (self, count) {
            (Self::List, ..16) => return output.push(FIX_ARRAY + count as u8),
            (Self::Record, ..16) => return output.push(FIX_MAP + count as u8),
            (Self::List, ..=0xffff) => Marker::Array16,
            (Self::Record, ..=0xffff) => Marker::Map16,
            (Self::List, _) => Marker::Array32,
            (Self::Record | Self::Map, _) => Marker::Map32,
        };
        output.push(marker.to_u8());
        match marker {
            Marker::Array16 | Marker::Map16 => output.extend((count as u16).to_be_bytes()),
            _ => output.extend(count.to_be_bytes()),
        }
    }

    /// Encodes a container of this kind that has `members`.
    pub fn encode(self, members: &[Member<'_>]) -> Vec<u8> {
        let mut output = Vec::new();
        self.write_header(members.len(), &mut output);
        for member in members {
            output.extend(member.key.map_or_default(Node::bytes));
            output.extend(member.value.bytes());
        }
        output
    }
}

#[inline]
pub(super) fn write_text(text: &str, output: &mut ByteBuf) {
    if let len @ ..32 = text.len() {
        output.as_mut_vec().push(FIX_STR + len as u8);
        output.as_mut_vec().extend_from_slice(text.as_bytes());
    } else {
        let Ok(()) = rmp::encode::write_str(output, text);
    }
}

/// The bytes of one complete value that is within the depth limit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Node<'a>(&'a [u8]);

/// An item of a list, or an entry of a record or a map.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub segment: PathSegment<'a>,
    /// `None` in a list.
    pub key: Option<Node<'a>>,
    pub value: Node<'a>,
}

/// The members of two containers, matched by key, or by index in a list.
pub(super) struct MemberPairs<'a> {
    /// Each member of the left container, with the value that the right one has for it.
    pub left: Vec<(Member<'a>, Option<Node<'a>>)>,
    pub right_only: Vec<Member<'a>>,
}

impl<'a> Node<'a> {
    /// Validates untrusted bytes, so that no length or depth in them can mislead a reader.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, DataError> {
        Self::read(&mut bytes)
            .filter(|_| bytes.is_empty())
            .ok_or(DataError::Damaged)
    }

    /// Wraps bytes that the serializer wrote, or that were validated before.
    pub fn from_valid(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Consumes the next value of `input`.
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        Self::read_to_depth(input, MAX_DEPTH)
    }

    fn read_to_depth(input: &mut &'a [u8], max_depth: usize) -> Option<Self> {
        let start = *input;
        let child_count = match Token::read(input)? {
            Token::List(len) => len,
            Token::Record(len) | Token::Map(len) => len.checked_mul(2)?,
            _ => 0,
        };
        for _ in 0..child_count {
            Self::read_to_depth(input, max_depth.checked_sub(1)?)?;
        }
        Some(Self(&start[..start.len() - input.len()]))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn token(self) -> Token<'a> {
        Token::read(&mut { self.0 }).unwrap_or(Token::Nil)
    }

    pub fn container(self) -> Option<Container> {
        match self.token() {
            Token::List(_) => Some(Container::List),
            Token::Record(_) => Some(Container::Record),
            Token::Map(_) => Some(Container::Map),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        match self.token() {
            Token::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// The name of the enum variant, if the serializer marked this value as one. A struct with
    /// one field is encoded like a variant, and gives the name of that field.
    pub fn variant(self) -> Option<&'a str> {
        match self.token() {
            Token::Record(1) => {
                let mut rest = self.0;
                Token::read(&mut rest);
                Self::read(&mut rest)?.text()
            }
            Token::Text(name) if name.len() < 32 && self.0[0] == Marker::Str8.to_u8() => {
                self.text()
            }
            _ => None,
        }
    }

    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let mut rest = self.0;
        let token = Token::read(&mut rest);
        (0..).map_while(move |index| {
            let key = match token? {
                Token::List(_) => None,
                _ => Some(Self::read(&mut rest)?),
            };
            let segment = match (token?, key.and_then(Self::text)) {
                (Token::List(_), _) => PathSegment::Item(index),
                (Token::Record(_), Some(name)) => PathSegment::Field(name),
                _ => PathSegment::Entry(index),
            };
            Some(Member {
                segment,
                key,
                value: Self::read(&mut rest)?,
            })
        })
    }

    pub fn pair_members(self, right: Self) -> MemberPairs<'a> {
        let identify_members = |node: Self| {
            let members = node.members().enumerate();
            members.map(|(index, member)| (member.key.ok_or(index), member))
        };
        let mut unmatched: HashMap<_, _> = identify_members(right).collect();
        let left = identify_members(self)
            .map(|(id, member)| (member, unmatched.remove(&id).map(|member| member.value)))
            .collect();
        let mut right_only: Vec<_> = unmatched.into_values().collect();
        right_only.sort_unstable_by_key(|member| member.value.offset_in(right));
        MemberPairs { left, right_only }
    }

    /// The byte offset of this node in `root`, which must contain it.
    pub fn offset_in(self, root: Self) -> usize {
        self.0.as_ptr().addr() - root.0.as_ptr().addr()
    }

    /// Returns the bytes before and after `descendant`.
    pub fn split_around(self, descendant: Self) -> (&'a [u8], &'a [u8]) {
        let (before, rest) = self.0.split_at(descendant.offset_in(self));
        (before, &rest[descendant.0.len()..])
    }
}

/// The name of the variant, if `bytes` are the encoding of an enum.
pub(crate) fn read_variant_name(bytes: &[u8]) -> Option<&str> {
    Node::parse(bytes).ok()?.variant()
}
