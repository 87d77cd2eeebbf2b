//! Recognizes numeric columns that are not measurements: ids, classes and postal codes.

use super::dates::{has_keyword, split_words};
use super::{Batch, Selection, Table};
use crate::format::MAX_LISTED_ITEMS;

const POSTAL_KEYWORDS: [&str; 6] = ["zip", "zipcode", "postcode", "postal", "plz", "fips"];

/// The last word of the name of an id column.
const ID_KEYWORDS: [&str; 3] = ["id", "ids", "index"];

/// The last word of the name of an id column, if its values are also distinct.
const ENTITY_KEYWORDS: [&str; 10] = [
    "key", "no", "number", "code", "serial", "sample", "subject", "patient", "customer", "account",
];

/// The last word of the name of a class column, in the singular.
const CLASS_KEYWORDS: [&str; 12] = [
    "label",
    "class",
    "target",
    "group",
    "cluster",
    "category",
    "species",
    "cultivar",
    "diagnosis",
    "condition",
    "outcome",
    "batch",
];

/// Minimum digit count of a code. Shorter numbers with leading zeros are hours, days or bearings.
const MIN_CODE_LENGTH: usize = 4;

/// Minimum row count for a role to be inferred from the values alone.
const MIN_ROW_COUNT: usize = 10;

/// An unnamed id column has values this many times larger than those of every other column.
const MIN_ID_MAGNITUDE_RATIO: f64 = 1000.0;

/// Minimum fraction of distinct ids. A subject may have a few rows.
const MIN_DISTINCT_RATIO: f64 = 0.8;

/// Number of features that are examined at each end of a wide table, where ids and classes stand.
const EDGE_FEATURE_COUNT: usize = 1000;

const MAX_CLASS_COUNT: usize = 30;

/// Minimum mean row count of a class.
const MIN_CLASS_SIZE: usize = 3;

/// Returns whether the numeric `cells` of the column `name` are codes: digits of one length, with
/// leading zeros or a postal name.
pub fn is_code_column<'a>(name: &str, mut cells: impl Iterator<Item = &'a str> + Clone) -> bool {
    let length = cells.clone().next().map_or(0, str::len);
    length >= MIN_CODE_LENGTH
        && cells
            .clone()
            .all(|cell| cell.len() == length && cell.bytes().all(|b| b.is_ascii_digit()))
        && (cells.any(|cell| cell.starts_with('0')) || has_keyword(name, &POSTAL_KEYWORDS))
}

/// Returns whether `name` is one that pandas or Dask gives an unnamed index in Parquet. polars and
/// DuckDB keep that name, but not pandas' metadata.
pub fn is_index_placeholder(name: &str) -> bool {
    name == "__null_dask_index__" || (name.starts_with("__index_level_") && name.ends_with("__"))
}

fn ends_with_keyword(name: &str, keywords: &[&str]) -> bool {
    split_words(name).last().is_some_and(|word| keywords.contains(&word.as_str()))
}

/// Returns whether `name` is that of a class column, such as "label", "Classes" or "risk_group".
pub fn is_class_name(name: &str) -> bool {
    let singulars = [Some(name), name.strip_suffix('s'), name.strip_suffix("es")];
    singulars.into_iter().flatten().any(|name| ends_with_keyword(name, &CLASS_KEYWORDS))
}

/// The first values of a feature that has only integers.
struct IntegerFeature<'a> {
    feature: usize,
    name: &'a str,
    values: Vec<f64>,
    distinct_count: usize,
}

impl<'a> IntegerFeature<'a> {
    fn new(feature: usize, name: &'a str, head: &Batch) -> Option<Self> {
        let values = (0..head.row_count()).map(|row| head.row(row)[feature]);
        let values = values.filter(|value| !value.is_nan());
        let values = values.map(|value| (value.fract() == 0.0).then_some(value));
        let values = values.collect::<Option<Vec<f64>>>().filter(|values| values.len() > 2)?;
        let mut distinct = values.clone();
        distinct.sort_by(f64::total_cmp);
        distinct.dedup();
        Some(Self { feature, name, values, distinct_count: distinct.len() })
    }

    /// Returns whether the values increase, mostly by 1.
    fn is_counter(&self) -> bool {
        let steps = || self.values.windows(2).map(|pair| pair[1] - pair[0]);
        steps().all(|step| step > 0.0)
            && 2 * steps().filter(|&step| step == 1.0).count() >= self.values.len()
    }

    fn is_id(&self, has_header: bool, head: &Batch) -> bool {
        let is_distinct = self.values.len() >= MIN_ROW_COUNT
            && self.distinct_count as f64 >= MIN_DISTINCT_RATIO * self.values.len() as f64;
        let is_much_larger = || {
            let entries = (0..head.row_count()).flat_map(|row| head.iter_stored(row));
            let others = entries.filter(|&(feature, _)| feature != self.feature);
            let bound = MIN_ID_MAGNITUDE_RATIO * others.fold(1.0, |max, (_, x)| x.abs().max(max));
            2 * self.values.iter().filter(|&&value| value > bound).count() > self.values.len()
        };
        self.is_counter()
            || has_keyword(self.name, &POSTAL_KEYWORDS)
            // Chinese names have no space before "id".
            || ends_with_keyword(&self.name.replace(|c: char| !c.is_ascii(), " "), &ID_KEYWORDS)
            || (is_distinct && ends_with_keyword(self.name, &ENTITY_KEYWORDS))
            || (is_distinct && !has_header && self.feature == 0 && is_much_larger())
    }

    fn has_few_values(&self) -> bool {
        self.distinct_count <= MAX_CLASS_COUNT.min(self.values.len() / MIN_CLASS_SIZE)
    }
}

/// Returns the column indices of the features that look like ids, and of one that looks like
/// classes if there is no label. `head` has the first rows.
pub fn infer_roles(
    table: &Table,
    selection: &Selection,
    head: &Batch,
) -> (Vec<usize>, Option<usize>) {
    let is_at_edge = |&(feature, _): &(usize, &usize)| {
        feature.min(head.feature_count - 1 - feature) < EDGE_FEATURE_COUNT
    };
    let integer_features = selection.features.iter().enumerate().filter(is_at_edge).filter_map(
        |(feature, &column)| IntegerFeature::new(feature, &table.columns[column].name, head),
    );
    let (mut ids, mut candidates) = (Vec::new(), Vec::new());
    for integers in integer_features {
        if integers.is_id(table.has_header, head) {
            ids.push(integers.feature);
        } else if integers.has_few_values() {
            candidates.push((
                integers.feature,
                integers.distinct_count,
                is_class_name(integers.name),
            ));
        }
    }
    // Without names, classes are the only column of few integers, at either end of the measurements.
    let unnamed = match candidates[..] {
        [(feature, 2.., _)] if !table.has_header && head.row_count() >= MIN_ROW_COUNT => {
            Some(feature).filter(|feature| [ids.len(), head.feature_count - 1].contains(feature))
        }
        _ => None,
    };
    let named = candidates.iter().find(|(.., has_class_name)| *has_class_name);
    let label =
        named.map(|candidate| candidate.0).or(unnamed).filter(|_| selection.label.is_none());
    // If most features look like ids, the table has measurements that happen to increase.
    ids.truncate(if 2 * ids.len() > head.feature_count { 1 } else { MAX_LISTED_ITEMS });
    let get_column = |feature: usize| selection.features[feature];
    (ids.into_iter().map(get_column).collect(), label.map(get_column))
}
