//! Assigns each column a role: feature, carried (copied to the output) or excluded.

use std::collections::{BTreeMap, HashMap};

use kpca::SavedModel;
use serde::{Deserialize, Serialize};

use super::options::{self, ColumnOptions, ReadOptions};
use super::time::find_time_columns;
use super::{ColumnKind, Table, is_missing_label};
use crate::error::{Result, data_error, usage_error};
use crate::format::{format_count, format_list, quote_text};

/// The key of the command's metadata in a model file.
const METADATA_KEY: &str = "command";

/// The column indices of each role.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The analyzed columns, in the model's order.
    pub features: Vec<usize>,
    /// The columns copied to the output, in ascending order. They include those below.
    pub carried: Vec<usize>,
    pub label: Option<usize>,
    pub ids: Vec<usize>,
    /// The column of sample weights.
    pub weights: Option<usize>,
    /// The time column, or a date column and a time of day.
    pub time: Vec<usize>,
    /// The numeric columns that are correlated with the scores, and are not fitted.
    pub supplementary: Vec<usize>,
    /// The text states that are compared with their normal values.
    pub states: Vec<TextState>,
    /// The carried columns that were matched by position, with their names in the training table.
    inherited_names: Vec<(usize, String)>,
    /// Whether the model has feature names, but the table has none and is matched by position.
    pub is_matched_by_position: bool,
}

/// A text column that has one value in all the normal rows of a monitor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextState {
    pub column: usize,
    pub name: String,
    pub value: String,
}

impl TextState {
    /// Returns whether `cell` is neither missing nor the normal value, in any letter case.
    pub fn is_changed(&self, cell: &str) -> bool {
        cell != self.value
            && !is_missing_label(cell)
            && cell.to_lowercase() != self.value.to_lowercase()
    }
}

