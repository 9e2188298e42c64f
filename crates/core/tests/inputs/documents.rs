//! The configuration that the manual shows.

use std::path::Path;

use ratezone_core::config::Config;

#[test]
fn every_toml_block_in_the_manual_is_a_valid_configuration() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut blocks = 0;
    for page in pages.chain([root.join("README.md")]) {
        let name = page.display().to_string();
        let text = std::fs::read_to_string(&page).expect(&name);
        for (start, fence) in text.match_indices("```toml\n") {
            let (before, rest) = text.split_at(start + fence.len());
            let block = rest.split_once("```").expect("the block is closed").0;
            let is_cargo_manifest = block.starts_with("[dependencies]");
            if is_cargo_manifest {
                continue;
            }
            // Blank lines in front make an error name the page's own line.
            let padded = "\n".repeat(before.matches('\n').count()) + block;
            Config::parse(&name, &padded, &|_| Ok(String::new())).unwrap();
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}
