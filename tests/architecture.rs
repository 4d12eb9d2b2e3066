//! The shape of `src/`, which docs/architecture.md describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Each may use only those before it.
const FOLDERS: [&str; 7] = ["tensor", "runtime", "primitive", "kernel", "plan", "context", "ops"];
const PLAN: [&str; 9] =
    ["backend", "place", "rules", "packing", "routine", "program", "draft", "tiled", "whole"];
const TILED: [&str; 7] = ["nest", "tiles", "stage", "copy", "builder", "elementwise", "terms"];

/// The path under `src/` of each file, and its code without comments and unit tests.
fn sources() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources) = (vec![root.clone()], BTreeMap::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| !line.starts_with("mod tests"));
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        sources.insert(name, code.join("\n"));
    }
    sources
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that follow `prefix`, as `a` in `prefix a::b`, or `a` and `c` in `prefix {a::b, c}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let items = |rest: &'a str| match rest.starts_with('{') {
        true => rest.split(';').next().unwrap().split(',').collect(),
        false => vec![rest],
    };
    code.split(prefix).skip(1).flat_map(items).filter_map(|item| words(item).next()).collect()
}

/// Checks the children of a folder, such as `plan/`, by the paths that they spell.
fn check_order(folder: &str, order: &[&str]) {
    let sources = sources();
    let root =
        &sources[&if folder.is_empty() { "lib.rs".into() } else { format!("{folder}mod.rs") }];
    // A name that the folder's root exports stands for the child that it comes from.
    let rank = |name: &str| {
        let exports = |child: &str| names_after(root, &format!("use {child}::")).contains(&name);
        order.iter().position(|&child| child == name || exports(child))
    };
    let mut uses = 0;
    for (path, code) in &sources {
        let Some(within) = path.strip_prefix(folder) else { continue };
        let Some(own) = rank(words(within).next().unwrap()) else {
            let is_shared = ["mod.rs", "lib.rs", "error.rs", "by_key.rs"].contains(&within);
            assert!(is_shared, "{path} has no place in the order");
            continue;
        };
        let depth = within.matches('/').count() + usize::from(!within.ends_with("mod.rs"));
        let prefixes = [format!("crate::{}", folder.replace('/', "::")), "super::".repeat(depth)];
        for name in prefixes.iter().flat_map(|prefix| names_after(code, prefix)) {
            assert!(rank(name).is_none_or(|used| used <= own), "{path} uses the later `{name}`");
            uses += usize::from(rank(name).is_some_and(|used| used < own));
        }
    }
    assert!(uses >= order.len(), "the paths in {folder:?} were not understood");
}

#[test]
fn each_folder_uses_only_those_above_it() {
    check_order("", &FOLDERS);
}

#[test]
fn each_file_of_the_planner_uses_only_those_above_it() {
    check_order("plan/", &PLAN);
    check_order("plan/tiled/", &TILED);
}

#[test]
fn the_name_of_a_type_means_one_thing() {
    let mut files = BTreeMap::<String, Vec<String>>::new();
    // Only one instruction set's file is `baseline`.
    for (path, code) in sources().into_iter().filter(|(path, _)| !path.ends_with("neon.rs")) {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words =
                words(line).skip_while(|word| !["struct", "enum", "trait", "type"].contains(word));
            if let Some(name) = words.nth(1) {
                files.entry(name.to_owned()).or_default().push(path.clone());
            }
        }
    }
    assert_eq!(files["Softmax"], ["ops/softmax/mod.rs"]);
    files.retain(|_, paths| paths.len() > 1);
    assert!(files.is_empty(), "{files:#?}");
}

#[test]
fn unsafe_is_allowed_by_file_and_never_by_folder() {
    let sources = sources();
    assert!(sources["lib.rs"].contains("#![deny(unsafe_code)]"));
    for (path, code) in sources.iter().filter(|(_, code)| code.contains("#![allow(unsafe_code)]")) {
        assert!(!path.ends_with("mod.rs"), "{path} allows it for a whole folder");
        // The macro `intrinsics` puts each body in an unsafe block.
        assert!(
            words(code).any(|word| word == "unsafe" || word == "intrinsics"),
            "{path} has no use for it"
        );
    }
}
