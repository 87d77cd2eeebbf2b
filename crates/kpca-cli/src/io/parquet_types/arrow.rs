//! The Arrow schema that pyarrow, pandas and polars store in a Parquet file's metadata.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use parquet::basic::Type as Physical;
pub use polars_arrow_format::ipc::Field;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{
    FloatingPoint, Int, Message, MessageHeader, MessageHeaderRef, MessageRef, MetadataVersion,
    Precision, Schema, TimeUnit, Type,
};

use super::LogicalType;

/// The metadata key of the schema, whose value is an IPC message in base64.
pub const SCHEMA_KEY: &str = "ARROW:schema";

/// The first bytes of an IPC message. Its length follows in four more.
const CONTINUATION_MARKER: [u8; 4] = [0xff; 4];

/// Returns the top-level fields of an encoded schema, or `None` if it is invalid.
pub fn decode_schema(text: &str) -> Option<Vec<Field>> {
    let bytes = BASE64.decode(text).ok()?;
    let message = bytes.strip_prefix(&CONTINUATION_MARKER).unwrap_or(&bytes).get(4..)?;
    match MessageRef::read_as_root(message).ok()?.header().ok()?? {
        MessageHeaderRef::Schema(schema) => Schema::try_from(schema).ok()?.fields,
        _ => None,
    }
}

pub fn encode_schema(mut fields: Vec<Field>) -> String {
    for (field, id) in fields.iter_mut().zip(0..) {
        field.dictionary.iter_mut().for_each(|dictionary| dictionary.id = id);
    }
    let schema = Schema { fields: Some(fields), ..Schema::default() };
    let message = Message {
        version: MetadataVersion::V5,
        header: Some(MessageHeader::Schema(Box::new(schema))),
        ..Message::default()
    };
    let mut builder = Builder::new();
    let message = builder.finish(&message, None);
    let length = (message.len() as u32).to_le_bytes();
    BASE64.encode([&CONTINUATION_MARKER, &length, message].concat())
}

/// Creates the field of INT64, FLOAT or DOUBLE numbers, or of BYTE_ARRAY strings.
pub fn create_field(physical_type: Physical) -> Option<Field> {
    let create_float = |precision| Type::FloatingPoint(Box::new(FloatingPoint { precision }));
    let arrow_type = match physical_type {
        Physical::INT64 => Type::Int(Box::new(Int { bit_width: 64, is_signed: true })),
        Physical::FLOAT => create_float(Precision::Single),
        Physical::DOUBLE => create_float(Precision::Double),
        Physical::BYTE_ARRAY => Type::Utf8(Box::default()),
        _ => return None,
    };
    Some(Field { type_: Some(arrow_type), children: Some(Vec::new()), ..Field::default() })
}

/// Removes what may differ between files with the same column: the name, the nullability and the
/// width of a categorical's codes, which must also suffice for the categories of all files.
pub fn normalize_field(field: &Field) -> Field {
    let mut field = Field { name: None, nullable: true, ..field.clone() };
    if let Some(dictionary) = &mut field.dictionary {
        dictionary.id = 0;
        dictionary
            .index_type
            .iter_mut()
            .for_each(|index| index.bit_width = index.bit_width.max(32));
    }
    field
}

fn get_metadata<'a>(field: &'a Field, key: &str) -> Option<&'a str> {
    let mut entries = field.custom_metadata.iter().flatten();
    entries.find(|entry| entry.key.as_deref() == Some(key))?.value.as_deref()
}

fn is_period(field: &Field) -> bool {
    get_metadata(field, "ARROW:extension:name") == Some("pandas.period")
}

/// Returns whether `field` is the struct of the bounds of pandas' intervals.
pub fn is_interval(field: &Field) -> bool {
    get_metadata(field, "ARROW:extension:name") == Some("pandas.interval")
}

/// Returns whether the values of `field` are categories or periods, even if they are numbers.
pub fn is_categorical(field: &Field) -> bool {
    field.dictionary.is_some() || is_period(field)
}

/// Returns the type of a duration or a period, which Parquet stores as a plain integer. Periods of
/// other frequencies than those below keep their ordinals.
pub fn get_temporal_type(field: &Field) -> Option<LogicalType> {
    const SECOND: i128 = 1_000_000_000;
    if let Some(Type::Duration(duration)) = &field.type_ {
        let unit = match duration.unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        return Some(LogicalType::Duration { unit });
    }
    let metadata = get_metadata(field, "ARROW:extension:metadata").filter(|_| is_period(field))?;
    let metadata: serde_json::Value = serde_json::from_str(metadata).ok()?;
    let create_timestamp = |seconds| LogicalType::Timestamp { unit: seconds * SECOND, utc: false };
    // The suffix of "Q-DEC" is the last month of the fiscal year. pandas 1 has the upper-case names.
    Some(match metadata["freq"].as_str()?.split('-').next()? {
        "Y" | "A" => LogicalType::Period { count_per_year: 1 },
        "Q" => LogicalType::Period { count_per_year: 4 },
        "M" => LogicalType::Period { count_per_year: 12 },
        "D" => LogicalType::Date,
        "h" | "H" => create_timestamp(3600),
        "min" | "T" => create_timestamp(60),
        "s" | "S" => create_timestamp(1),
        _ => return None,
    })
}
