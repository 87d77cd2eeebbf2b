//! Output path validation, atomic writes, formula escaping and row numbers.

use super::*;

#[test]
fn input_is_never_overwritten() {
    let directory = TestDirectory::new();
    let wine = directory.read("wine.csv");
    fs::hard_link(directory.path("wine.csv"), directory.path("hard_link.csv")).unwrap();
    for flags in ["-o wine.csv", "-o ./wine.csv", "-o hard_link.csv", "--model wine.csv"] {
        directory.assert_fails(&format!("fit wine.csv {flags}"), 2, &["would overwrite the input"]);
    }
    let redirected = run_command(
        directory
            .build_command("fit - -o wine.csv")
            .stdin(fs::File::open(directory.path("wine.csv")).unwrap()),
    );
    assert_eq!((redirected.status, directory.read("wine.csv")), (2, wine));
    directory.run_ok("fit wine.csv --model m");
    directory.assert_fails("transform m wine.csv -o m", 2, &["would overwrite"]);
}

#[test]
fn output_paths_are_checked_before_the_table_is_read() {
    let directory = TestDirectory::new();
    fs::create_dir(directory.path("directory")).unwrap();
    directory.assert_fails(
        "fit absent.csv -o s.csv --model nowhere/m",
        1,
        &["nowhere", "does not exist"],
    );
    directory.assert_fails("fit absent.csv -o directory", 1, &["cannot write directory"]);
    directory.assert_fails("fit absent.csv -o s.csv --model ./s.csv", 2, &["-o and --model"]);
    directory.assert_fails("fit absent.csv -o s.xls", 2, &[".xlsx"]);
    directory.assert_fails("fit absent.csv --plot p.jpg", 2, &[".png"]);
    directory.assert_fails("fit absent.csv --report r.pdf", 2, &[".html"]);
    directory.assert_fails("fit absent.csv -o s.csv", 1, &["cannot read absent.csv"]);
}

#[test]
fn error_in_last_row_preserves_existing_output() {
    let directory = TestDirectory::new();
    directory.write("t.csv", directory.run_ok("sample moons -n 50000").stdout + "1,oops,upper\n");
    directory.write("s.csv", "old");
    for output in ["-o s.csv", ""] {
        directory.assert_fails(
            &format!("fit t.csv --kernel linear --max-memory 1MB --model m {output}"),
            1,
            &["row 50002"],
        );
    }
    assert_eq!(directory.read("s.csv"), "old");
}

#[test]
#[cfg(target_os = "linux")]
fn full_disk_is_reported_in_every_format() {
    let directory = TestDirectory::new();
    for name in ["s.csv", "s.xlsx", "s.parquet", "s.npy"] {
        std::os::unix::fs::symlink("/dev/full", directory.path(name)).unwrap();
        directory.assert_fails(
            &format!("fit wine.csv -o {name}"),
            1,
            &["cannot write", name, "No space left"],
        );
    }
}

#[test]
fn output_does_not_replace_other_file_kind() {
    let directory = TestDirectory::new();
    directory.run_ok("fit wine.csv -o book.xlsx --model model --plot plot.png --report page");
    directory.write("notes.txt", "some notes");
    fs::copy(directory.path("book.xlsx"), directory.path("book.csv")).unwrap();
    for (flag, name, kind) in [
        ("--model", "book.xlsx", "a workbook"),
        ("--model", "notes.txt", "a text file"),
        ("--model", "plot.png", "a PNG image"),
        ("--model", "page", "an HTML page"),
        ("--report", "model", "a model"),
        ("-o", "model", "a model"),
        ("-o", "book.csv", "a workbook"),
    ] {
        let content = fs::read(directory.path(name)).unwrap();
        directory.assert_fails(&format!("fit wine.csv {flag} {name}"), 2, &["would replace", kind]);
        assert_eq!(fs::read(directory.path(name)).unwrap(), content);
    }
    directory.write("empty", "");
    directory.run_ok("fit wine.csv -o notes.txt --model empty --plot plot.svg");
    directory.run_ok("fit wine.csv -o book.xlsx --model model --plot plot.png --report page");
    directory.run_ok("fit wine.csv --plot plot.svg");
}

