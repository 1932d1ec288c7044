//! Converting values to and from PostgreSQL's wire format.

use std::error::Error;
use std::fmt;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::sql::Value;
use crate::store::{StoreError, StoreResult};

/// A statement's parameters with their types, so that it need not be prepared.
#[derive(Default)]
pub struct Args<'a>(Vec<Param<'a>>);

struct Param<'a> {
    /// `None` for a null.
    value: Option<Box<dyn ToSql + Send + Sync + 'a>>,
    is_empty_array: bool,
    sql_type: Type,
}

impl<'a> Args<'a> {
    pub fn new(values: impl IntoIterator<Item = Value>) -> Self {
        Self::default().with_values(values)
    }

    pub fn with_values(self, values: impl IntoIterator<Item = Value>) -> Self {
        values.into_iter().fold(self, |args, value| {
            let sql_type = match value {
                Value::Null => Type::UNKNOWN,
                Value::Int(_) => Type::INT8,
                Value::Text(_) => Type::TEXT,
                Value::Bytes(_) => Type::BYTEA,
            };
            args.with_param(sql_type, value, false)
        })
    }

    pub fn with_bytes(self, bytes: &'a [u8]) -> Self {
        self.with_param(Type::BYTEA, bytes, false)
    }

    /// Adds one array. Unlike `with_table`, it can borrow what it holds.
    pub fn with_column<T: ToSql + Send + Sync + 'a>(
        self,
        sql_type: Type,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values = Vec::from_iter(values);
        let is_empty = values.is_empty();
        self.with_param(sql_type, values, is_empty)
    }

    /// Adds rows, as one array for each column.
    pub fn with_table<const N: usize>(
        self,
        sql_types: [Type; N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Self {
        let mut columns = [const { Vec::new() }; N];
        for row in rows {
            columns
                .iter_mut()
                .zip(row)
                .for_each(|(column, value)| column.push(value));
        }
        let columns = sql_types.into_iter().zip(columns);
        columns.fold(self, |args, (sql_type, column)| {
            args.with_column(sql_type, column)
        })
    }

    /// Replaces each empty array with a null, which the server need not decode or copy.
    pub fn nullify_empty_arrays(mut self) -> Self {
        for param in self.0.iter_mut().filter(|param| param.is_empty_array) {
            param.value = None;
        }
        self
    }

    fn with_param(
        mut self,
        sql_type: Type,
        value: impl ToSql + Send + Sync + 'a,
        is_empty_array: bool,
    ) -> Self {
        self.0.push(Param {
            value: Some(Box::new(value)),
            is_empty_array,
            sql_type,
        });
        self
    }

    pub fn as_params(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.0.iter().map(|param| param as _).collect()
    }

    pub fn list_types(&self) -> Vec<Type> {
        self.0.iter().map(|param| param.sql_type.clone()).collect()
    }

    /// The placeholders of all parameters: `$1,$2,..`.
    pub fn format_placeholders(&self) -> String {
        let placeholders = (1..=self.0.len()).map(|number| format!("${number}"));
        placeholders.collect::<Vec<_>>().join(",")
    }

    /// The elements of each parameter. All must be arrays.
    pub fn to_arrays(&self) -> StoreResult<Vec<Vec<Value>>> {
        let arrays = self.0.iter().map(|array| {
            let mut encoded = BytesMut::new();
            array.to_sql(&array.sql_type, &mut encoded)?;
            Vec::from_sql(&array.sql_type, &encoded)
        });
        let arrays: Result<_, BoxError> = arrays.collect();
        arrays.map_err(|error| StoreError::Failed(format!("cannot encode a parameter: {error}")))
    }
}

/// Omits the value, because the driver logs the parameters of a prepared statement.
impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.sql_type.name())
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match &self.value {
            Some(value) => value.to_sql_checked(sql_type, out),
            None => Ok(IsNull::Yes),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub const INTS: Type = Type::INT8_ARRAY;
pub const TEXTS: Type = Type::TEXT_ARRAY;
pub const BYTES: Type = Type::BYTEA_ARRAY;

type BoxError = Box<dyn Error + Send + Sync>;

impl ToSql for Value {
    fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql(sql_type, out),
            Self::Text(text) => text.to_sql(sql_type, out),
            Self::Bytes(bytes) => bytes.to_sql(sql_type, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(sql_type: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(match *sql_type {
            Type::INT8 => i64::from_sql(sql_type, raw)?.into(),
            Type::BOOL => i64::from(bool::from_sql(sql_type, raw)?).into(),
            Type::TEXT => <&str>::from_sql(sql_type, raw)?.into(),
            _ => raw.into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
