//! Every reader returns a valid table or an error, and never panics, on randomly corrupted files.

use std::sync::LazyLock;

use kpca::Matrix;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::io::read::StringColumn;
use crate::io::write::{ColumnHeader, ColumnValues, Destination, ValueType};

const ROW_COUNT: usize = 40;

fn create_values() -> Matrix {
    Matrix::from_fn(ROW_COUNT, 2, |row, column| ((row * 7 + column) as f64).sin() * 1e3)
}

/// One table in each format, from the command's own writers.
static FILES: LazyLock<[Vec<u8>; 5]> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let names: StringColumn = (0..ROW_COUNT).map(|row| format!("=\"a,{row}\"")).collect();
    let (headers, values) = (
        [
            ColumnHeader::text("name", ValueType::Text),
            ColumnHeader::number("x"),
            ColumnHeader::number("y"),
        ],
        create_values(),
    );
    ["t.csv", "t.tsv", "t.xlsx", "t.parquet", "t.npy"].map(|name| {
        let path = directory.path().join(name);
        let columns: Vec<_> = std::iter::once(ColumnValues::Text(&names))
            .chain(ColumnValues::from_matrix(&values))
            .collect();
        Destination::new(Some(&path), false)
            .unwrap()
            .write(&headers, ROW_COUNT, |append| append(&columns))
            .unwrap();
        std::fs::read(path).unwrap()
    })
});

/// Asserts that `bytes` either fail to read or yield a complete matrix of finite values.
fn assert_valid_or_error(bytes: &[u8], flags: &str) {
    if let Ok(data) = try_read_dataset(None, bytes, flags) {
        let numbers = collect_values(&data);
        assert_eq!(numbers.len(), data.row_count() * data.feature_names().len());
        assert!(!numbers.is_empty() && numbers.iter().all(|value| value.is_finite()));
        assert_contains_all(&render_summary(&data), &["Used"]);
    }
}

#[test]
fn every_format_round_trips_exactly() {
    for file in FILES.iter() {
        let data = read_dataset(file, "");
        assert_eq!(collect_values(&data), create_values().as_slice());
        assert!(!data.table.has_header || collect_carried(&data)[0][3] == "=\"a,3\"");
    }
}

fn flag_strategy() -> impl Strategy<Value = &'static str> {
    let flags = [
        "",
        "--transpose",
        "--missing drop",
        "--missing mean",
        "--header",
        "--no-header --label 1",
        "--skip-rows 1-2",
    ];
    prop::sample::select(flags.to_vec())
}

proptest! {
    #![proptest_config(create_seeded_config(2000))]

    #[test]
    fn corrupt_and_truncated_files_do_not_panic(
        file in 0..5_usize,
        changes in prop::collection::vec((any::<Index>(), any::<u8>()), 0..4),
        truncation in prop::option::weighted(0.2, any::<Index>()),
        flags in flag_strategy(),
    ) {
        let mut bytes = FILES[file].clone();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        bytes.truncate(truncation.map_or(usize::MAX, |truncation| truncation.index(bytes.len())));
        assert_valid_or_error(&bytes, flags);
    }

    #[test]
    fn random_token_sequences_do_not_panic(
        text in "(1|23|0|4\\.5|6,7|1e308|-|x|é|NA|#|\"|,|,|,|;|\t| |\n|\n|\n|\r){0,60}",
        flags in flag_strategy(),
    ) {
        assert_valid_or_error(text.as_bytes(), flags);
    }
}
