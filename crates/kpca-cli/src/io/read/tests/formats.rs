//! Variants of the text format that must all parse to the same table.

use proptest::prelude::*;

use super::*;

const REFERENCE_CSV: &str = "name,x,y\nAnn,1.5,-20\nBob,2.25,1200\nCy,0.5,7\n";
const EXPECTED_VALUES: [f64; 6] = [1.5, -20.0, 2.25, 1200.0, 0.5, 7.0];

#[track_caller]
fn assert_matches_reference(bytes: impl AsRef<[u8]>, flags: &str) {
    let data = read_dataset(&bytes, flags);
    let text = String::from_utf8_lossy(bytes.as_ref());
    assert_eq!(collect_values(&data), EXPECTED_VALUES, "{text}");
    assert_eq!(data.feature_names(), ["x", "y"], "{text}");
    assert_eq!(collect_carried(&data), [["Ann", "Bob", "Cy"]], "{text}");
}

#[test]
fn detects_delimiters_and_line_endings() {
    for separator in [",", ";", "\t", "|", " ", "   ", ", ", " ; ", ",\t", "\t\t"] {
        for line_ending in ["\n", "\r\n", "\r", "\n\n", " \n"] {
            assert_matches_reference(
                REFERENCE_CSV.replace(',', separator).replace('\n', line_ending),
                "",
            );
        }
    }
    assert_matches_reference(REFERENCE_CSV.trim_end(), "");
    assert_matches_reference(REFERENCE_CSV.replace('\n', ",\n"), "");
    assert_matches_reference(REFERENCE_CSV.replace(',', ":"), "--delimiter :");
    assert_matches_reference(format!("sep=:\n{}", REFERENCE_CSV.replace(',', ":")), "");
}

#[test]
fn parses_spreadsheet_number_formats() {
    assert_matches_reference("name;x;y\nAnn;1,5;-20\nBob;2,25;1.200\nCy;0,5;7\n", "");
    assert_matches_reference("name\tx\ty\nAnn\t1,5\t−20\nBob\t2,25\t1\u{a0}200\nCy\t50%\t7\n", "");
    assert_matches_reference("name x y\nAnn 1,5 -20\nBob 2,25 1200\nCy 0,5 7\n", "");
    assert_matches_reference("name,x,y\nAnn,\"1,5\",-20\nBob,\"2,25\",1200\nCy,\"0,5\",7\n", "");
    assert_matches_reference(
        "\"name\",\"x\",\"y\"\n\"Ann\", \"1.5\" ,($20)\nBob,225e-2,\"$1,200\"\nCy,.5,+7\n",
        "",
    );
}

#[test]
fn skips_titles_and_empty_rows() {
    let titles = [
        "Sales\n\n",
        "Sales, by person, 2024,\n",
        "Sales,,\n,,\n",
        "# made by R\n",
        ",first,\n",
        "By,Ann,\nRows,3,\n\n",
    ];
    for title in titles {
        assert_matches_reference(format!("{title}{REFERENCE_CSV},,\n  \n"), "");
    }
    let with_side_comment =
        REFERENCE_CSV.replace('\n', ",,,,,\n").replace("1200,,,,,", "1200,,,,,checked");
    assert_eq!(read_dataset(with_side_comment, "").feature_names(), ["x", "y"]);
    assert_matches_reference(REFERENCE_CSV.replace("Bob", ",,\n\nBob"), "");
    assert_contains_all(
        &render_summary(&read_dataset(format!("Sales\n\n{REFERENCE_CSV}"), "")),
        &["starts at row 3", "\"Sales\""],
    );
}

