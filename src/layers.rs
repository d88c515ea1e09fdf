//! Holds the imports to one direction. Unit tests are not part of the product, and may use any layer.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders of `src`, from the bottom up. Each may import only from the layers before its own.
const LAYERS: [&[&str]; 11] = [
    &["base", "sim"],
    &["protocol", "sandbox"],
    &["model"],
    &["dataset", "engine"],
    &["analysis", "client"],
    &["archive", "server"],
    &["compare", "merge", "telemetry", "workload"],
    &["driver", "launch", "render"],
    &["session", "verify"],
    &["flags"],
    &["cli"],
];
/// They configure, start or recognise the simulator. The code that measures must share nothing with it.
const SIMULATOR_USERS: [&str; 5] = ["sim", "server", "session", "flags", "cli"];
const INLINE_TESTS: &str = "#[cfg(test)]\nmod tests {";
/// The entry points, and the code that only tests compile.
const ABOVE_ALL_LAYERS: [&str; 6] = ["campaign", "fuzz.rs", "layers.rs", "lib.rs", "main.rs", "testing.rs"];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with('.')).collect()
}

fn product_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(folder) {
        if path.file_stem().unwrap() == "tests" {
            continue;
        }
        if path.is_dir() {
            files.extend(product_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// The first name of each path from the crate's root. `depth` is the number of modules that the file lies in.
fn imported_names(source: &str, depth: usize) -> Vec<String> {
    let product = match source.split_once(INLINE_TESTS) {
        // As rustfmt lays it out, only the module's own closing brace starts a line.
        Some((before, tests)) => [before, tests.split_once("\n}").unwrap().1].concat(),
        None => source.to_owned(),
    };
    let code: String = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    assert!(!code.contains("use crate as "), "an alias of the crate hides its imports");
    assert!(!code.contains("{super::"), "a `super` inside braces hides its import");
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(group) => names.extend(first_names(group)),
            None => names.push(first_name(path)),
        }
    }
    names
}

fn first_name(path: &str) -> String {
    path.trim_start().chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
}

/// Of the paths in `a::{b, c}, d}`, which follows an opening brace.
fn first_names(group: &str) -> Vec<String> {
    let mut names = vec![first_name(group)];
    let mut nesting = 0;
    for (at, letter) in group.char_indices() {
        match letter {
            '{' => nesting += 1,
            '}' if nesting == 0 => break,
            '}' => nesting -= 1,
            ',' if nesting == 0 => names.push(first_name(&group[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn imports_run_one_way() {
    let mut backwards = Vec::new();
    for (layer, modules) in LAYERS.iter().enumerate() {
        let below = LAYERS[..layer].concat();
        for module in *modules {
            for file in product_files(&src().join(module)) {
                let path = file.strip_prefix(src()).unwrap();
                let depth = path.iter().filter(|part| *part != "mod.rs").count();
                for name in imported_names(&fs::read_to_string(&file).unwrap(), depth) {
                    let is_allowed = match name.as_str() {
                        "sim" => SIMULATOR_USERS.contains(module),
                        name => name == *module || below.contains(&name),
                    };
                    if !is_allowed {
                        backwards.push(format!("{} imports {name}", path.display()));
                    }
                }
            }
        }
    }
    assert_eq!(backwards, [""; 0]);
}

#[test]
fn every_module_is_in_a_layer() {
    let mut found: Vec<String> =
        entries(&src()).iter().map(|path| path.file_name().unwrap().to_string_lossy().into_owned()).collect();
    let mut listed = [LAYERS.concat(), ABOVE_ALL_LAYERS.to_vec()].concat();
    found.sort();
    listed.sort();
    assert_eq!(found, listed);
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let source = "use crate::a::B;\nuse crate::{\n    b::{c, d},\n    e,\n};\nuse super::super::f;\nuse super::sibling;\n\
                  // crate::comment\nfn g() { crate::h::i(); }\n#[cfg(test)]\nmod tests {\n    use crate::testing;\n}\nuse crate::j;";
    assert_eq!(imported_names(source, 2), ["a", "b", "e", "f", "h", "j"]);
}
