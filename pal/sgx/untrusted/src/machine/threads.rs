//! The host's threads that run the enclave's, one for each TCS in use.

use super::driver::Run;
use super::{enclave, signals};
use crate::host::{self, Mutex, give_up, pal, start};
use crate::serve;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use once_cell::race::OnceBox;
use pal_abi::launch::EnclaveProblem;
use pal_abi::{DOORBELL, Error, Handle, PAGE_SIZE, Protection, Range, Result};
use sgx_calls::Frame;
use sgx_layout::arch::leaf::{EENTER, EEXIT, ERESUME};
use sgx_layout::entry::{Event, Exit, Hosting, Parcel};

const FRAME_SPAN: usize = size_of::<Frame>().next_multiple_of(PAGE_SIZE);

/// The host's side of a TCS.
#[derive(Default)]
pub struct Carrier {
    pub tcs: u64,
    pub hosting: Hosting,
    /// There is no SSA frame left for another entry.
    pub is_in_first_stage: AtomicBool,
    /// One of the libOS's threads runs on it.
    takes_doorbell: AtomicBool,
    is_occupied: AtomicBool,
    /// The value of the thread's handle, for a signal handler, which can take no lock.
    thread: AtomicU64,
    /// Held while a thread is being introduced.
    starting: Mutex<()>,
}

static CARRIERS: OnceBox<Vec<Carrier>> = OnceBox::new();

fn carriers() -> &'static [Carrier] {
    CARRIERS.get().map_or(&[], Vec::as_slice)
}

/// Whether the enclave has had a thread yet.
pub fn have_started() -> bool {
    carriers().first().is_some_and(|first| first.thread.load(SeqCst) != 0)
}

/// The calling thread's, if it runs one of the enclave's.
pub fn own_carrier() -> Option<&'static Carrier> {
    carriers().get(host::thread_words()[0].get().checked_sub(1)?)
}

/// Another handle to a thread, which doesn't keep it.
fn borrowed(thread: u64) -> Handle {
    // SAFETY: the value was a thread's, and the Linux PAL takes any such value for some thread of this process.
    unsafe { Handle::new(thread, None) }
}

/// Gives a ring of the doorbell to one of the libOS's threads, and first of all to the calling one.
pub fn ring_doorbell() {
    let is_willing = |carrier: &&Carrier| carrier.takes_doorbell.load(SeqCst);
    for carrier in own_carrier().into_iter().chain(carriers()).filter(is_willing) {
        carrier.hosting.news.fetch_or(DOORBELL, SeqCst);
        // One that has left meanwhile may not have seen it.
        if is_willing(&carrier) {
            if !own_carrier().is_some_and(|own| core::ptr::eq(own, carrier)) {
                let _ = pal().thread_interrupt(&borrowed(carrier.thread.load(SeqCst)));
            }
            return;
        }
    }
}

impl Carrier {
    fn frame(&self, index: usize) -> &'static Frame {
        // SAFETY: `run_first` mapped it for good, and zeros are a valid frame.
        unsafe { &*(self.hosting.frames[index] as *const Frame) }
    }

    fn introduce(&self, index: u32, thread: Handle) {
        self.thread.store(thread.value(), SeqCst);
        self.takes_doorbell.store((index as usize) < enclave().header.threads, SeqCst);
        serve::attach(index, self.frame(0), Arc::new(thread));
    }
}

pub fn run_first(parcel: &Parcel) -> ! {
    let header = &enclave().header;
    let frames = Range::at(host::spare_range().start, (header.threads + 1) * 2 * FRAME_SPAN);
    // SAFETY: nothing else is in the spare range.
    if unsafe { host::map_zeros(frames, Protection::WRITE) }.is_err() {
        give_up(EnclaveProblem::LaunchFailed("the host has no memory for its threads; raise `ulimit -v`".into()));
    }
    let carrier = |index: usize| Carrier {
        tcs: (header.thread(index) + sgx_layout::thread::TCS) as u64,
        hosting: Hosting { frames: [0, 1].map(|at| frames.start + (2 * index + at) * FRAME_SPAN), news: 0.into() },
        is_occupied: (index == 0).into(),
        ..Carrier::default()
    };
    CARRIERS.get_or_init(|| (0..=header.threads).map(carrier).collect::<Vec<_>>().into());
    carriers()[0].takes_doorbell.store(true, SeqCst);
    carriers()[0].introduce(0, borrowed(start().thread.value()));
    run(0, core::ptr::from_ref(parcel) as u64)
}

