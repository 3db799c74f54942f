//! Its input and its checks are described at `remora::fuzz::check_envelope`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| remora::fuzz::check_envelope(input));
