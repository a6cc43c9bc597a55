//! The blocks that the processor feeds to SHA-256 as an enclave is built. Their digest is MRENCLAVE.

/// The bytes that one EEXTEND measures.
pub const CHUNK: usize = 256;

pub type Block = [u8; 64];

fn block(name: &[u8; 8], first: &[u8], second: u64) -> Block {
    let mut block = [0; 64];
    block[..8].copy_from_slice(name);
    block[8..][..first.len()].copy_from_slice(first);
    block[8 + first.len()..][..8].copy_from_slice(&second.to_le_bytes());
    block
}

pub fn ecreate(ssa_frame_pages: u32, size: u64) -> Block {
    block(b"ECREATE\0", &ssa_frame_pages.to_le_bytes(), size)
}

/// Gives `digest` the blocks of EADD for the `len` bytes of pages at `offset`, and of EEXTEND if there is `content`.
pub fn pages(offset: usize, len: usize, flags: u64, content: Option<&[u8]>, digest: &mut dyn FnMut(&[u8])) {
    const PAGE: usize = pal_abi::PAGE_SIZE;
    const BLOCKS_OF_A_PAGE: usize = 1 + PAGE / CHUNK * (1 + CHUNK / 64);
    let eadd = block(b"EADD\0\0\0\0", &[0; 8], flags);
    let place = |block: &mut Block, at: usize| block[8..16].copy_from_slice(&((offset + at) as u64).to_le_bytes());
    // The hash is much faster on long inputs, and without EDMM there may be millions of pages.
    let mut blocks = [eadd; BLOCKS_OF_A_PAGE];
    let Some(content) = content else {
        for first in (0..len).step_by(BLOCKS_OF_A_PAGE * PAGE) {
            let batch = &mut blocks[..BLOCKS_OF_A_PAGE.min((len - first) / PAGE)];
            batch.iter_mut().enumerate().for_each(|(index, block)| place(block, first + index * PAGE));
            digest(batch.as_flattened());
        }
        return;
    };
    for (at, page) in (0..).step_by(PAGE).zip(content[..len].chunks(PAGE)) {
        place(&mut blocks[0], at);
        for (index, record) in blocks[1..].chunks_mut(1 + CHUNK / 64).enumerate() {
            record[0] = block(b"EEXTEND\0", &[0; 8], 0);
            place(&mut record[0], at + index * CHUNK);
            record[1..].as_flattened_mut().copy_from_slice(&page[index * CHUNK..][..CHUNK]);
        }
        digest(blocks.as_flattened());
    }
}