#[test]
fn decodes_text_encodings() {
    let encode_utf16 = |to_bytes: fn(u16) -> [u8; 2], byte_order_mark: &str| -> Vec<u8> {
        format!("{byte_order_mark}{REFERENCE_CSV}").encode_utf16().flat_map(to_bytes).collect()
    };
    assert_matches_reference(format!("\u{feff}{REFERENCE_CSV}"), "");
    assert_matches_reference(encode_utf16(u16::to_le_bytes, "\u{feff}"), "");
    assert_matches_reference(encode_utf16(u16::to_be_bytes, "\u{feff}"), "");
    assert_read_fails(encode_utf16(u16::to_le_bytes, ""), "", &["--encoding utf-16le"]);
    assert_matches_reference(encode_utf16(u16::to_le_bytes, ""), "--encoding utf-16le");
    for (encoding, name) in [
        (encoding_rs::GBK, "访问量"),
        (encoding_rs::BIG5, "訪問量"),
        (encoding_rs::WINDOWS_1252, "größe"),
    ] {
        let text = REFERENCE_CSV.replace('x', name);
        let bytes = encoding.encode(&text).0;
        assert_read_fails(&bytes, "", &["row 1", "--encoding"]);
        assert_eq!(
            read_dataset(&bytes, &format!("--encoding {}", encoding.name())).feature_names(),
            [name, "y"]
        );
    }
    assert_read_fails(b"a,\xe9 \n1,2\n", "--encoding gbk", &["not GBK"]);
}

#[test]
fn row_names_and_indexes_are_copied_to_the_output_and_not_analyzed() {
    assert_matches_reference(REFERENCE_CSV.replace("name", "\"\""), "");
    assert_matches_reference("\"x\" \"y\"\n\"Ann\" 1.5 -20\n\"Bob\" 2.25 1200\n\"Cy\" 0.5 7\n", "");
    for header in [",x,y", "Unnamed: 0,x,y", "x,y", ",0,1"] {
        let data = read_dataset(format!("{header}\n0,1.5,-20\n1,2.25,1200\n2,0.5,7\n"), "");
        assert_eq!(
            (collect_values(&data), collect_carried(&data)),
            (EXPECTED_VALUES.into(), vec![vec!["0", "1", "2"]])
        );
    }
}

#[test]
fn parses_aligned_cells_containing_spaces() {
    let data = read_dataset(
        "city       sepal length  y\nNew York   1.5   -20\nRome  2.25   1200\nLa Paz   0.5   7\n",
        "",
    );
    assert_eq!(
        (collect_values(&data), data.feature_names()),
        (EXPECTED_VALUES.into(), vec!["sepal length".into(), "y".into()])
    );
    assert_eq!(read_dataset("# x y\n1.5 -20\n2.25 1200\n", "").feature_names(), ["x", "y"]);
}

#[test]
fn detects_absent_header() {
    for text in [
        "1.5,-20\n2.25,1200\n0.5,7\n",
        "A,1.5,-20\nB,2.25,1200\nC,0.5,7\n",
        "Title\n1.5,-20\n2.25,1200\n0.5,7",
    ] {
        let data = read_dataset(text, "");
        assert_eq!((collect_values(&data), data.table.has_header), (EXPECTED_VALUES.into(), false));
    }
    assert_eq!(read_dataset("1,2,3\n4,5,6\n7,8,9\n2,1,1\n", "").row_count(), 4);
    assert_eq!(read_dataset("1,,,\n4,5,6,1\n7,2,9,3\n2,1,1,8\n", "--missing mean").row_count(), 4);
    assert_eq!(read_dataset(",5,3\n4,5,6\n7,2,9\n", "--missing mean").row_count(), 3);
}

#[test]
fn detects_numeric_header() {
    let body = "0.3,0.1,0.2\n0.4,0.9,0.1\n0.2,0.1,0.7\n";
    for header in ["2019,2020,2021", "0,1,2", "404,402,400"] {
        assert_eq!(read_dataset(format!("{header}\n{body}"), "").feature_names().join(","), header);
    }
    assert_eq!(
        read_dataset("id,400,402\n7,3,1\n9,4,9\n8,2,1\n", "").feature_names(),
        ["id", "400", "402"]
    );
    let life_expectancies = "Peru,71,69,74\nChad,52,55,51\n".repeat(6);
    assert_eq!(
        read_dataset(format!("Country,1990,2000,2019\n{life_expectancies}"), "").feature_names(),
        ["1990", "2000", "2019"]
    );
    assert_read_fails(
        format!("Sample,450,520,750\n{life_expectancies}"),
        "",
        &["row 1", "--header"],
    );
    assert_read_fails(
        "Country,1990,2019\nPeru,900,7000\nChad,3000,700\nMali,9,4\n",
        "",
        &["--header"],
    );
    let ambiguous = "1,2,3\n4,1,2\n0,5,3\n2,2,1\n";
    assert_read_fails(ambiguous, "", &["row 1", "--header", "--no-header"]);
    assert_eq!(
        (
            read_dataset(ambiguous, "--header").row_count(),
            read_dataset(ambiguous, "--no-header").row_count()
        ),
        (3, 4)
    );
}

