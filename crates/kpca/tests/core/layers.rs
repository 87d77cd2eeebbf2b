//! Checks on the source text that keep the core's imports acyclic and the CPU back end private.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The top-level modules. Each may import only from those before it.
const LAYERS: &str = "error scalar report runtime simd data random linalg kernel backend eigen \
    statistics preprocessing nystrom decomposition model_selection preimage inspection classify \
    novelty tune format datasets internal";

struct SourceFile {
    /// The path relative to `src`.
    path: PathBuf,
    module: String,
    /// The text without comments and without the test module at its end.
    code: String,
}

/// Reads every file under `src`, except the crate root and the files named `tests.rs`.
fn read_sources() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !path.ends_with("tests.rs")
            && path != root.join("lib.rs")
        {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>();
            let path = path.strip_prefix(&root).unwrap().to_owned();
            let module = path.iter().next().unwrap().to_str().unwrap().replace(".rs", "");
            sources.push(SourceFile { path, module, code: code.join("\n") });
        }
    }
    sources
}

fn split_identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_alphanumeric() && character != '_')
}

#[test]
fn every_module_has_a_layer() {
    let sources = read_sources();
    let modules: BTreeSet<&str> = sources.iter().map(|source| source.module.as_str()).collect();
    assert_eq!(modules, LAYERS.split_whitespace().collect());
}

#[test]
fn modules_import_only_from_earlier_layers() {
    let find_layer = |name: &str| LAYERS.split_whitespace().position(|layer| layer == name);
    for SourceFile { path, module, code } in read_sources() {
        for suffix in code.split("crate::").skip(1) {
            let target = split_identifiers(suffix).next().unwrap();
            assert!(
                find_layer(target).is_some() && find_layer(target) <= find_layer(&module),
                "{path:?} names `crate::{target}`, which is neither `{module}` nor an earlier layer"
            );
        }
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        assert!(!code.contains(&"super::".repeat(depth)), "{path:?} reaches the root by `super`");
    }
}

#[test]
fn cpu_details_are_private_to_the_back_end() {
    for source in read_sources().iter().filter(|source| source.module != "backend") {
        let name =
            split_identifiers(&source.code).find(|name| ["PANEL_WIDTH", "Cpu"].contains(name));
        assert_eq!(name, None, "in {:?}", source.path);
    }
}
