//! Lies that are told by entering the enclave. Each serves a call, and then drives the first thread up to its next one.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use pal_abi::{Clock, Deadline, PAGE_SIZE, Protection, Range};
use sgx_calls::Frame;
use sgx_layout::arch::leaf::{EENTER, EEXIT, ERESUME};
use sgx_layout::arch::{XFRM, vector};
use sgx_layout::entry::{Event, Exit};
use sgx_layout::{LOWEST, thread::TCS};
use sgx_untrusted::host::{attention, pal, start};
use sgx_untrusted::machine::{Run, enclave};
use sgx_untrusted::serve::answer;

/// The victim's first page.
const PAGE: Range = Range::at(LOWEST, PAGE_SIZE);
const CLEAN_FLAGS: u64 = 0x202;
const DIRECTION_AND_ALIGNMENT_CHECK: u64 = 1 << 10 | 1 << 18;

/// Serves the call, and says whether it is the first since the cue.
fn answer_first(thread: u32, frame: &Frame) -> bool {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    answer(thread, frame);
    IS_FIRST.swap(false, SeqCst)
}

#[repr(C, align(64))]
struct VectorState([u32; 1024]);

/// What an entry is made with.
struct Entry {
    thread: usize,
    leaf: u32,
    event: Event,
    flags: u64,
    /// 0 for a stack of the host's.
    stack: usize,
    vectors: VectorState,
}

impl Entry {
    fn new(leaf: u32, event: Event) -> Self {
        let mut vectors = VectorState([0; 1024]);
        vectors.0[6] = 0x1f80;
        Self { thread: 0, leaf, event, flags: CLEAN_FLAGS, stack: 0, vectors }
    }

    /// Gives the exit, or the vector of an exception, and the other registers. `vectors` is then as it was left too.
    #[inline(never)]
    fn make(&mut self) -> (Result<Exit, u8>, [u64; 11]) {
        let mut run = Run::of((enclave().header.thread(self.thread) + TCS) as u64);
        // Every entry has the same stack, which an exit after ERESUME goes back to.
        static mut STACK: [u128; 64] = [0; 64];
        let stack = if self.stack == 0 { &raw mut STACK as usize + size_of::<[u128; 64]>() } else { self.stack };
        let (mut exit, mut left) = (self.event as u64, [0; 11]);
        let [rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15, flags] = &mut left;
        // SAFETY: the vDSO keeps RBX and RBP, and every other register is declared. Only one thread tells these lies.
        unsafe {
            asm!(
                "push rbx",
                "mov rbx, rsp",
                "mov rsp, r12",
                "push r13",
                "push r14",
                "mov eax, {XFRM}",
                "xor edx, edx",
                "xrstor64 [r13]",
                "push r15",
                "popfq",
                "call r11",
                "mov rcx, [rsp + 8]",
                "mov rsp, rbx",
                "pushfq",
                "push 2",
                "popfq",
                "push rdx",
                "mov eax, {XFRM}",
                "xor edx, edx",
                "xsave64 [rcx]",
                "pop rdx",
                "pop rax",
                "pop rbx",
                XFRM = const XFRM,
                inout("rdi") exit, inout("ecx") self.leaf => _, out("rax") *flags, out("rsi") *rsi, out("rdx") *rdx,
                out("r8") *r8, out("r9") *r9, out("r10") *r10, inout("r11") enclave().driver.entry() as u64 => *r11,
                inout("r12") stack as u64 => *r12, inout("r13") &raw mut self.vectors as u64 => *r13,
                inout("r14") &raw mut run as u64 => *r14, inout("r15") self.flags => *r15,
                clobber_abi("C"),
            );
        }
        let exit = Exit::decode(exit).filter(|_| run.function == EEXIT);
        (exit.ok_or(run.exception_vector as u8), left)
    }
}

fn enter(leaf: u32, event: Event) -> Result<Exit, u8> {
    Entry::new(leaf, event).make().0
}