#[test]
fn transpose_reads_one_variable_per_line() {
    assert_matches_reference("name,Ann,Bob,Cy\nx,1.5,2.25,0.5\ny,-20,1200,7\n", "--transpose");
    assert_matches_reference(
        "Title\nname;Ann;Bob;Cy\nx;1,5;2,25;0,5\ny;-20;1200;7\n",
        "--transpose",
    );
    assert_eq!(
        collect_values(&read_dataset("1.5 2.25 0.5\n-20 1200 7\n", "--transpose")),
        EXPECTED_VALUES
    );
    assert_read_fails("1,2,3\n4,5\n6,7,8\n", "--transpose", &["row 2", "2 cells"]);
}

#[test]
fn dates_are_copied_to_the_output_and_not_analyzed() {
    for dates in [
        ["2024-01-31", "2024-02-01"],
        ["31.01.2024", "01.02.2024"],
        ["45322", "45323"],
        ["20240131", "20240201"],
    ] {
        let data = read_dataset(format!("Date,x\n{},1.5\n{},3\n", dates[0], dates[1]), "");
        assert_eq!(
            (collect_values(&data), collect_carried(&data)),
            (vec![1.5, 3.0], vec![dates.to_vec()])
        );
    }
    for (name, cell) in [("OrderDate", "20240131"), ("交易日期", "20240131"), ("timestamp", "17")]
    {
        assert_eq!(
            read_dataset(format!("{name},x\n{cell},1\n{cell},3\n"), "").feature_names(),
            ["x"]
        );
    }
    assert_eq!(read_dataset("sales to date,x\n120,1\n340,3\n", "").feature_names().len(), 2);
}

#[test]
fn infers_type_of_column_that_is_empty_in_the_first_rows() {
    let data = read_dataset(format!("x,y\n{}3,8\n", "1,\n2,\n".repeat(600)), "--missing mean");
    assert_eq!(collect_values(&data)[..4], [1.0, 8.0, 2.0, 8.0]);
}

proptest! {
    #![proptest_config(create_seeded_config(100))]

    #[test]
    fn values_round_trip_exactly_when_cached_or_streamed(
        values in prop::collection::vec(-1e150..1e150_f64, 3..200),
        exponent in -300..1,
        (separator, decimal_mark) in prop::sample::select(vec![(",", "."), (";", ","), ("\t", "."), ("  ", ".")]),
        max_memory in prop::sample::select(vec![1, 1 << 30]),
    ) {
        let values: Vec<_> =
            values[values.len() % 3..].iter().map(|x| x * 10_f64.powi(exponent)).collect();
        let rows = values
            .chunks(3)
            .map(|row| format!("{:e}|{:?}|{}\n", row[0], row[1], row[2] as f32 as i64));
        let text = format!("a|b|c\n{}", rows.collect::<String>())
            .replace('.', decimal_mark)
            .replace('|', separator);
        let (is_cached, actual) = kpca::Run::new().max_memory(max_memory).install(|| {
            let data = read_dataset(&text, "--columns b,a");
            (data.cached_rows().is_some(), collect_values(&data))
        });
        prop_assert_eq!(is_cached, max_memory > 1);
        prop_assert_eq!(
            actual,
            values.chunks(3).flat_map(|row| [row[1], row[0]]).collect::<Vec<_>>()
        );
    }
}
