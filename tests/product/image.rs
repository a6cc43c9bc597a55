//! The libOS reaches its host through the PAL's table alone. Binutils judge the image that the launcher embeds.

use harness::Scratch;

fn inspect(tool: &str, flags: &[&str]) -> String {
    let scratch = Scratch::default();
    scratch.write("libos.so", graphene::LIBOS);
    let outcome = scratch.native(tool).args(flags).arg("libos.so").run();
    outcome.success().to_owned()
}

#[test]
fn it_imports_nothing() {
    assert_eq!(inspect("nm", &["--dynamic", "--undefined-only", "--quiet"]), "");
    let dynamic = inspect("readelf", &["--dynamic"]);
    assert!(dynamic.contains("(SYMTAB)") && !dynamic.contains("(NEEDED)"), "{dynamic}");
}

#[test]
fn it_has_no_instruction_that_enters_the_kernel_or_changes_wide_vectors() {
    // Without the commonest instructions, none of which can offend, the listing stays within the harness's limit.
    let script = "objdump --disassemble --no-show-raw-insn --no-addresses $0 | grep -vP '^\\t(mov|lea|call|j)'";
    let listing = inspect("bash", &["-o", "pipefail", "-c", script]);
    let (mut function, mut count) = ("", 0);
    for line in listing.lines() {
        let Some(instruction) = line.strip_prefix('\t') else {
            function = line;
            continue;
        };
        count += 1;
        let enters_kernel = matches!(instruction.split(' ').next(), Some("syscall" | "sysenter" | "int"));
        // A system call saves only the low halves of the guest's vector registers, except around ring's assembly.
        let is_rings = function.starts_with("<ring_core_");
        let uses_avx = !is_rings && (instruction.contains("%ymm") || instruction.contains("%zmm"));
        assert!(!enters_kernel && !uses_avx, "{function} has `{instruction}`");
    }
    assert!(count > 1000, "only {count} instructions were read");
}