/// The input schema of a model: its features, and the layout of its training table.
#[derive(Clone, Debug, Default)]
pub struct InputSchema {
    pub feature_count: usize,
    pub feature_names: Option<Vec<String>>,
    /// The training means for `--missing mean`, if the model stores them.
    pub means: Option<Vec<f64>>,
    /// The model that fills missing cells, under `--missing impute`.
    pub imputer: Option<kpca::Imputer>,
    /// `None` for models saved from Python or Rust.
    pub layout: Option<TrainingLayout>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrainingLayout {
    /// The column count of the training table, which bounds every index below.
    #[serde(rename = "columns")]
    pub column_count: usize,
    #[serde(rename = "used")]
    pub features: Vec<usize>,
    pub label: Option<(usize, String)>,
    pub ids: Vec<(usize, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub time: Vec<(usize, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<TextState>,
    /// The length of each list column that has features, by its lower-case name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub list_lengths: BTreeMap<String, usize>,
    /// The training means, for `--missing mean` on later tables.
    pub means: Vec<f64>,
}

impl InputSchema {
    pub fn from_saved_model(saved: &SavedModel) -> Self {
        let feature_count = saved.model.columns();
        let layout =
            saved.notes.get(METADATA_KEY).and_then(|notes| TrainingLayout::deserialize(notes).ok());
        let is_consistent = |layout: &TrainingLayout| {
            let named_columns = layout.label.iter().chain(&layout.ids).chain(&layout.time);
            let carried_indices = named_columns
                .map(|(index, _)| index)
                .chain(layout.states.iter().map(|state| &state.column));
            layout.features.len() == feature_count
                && layout.means.len() == feature_count
                && layout
                    .features
                    .iter()
                    .chain(carried_indices)
                    .all(|&index| index < layout.column_count)
        };
        let layout = layout.filter(is_consistent);
        let means = layout
            .as_ref()
            .map(|layout| layout.means.clone())
            .or_else(|| saved.model.column_means());
        Self { feature_count, feature_names: saved.columns.clone(), means, imputer: None, layout }
    }

    pub fn get_text_states(&self) -> &[TextState] {
        self.layout.as_ref().map_or(&[], |layout| &layout.states)
    }

    /// Returns `options` with the header hints for a table that this model is applied to.
    pub fn adapt_read_options(&self, options: &ReadOptions) -> ReadOptions {
        let expects_no_header = self.feature_names.is_none() && self.layout.is_some();
        let expected_names = self.feature_names.clone().unwrap_or_default();
        ReadOptions { expected_names, expects_no_header, has_model: true, ..options.clone() }
    }

    /// Fails if a list column of `table` that holds some of `features` has another length than in
    /// training. If the model was not fitted on that list, it must take every element.
    fn check_list_lengths(&self, table: &Table, features: &[usize]) -> Result<()> {
        let lengths = table.count_list_elements(0..table.columns.len());
        for (name, feature_count) in table.count_list_elements(features.iter().copied()) {
            let stored_length = self.layout.as_ref().and_then(|it| it.list_lengths.get(&name));
            let expected_length = stored_length.copied().unwrap_or(feature_count);
            if lengths[&name] != expected_length {
                return Err(data_error!(
                    "{}, column {}: the lists have {}, and the model was fitted on {expected_length}. \
                     Fit a model to these lists, or choose its {} with --columns.",
                    table.name,
                    quote_text(&name),
                    format_count(lengths[&name], "value"),
                    format_count(self.feature_count, "column"),
                ));
            }
        }
        Ok(())
    }

    pub fn attach_to(self, model: impl Into<kpca::Model>) -> SavedModel {
        let mut saved = SavedModel { columns: self.feature_names, ..SavedModel::new(model) };
        saved
            .notes
            .extend(serde_json::to_value(self.layout).map(|notes| (METADATA_KEY.into(), notes)));
        saved
    }
}

/// Resolves column names (case-insensitively) and 1-based positions to column indices.
struct ColumnResolver<'a> {
    table: &'a Table,
    exact_names: HashMap<&'a str, usize>,
    /// The value is `None` if two names differ only in case.
    lowercase_names: HashMap<String, Option<usize>>,
}

impl<'a> ColumnResolver<'a> {
    fn new(table: &'a Table) -> Self {
        let names = || table.columns.iter().map(|column| column.name.as_str()).zip(0..);
        let mut lowercase_names = HashMap::new();
        for (name, index) in names() {
            lowercase_names
                .entry(name.to_lowercase())
                .and_modify(|entry| *entry = None)
                .or_insert(Some(index));
        }
        Self { table, exact_names: names().collect(), lowercase_names }
    }

    fn find_by_name(&self, name: &str) -> Option<usize> {
        let name = name.trim();
        let index = self
            .exact_names
            .get(name)
            .copied()
            .or_else(|| *self.lowercase_names.get(&name.to_lowercase())?);
        // In a CSV result, a name that looks like a formula has a leading apostrophe.
        index.or_else(|| self.exact_names.get(format!("'{name}").as_str()).copied())
    }

    /// Yields the columns that the list column `name` was expanded to.
    fn find_list_elements(&self, name: &str) -> impl Iterator<Item = usize> {
        let name = name.trim().to_lowercase();
        let list_names = self.table.columns.iter().map(|column| column.list_name.as_ref());
        list_names
            .enumerate()
            .filter_map(move |(index, list)| (list?.to_lowercase() == name).then_some(index))
    }

    /// Returns the index of the single column that `flag` specifies, if it has a `value`.
    fn resolve_one(&self, flag: &str, value: &Option<String>) -> Result<Option<usize>> {
        match self.resolve(flag, value.as_slice())?[..] {
            [_, _, ..] => Err(usage_error!("{flag} takes one column")),
            ref indices => Ok(indices.first().copied()),
        }
    }

    /// Returns the column indices that the `values` of `flag` specify, in order and deduplicated.
    fn resolve(&self, flag: &str, values: &[String]) -> Result<Vec<usize>> {
        let column_count = self.table.columns.len();
        let mut indices = Vec::new();
        for value in values {
            // A column name may contain a comma.
            let is_list = self.find_by_name(value).is_none();
            for item in value.split(|character| is_list && character == ',') {
                match (self.find_by_name(item), options::parse_row_range(item)) {
                    (Some(index), _) => indices.push(index),
                    _ if self.find_list_elements(item).next().is_some() => {
                        indices.extend(self.find_list_elements(item))
                    }
                    (None, Ok(range)) if *range.end() <= column_count => {
                        indices.extend(range.map(|n| n - 1))
                    }
                    _ => {
                        return Err(usage_error!(
                            "{flag}: {} has no column {}. Give a position from 1 to {column_count}, or one of {}.",
                            self.table.name,
                            quote_text(item),
                            self.table.format_column_names(0..column_count),
                        ));
                    }
                }
            }
        }
        let mut seen = vec![false; column_count];
        indices.retain(|&index| !std::mem::replace(&mut seen[index], true));
        Ok(indices)
    }
}

/// The role that the options assign to a column.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unassigned,
    Carried,
    Excluded,
    Feature,
}

struct SelectionBuilder<'a> {
    resolver: ColumnResolver<'a>,
    roles: Vec<Role>,
    selection: Selection,
    /// The columns of `--columns`, if it is specified.
    explicit_features: Option<Vec<usize>>,
    is_monitored: bool,
}

