//! Whatever a segment's blocks hold behind right checksums, a node reports a fault or reads its log in order.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| quorlog_fuzz::storage::alter_and_read("segment-", input));
