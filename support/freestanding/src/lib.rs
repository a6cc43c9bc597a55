//! What an image without a C library must supply itself.
//!
//! An image's crate invokes [`runtime!`] under `#[cfg(freestanding)]`, and adds its own panic handler and allocator.

#![no_std]

/// Defines the routines that compiled Rust expects of a C library, as hidden symbols.
#[macro_export]
macro_rules! runtime {
    () => {
        $crate::routines!("");
    };
}

/// The routines, with `$prefix` before each name so that a test can link them beside a C library's.
///
/// They use SSE2 at most, since the rest of the vector state is the guest's.
#[doc(hidden)]
#[macro_export]
macro_rules! routines {
    ($prefix:literal) => {
        ::core::arch::global_asm!(
            concat!(
                ".macro freestanding_routine name\n",
                ".globl ",
                $prefix,
                "\\name\n",
                ".hidden ",
                $prefix,
                "\\name\n",
                ".type ",
                $prefix,
                "\\name, @function\n",
                $prefix,
                "\\name:\n",
                ".endm",
            ),
            r#"
            .pushsection .text.freestanding, "ax", @progbits

            // Up to 64 bytes, everything is loaded before anything is stored, so overlap doesn't matter.
            .p2align 4
            freestanding_routine memcpy
            freestanding_routine memmove
                mov rax, rdi
                cmp rdx, 16
                jae 4f
                cmp edx, 8
                jae 3f
                cmp edx, 4
                jae 2f
                test edx, edx
                jz 9f
                movzx ecx, byte ptr [rsi]
                movzx r8d, byte ptr [rsi + rdx - 1]
                mov r9d, edx
                shr r9d, 1
                movzx esi, byte ptr [rsi + r9]
                mov [rdi], cl
                mov [rdi + r9], sil
                mov [rdi + rdx - 1], r8b
            9:  ret
            2:  mov ecx, [rsi]
                mov esi, [rsi + rdx - 4]
                mov [rdi], ecx
                mov [rdi + rdx - 4], esi
                ret
            3:  mov rcx, [rsi]
                mov rsi, [rsi + rdx - 8]
                mov [rdi], rcx
                mov [rdi + rdx - 8], rsi
                ret
            4:  movups xmm0, [rsi]
                movups xmm3, [rsi + rdx - 16]
                cmp rdx, 32
                jbe 6f
                movups xmm1, [rsi + 16]
                movups xmm2, [rsi + rdx - 32]
                cmp rdx, 64
                ja 7f
            5:  movups [rdi + 16], xmm1
                movups [rdi + rdx - 32], xmm2
            6:  movups [rdi], xmm0
                movups [rdi + rdx - 16], xmm3
                ret
                // Longer: the first and last 32 bytes wait in registers while a loop moves the middle.
            7:  mov rcx, rdi
                sub rcx, rsi
                cmp rcx, rdx
                jb 23f
                cmp rdx, 1024
                jae 24f
                mov ecx, 32
                lea r8, [rdx - 32]
            22: movups xmm4, [rsi + rcx]
                movups xmm5, [rsi + rcx + 16]
                movups [rdi + rcx], xmm4
                movups [rdi + rcx + 16], xmm5
                add rcx, 32
                cmp rcx, r8
                jb 22b
                jmp 5b
            23: lea rcx, [rdx - 64]
            25: movups xmm4, [rsi + rcx]
                movups xmm5, [rsi + rcx + 16]
                movups [rdi + rcx], xmm4
                movups [rdi + rcx + 16], xmm5
                sub rcx, 32
                jg 25b
                jmp 5b
            24: mov rcx, rdx
                rep movsb
                ret

            .p2align 4
            freestanding_routine memset
                mov r8, rdi
                movzx eax, sil
                movabs rcx, 0x0101010101010101
                imul rax, rcx
                cmp rdx, 16
                jae 4f
                cmp edx, 8
                jae 3f
                cmp edx, 4
                jae 2f
                test edx, edx
                jz 9f
                mov [rdi], al
                mov [rdi + rdx - 1], al
                shr edx, 1
                mov [rdi + rdx], al
                jmp 9f
            2:  mov [rdi], eax
                mov [rdi + rdx - 4], eax
                jmp 9f
            3:  mov [rdi], rax
                mov [rdi + rdx - 8], rax
                jmp 9f
            4:  cmp rdx, 512
                jae 6f
                movq xmm0, rax
                punpcklqdq xmm0, xmm0
                movups [rdi], xmm0
            5:  movups [rdi + rdx - 16], xmm0
                sub rdx, 16
                cmp rdx, 16
                ja 5b
                jmp 9f
            6:  mov rcx, rdx
                rep stosb
            9:  mov rax, r8
                ret

            .p2align 4
            freestanding_routine memcmp
            freestanding_routine bcmp
                jmp 3f
            2:  mov rax, [rdi]
                mov rcx, [rsi]
                cmp rax, rcx
                jne 6f
                add rdi, 8
                add rsi, 8
                sub rdx, 8
            3:  cmp rdx, 8
                jae 2b
                xor eax, eax
            4:  dec edx
                js 5f
                movzx eax, byte ptr [rdi]
                movzx ecx, byte ptr [rsi]
                inc rdi
                inc rsi
                sub eax, ecx
                jz 4b
            5:  ret
            6:  bswap rax
                bswap rcx
                cmp rax, rcx
                sbb eax, eax
                or eax, 1
                ret

            freestanding_routine strlen
                mov rax, -1
            2:  inc rax
                cmp byte ptr [rdi + rax], 0
                jne 2b
                ret

            // Debug builds refer to these although nothing unwinds.
            freestanding_routine rust_eh_personality
            freestanding_routine _Unwind_Resume
                ud2

            .popsection
            .purgem freestanding_routine
            "#
        );
    };
}
