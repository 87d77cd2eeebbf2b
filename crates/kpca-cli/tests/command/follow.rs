//! `--follow`: rows that are answered as they arrive on standard input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::*;

/// A line that has not arrived after this long is taken to be held back by the command.
const TIMEOUT: Duration = Duration::from_secs(60);

const TRAINING_TABLE: &str =
    "name,flow,level,heat,kind\na,1,5,2,x\nb,4,1,3,y\nc,9,3,7,x\nd,2,8,1,y\n";

/// A running command whose standard input stays open.
pub struct LiveCommand {
    child: Child,
    stdin: ChildStdin,
    lines: Receiver<String>,
}

impl LiveCommand {
    pub fn spawn(directory: &TestDirectory, line: &str) -> Self {
        let mut command = directory.build_command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { child, stdin, lines }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin.write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn read_line(&self) -> String {
        self.lines.recv_timeout(TIMEOUT).unwrap()
    }

    /// Closes standard input, and returns the output that has not been read.
    pub fn finish(self) -> CommandOutput {
        drop(self.stdin);
        let output = self.child.wait_with_output().unwrap();
        CommandOutput {
            status: output.status.code().unwrap(),
            stdout: self.lines.iter().map(|line| line + "\n").collect(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Creates a directory with the PCA model `m` of `TRAINING_TABLE`.
fn create_directory_with_model() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("training.csv", TRAINING_TABLE);
    directory.run_ok("fit training.csv --kernel linear --model m");
    directory
}

fn run_with_input(directory: &TestDirectory, line: &str, input: impl AsRef<[u8]>) -> CommandOutput {
    let mut command = LiveCommand::spawn(directory, line);
    command.send(input);
    command.finish()
}

/// Asserts that two tables have the same text, and the same numbers up to rounding.
#[track_caller]
pub fn assert_same_table(actual: &str, expected: &str) {
    let [actual_cells, expected_cells] =
        [actual, expected].map(|table| table.split([',', '\n']).collect::<Vec<_>>());
    assert_eq!(actual_cells.len(), expected_cells.len(), "{actual}\n{expected}");
    for (actual, expected) in actual_cells.into_iter().zip(expected_cells) {
        match (actual.parse::<f64>(), expected.parse::<f64>()) {
            (Ok(actual), Ok(expected)) => {
                assert_close(&[actual], &[expected], 1e-9 * (1.0 + expected.abs()))
            }
            _ => assert_eq!(actual, expected),
        }
    }
}

#[test]
fn each_row_is_answered_before_the_next_is_sent() {
    let directory = TestDirectory::new();
    let wine = directory.read("wine.csv");
    for (training, line) in [
        ("fit wine.csv --standardize", "transform m"),
        ("classify wine.csv --label cultivar", "predict m"),
        ("monitor wine.csv wine.csv", "monitor m"),
    ] {
        directory.run_ok(&format!("{training} --model m"));
        let mut command = LiveCommand::spawn(&directory, &format!("{line} --follow"));
        let mut actual = String::new();
        for (index, row) in wine.lines().enumerate() {
            command.send(format!("{row}\n"));
            // The header of the result comes with its first row.
            let line_count = [0, 2, 1][index.min(2)];
            actual.extend((0..line_count).map(|_| command.read_line() + "\n"));
        }
        let output = command.finish();
        assert_eq!((output.status, &*output.stdout), (0, ""));
        assert_contains_all(&output.stderr, &["178 valid, 0 malformed"]);
        assert_same_table(&actual, &directory.run_ok(&format!("{line} wine.csv")).stdout);
    }
}

#[test]
fn dialects_are_read_as_in_a_file() {
    let directory = create_directory_with_model();
    let utf16 = "\u{feff}flow\tlevel\theat\r\n1\t2\t3\r\n4\t5.5\t6\r\n".encode_utf16();
    let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
    for (input, flags) in [
        (&b"HEAT;flow;level\r\n1;2;3\r\n4,5;1.234,5;6\r\n"[..], ""),
        (b"heat\tflow\tlevel\r1\t2\t3\r4,5\t7,25\t6", ""),
        (b"\xef\xbb\xbfLog of unit 7\n\nflow,level,heat,unused\n1,2,3,4\n5,6,7,8\n", ""),
        (b"  1.5   2   3e1\n  4   5   6\n", ""),
        (b"p,1,2,3,x\nq,4,5,6,y\n", ""),
        (b"1,,3\n4,5,6\n", "--missing mean"),
        (b"flow,level,heat\n1,,3\n4,5,6\n", "--missing drop"),
        (b"flow,level,heat,note\n1,2,3,\n4,5,6,\"two\nlines\"\n7,8,9,=1+1\n", ""),
        (b"note,flow,level,heat\n\"two\nlines\",1,2,3\nx,4,5,6\n", ""),
        (b"flow level heat\n\"r1\" 1 2 3\n\"r2\" 4 5 6\n", ""),
        (b"flow,level,heat\nl/s,m,K\n1,2,3\n4,5,6\n", "--skip-rows 2"),
        (b"flow,level,heat,site\n1,2,3,K\xf6ln\n", "--encoding latin1"),
        (&utf16, ""),
    ] {
        directory.write("t", input);
        let expected = directory.run_ok(&format!("transform m t {flags}")).stdout;
        let output = run_with_input(&directory, &format!("transform m - --follow {flags}"), input);
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
        assert_same_table(&output.stdout, &expected);
    }
}

#[test]
fn malformed_row_is_reported_and_gets_an_empty_result() {
    let directory = create_directory_with_model();
    let expected = run_with_input(&directory, "transform m -", "1,2,3\n").stdout;
    let valid = expected.lines().nth(1).unwrap();
    for (row, fragment) in [
        (&b"1,2.x,3"[..], "\"level\": \"2.x\" is not a number"),
        (b"1,2", "has 2 cells"),
        (b"1,2,3,4", "has 4 cells"),
        (b"1,2,3,4,5", "has 5 cells"),
        (b"1,,3", "\"level\": the cell is missing"),
        (b",,", "the cell is missing"),
        (b"1,inf,3", "infinite"),
        (b"1,\"2,3", "not closed"),
        (b"1,\xff,3", "not UTF-8"),
        (b"flow,level,heat", "is not a number"),
    ] {
        for index in [0, 2] {
            let mut rows = [&b"1,2,3"[..]; 5];
            rows[index] = row;
            let mut command = LiveCommand::spawn(&directory, "transform m --follow --quiet");
            command.send([b"flow,level,heat\n", &rows.join(&b'\n')[..], b"\n"].concat());
            let mut expected = vec!["PC1,PC2", valid, valid, valid, valid, valid];
            expected[index + 1] = ",";
            assert_eq!(
                (0..6).map(|_| command.read_line()).collect::<Vec<_>>(),
                expected,
                "{fragment}"
            );
            let output = command.finish();
            assert_eq!((output.status, output.stderr.lines().count()), (0, 1), "{}", output.stderr);
            assert_contains_all(
                &output.stderr,
                &[&format!("warning: standard input, row {}", index + 2), fragment],
            );
        }
    }
}

#[test]
fn row_that_the_model_rejects_does_not_end_the_stream() {
    let directory = create_directory_with_model();
    directory.run_ok("fit training.csv --kernel chi2 --model m");
    let output = run_with_input(&directory, "transform m --follow", "1,2,3\n1,-2,3\n1,2,3\n");
    assert_contains_all(
        &output.stderr,
        &["row 2, column \"level\": the value is negative", "2 valid, 1 malformed"],
    );
    assert_eq!((output.status, output.stdout.lines().count()), (0, 4));
}

#[test]
fn table_that_lacks_a_column_fails_at_its_first_row() {
    let directory = create_directory_with_model();
    let mut command = LiveCommand::spawn(&directory, "transform m --follow");
    command.send("flow,level\n1,2\n");
    assert_eq!(
        command.lines.recv_timeout(TIMEOUT),
        Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
    );
    let output = command.finish();
    assert_eq!(output.status, 1);
    assert_contains_all(&output.stderr, &["lacks 1 column", "\"heat\""]);
}

#[test]
fn follow_rejects_what_it_cannot_stream() {
    let directory = create_directory_with_model();
    directory.run_ok("denoise m training.csv -o t.parquet");
    directory.assert_fails("transform m t.parquet --follow", 2, &["lines of text"]);
    directory.assert_fails("transform m --follow -o s.xlsx", 2, &["s.xlsx", ".csv"]);
    directory.assert_fails("transform m --follow --transpose", 2, &["--transpose"]);
    directory.assert_fails("transform m --follow", 1, &["standard input is empty"]);
    directory.assert_fails("transform m", 2, &["DATA"]);
    directory.assert_fails("monitor training.csv --follow", 2, &["--model"]);
}

#[test]
fn output_file_and_plot_are_written() {
    let directory = create_directory_with_model();
    directory.write("s.csv", "old\n".repeat(100));
    directory.run_ok("transform m training.csv --follow -o s.csv --plot p.svg");
    assert_same_table(
        &directory.read("s.csv"),
        &directory.run_ok("transform m training.csv").stdout,
    );
    assert_contains_all(&directory.read("p.svg"), &["PCA of training.csv"]);
}
