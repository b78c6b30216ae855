#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    checks::scim_filters(data);
});