impl<'a> SelectionBuilder<'a> {
    fn new(table: &'a Table, options: &ColumnOptions) -> Result<Self> {
        let resolver = ColumnResolver::new(table);
        let label = resolver.resolve_one("--label", &options.label)?;
        let weights = resolver.resolve_one("--weights", &options.weights)?;
        let ids = resolver.resolve("--id", &options.id)?;
        let time = resolver.resolve("--time", options.time.as_slice())?;
        if time.len() > 2 {
            return Err(usage_error!("--time takes one column, or a date and a time of day"));
        }
        let mut roles = vec![Role::Unassigned; table.columns.len()];
        resolver
            .resolve("--exclude", &options.exclude)?
            .iter()
            .for_each(|&index| roles[index] = Role::Excluded);
        ids.iter().chain(&label).chain(&time).for_each(|&index| roles[index] = Role::Carried);
        let supplementary = resolver.resolve("--supplementary", &options.supplementary)?;
        supplementary.iter().chain(&weights).for_each(|&index| roles[index] = Role::Carried);
        let mut explicit_features = resolver.resolve("--columns", &options.columns)?;
        explicit_features.retain(|&index| roles[index] == Role::Unassigned);
        let requested = explicit_features.iter().chain(&ids).chain(&label).chain(&time);
        if let Some(&index) = requested
            .chain(&supplementary)
            .chain(&weights)
            .find(|&&index| table.columns[index].kind == ColumnKind::Unusable)
        {
            return Err(data_error!(
                "{}, column {} has no usable values",
                table.name,
                table.format_column_names([index])
            ));
        }
        let explicit_features = (!options.columns.is_empty()).then_some(explicit_features);
        Ok(Self {
            resolver,
            roles,
            selection: Selection {
                label,
                ids,
                weights,
                time,
                supplementary,
                ..Selection::default()
            },
            explicit_features,
            is_monitored: options.is_monitored,
        })
    }

    /// Carries the time column of a monitored table, unless one is selected already.
    fn detect_time(&mut self) {
        if !self.is_monitored || !self.selection.time.is_empty() {
            return;
        }
        let mut roles = self.roles.clone();
        self.explicit_features.iter().flatten().for_each(|&index| roles[index] = Role::Feature);
        let is_candidate = |&index: &usize| {
            matches!(roles[index], Role::Unassigned | Role::Carried)
                && ![self.selection.label, self.selection.weights].contains(&Some(index))
        };
        let candidates = (0..roles.len()).filter(is_candidate).collect();
        self.selection.time = find_time_columns(self.resolver.table, candidates);
        self.selection.time.iter().for_each(|&index| self.roles[index] = Role::Carried);
    }

    /// Returns the columns of `--columns`, or else all unassigned numeric columns.
    fn get_candidate_features(&self) -> Vec<usize> {
        let is_unassigned_numeric = |&index: &usize| {
            self.roles[index] == Role::Unassigned
                && self.resolver.table.columns[index].kind == ColumnKind::Number
        };
        self.explicit_features
            .clone()
            .unwrap_or_else(|| (0..self.roles.len()).filter(is_unassigned_numeric).collect())
    }

