//! Tests that model files of every format version load, and that corrupt files are rejected.

mod corruption;
mod models;

use std::path::{Path, PathBuf};

use kpca::persist::{FORMAT_VERSION, from_bytes, to_bytes};
use kpca::{
    Error, Kernel, KernelPca, Moments, Pca, RowSample, SavedModel, ScalerModel, ScoreExtremes,
    datasets,
};
use serde::Deserialize;

/// The key in a fixture's `notes` of the results that its model gave when it was saved.
const EXPECTED_KEY: &str = "expected";

fn get_fixture_directory(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/files/v{version}"))
}

/// Writes the missing fixtures, after a new format version or model type. It never replaces a file.
#[test]
#[ignore = "adds the missing fixtures"]
fn add_fixtures() {
    std::fs::create_dir_all(get_fixture_directory(FORMAT_VERSION)).unwrap();
    for (name, model) in models::fit_all() {
        let path = get_fixture_directory(FORMAT_VERSION).join(format!("{name}.kpca"));
        if !path.exists() {
            let mut saved = SavedModel::new(model);
            saved
                .notes
                .insert(EXPECTED_KEY.into(), models::compute_results(&saved.model).unwrap().into());
            saved.save(path).unwrap();
        }
    }
}

#[test]
fn every_model_has_a_fixture_of_the_current_version() {
    for (name, _) in models::fit_all() {
        assert!(
            get_fixture_directory(FORMAT_VERSION).join(format!("{name}.kpca")).exists(),
            "{name}"
        );
    }
}

#[test]
fn fixtures_of_every_version_reproduce_their_stored_results() {
    // Some version 1 files predate the pre-image solver of 0.1.0, so its results are stored apart.
    let v1_results: serde_json::Value =
        serde_json::from_str(include_str!("v1-results.json")).unwrap();
    for file in
        (1..=FORMAT_VERSION).flat_map(|version| get_fixture_directory(version).read_dir().unwrap())
    {
        let path = file.unwrap().path();
        let saved = SavedModel::load(&path).unwrap();
        let expected = match path.starts_with(get_fixture_directory(1)) {
            true => &v1_results[path.file_name().unwrap().to_str().unwrap()],
            false => &saved.notes[EXPECTED_KEY],
        };
        let expected = Vec::<f64>::deserialize(expected).unwrap();
        let actual = models::compute_results(&saved.model).unwrap();
        assert_eq!(actual.len(), expected.len(), "{path:?}");
        for (actual, expected) in actual.iter().zip(expected) {
            let agrees = (actual - expected).abs() <= 1e-9 * (1.0 + expected.abs());
            assert!(agrees, "{path:?} gives {actual}, expected {expected}");
        }
    }
}

#[test]
fn save_and_load_round_trip_is_bit_exact() {
    for (name, model) in models::fit_all() {
        let bytes = SavedModel::new(model.clone()).to_bytes().unwrap();
        let loaded = SavedModel::from_bytes(&bytes).unwrap();
        assert_eq!(
            models::compute_results(&loaded.model).unwrap(),
            models::compute_results(&model).unwrap(),
            "{name}"
        );
        assert_eq!(loaded.to_bytes().unwrap(), bytes, "{name}");
    }
}

#[test]
fn bytes_of_another_type_or_with_a_changed_bit_are_rejected() {
    let (x, mut moments) = (datasets::moons(20, 0).unwrap().rows, Moments::new());
    moments.add(&x).unwrap();
    let mut bytes = to_bytes(&moments).unwrap();
    assert_eq!(to_bytes(&from_bytes::<Moments>(&bytes).unwrap()).unwrap(), bytes);
    assert!(from_bytes::<ScoreExtremes>(&bytes).unwrap_err().to_string().contains("Moments"));
    *bytes.iter_mut().nth_back(10).unwrap() ^= 1;
    assert!(from_bytes::<Moments>(&bytes).unwrap_err().to_string().contains("checksum"));

    let bytes = to_bytes(&Pca::new().fit(&x).unwrap()).unwrap();
    assert!(from_bytes::<ScalerModel>(&bytes).unwrap_err().to_string().contains("must be scaler"));
}

#[test]
fn a_custom_kernel_cannot_be_serialized() {
    let settings = KernelPca::new(Kernel::custom(|x, y| x[0] * y[0])).components(1);
    let model = settings.fit(datasets::moons(20, 0).unwrap().rows).unwrap();
    let sample = RowSample::new(&settings.landmarks(5)).map(|sample| to_bytes(&sample));
    for result in std::iter::once(to_bytes(&model)).chain(sample) {
        assert!(
            matches!(result, Err(Error::Unsupported(cause)) if cause.contains("kernel function"))
        );
    }
}
