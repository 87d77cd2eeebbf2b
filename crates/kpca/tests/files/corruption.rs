//! A corrupt file is rejected. A modified file with a valid checksum may load, but never panics.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::sync::LazyLock;

use kpca::{Error, Model, Precision, SavedModel, SolverKind, Warning};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use crate::models;

/// A file of each model from the current writer, then the version 1 fixtures.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (names, fitted): (Vec<_>, Vec<_>) = models::fit_all().into_iter().unzip();
    let current = fitted.into_iter().map(|model| SavedModel::new(model).to_bytes().unwrap());
    let paths =
        names.iter().map(|name| crate::get_fixture_directory(1).join(format!("{name}.kpca")));
    current.chain(paths.filter(|path| path.exists()).map(|path| fs::read(path).unwrap())).collect()
});

/// The JSON entry and tensors of a file, parsed as the format's documentation specifies.
struct ParsedFile {
    entry: Value,
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl ParsedFile {
    fn parse(bytes: &[u8]) -> Self {
        let metadata = SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap();
        let tensors = SafeTensors::deserialize(bytes).unwrap().tensors().into_iter();
        let to_owned_tensor =
            |view: TensorView| (view.dtype(), view.shape().to_vec(), view.data().to_vec());
        Self {
            entry: serde_json::from_str(&metadata["kpca"]).unwrap(),
            tensors: tensors.map(|(name, view)| (name, to_owned_tensor(view))).collect(),
        }
    }

    /// Serializes the file with a recomputed checksum.
    fn serialize_with_checksum(&self) -> Vec<u8> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        let metadata = HashMap::from([("kpca".to_owned(), self.entry.to_string())]);
        let mut bytes = safetensors::serialize(views, Some(metadata)).unwrap();
        let (body, hash) = bytes.split_last_chunk_mut().unwrap();
        *hash = XxHash3_64::oneshot(body).to_le_bytes();
        bytes
    }

    fn apply(&mut self, change: &Change, target: Index) {
        let tensor_count = self.tensors.len() - 1;
        let (dtype, shape, bytes) =
            self.tensors.values_mut().nth(target.index(tensor_count)).unwrap();
        let element_bytes = dtype.bitsize() / 8;
        match change {
            Change::Leaf(value) => {
                let mut json_leaves = collect_leaves(&mut self.entry);
                let index = target.index(json_leaves.len());
                *json_leaves[index] = value.clone();
            }
            Change::Shape(axis, length) => {
                *axis.get_mut(shape) = *length;
                bytes.resize(shape.iter().product::<usize>() * element_bytes, 0);
            }
            Change::Fill(value) => bytes
                .chunks_mut(element_bytes)
                .for_each(|out| out.copy_from_slice(&value.to_le_bytes()[8 - element_bytes..])),
            Change::Byte(index, byte) if !bytes.is_empty() => *index.get_mut(bytes) = *byte,
            Change::Byte(..) => {}
        }
    }
}

fn collect_leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(fields) => fields.values_mut().flat_map(collect_leaves).collect(),
        leaf => vec![leaf],
    }
}

#[derive(Clone, Debug)]
enum Change {
    Leaf(Value),
    Shape(Index, usize),
    Fill(f64),
    Byte(Index, u8),
}

fn any_change() -> impl Strategy<Value = Change> {
    let edge_values = json!([
        null,
        true,
        false,
        0,
        1,
        2,
        3,
        -1,
        0.5,
        1e-320,
        1e308,
        4_000_000_000_u64,
        u64::MAX,
        "t0",
        "t5",
        [],
        ["a"],
        "rbf",
        "linear",
        "poly",
        "sigmoid",
        "cosine",
        "chi2",
        "laplacian",
        "precomputed",
        "custom",
        "median",
        "all",
        "mle",
        "logistic",
        "adaline",
    ]);
    prop_oneof![
        3 => select(edge_values.as_array().unwrap().clone()).prop_map(Change::Leaf),
        1 => (any::<Index>(), 0..5_usize).prop_map(|(axis, length)| Change::Shape(axis, length)),
        1 => select(vec![0.0, -1.0, 1e-320, 1e150, f64::MAX, f64::NAN]).prop_map(Change::Fill),
        1 => any::<(Index, u8)>().prop_map(|(index, byte)| Change::Byte(index, byte)),
    ]
}

fn expect_load_error(bytes: &[u8]) -> String {
    match SavedModel::from_bytes(bytes) {
        Err(Error::ModelFile(cause)) => cause,
        other => panic!("expected Error::ModelFile, got: {:?}", other.map(drop)),
    }
}

#[test]
fn newer_version_error_suggests_an_upgrade() {
    let mut parsed = ParsedFile::parse(&FILES[0]);
    assert!(SavedModel::from_bytes(&parsed.serialize_with_checksum()).is_ok());
    parsed.entry = json!({ "version": 1000, "content": "of a form unknown today" });
    assert!(expect_load_error(&parsed.serialize_with_checksum()).contains("upgrade kpca"));
}

