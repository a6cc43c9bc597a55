//! CPUID faults in an enclave. The host hands in its answers once, and these are made safe to act on.
//!
//! A host that claims a feature falsely only makes an instruction fault. One that hides a feature could steer a
//! program to code that leaks by its timing, and a false size could make XSAVE overrun a buffer.

use crate::arch;
use alloc::vec::Vec;
use core::arch::x86_64::__cpuid_count;

/// EAX and ECX going in, and EAX, EBX, ECX and EDX coming out.
pub type Leaf = [u32; 6];

/// The most that an enclave takes.
pub const MAX_LEAVES: usize = 256;

const EXTENDED: u32 = 0x8000_0000;
const LAST_BASIC: u32 = 0x1f;
const LAST_EXTENDED: u32 = 0x8000_0021;
const FEATURES: u32 = 1;
const MORE_FEATURES: u32 = 7;
const XSAVE: u32 = 0xd;
pub const SGX: u32 = 0x12;

/// FPU, TSC, CX8, CMOV, MMX, FXSR, SSE and SSE2, in EDX of leaf 1.
const ALWAYS_EDX: u32 = 0x0780_8111;
/// SSE3, PCLMULQDQ, SSSE3, CX16, SSE4.1, SSE4.2, MOVBE, POPCNT, AES, XSAVE, OSXSAVE and RDRAND, in its ECX.
const ALWAYS_ECX: u32 = 0x4ed8_2203;
/// FSGSBASE, in EBX of leaf 7.
const ALWAYS_EBX: u32 = 1;

/// Where each feature is: ECX of leaf 1, and EBX, ECX and EDX of leaf 7.
type Features = [u32; 4];
/// FMA, AVX and F16C; AVX2; VAES and VPCLMULQDQ.
const NEED_AVX: Features = [0x3000_1000, 0x20, 0x600, 0];
const NEED_AVX512: Features = [0, 0xdc23_0000, 0x5842, 0x0080_010c];
/// MPX; protection keys and shadow stacks; branch tracking and AMX. Their state is never in XFRM.
const NEVER: Features = [0, 0x4000, 0x98, 0x0350_0000];

/// The size of each XSAVE component of [`arch::XFRM`] past SSE, and its offset with and without a gap for MPX.
const COMPONENTS: [(u32, u32, [u32; 2]); 4] =
    [(2, 256, [576, 576]), (5, 64, [1088, 832]), (6, 512, [1152, 896]), (7, 1024, [1664, 1408])];

fn subleaves(leaf: u32) -> u32 {
    match leaf {
        4 | XSAVE | 0x8000_001d => 8,
        0xb | 0x1f | SGX => 4,
        MORE_FEATURES => 2,
        _ => 1,
    }
}

/// What a host hands in.
pub fn of_this_processor() -> Vec<Leaf> {
    let range = |first, last: u32| first..=__cpuid_count(first, 0).eax.min(last);
    let leaves = range(0, LAST_BASIC).chain(range(EXTENDED, LAST_EXTENDED));
    let ask = |leaf, subleaf| {
        let answer = __cpuid_count(leaf, subleaf);
        [leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx]
    };
    leaves.flat_map(|leaf| (0..subleaves(leaf)).map(move |subleaf| ask(leaf, subleaf))).collect()
}

/// The host's own answer. What it left out is zeros.
pub fn claimed(table: &[Leaf], leaf: u32, subleaf: u32) -> [u32; 4] {
    let subleaf = if subleaves(leaf) == 1 { 0 } else { subleaf };
    let found = table.iter().find(|row| row[..2] == [leaf, subleaf]);
    found.map_or([0; 4], |&[_, _, eax, ebx, ecx, edx]| [eax, ebx, ecx, edx])
}

/// The answer for code that may use the vector state in `xfrm`.
pub fn sanitised(table: &[Leaf], leaf: u32, subleaf: u32, xfrm: u64) -> [u32; 4] {
    let [eax, ebx, ecx, edx] = claimed(table, leaf, subleaf);
    let (has_avx, has_avx512) = (xfrm & 4 != 0, xfrm & arch::XFRM == arch::XFRM);
    let unless = |has: bool, features: u32| if has { 0 } else { features };
    let allowed = |at: usize| !(NEVER[at] | unless(has_avx, NEED_AVX[at]) | unless(has_avx512, NEED_AVX512[at]));
    match (leaf, subleaf) {
        (0, _) => [eax.clamp(XSAVE, LAST_BASIC), ebx, ecx, edx],
        (EXTENDED, _) => [eax.clamp(EXTENDED + 1, LAST_EXTENDED), ebx, ecx, edx],
        (FEATURES, _) => [eax, ebx, ecx & allowed(0) | ALWAYS_ECX, edx | ALWAYS_EDX],
        (MORE_FEATURES, 0) => [eax.min(1), ebx & allowed(1) | ALWAYS_EBX, ecx & allowed(2), edx & allowed(3)],
        // Its EDX has AVX10, APX and more of AMX.
        (MORE_FEATURES, _) => [if has_avx512 { eax } else { 0 }, 0, 0, 0],
        (XSAVE, 0) => [xfrm as u32, arch::xsave_size(xfrm), arch::xsave_size(xfrm), 0],
        // XSAVEOPT, XSAVEC and XGETBV with ECX = 1.
        (XSAVE, 1) => [eax & 7, arch::xsave_size(xfrm), 0, 0],
        (XSAVE, _) => match COMPONENTS.iter().find(|component| component.0 == subleaf && xfrm >> subleaf & 1 != 0) {
            Some(&(_, size, offsets)) => [size, if offsets.contains(&ebx) { ebx } else { offsets[0] }, 0, 0],
            None => [0; 4],
        },
        _ => [eax, ebx, ecx, edx],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AES: u32 = 1 << 25;
    const AVX: u32 = 1 << 28;
    const AVX2: u32 = 1 << 5;
    const AVX512F: u32 = 1 << 16;

    #[test]
    fn a_host_cannot_hide_what_every_such_processor_has() {
        assert_eq!(sanitised(&[], FEATURES, 9, 3)[2] & (AES | AVX), AES);
        assert_eq!(sanitised(&[], 0, 0, 3)[0], XSAVE);
    }

    #[test]
    fn features_follow_the_state_that_is_saved() {
        let table = [[FEATURES, 0, !0, !0, !0, !0], [MORE_FEATURES, 0, !0, !0, !0, !0]];
        let seen = |xfrm| sanitised(&table, 1, 0, xfrm)[2] & AVX | sanitised(&table, 7, 0, xfrm)[1] & (AVX2 | AVX512F);
        assert_eq!([3, 7, 0xe7].map(seen), [0, AVX | AVX2, AVX | AVX2 | AVX512F]);
    }

    #[test]
    fn sizes_of_saved_state_are_never_the_hosts() {
        let table = [[XSAVE, 0, 3, 64, 64, 0], [XSAVE, 7, 8, 8, 0, 0], [XSAVE, 5, 8, 832, 0, 0]];
        let answers = [0, 5, 7, 9, 70].map(|subleaf| sanitised(&table, XSAVE, subleaf, 0xe7));
        assert_eq!(answers, [[0xe7, 2688, 2688, 0], [64, 832, 0, 0], [1024, 1664, 0, 0], [0; 4], [0; 4]]);
    }

    #[test]
    fn this_processor_fits_and_keeps_its_name() {
        let table = of_this_processor();
        assert!(table.len() <= MAX_LEAVES);
        assert_eq!(sanitised(&table, 0, 5, 3)[1], __cpuid_count(0, 0).ebx);
    }
}