#[test]
#[cfg(unix)]
fn file_descriptor_is_written_at_current_offset() {
    use std::io::Write;

    let directory = TestDirectory::new();
    let table = directory.run_ok("fit wine.csv").stdout;
    std::os::unix::fs::symlink("/dev/stdout", directory.path("link.csv")).unwrap();
    for (path, append) in [("/dev/stdout", true), ("/dev/fd/1", false), ("link.csv", true)] {
        directory.write("log.csv", "");
        let options = fs::File::options().write(true).append(append).clone();
        let mut log = options.open(directory.path("log.csv")).unwrap();
        writeln!(log, "before").unwrap();
        let mut command = directory.build_command(&format!("fit wine.csv -o {path}"));
        assert_eq!(run_command(command.stdout(log.try_clone().unwrap())).status, 0);
        writeln!(log, "after").unwrap();
        assert_eq!(directory.read("log.csv"), format!("before\n{table}after\n"));
    }
}

#[test]
fn formulas_are_escaped_in_delimited_text() {
    let directory = TestDirectory::new();
    let cells = ["=1+1", "@SUM(A1)", "+cmd", "-x,y", "-", "+", "-1.5e3", "+4", "a=b"];
    let rows = cells.iter().zip(1..).map(|(cell, row)| format!("\"{cell}\",{row},{}\n", row % 4));
    directory.write("t.csv", "=name,+x,y\n".to_owned() + &rows.collect::<String>());
    let output = directory.run_ok("fit t.csv --id 1 --model m");
    let escaped = ["'=1+1", "'@SUM(A1)", "'+cmd", "'-x,y"];
    assert_eq!(parse_text_column(&output.stdout, "'=name"), [&escaped, &cells[4..]].concat());
    assert_contains_all(&output.stderr, &["5 cells", "--no-escape-formulas"]);
    let verbatim = directory.run_ok("fit t.csv --id 1 --no-escape-formulas");
    assert_eq!(parse_text_column(&verbatim.stdout, "=name"), cells);
    assert!(!verbatim.stderr.contains("apostrophe"));

    directory.run_ok("denoise m t.csv -o clean.tsv");
    assert_eq!(get_header(&directory.read("clean.tsv")), "'=name\t'+x\ty");
    assert_eq!(get_header(&directory.run_ok("transform m clean.tsv").stdout), "'=name,PC1,PC2");
}

#[test]
fn skipped_records_add_row_numbers() {
    let directory = TestDirectory::new();
    for (body, flags, expected_rows) in [
        ("1,5,2\n,,\n4,1,3\n9,3,7\n", "--missing mean", ["2", "4", "5"]),
        (",,\n1,5,2\n4,1,3\n9,3,7\n", "", ["3", "4", "5"]),
        ("1,5,2\n4,1,3\n\n9,3,7\n", "", ["2", "3", "5"]),
        ("1,5,2\n0,0,0\n4,1,3\n9,3,7\n", "--skip-rows 3", ["2", "4", "5"]),
    ] {
        directory.write("t.csv", format!("a,b,c\n{body}"));
        for command in ["fit t.csv --model m", "transform m t.csv"] {
            let output = directory.run_ok(&format!("{command} {flags}"));
            assert_eq!(parse_text_column(&output.stdout, "row"), expected_rows);
            assert_contains_all(&output.stderr, &["1 row skipped"]);
        }
    }
    directory.write("t.csv", "a,b,c\nm,kg,s\n1,5,2\n4,1,3\n9,3,7\n,,\n");
    let output = directory.run_ok("fit t.csv --skip-rows 2");
    assert_eq!(get_header(&output.stdout), "PC1,PC2");
    assert_contains_all(&output.stderr, &["empty records below row 5"]);
}

#[test]
fn workbook_row_limit_is_enforced() {
    TestDirectory::new().assert_fails(
        "sample circles -n 1048576 -o t.xlsx",
        1,
        &["1,048,575", ".parquet"],
    );
}
