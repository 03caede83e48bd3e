//! Hashes and random tokens, in the encodings that Foundation stores.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

pub fn sha256(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    let mut sum = [0; 32];
    sum.copy_from_slice(digest(&SHA256, bytes.as_ref()).as_ref());
    sum
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha256(bytes))
}

pub fn random_bytes(count: usize) -> Vec<u8> {
    let mut random = vec![0; count];
    (SystemRandom::new().fill(&mut random)).expect("the system provides random bytes");
    random
}

/// Unpadded base64url of `bytes` random bytes.
pub fn random_token(bytes: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random_bytes(bytes))
}
