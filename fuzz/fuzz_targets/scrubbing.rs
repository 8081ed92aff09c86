#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| context_proxy::properties::scrubbing(input));
