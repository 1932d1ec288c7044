//! A condition on the value of an index, and the range of stored values that it selects.

use std::ops::{Bound, Range};

use crate::engine::error::Error;
use crate::engine::format::index::{MAX_INDEX_TEXT_BYTES, encode_index_value, get_kind_name};
use crate::engine::time::parse_timestamp;
use crate::machine::index::{IndexKind, IndexValue};
use crate::store::Name;

/// Above every encoded value: UTF-8 has no such byte, and no number has as many.
const MAX_VALUE: [u8; 9] = [0xff; 9];

#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub index_name: Name,
    pub test: Test,
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Equal(Operand),
    Range(Bound<Operand>, Bound<Operand>),
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    /// The value is `None` for NaN.
    Typed(IndexKind, Option<IndexValue>),
    /// It is parsed once the index's kind is known.
    Text(String),
}

/// The range that contains every value.
pub(super) fn get_full_range() -> Range<Vec<u8>> {
    Vec::new()..MAX_VALUE.into()
}

/// The lowest byte string above `value`.
pub(super) fn compute_successor(value: &[u8]) -> Vec<u8> {
    [value, &[0]].concat()
}

impl Condition {
    /// Parses text such as `cents>=100`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let build_error = || {
            let reason = format!(
                "{text:?} must be an index, one of `=`, `<`, `<=`, `>` and `>=`, and a value"
            );
            Error::invalid("the condition", reason)
        };
        let (name, rest) = text.split_at(text.find(['=', '<', '>']).ok_or_else(build_error)?);
        let is_two_characters = rest.starts_with("<=") || rest.starts_with(">=");
        let (operator, value) = rest.split_at(1 + usize::from(is_two_characters));
        let operand = Operand::Text(value.trim_start().to_owned());
        let test = match operator {
            "<" => Test::Range(Bound::Unbounded, Bound::Excluded(operand)),
            "<=" => Test::Range(Bound::Unbounded, Bound::Included(operand)),
            ">" => Test::Range(Bound::Excluded(operand), Bound::Unbounded),
            ">=" => Test::Range(Bound::Included(operand), Bound::Unbounded),
            _ => Test::Equal(operand),
        };
        let name = name.trim();
        if name.is_empty() || name.ends_with('!') {
            return Err(build_error());
        }
        let index_name = name.to_owned().into();
        Ok(Self { index_name, test })
    }

    /// The encoded values that satisfy it, in an index of `kind`.
    pub fn encode_range(&self, kind: IndexKind) -> Result<Range<Vec<u8>>, Error> {
        let (start, end) = match &self.test {
            Test::Equal(operand) => {
                let value = encode_index_value(&self.resolve_operand(operand, kind)?);
                let end = compute_successor(&value);
                return Ok(value..end);
            }
            Test::Range(start, end) => (start, end),
        };
        let full_range = get_full_range();
        let start = match start {
            Bound::Included(operand) => self.encode_bound(operand, kind)?,
            Bound::Excluded(operand) => compute_successor(&self.encode_bound(operand, kind)?),
            Bound::Unbounded => full_range.start,
        };
        let end = match end {
            Bound::Included(operand) => compute_successor(&self.encode_bound(operand, kind)?),
            Bound::Excluded(operand) => self.encode_bound(operand, kind)?,
            Bound::Unbounded => full_range.end,
        };
        Ok(start..end)
    }

    fn encode_bound(&self, operand: &Operand, kind: IndexKind) -> Result<Vec<u8>, Error> {
        match self.resolve_operand(operand, kind)? {
            IndexValue::Text(text) if text.len() > MAX_INDEX_TEXT_BYTES => {
                let reason = format!(
                    "of a range of `{}` has {} bytes; the limit is {MAX_INDEX_TEXT_BYTES}",
                    self.index_name,
                    text.len()
                );
                Err(Error::invalid("the bound", reason))
            }
            value => Ok(encode_index_value(&value)),
        }
    }

    fn resolve_operand(&self, operand: &Operand, kind: IndexKind) -> Result<IndexValue, Error> {
        let value = match operand {
            Operand::Typed(own_kind, value) => value.clone().filter(|_| *own_kind == kind),
            Operand::Text(text) => parse_value(text, kind),
        };
        value.ok_or_else(|| {
            let given = match operand {
                Operand::Typed(_, Some(value)) => format!("{value:?}"),
                Operand::Typed(_, None) => "NaN".to_owned(),
                Operand::Text(text) => format!("{text:?}"),
            };
            let (name, kind) = (&self.index_name, get_kind_name(kind));
            let reason = format!("{given} does not fit the index `{name}`, whose type is {kind}");
            Error::invalid("the value", reason)
        })
    }
}

fn parse_value(text: &str, kind: IndexKind) -> Option<IndexValue> {
    let trimmed = text.trim();
    Some(match kind {
        IndexKind::Bool => IndexValue::Bool(trimmed.parse().ok()?),
        IndexKind::Integer => {
            let signed = trimmed.parse::<i64>().map(i128::from);
            IndexValue::Integer(signed.or(trimmed.parse::<u64>().map(i128::from)).ok()?)
        }
        IndexKind::Float => IndexValue::Float(trimmed.parse().ok().filter(|v: &f64| !v.is_nan())?),
        IndexKind::Text => IndexValue::Text(text.to_owned()),
        IndexKind::Time => IndexValue::Time(parse_timestamp(trimmed)?),
    })
}
