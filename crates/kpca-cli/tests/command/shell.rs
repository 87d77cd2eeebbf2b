//! Help, completions, exit statuses, standard input and pipes.

use std::io::{Read, Write};

use super::*;

#[test]
fn every_subcommand_help_has_examples() {
    let directory = TestDirectory::new();
    let help = directory.run_ok("--help").stdout;
    let commands =
        help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        commands.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"fit"));
    for command in commands.into_iter().filter(|&command| !matches!(command, "" | "help")) {
        assert_contains_all(
            &directory.run_ok(&format!("{command} --help")).stdout,
            &["Examples:", &format!("kpca {command} ")],
        );
    }
    assert_eq!(
        directory.run_ok("--version").stdout.trim(),
        concat!("kpca ", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn completions_include_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert_contains_all(
            &TestDirectory::new().run_ok(&format!("completions {shell}")).stdout,
            &["landmarks", "transform"],
        );
    }
}

#[test]
fn usage_error_exits_with_status_2() {
    let directory = TestDirectory::new();
    directory.assert_fails("", 2, &["Usage"]);
    directory.assert_fails("fit wine.csv --standardzie", 2, &["--standardize"]);
    directory.assert_fails("fit wine.csv --label grape", 2, &["\"grape\"", "\"cultivar\""]);
    for flag in [
        "-k 0",
        "-k 1.5",
        "--kernel gauss",
        "--gamma wide",
        "--max-memory lots",
        "--encoding klingon",
    ] {
        directory.assert_fails(
            &format!("fit wine.csv {flag}"),
            2,
            &[flag.split(' ').nth(1).unwrap()],
        );
    }
}

#[test]
fn quiet_suppresses_stderr_and_pipe_disables_progress_bar() {
    let directory = TestDirectory::new();
    let (verbose, quiet) =
        (directory.run_ok("fit wine.csv"), directory.run_ok("fit wine.csv --quiet"));
    assert_eq!((quiet.stdout, quiet.stderr), (verbose.stdout, String::new()));
    assert!(!verbose.stderr.contains(['\r', '\x1b']));
}

#[test]
fn stdin_accepts_every_format() {
    let directory = TestDirectory::new();
    for file in ["t.csv", "t.xlsx", "t.parquet", "t.npy"] {
        directory.run_ok(&format!("sample moons -n 40 -o {file}"));
        let (reader, mut writer) = std::io::pipe().unwrap();
        let bytes = fs::read(directory.path(file)).unwrap();
        let writer_thread = std::thread::spawn(move || writer.write_all(&bytes).unwrap());
        assert_eq!(
            run_command(directory.build_command("fit -").stdin(reader)).stdout,
            directory.run_ok(&format!("fit {file}")).stdout
        );
        writer_thread.join().unwrap();
    }
}

#[test]
fn broken_pipe_exits_with_status_0_and_writes_output_files() {
    let directory = TestDirectory::new();
    directory.run_ok("sample circles -n 200000 -o t.csv");
    for arguments in [
        "sample circles -n 50000",
        "fit t.csv --kernel linear --max-memory 8MB --plot p.svg --model m",
    ] {
        let mut command = directory.build_command(&format!("{arguments} -q"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
    assert_eq!(directory.list_files(), ["m", "p.svg", "t.csv", "wine.csv"]);
}
