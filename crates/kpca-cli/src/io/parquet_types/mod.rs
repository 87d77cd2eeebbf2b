//! The column types of Parquet files, which the reader and the writer share.
//!
//! A carried column is text between the two. Its [`DeclaredType`] lets the writer restore the
//! values and the type that the input file has.

pub mod arrow;
mod value;

use std::sync::Arc;

use parquet::basic::{
    ConvertedType, LogicalType as Annotation, Repetition, TimeUnit, Type as Physical,
};
use parquet::errors::Result;
use parquet::schema::types::Type;

pub use value::{NANOSECONDS_PER_DAY, PhysicalValue, Value, parse_integer, parse_uuid};

/// The interpretation of a column's physical values. Each `unit` is in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogicalType {
    Number,
    Unsigned,
    Float16,
    Decimal {
        scale: i32,
    },
    Boolean,
    Text,
    Uuid,
    /// Days since the Unix epoch.
    Date,
    /// The time since midnight.
    Time {
        unit: i128,
    },
    /// The time since the Unix epoch.
    Timestamp {
        unit: i128,
        utc: bool,
    },
    Duration {
        unit: i128,
    },
    /// pandas' years, quarters or months since 1970.
    Period {
        count_per_year: i128,
    },
    /// Raw bytes, and columns that are always null.
    Unsupported,
}

impl LogicalType {
    /// Returns the type that the annotations of a primitive `field` specify.
    fn from_field(field: &Type) -> Self {
        use ConvertedType as Legacy;
        let get_nanoseconds = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        let info = field.get_basic_info();
        match (info.logical_type_ref(), info.converted_type(), field.get_physical_type()) {
            (Some(Annotation::Timestamp(time)), ..) => Self::Timestamp {
                unit: get_nanoseconds(&time.unit),
                utc: time.is_adjusted_to_u_t_c,
            },
            (Some(Annotation::Time(time)), ..) => Self::Time { unit: get_nanoseconds(&time.unit) },
            (Some(Annotation::Float16), ..) => Self::Float16,
            (Some(Annotation::Uuid), ..) => Self::Uuid,
            (Some(Annotation::Unknown), ..) => Self::Unsupported,
            (_, Legacy::TIMESTAMP_MILLIS, _) => Self::Timestamp { unit: 1_000_000, utc: true },
            (_, Legacy::TIMESTAMP_MICROS, _) => Self::Timestamp { unit: 1_000, utc: true },
            (_, Legacy::TIME_MILLIS, _) => Self::Time { unit: 1_000_000 },
            (_, Legacy::TIME_MICROS, _) => Self::Time { unit: 1_000 },
            (_, Legacy::DATE, _) => Self::Date,
            (_, Legacy::DECIMAL, _) if field.get_precision() <= 38 => {
                Self::Decimal { scale: field.get_scale() }
            }
            (_, Legacy::UINT_8 | Legacy::UINT_16 | Legacy::UINT_32 | Legacy::UINT_64, _) => {
                Self::Unsigned
            }
            (_, Legacy::UTF8 | Legacy::ENUM | Legacy::JSON, _) => Self::Text,
            (.., Physical::INT96) => Self::Timestamp { unit: 1, utc: false },
            (.., Physical::BOOLEAN) => Self::Boolean,
            (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => Self::Unsupported,
            _ => Self::Number,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(
            self,
            Self::Number | Self::Unsigned | Self::Float16 | Self::Decimal { .. } | Self::Boolean
        )
    }
}

/// The type of a column as a Parquet file declares it.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredType {
    /// The primitive field, optional and without a name.
    field: Type,
    pub logical_type: LogicalType,
    /// The field of the file's Arrow schema, which adds time zones, durations, periods and categories.
    pub arrow_field: Option<arrow::Field>,
}

impl DeclaredType {
    pub fn new(field: &Type, arrow_field: Option<&arrow::Field>) -> Result<Self> {
        let logical_type = match LogicalType::from_field(field) {
            LogicalType::Number if field.get_physical_type() == Physical::INT64 => {
                arrow_field.and_then(arrow::get_temporal_type).unwrap_or(LogicalType::Number)
            }
            logical_type => logical_type,
        };
        Ok(Self {
            field: copy_field(field, "", Repetition::OPTIONAL)?,
            logical_type,
            arrow_field: arrow_field.map(arrow::normalize_field),
        })
    }

    /// Creates the type of INT64, FLOAT or DOUBLE numbers, or of BYTE_ARRAY strings.
    pub fn from_physical(physical_type: Physical) -> Self {
        let annotation = (physical_type == Physical::BYTE_ARRAY).then_some(Annotation::String);
        let field = Type::primitive_type_builder("", physical_type).with_logical_type(annotation);
        let declared_type = field.build().and_then(|field| Self::new(&field, None));
        declared_type.expect("the annotation matches the physical type")
    }

    /// Creates the type of a nested column that is not read.
    pub fn create_unsupported() -> Self {
        Self { logical_type: LogicalType::Unsupported, ..Self::from_physical(Physical::BYTE_ARRAY) }
    }

    pub fn get_physical_type(&self) -> Physical {
        self.field.get_physical_type()
    }

    pub fn is_float32(&self) -> bool {
        self.get_physical_type() == Physical::FLOAT || self.logical_type == LogicalType::Float16
    }

    /// Returns whether this is the type of a column that is always null.
    pub fn is_null(&self) -> bool {
        self.field.get_basic_info().logical_type_ref() == Some(&Annotation::Unknown)
    }

    /// Returns the one of two types that represents the values of both: for times, that with the
    /// finer unit.
    pub fn merge(self: Arc<Self>, other: Arc<Self>) -> Option<Arc<Self>> {
        use LogicalType::{Date, Duration, Time, Timestamp};
        match (self.logical_type, other.logical_type) {
            (Timestamp { utc: true, .. }, Timestamp { utc: false, .. })
            | (Timestamp { utc: false, .. }, Timestamp { utc: true, .. }) => None,
            (Timestamp { unit, .. }, Timestamp { unit: other_unit, .. })
            | (Time { unit }, Time { unit: other_unit })
            | (Duration { unit }, Duration { unit: other_unit }) => {
                Some(if unit <= other_unit { self } else { other })
            }
            (Date, Date) => Some(self),
            _ => (self == other).then_some(self),
        }
    }

    /// Returns the file's Arrow field, or that of a type from [`from_physical`](Self::from_physical).
    pub fn to_arrow_field(&self) -> Option<arrow::Field> {
        let plain_field = || {
            let physical_type = self.get_physical_type();
            arrow::create_field(physical_type)
                .filter(|_| *self == Self::from_physical(physical_type))
        };
        self.arrow_field.clone().or_else(plain_field)
    }

    pub fn build_field(&self, name: &str, repetition: Repetition) -> Result<Arc<Type>> {
        copy_field(&self.field, name, repetition).map(Arc::new)
    }
}

/// Copies the primitive `field` with another name and repetition.
fn copy_field(field: &Type, name: &str, repetition: Repetition) -> Result<Type> {
    let length =
        if let Type::PrimitiveType { type_length, .. } = *field { type_length } else { -1 };
    Type::primitive_type_builder(name, field.get_physical_type())
        .with_repetition(repetition)
        .with_converted_type(field.get_basic_info().converted_type())
        .with_logical_type(field.get_basic_info().logical_type_ref().cloned())
        .with_length(length)
        .with_precision(field.get_precision())
        .with_scale(field.get_scale())
        .build()
}
