//! The relay, under a program that makes any calls in any order on a cable that fails.

#![no_main]

#[path = "../../tests/relay/any_program.rs"]
mod any_program;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    any_program::run(bytes);
});
