//! Lists the columns of a Parquet file, from its schema and the metadata of pandas and Arrow.

use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::Result;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;

use crate::io::parquet_types::{DeclaredType, LogicalType, arrow};
use crate::io::read::{Column, ColumnKind, roles};

/// The fields of a Spark ML vector. Only `values` holds data if the vector is dense.
const SPARK_VECTOR_FIELDS: [&str; 4] = ["type", "size", "indices", "values"];

/// A field of the schema: a primitive, a list of numbers, or a nested value that is not read.
pub struct Field {
    pub column: Column,
    /// The index of the field's first primitive among those of the schema.
    pub leaf: usize,
    pub declared_type: DeclaredType,
    pub is_list: bool,
    /// The leaf of the indices of a Spark ML vector, which are empty if the vector is dense.
    pub sparse_index_leaf: Option<usize>,
}

/// pandas' `RangeIndex`, which is stored in the metadata only.
#[derive(serde::Deserialize)]
pub struct RangeIndex {
    pub name: Option<serde_json::Value>,
    pub start: i64,
    stop: i64,
    pub step: i64,
}

#[derive(Default)]
pub struct Schema {
    pub fields: Vec<Field>,
    /// The index, unless it is pandas' default, which identifies no row.
    pub range_index: Option<RangeIndex>,
    pandas: serde_json::Value,
    leaf_count: usize,
}

fn is_repeated(node: &Type) -> bool {
    let info = node.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

fn get_children(node: &Type) -> &[Arc<Type>] {
    if node.is_group() { node.get_fields() } else { &[] }
}

fn count_leaves(node: &Type) -> usize {
    usize::from(node.is_primitive())
        + get_children(node).iter().map(|child| count_leaves(child)).sum::<usize>()
}

/// Returns the element of a list of primitives, in the standard layout or the two legacy ones.
fn find_list_element(node: &Type) -> Option<&Type> {
    let is_list = node.get_basic_info().converted_type() == ConvertedType::LIST;
    let repeated = match get_children(node) {
        [repeated] if is_list && !is_repeated(node) => repeated,
        [] => node,
        _ => return None,
    };
    let element = match get_children(repeated) {
        [element] if !is_repeated(element) => element,
        _ => repeated,
    };
    (is_repeated(repeated) && element.is_primitive()).then_some(element)
}

impl Schema {
    pub fn read(metadata: &FileMetaData) -> Result<Self> {
        let find_metadata = |key: &str| {
            let mut entries = metadata.key_value_metadata().into_iter().flatten();
            entries.find(|entry| entry.key == key)?.value.as_deref()
        };
        let pandas = find_metadata("pandas").and_then(|text| serde_json::from_str(text).ok());
        let mut schema = Self { pandas: pandas.unwrap_or_default(), ..Self::default() };
        let range_index = serde_json::from_value(schema.pandas["index_columns"][0].clone()).ok();
        // A program that filters the rows may keep the metadata of the original ones.
        schema.range_index = range_index.filter(|index: &RangeIndex| {
            let [start, stop, step] = [index.start, index.stop, index.step].map(i128::from);
            let is_default = index.name.is_none() && (start, step) == (0, 1);
            let excess = (start + step * i128::from(metadata.num_rows()) - stop) * step.signum();
            !is_default && (0..step.abs()).contains(&excess)
        });
        let arrow_fields = find_metadata(arrow::SCHEMA_KEY).and_then(arrow::decode_schema);
        schema.add_children(metadata.schema(), "", arrow_fields.as_deref().unwrap_or_default())?;
        Ok(schema)
    }

    /// Adds the fields of the struct `parent`, with `prefix` before their names.
    fn add_children(
        &mut self,
        parent: &Type,
        prefix: &str,
        arrow_fields: &[arrow::Field],
    ) -> Result<()> {
        for (index, node) in get_children(parent).iter().enumerate() {
            let name = format!("{prefix}{}", node.name());
            let arrow_field =
                arrow_fields.get(index).filter(|field| field.name.as_deref() == Some(node.name()));
            let (first_leaf, children) = (self.leaf_count, get_children(node));
            let is_struct = node.is_group()
                && !is_repeated(node)
                && node.get_basic_info().converted_type() == ConvertedType::NONE;
            if children.iter().map(|child| child.name()).eq(SPARK_VECTOR_FIELDS) {
                self.leaf_count += count_leaves(node) - count_leaves(&children[3]);
                let field = self.create_field(&children[3], &name, None)?;
                self.fields.push(Field { sparse_index_leaf: field.leaf.checked_sub(1), ..field });
            } else if is_struct {
                let arrow_fields = arrow_field.and_then(|field| field.children.as_deref());
                let prefix = if roles::is_index_placeholder(&name) { "id" } else { &name };
                let first_field = self.fields.len();
                self.add_children(node, &format!("{prefix}."), arrow_fields.unwrap_or_default())?;
                let carried_kind = match self.is_index(&name) {
                    true => Some(ColumnKind::Index),
                    false => {
                        arrow_field.is_some_and(arrow::is_interval).then_some(ColumnKind::Text)
                    }
                };
                for Field { column, is_list, .. } in &mut self.fields[first_field..] {
                    let is_scalar = !*is_list && column.kind != ColumnKind::Unusable;
                    column.kind = carried_kind.filter(|_| is_scalar).unwrap_or(column.kind);
                }
            } else {
                let field = self.create_field(node, &name, arrow_field)?;
                self.fields.push(field);
            }
            self.leaf_count = first_leaf + count_leaves(node);
        }
        Ok(())
    }

    fn is_index(&self, name: &str) -> bool {
        let mut index_names = self.pandas["index_columns"].as_array().into_iter().flatten();
        roles::is_index_placeholder(name) || index_names.any(|index| index == name)
    }

    fn create_field(
        &self,
        node: &Type,
        name: &str,
        arrow_field: Option<&arrow::Field>,
    ) -> Result<Field> {
        let element = find_list_element(node);
        let arrow_field = match element {
            Some(_) => arrow_field.and_then(|field| field.children.as_ref()?.first()),
            None => arrow_field,
        };
        let declared_type = match element.unwrap_or(node) {
            primitive if primitive.is_primitive() => DeclaredType::new(primitive, arrow_field)?,
            _ => DeclaredType::create_unsupported(),
        };
        let logical_type = declared_type.logical_type;
        let is_numeric =
            logical_type.is_numeric() && !arrow_field.is_some_and(arrow::is_categorical);
        let kind = match element {
            _ if logical_type == LogicalType::Unsupported => ColumnKind::Unusable,
            Some(_) if !is_numeric => ColumnKind::Unusable,
            None if self.is_index(name) => ColumnKind::Index,
            _ if is_numeric => ColumnKind::Number,
            _ => ColumnKind::Text,
        };
        let column = Column {
            is_declared_text: !is_numeric,
            is_boolean: logical_type == LogicalType::Boolean,
            is_float32: declared_type.is_float32(),
            is_null: declared_type.is_null(),
            ..Column::new(if roles::is_index_placeholder(name) { "" } else { name.trim() }, kind)
        };
        let is_list = element.is_some() && kind == ColumnKind::Number;
        Ok(Field { column, leaf: self.leaf_count, declared_type, is_list, sparse_index_leaf: None })
    }
}