    /// Carries the label, id, time and state columns of the training table that `find` locates in
    /// this table, from their index and name in that one.
    fn inherit_roles(
        &mut self,
        layout: &TrainingLayout,
        find: impl Fn(&ColumnResolver, usize, &str) -> Option<usize>,
    ) {
        let mut inherited = Vec::new();
        let mut find_usable = |(index, name): &(usize, String)| {
            let index = find(&self.resolver, *index, name).filter(|&index| {
                self.roles[index] == Role::Unassigned
                    && self.resolver.table.columns[index].kind != ColumnKind::Unusable
            })?;
            inherited.push((index, name.clone()));
            Some(index)
        };
        let selection = &mut self.selection;
        selection.label = selection.label.or(layout.label.as_ref().and_then(&mut find_usable));
        selection.ids.extend(layout.ids.iter().filter_map(&mut find_usable));
        let time: Vec<_> = layout.time.iter().filter_map(&mut find_usable).collect();
        if selection.time.is_empty() {
            selection.time = time;
        }
        selection.states.extend(layout.states.iter().filter_map(|state| {
            Some(TextState {
                column: find_usable(&(state.column, state.name.clone()))?,
                ..state.clone()
            })
        }));
        inherited.iter().for_each(|&(index, _)| self.roles[index] = Role::Carried);
        selection.inherited_names = inherited;
    }

    fn finish(mut self, features: Vec<usize>) -> Result<Selection> {
        let table = self.resolver.table;
        for &index in &features {
            if std::mem::replace(&mut self.roles[index], Role::Feature) != Role::Unassigned {
                let name = table.format_column_names([index]);
                return Err(usage_error!(
                    "the model analyzes column {name}, so it cannot be a label, an id, the time, the weights or excluded"
                ));
            }
        }
        self.detect_time();
        let is_carried = |&index: &usize| match self.roles[index] {
            Role::Unassigned => {
                matches!(table.columns[index].kind, ColumnKind::Text | ColumnKind::Index)
            }
            role => role == Role::Carried,
        };
        let carried = (0..self.roles.len()).filter(is_carried).collect();
        Ok(Selection { features, carried, ..self.selection })
    }
}

impl ColumnOptions {
    /// Returns these options without the label, id, time and excluded columns that only `other` has.
    pub fn without_columns_only_in(&self, other: &Table, table: &Table) -> Self {
        let resolvers = [ColumnResolver::new(table), ColumnResolver::new(other)];
        let is_kept = |name: &String| {
            let [is_in_table, is_in_other] = resolvers
                .each_ref()
                .map(|resolver| resolver.resolve("", std::slice::from_ref(name)).is_ok());
            is_in_table || !is_in_other
        };
        let filter_names =
            |names: &[String]| names.iter().filter(|name| is_kept(name)).cloned().collect();
        let label = self.label.clone().filter(is_kept);
        Self {
            label,
            id: filter_names(&self.id),
            exclude: filter_names(&self.exclude),
            time: self.time.clone().filter(is_kept),
            weights: self.weights.clone().filter(is_kept),
            ..self.clone()
        }
    }
}

impl Selection {
    /// Selects the columns for a new fit.
    pub fn for_fit(table: &Table, options: &ColumnOptions) -> Result<Self> {
        let mut builder = SelectionBuilder::new(table, options)?;
        builder.detect_time();
        let features = builder.get_candidate_features();
        if features.is_empty() {
            return Err(data_error!(
                "{} has no columns of numbers to analyze. Its columns were read as {}. If that is \
                 wrong, see --delimiter, --decimal, --comment and --transpose in --help.",
                table.name,
                table.format_column_names(0..table.columns.len()),
            ));
        }
        builder.finish(features)
    }

