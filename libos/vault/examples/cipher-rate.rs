//! Prints the bytes a second that `ring` encrypts with AES-256-GCM in 64 KiB pieces, for `benches/vault.py`.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use std::time::Instant;

const PIECES: u128 = 1 << 14;

fn main() {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[0; 32]).expect("it has 256 bits"));
    let (mut piece, start) = (vec![0; 64 << 10], Instant::now());
    for count in 0..PIECES {
        let nonce = Nonce::try_assume_unique_for_key(&count.to_le_bytes()[..12]).expect("it has 96 bits");
        let _ = std::hint::black_box(key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut piece));
    }
    println!("{:.0}", (PIECES as usize * piece.len()) as f64 / start.elapsed().as_secs_f64());
}