/// Has a new thread of the host's enter the TCS with this index.
pub fn start_thread(index: u32) -> Result<()> {
    extern "C" fn begin(index: usize) -> ! {
        drop(carriers()[index].starting.lock());
        run(index, 0)
    }
    let carrier = carriers().get(index as usize).ok_or(Error::Invalid)?;
    // The enclave gives a TCS out again a few instructions before its last thread has left.
    while carrier.is_occupied.swap(true, SeqCst) {
        pal().thread_yield_execution()?;
    }
    let _starting = carrier.starting.lock();
    let thread = pal().thread_create(begin, index as usize).inspect_err(|_| carrier.is_occupied.store(false, SeqCst));
    thread.map(|thread| carrier.introduce(index, thread))
}

/// Calls the vDSO, which keeps only RBX and RBP, and may return with the enclave's flags.
#[unsafe(naked)]
unsafe extern "C" fn enter(rdi: u64, rsi: u64, rdx: u64, leaf: u32, vdso: usize, run: &mut Run) -> i32 {
    naked_asm!(
        ".irp register, r12, r13, r14, r15, r9",
        "push \\register",
        ".endr",
        "call r8",
        "push 2",
        "popfq",
        ".irp register, r9, r15, r14, r13, r12",
        "pop \\register",
        ".endr",
        "ret",
    )
}

/// The vDSO's user handler: notes the enclave's RDI in the run, which is its seventh argument.
#[unsafe(naked)]
unsafe extern "C" fn note_exit() {
    naked_asm!("mov rax, [rsp + 8]", "mov [rax + {}], rdi", "xor eax, eax", "ret", const offset_of!(Run, user_data))
}

/// Every entry is made from this one place, since an exit restores the RSP and RBP of an earlier one.
fn run(index: usize, parcel: u64) -> ! {
    let carrier = &carriers()[index];
    host::thread_words()[0].set(index + 1);
    signals::pass_on_attention();
    let (vdso, hosting) = (enclave().driver.entry(), &raw const carrier.hosting as u64);
    let mut run = Run { user_handler: note_exit as *const () as u64, ..Run::of(carrier.tcs) };
    let mut leaf = EENTER;
    loop {
        // SAFETY: the enclave changes only the frames and the news, and leaves with the stack as it was.
        let status = unsafe { enter(Event::Fault as u64, hosting, parcel, leaf, vdso, &mut run) };
        assert_eq!(status, 0, "the vDSO takes both leaves");
        let exit = Exit::decode(run.user_data).filter(|_| run.function == EEXIT);
        leaf = if exit == Some(Exit::Resume) { ERESUME } else { EENTER };
        match exit {
            Some(Exit::Call) => serve::call(index as u32, carrier.frame(0)),
            Some(Exit::NestedCall) => serve::call(index as u32, carrier.frame(1)),
            Some(Exit::Resume) => carrier.is_in_first_stage.store(false, SeqCst),
            Some(Exit::Ended) => break,
            None if run.function == ERESUME && !carrier.is_in_first_stage.swap(true, SeqCst) => {
                serve::count_async_exit();
            }
            Some(Exit::Refused) => give_up(EnclaveProblem::LaunchFailed("it refused to be entered".into())),
            Some(Exit::Unhandled) | None => {
                let Run { exception_vector: vector, exception_address: address, .. } = run;
                give_up(EnclaveProblem::Faulted(format!("exception {vector}, at the page {address:#x}")))
            }
        }
    }
    carrier.takes_doorbell.store(false, SeqCst);
    host::thread_words()[0].set(0);
    if carrier.hosting.news.swap(0, SeqCst) & DOORBELL != 0 {
        ring_doorbell();
    }
    carrier.is_occupied.store(false, SeqCst);
    // SAFETY: the first thread lent its parcel to the first entry alone, and the others lend nothing.
    let _ = unsafe { pal().thread_exit() };
    unreachable!("the host ends a thread")
}
