//! The fuzz targets' checks, on their seeds and on each with one byte damaged or its end cut off.

#[path = "../fuzz/checks.rs"]
mod checks;

use std::fs;

fn try_seeds(target: &str, check: fn(&[u8]) -> bool) {
    let directory = format!("{}/tests/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let seed = fs::read(&path).unwrap();
        assert!(check(&seed), "{} is not accepted", path.display());
        for at in 0..seed.len() {
            check(&seed[..at]);
            for byte in b"\"\\/{,\n\0\xff" {
                check(&[&seed[..at], &[*byte], &seed[at + 1..]].concat());
            }
        }
    }
}

macro_rules! targets {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            try_seeds(stringify!($target), checks::$target);
        }
    )*};
}

targets!(
    envelope,
    answer,
    sse,
    mirrors,
    sealed,
    redirects,
    resources,
    client_metadata,
    scim_filters
);
