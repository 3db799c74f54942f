//! Its input and its checks are described at `remora::fuzz::check_framing`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| remora::fuzz::check_framing(input));
