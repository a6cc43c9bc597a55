//! `/proc/cpuinfo`, from what the processor tells any program.

use super::cpus;
use crate::errno::Result;
use crate::host;
use crate::task::Task;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::arch::x86_64::__cpuid_count;
use zerocopy::IntoBytes;

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const EXTENDED: u32 = 0x8000_0000;

/// Leaf, sub-leaf, register, and Linux's name for each bit from 0 up, or `-`.
const FEATURES: &[(u32, u32, usize, &str)] = &[
    (
        1,
        0,
        EDX,
        "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 - clflush - - - mmx fxsr \
        sse sse2 ss ht",
    ),
    (
        EXTENDED + 1,
        0,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - fxsr_opt pdpe1gb rdtscp - lm",
    ),
    (EXTENDED + 7, 0, EDX, "- - - - - - - - constant_tsc"),
    (EXTENDED + 7, 0, EDX, "- - - - - - - - nonstop_tsc"),
    (
        1,
        0,
        ECX,
        "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - pcid - sse4_1 sse4_2 x2apic movbe popcnt - aes \
        xsave - avx f16c rdrand hypervisor",
    ),
    (EXTENDED + 1, 0, ECX, "lahf_lm - - - - abm sse4a misalignsse 3dnowprefetch - - xop - - - - fma4 - - - - tbm"),
    (
        7,
        0,
        EBX,
        "fsgsbase - - bmi1 hle avx2 - - bmi2 erms - rtm - - - - avx512f avx512dq rdseed adx - avx512ifma - \
        clflushopt clwb - avx512pf avx512er avx512cd sha_ni avx512bw avx512vl",
    ),
    (0xd, 1, EAX, "xsaveopt xsavec xgetbv1"),
    (7, 1, EAX, "- - - - avx_vnni avx512_bf16"),
    (
        7,
        0,
        ECX,
        "- avx512vbmi - - - waitpkg avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni avx512_bitalg - \
        avx512_vpopcntdq - - - - - - - rdpid - - cldemote - movdiri movdir64b",
    ),
    (
        7,
        0,
        EDX,
        "- - - - fsrm - - - avx512_vp2intersect - - - - - serialize - - - - - - - amx_bf16 avx512_fp16 \
        amx_tile amx_int8",
    ),
];

/// How a feature's name starts, and the XSAVE components without which a guest can't use it.
const NEEDED_STATE: [(&str, u64); 3] = [("avx", 0x6), ("avx512", 0xe0), ("amx", 0x6_0000)];

/// Zeros for a leaf that the processor lacks.
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    if __cpuid_count(leaf & EXTENDED, 0).eax < leaf {
        return [0; 4];
    }
    let answer = __cpuid_count(leaf, subleaf);
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

fn text(words: &[u32]) -> String {
    String::from_utf8_lossy(words.as_bytes()).trim_matches(['\0', ' ']).into()
}

fn features() -> String {
    let state = host::start().xsave_features;
    let is_usable =
        |name: &&str| NEEDED_STATE.iter().all(|(start, need)| !name.starts_with(start) || state & need == *need);
    let present = FEATURES.iter().flat_map(|(leaf, subleaf, register, names)| {
        let bits = cpuid(*leaf, *subleaf)[*register];
        names.split(' ').zip(0..).filter(move |(name, bit)| *name != "-" && bits >> bit & 1 != 0).map(|(name, _)| name)
    });
    present.filter(is_usable).collect::<Vec<_>>().join(" ")
}

pub fn cpuinfo(_task: &Task) -> Result<Vec<u8>> {
    let (maker, [signature, sizes, ..]) = (cpuid(0, 0), cpuid(1, 0));
    let (vendor, level) = (text(&[maker[EBX], maker[EDX], maker[ECX]]), maker[EAX]);
    let field = |shift: u32, bits: u32| signature >> shift & ((1 << bits) - 1);
    let (family, model, stepping) = (field(8, 4) + field(20, 8), field(16, 4) << 4 | field(4, 4), field(0, 4));
    let name = text([2, 3, 4].map(|leaf| cpuid(EXTENDED + leaf, 0)).as_flattened());
    let (megahertz, cache, line) = (cpuid(0x16, 0)[EAX], cpuid(EXTENDED + 6, 0)[ECX] >> 16, (sizes >> 8 & 0xff) * 8);
    let [physical_bits, virtual_bits, ..] = cpuid(EXTENDED + 8, 0)[EAX].to_le_bytes();
    let (features, count) = (features(), cpus::count());
    let describe = |cpu| {
        format!(
            "processor\t: {cpu}\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
             model name\t: {name}\nstepping\t: {stepping}\ncpu MHz\t\t: {megahertz}.000\ncache size\t: {cache} KB\n\
             physical id\t: 0\nsiblings\t: {count}\ncore id\t\t: {cpu}\ncpu cores\t: {count}\napicid\t\t: {cpu}\n\
             initial apicid\t: {cpu}\nfpu\t\t: yes\nfpu_exception\t: yes\ncpuid level\t: {level}\nwp\t\t: yes\n\
             flags\t\t: {features}\nbogomips\t: {}.00\nclflush size\t: {line}\ncache_alignment\t: {line}\n\
             address sizes\t: {physical_bits} bits physical, {virtual_bits} bits virtual\npower management:\n\n",
            2 * megahertz
        )
    };
    Ok((0..count).map(describe).collect::<String>().into())
}
