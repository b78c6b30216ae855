#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    checks::client_metadata(data);
});