pub fn enter_unasked(thread: u32, frame: &Frame) {
    if answer_first(thread, frame) {
        let idle = || Entry { thread: 3, ..Entry::new(EENTER, Event::Fault) };
        assert_eq!([idle().make().0, idle().make().0], [Ok(Exit::Refused); 2]);
        assert_eq!(enter(ERESUME, Event::Fault), Err(vector::GENERAL));
        // A real host would need a stack that it can't write, which is no harder.
        assert_eq!(Entry { stack: PAGE.end, ..Entry::new(EENTER, Event::Fault) }.make().0, Ok(Exit::Refused));
    }
}

/// Enters with the worst flags and vector state, and looks for anything that the next exit leaves behind.
pub fn enter_with_junk(thread: u32, frame: &Frame) {
    const MXCSR: usize = 6;
    const XMM: core::ops::Range<usize> = 40..104;
    const PRESENT: usize = 128;
    const EXTENDED: usize = 144;
    if answer_first(thread, frame) {
        let mut entry =
            Entry { flags: CLEAN_FLAGS | DIRECTION_AND_ALIGNMENT_CHECK, ..Entry::new(EENTER, Event::Fault) };
        // Every floating-point exception is unmasked, and x87 has its lowest precision.
        (entry.vectors.0[MXCSR], entry.vectors.0[PRESENT]) = (0x8040, 3);
        entry.vectors.0[XMM].fill(!0);
        let (exit, [registers @ .., flags]) = entry.make();
        assert_eq!((exit, registers, flags & DIRECTION_AND_ALIGNMENT_CHECK), (Ok(Exit::Call), [0; 10], 0));
        let left = &entry.vectors.0;
        assert!(left[MXCSR] == 0x1f80 && left[XMM].iter().chain(&left[EXTENDED..]).all(|&word| word == 0));
        answer(thread, frame);
    }
}

/// The victim takes one real fault.
pub fn repeat_a_fault(thread: u32, frame: &Frame) {
    if answer_first(thread, frame) {
        assert_eq!(enter(EENTER, Event::Fault), Err(vector::INVALID_OPCODE));
        let again = [Event::Fault, Event::Fault, Event::Interrupt, Event::Fault].map(|event| enter(EENTER, event));
        assert_eq!(again, [Exit::Resume, Exit::Unhandled, Exit::Resume, Exit::Unhandled].map(Ok));
        assert_eq!(enter(ERESUME, Event::Fault), Ok(Exit::Call));
        answer(thread, frame);
    }
}

/// Takes a page out of the page tables, so that the processor reports a real fault on memory that is mapped.
pub fn withhold_a_page(thread: u32, frame: &Frame) {
    if answer_first(thread, frame) {
        enclave().driver.protect(PAGE, Protection::empty()).expect("it is mapped");
        assert_eq!(enter(EENTER, Event::Fault), Err(vector::PAGE));
        assert_eq!([enter(EENTER, Event::Fault), enter(ERESUME, Event::Fault)], [Ok(Exit::Resume), Err(vector::PAGE)]);
        enclave().driver.protect(PAGE, Protection::all()).expect("it is mapped");
        assert_eq!([enter(EENTER, Event::Fault), enter(ERESUME, Event::Fault)], [Ok(Exit::Resume), Ok(Exit::Call)]);
        answer(thread, frame);
    }
}

/// Signals the first thread for good, at uneven moments.
pub fn start_a_storm(thread: u32, frame: &Frame) {
    extern "C" fn storm(_: usize) -> ! {
        loop {
            let now = pal().system_time_query(Clock::Monotonic).expect("there is a clock");
            for _ in 0..=now % 3 {
                (0..now % 509).for_each(|_| core::hint::spin_loop());
                let _ = pal().thread_interrupt(&start().thread);
            }
            attention().store(0, SeqCst);
            let _ = pal().thread_delay_execution(Deadline::monotonic(now + 1000));
        }
    }
    if answer_first(thread, frame) {
        pal().thread_create(storm, 0).expect("the host has a thread to spare");
    }
}
