//! End-to-end tests of the command. Each runs in a temporary directory that contains `wine.csv`.

mod analysis;
mod classify;
mod files;
mod fit;
mod follow;
mod memory;
mod shell;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

struct TestDirectory(tempfile::TempDir);

struct CommandOutput {
    status: i32,
    stdout: String,
    stderr: String,
}

impl TestDirectory {
    fn new() -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        directory.write("wine.csv", include_str!("../../../../data/wine.csv"));
        directory
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn list_files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn build_command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kpca"));
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    fn run(&self, line: &str) -> CommandOutput {
        run_command(&mut self.build_command(line))
    }

    #[track_caller]
    fn run_ok(&self, line: &str) -> CommandOutput {
        let output = self.run(line);
        assert_eq!(output.status, 0, "kpca {line}: {}", output.stderr);
        output
    }

    /// Asserts the exit status, that stderr contains all `fragments`, and that no output was
    /// written.
    #[track_caller]
    fn assert_fails(&self, line: &str, status: i32, fragments: &[&str]) {
        let initial_files = self.list_files();
        let output = self.run(line);
        assert_eq!(
            (output.status, &*output.stdout),
            (status, ""),
            "kpca {line}: {}",
            output.stderr
        );
        assert_contains_all(&output.stderr, fragments);
        assert_eq!(self.list_files(), initial_files);
    }

    fn inspect(&self, model: &str) -> serde_json::Value {
        serde_json::from_str(&self.run_ok(&format!("inspect {model} --json")).stdout).unwrap()
    }
}

fn run_command(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    CommandOutput { status: output.status.code().unwrap(), stdout, stderr }
}

fn get_header(table: &str) -> &str {
    table.lines().next().unwrap()
}

fn parse_text_column(table: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    let column = reader.headers().unwrap().iter().position(|header| header == name).expect(name);
    reader.records().map(|record| record.unwrap()[column].to_owned()).collect()
}

fn parse_numeric_column(table: &str, name: &str) -> Vec<f64> {
    parse_text_column(table, name).iter().map(|cell| cell.parse().unwrap()).collect()
}

#[track_caller]
fn assert_contains_all(text: &str, fragments: &[&str]) {
    assert!(
        fragments.iter().all(|fragment| text.contains(fragment)),
        "{fragments:?} are not all in: {text}"
    );
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected}");
    }
}
