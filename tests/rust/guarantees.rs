//! The page of guarantees names only tests that exist.

use std::path::Path;

/// The text of every Rust and Python file under `directory`.
fn sources(directory: &Path) -> String {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let text = |path: std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => sources(&path),
        Some(end) if end == "rs" || end == "py" => std::fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    paths.map(text).collect()
}

#[test]
fn every_guarantee_names_its_tests_and_each_of_them_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let sources = sources(&root.join("tests")) + &sources(&root.join("crates"));
    let page = std::fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    for section in page.split("\n## ").skip(1) {
        let (_, rest) = section
            .split_once("\nTests:\n\n- `")
            .unwrap_or_else(|| panic!("no tests in {section}"));
        for name in rest.split("\n\n").next().unwrap().split('`').step_by(2) {
            // The last form is a row of a macro that makes one test for each algorithm.
            let forms =
                [format!("fn {name}("), format!("def {name}("), format!(" {name}: limits::")];
            assert!(forms.iter().any(|form| sources.contains(form)), "no test is called {name}");
        }
    }
}
