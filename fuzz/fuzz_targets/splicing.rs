#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| proxy_core::properties::splicing(input));
