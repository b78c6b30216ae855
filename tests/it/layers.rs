//! The direction of imports, as `docs/architecture.md` describes it.

use std::{collections::BTreeSet, fs, path::Path};

const FACES: &[&str] = &["console", "gateway", "oauth", "scim", "signin"];
const ABOVE_FACES: &[&str] = &["cli", "server"];
const SHARED_BY_FACES: &[&str] = &["admin", "pages", "web", "app"];
const CORE: &[&str] = &[
    "access",
    "identity",
    "credentials",
    "pins",
    "backend",
    "child",
    "audit",
    "limits",
    "policy",
    "telemetry",
];
const GROUND: &[&str] = &["store", "keys", "outbound", "config", "mcp", "model"];

/// The product's code in a module, without its tests.
fn source(directory: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => source(path),
        false if path.ends_with("tests.rs") => String::new(),
        false => fs::read_to_string(path).unwrap(),
    };
    fs::read_dir(directory).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// The names that follow `crate::`, also within its braces.
fn imports(source: &str) -> BTreeSet<&str> {
    fn name(text: &str) -> Option<&str> {
        text.trim_start().split(|c: char| !c.is_alphanumeric()).next().filter(|n| !n.is_empty())
    }
    let mut found = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        found.extend(name(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.extend(name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn imports_are_found_however_they_are_written() {
    let found = imports("use crate::{a::{b, c}, d::E,\n f};\nfn g() { crate::h::i(j, k) }");
    assert_eq!(found, ["a", "d", "f", "h"].into());
}

#[test]
fn imports_point_down_and_faces_do_not_import_each_other() {
    let order = [ABOVE_FACES, FACES, SHARED_BY_FACES, CORE, GROUND].concat();
    let rank = |module: &str| order.iter().position(|m| *m == module).expect(module);
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        if !path.is_dir() {
            continue;
        }
        let (module, code) = (path.file_name().unwrap().to_str().unwrap(), source(&path));
        for import in imports(&code).into_iter().filter(|import| *import != module) {
            let are_faces = FACES.contains(&module) && FACES.contains(&import);
            assert!(rank(module) < rank(import) && !are_faces, "{module} imports {import}");
        }
        for (library, is_allowed) in [
            ("actix_web::", rank(module) < rank("app")),
            ("sqlx::query", module == "store"),
            ("tokio::", !["policy", "mcp", "model"].contains(&module)),
        ] {
            assert!(is_allowed || !code.contains(library), "{module} uses {library}");
        }
    }
}