    /// Selects the model's features: by name if both model and table have names, otherwise by
    /// position.
    pub fn for_model(table: &Table, options: &ColumnOptions, schema: &InputSchema) -> Result<Self> {
        let mut builder = SelectionBuilder::new(table, options)?;
        let names = schema
            .feature_names
            .as_ref()
            .filter(|_| table.has_header && builder.explicit_features.is_none());
        if let Some(names) = names {
            let matches: Vec<_> =
                names.iter().map(|name| builder.resolver.find_by_name(name)).collect();
            let features: Vec<_> = matches.iter().flatten().copied().collect();
            schema.check_list_lengths(table, &features)?;
            let missing_names = || names.iter().zip(&matches).filter(|(_, index)| index.is_none());
            if missing_names().next().is_some() {
                return Err(data_error!(
                    "{} lacks {} that the model needs: {}. If they have other names there, list \
                     all {} with --columns, in the model's order.",
                    table.name,
                    format_count(missing_names().count(), "column"),
                    format_list(missing_names().map(|(name, _)| quote_text(name))),
                    schema.feature_count,
                ));
            }
            if let Some(layout) = &schema.layout {
                builder.inherit_roles(layout, |resolver, _, name| resolver.find_by_name(name));
            }
            return builder.finish(features);
        }

        let same_layout = schema.layout.as_ref().filter(|layout| {
            let is_unassigned = |&index: &usize| {
                builder.roles[index] == Role::Unassigned
                    && table.columns[index].kind != ColumnKind::Index
            };
            builder.explicit_features.is_none()
                && layout.column_count == table.columns.len()
                && layout.features.iter().all(is_unassigned)
        });
        if same_layout.is_none() && builder.get_candidate_features().len() > schema.feature_count {
            builder.detect_time();
        }
        let features = same_layout
            .map_or_else(|| builder.get_candidate_features(), |layout| layout.features.clone());
        if features.len() != schema.feature_count {
            return Err(data_error!(
                "{} has {} to analyze, and the model was fitted on {}. Choose them with --columns, \
                 or add --transpose if a file has one variable per line.",
                table.name,
                format_count(features.len(), "column"),
                schema.feature_count,
            ));
        }
        if let Some(layout) = same_layout {
            builder.inherit_roles(layout, |_, index, _| Some(index));
        }
        builder.selection.is_matched_by_position =
            schema.feature_names.is_some() && builder.explicit_features.is_none();
        builder.finish(features)
    }

    /// Returns whether column `index` is the label, an id or the time.
    pub fn has_role(&self, index: usize) -> bool {
        self.label == Some(index) || self.ids.contains(&index) || self.time.contains(&index)
    }

    /// Gives the matched columns of a `table` without a header the names that `model` has for them.
    pub(super) fn apply_model_names(&self, table: &mut Table, model: &InputSchema) {
        let Some(names) = model.feature_names.as_ref().filter(|_| !table.has_header) else {
            return;
        };
        let carried = self.inherited_names.iter().map(|(index, name)| (index, name));
        for (&index, name) in self.features.iter().zip(names).chain(carried) {
            table.columns[index].name.clone_from(name);
        }
    }

    /// Returns the columns that are neither features nor carried.
    pub fn get_unused_columns(&self, table: &Table) -> Vec<usize> {
        let mut is_unused = vec![true; table.columns.len()];
        self.features.iter().chain(&self.carried).for_each(|&index| is_unused[index] = false);
        (0..is_unused.len()).filter(|&index| is_unused[index]).collect()
    }

    /// Carries the unused numeric columns too, except those that `options` excludes.
    pub fn carry_unused_columns(
        &mut self,
        table: &mut Table,
        options: &ColumnOptions,
    ) -> Result<()> {
        let roles = SelectionBuilder::new(table, options)?.roles;
        let should_carry = |&index: &usize| {
            roles[index] != Role::Excluded && table.columns[index].kind == ColumnKind::Number
        };
        let unused_columns: Vec<_> =
            self.get_unused_columns(table).into_iter().filter(should_carry).collect();
        self.carried.extend(&unused_columns);
        table.normalized_columns = unused_columns;
        self.carried.sort_unstable();
        Ok(())
    }

    /// Builds the input schema to save with a model fitted on these columns.
    pub fn build_schema(&self, table: &Table, means: &[f64]) -> InputSchema {
        let name = |&index: &usize| table.columns[index].name.clone();
        let carried_entry = |index: &usize| (*index, name(index));
        let feature_lists = table.count_list_elements(self.features.iter().copied());
        let mut list_lengths = table.count_list_elements(0..table.columns.len());
        list_lengths.retain(|name, _| feature_lists.contains_key(name));
        let layout = TrainingLayout {
            column_count: table.columns.len(),
            features: self.features.clone(),
            label: self.label.as_ref().map(carried_entry),
            ids: self.ids.iter().map(carried_entry).collect(),
            time: self.time.iter().map(carried_entry).collect(),
            states: self.states.clone(),
            list_lengths,
            means: means.to_vec(),
        };
        let names = table.has_header.then(|| self.features.iter().map(name).collect());
        InputSchema {
            feature_count: self.features.len(),
            feature_names: names,
            means: Some(means.to_vec()),
            imputer: None,
            layout: Some(layout),
        }
    }
}