fn parse_fixture(name: &str) -> ParsedFile {
    ParsedFile::parse(
        &fs::read(crate::get_fixture_directory(2).join(format!("{name}.kpca"))).unwrap(),
    )
}

#[test]
fn unknown_keys_and_tensors_are_rejected_by_name() {
    let mut parsed = parse_fixture("rbf");
    parsed.entry["model"]["expansion.exponent"] = json!(2);
    assert!(
        expect_load_error(&parsed.serialize_with_checksum())
            .contains("expansion.exponent is an unknown key")
    );

    let mut parsed = parse_fixture("rbf");
    parsed.entry["postprocessing"] = json!({});
    assert!(
        expect_load_error(&parsed.serialize_with_checksum())
            .contains("unknown field `postprocessing`")
    );

    // A key of another model type is unknown too.
    let mut parsed = parse_fixture("rbf");
    parsed.tensors.insert("pca.components".into(), parsed.tensors["expansion.shift"].clone());
    assert!(
        expect_load_error(&parsed.serialize_with_checksum())
            .contains("pca.components is an unknown key")
    );
}

#[test]
fn missing_and_misshapen_tensors_are_rejected_by_name() {
    let mut parsed = parse_fixture("rbf");
    let shift = parsed.tensors.remove("expansion.shift").unwrap();
    assert!(
        expect_load_error(&parsed.serialize_with_checksum()).contains("expansion.shift is missing")
    );

    let mut parsed = parse_fixture("rbf");
    parsed.tensors.insert("expansion.dual_coefficients".into(), shift);
    let message = expect_load_error(&parsed.serialize_with_checksum());
    assert_eq!(message, "expansion.dual_coefficients must be F64 [3, 24], not F64 [3]");
}

#[test]
fn unknown_diagnostics_do_not_block_loading() {
    let mut parsed = parse_fixture("rbf");
    let expected = models::compute_results(
        &SavedModel::from_bytes(&parsed.serialize_with_checksum()).unwrap().model,
    )
    .unwrap();
    let future_report = json!({ "spectrum.fit_report": {
        "solver": "future", "precision": "float8", "device": "cuda:0", "passes": 7, "energy": 1.5,
        "warnings": [{ "future_warning": { "count": 1 } }, "indefinite", 3],
    }});
    for diagnostics in [json!(null), json!("text"), json!({ "other": [] }), future_report] {
        parsed.entry["diagnostics"] = diagnostics;
        let model = SavedModel::from_bytes(&parsed.serialize_with_checksum()).unwrap().model;
        assert_eq!(models::compute_results(&model).unwrap(), expected);
    }
    let Model::KernelPca(model) =
        SavedModel::from_bytes(&parsed.serialize_with_checksum()).unwrap().model
    else {
        panic!("the fixture is a Kernel PCA model");
    };
    let report = model.report();
    assert_eq!((report.solver, report.precision), (SolverKind::Unknown, Precision::Unknown));
    assert_eq!((report.device.as_str(), report.passes), ("cuda:0", 7));
    assert_eq!(report.warnings, [Warning::Indefinite]);
}

#[test]
fn loading_preserves_the_diagnostics_of_every_fixture() {
    for (name, _) in models::fit_all() {
        let parsed = parse_fixture(name);
        let rewritten =
            SavedModel::from_bytes(&parsed.serialize_with_checksum()).unwrap().to_bytes().unwrap();
        assert_eq!(
            ParsedFile::parse(&rewritten).entry["diagnostics"],
            parsed.entry["diagnostics"],
            "{name}"
        );
    }
}

#[test]
fn an_unknown_trace_is_omitted_and_loads_as_nan() {
    let mut parsed = parse_fixture("rbf");
    parsed.entry["model"].as_object_mut().unwrap().remove("spectrum.trace").unwrap();
    let saved = SavedModel::from_bytes(&parsed.serialize_with_checksum()).unwrap();
    assert!(matches!(&saved.model, Model::KernelPca(model) if model.total_variance().is_nan()));
    assert_eq!(ParsedFile::parse(&saved.to_bytes().unwrap()).entry["model"], parsed.entry["model"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases * 16,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_truncation_or_bit_flip_is_rejected(file: Index, index: Index, bit in 0..8_u8) {
        let mut bytes = file.get(&FILES).clone();
        expect_load_error(&bytes[..index.index(bytes.len())]);
        *index.get_mut(&mut bytes) ^= 1_u8 << bit;
        expect_load_error(&bytes);
    }

    #[test]
    fn modified_file_with_valid_checksum_never_panics(
        file: Index,
        changes in prop::collection::vec((any_change(), any::<Index>()), 1..3),
    ) {
        let mut parsed = ParsedFile::parse(file.get::<Vec<u8>>(&FILES));
        changes.iter().for_each(|(change, target)| parsed.apply(change, *target));
        match SavedModel::from_bytes(&parsed.serialize_with_checksum()) {
            Ok(saved) => drop(models::compute_results(&saved.model)),
            Err(error) => prop_assert!(matches!(error, Error::ModelFile(_)), "{error}"),
        }
    }
}
