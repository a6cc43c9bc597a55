//! Traps, faults and interrupts.

use crate::support::*;
use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use pal_abi::*;

const NO_CAUSE: u32 = u32::MAX;
/// A call that no host could let by unnoticed: `exit_group`.
const EXIT_GROUP: u64 = 231;

static CAUSE: AtomicU32 = AtomicU32::new(NO_CAUSE);
static ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// Notes the exception. After a system call it adds one to `rax`, and after a fault it goes on at `r12`.
unsafe extern "C" fn handler(exception: &Exception, context: &mut Context) -> ! {
    CAUSE.store(exception.cause as u32, SeqCst);
    ADDRESS.store(exception.address, SeqCst);
    match exception.cause {
        Cause::Syscall | Cause::ForeignSyscall => context.rax += 1,
        Cause::Interrupt => {}
        _ => context.rip = context.r12,
    }
    // SAFETY: the handler is free to change these, and the context is the one that it was given.
    unsafe {
        asm!("pcmpeqb xmm0, xmm0", "pcmpeqb xmm15, xmm15", out("xmm0") _, out("xmm15") _);
        panic!("ExceptionReturn gave {:?}", pal().exception_return(context).err())
    }
}

fn install() {
    // SAFETY: the handler keeps to the rules.
    unsafe { pal().exception_set_handler(handler) }.or_fail();
}

#[track_caller]
fn expect(cause: Cause) {
    assert_eq!(CAUSE.swap(NO_CAUSE, SeqCst), cause as u32, "{cause:?}");
}

/// Runs instructions that may fault, with `$address` in `rdi`.
macro_rules! attempt {
    ($address:expr, $($code:literal),*) => {
        // SAFETY: they touch only the guest's pages, and the handler goes on after them.
        unsafe { asm!("lea r12, [rip + 2f]", $($code,)* "2:", in("rdi") $address, out("r12") _, out("rax") _, out("rdx") _) }
    };
}

/// Touches `pages` as `rights` say, and checks the exception that follows, if any should.
#[track_caller]
pub fn touch(pages: Pages, rights: Protection, fault: Option<Cause>) {
    install();
    let address = pages.range().start;
    match rights {
        Protection::WRITE => attempt!(address, "or byte ptr [rdi], 0"),
        Protection::EXECUTE => attempt!(address, "jmp rdi"),
        _ => attempt!(address, "mov al, [rdi]"),
    }
    assert_eq!(CAUSE.swap(NO_CAUSE, SeqCst), fault.map_or(NO_CAUSE, |cause| cause as u32), "{fault:?}");
    assert!(fault.is_none() || ADDRESS.load(SeqCst) == address);
}

fn trap() {
    let result: u64;
    // SAFETY: the host raises an exception, and the handler changes `rax` alone.
    unsafe { asm!("syscall", inout("rax") EXIT_GROUP => result, out("rcx") _, out("r11") _) };
    expect(Cause::Syscall);
    assert_eq!(result, EXIT_GROUP + 1);
}

pub fn system_calls_trap() {
    install();
    trap();
    if let Some(copy) = copy(Creation::Copy, trap) {
        wait(&copy, &FOREVER).or_fail();
    }
    Thread::spawn(trap).join();
    attempt!(0usize, "mov eax, 1", "int 0x80");
    // A host without 32-bit calls takes this for a privileged instruction.
    assert!([Cause::ForeignSyscall, Cause::General].map(|cause| cause as u32).contains(&CAUSE.load(SeqCst)));
}

pub fn faults() {
    touch(Pages::unmapped(1), Protection::READ, Some(Cause::Unmapped));
    attempt!(0usize, "ud2");
    expect(Cause::IllegalInstruction);
    attempt!(0usize, "div rdi");
    expect(Cause::Divide);
    attempt!(0usize, "int3");
    expect(Cause::Breakpoint);
    attempt!(1usize << 62, "mov al, [rdi]");
    expect(Cause::General);
    // The handler has a stack of its own.
    attempt!(0usize, "mov rdx, rsp", "lea r12, [rip + 3f]", "mov rsp, rdi", "hlt", "3: mov rsp, rdx");
    expect(Cause::General);
}

pub fn registers_survive() {
    install();
    let before: [u64; 9] = core::array::from_fn(|index| 0x0101_0101_0101_0101 * (index as u64 + 1));
    let mut after = before;
    let carry: u8;
    let [a, b, c, d, e, f, g, h, i] = &mut after;
    // SAFETY: as in `trap`. The red zone is free, since the block may use the stack.
    unsafe {
        asm!(
            "mov [rsp - 8], rdi", "syscall", "add rdi, rdi", "sub rdi, [rsp - 8]",
            inout("rax") EXIT_GROUP => _, out("rcx") _, out("r11") _, inout("rdi") *a, inout("rsi") *b, inout("rdx") *c,
            inout("r8") *d, inout("r10") *e, inout("r12") *f, inout("r15") *g, inout("xmm0") *h, inout("xmm15") *i,
        );
        asm!("stc", "syscall", "setc dl", inout("rax") EXIT_GROUP => _, out("rcx") _, out("r11") _, out("dl") carry);
    }
    assert_eq!((after, carry), (before, 1));
}

pub fn interrupts_reach_running_code() {
    static SPINNING: AtomicBool = AtomicBool::new(false);
    install();
    let spinner = Thread::spawn(|| {
        SPINNING.store(true, SeqCst);
        while CAUSE.load(SeqCst) == NO_CAUSE {
            core::hint::spin_loop();
        }
        assert_eq!(block().attention.load(SeqCst), INTERRUPT);
    });
    eventually(|| SPINNING.load(SeqCst));
    pal().thread_interrupt(&spinner.handle).or_fail();
    spinner.join();
    expect(Cause::Interrupt);
}

pub fn segment_base() {
    let page = Pages::zeroed(1);
    let base = page.range().start;
    page.set(7);
    assert_eq!(pal().segment_register_access(SegmentAccess::Set(base)), Ok(base));
    pal().segment_register_access(SegmentAccess::Set(1 << 63)).fails_with(Error::Invalid);
    Thread::spawn(|| assert_eq!(pal().segment_register_access(SegmentAccess::Set(0)), Ok(0))).join();
    install();
    trap();
    let byte: u8;
    // SAFETY: FS points to the page.
    unsafe { asm!("mov {}, fs:[0]", out(reg_byte) byte) };
    assert_eq!((byte, pal().segment_register_access(SegmentAccess::Get)), (7, Ok(base)));
}
