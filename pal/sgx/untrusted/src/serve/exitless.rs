//! Workers that serve calls while their threads stay in the enclave.
//!
//! A worker spins while there is work, and sleeps once there has been none for a while. The next exit wakes it.

use super::threads::{self, Seat};
use super::{counts, serve};
use crate::host::{pal, start};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use pal_abi::{Deadline, Wait};
use sgx_calls::{Frame, Number, Stage};

const FOREVER: Wait = Wait { deadline: Deadline::NEVER, interruptible: false };
/// How often a worker looks in vain before it sleeps.
const PATIENCE: u32 = 20_000;
const CPUS_FOR_A_WORKER: u32 = 4;
const MAX_WORKERS: u32 = 4;

/// 1 if a worker may be asleep on this word.
static RESTING: AtomicU32 = AtomicU32::new(0);

/// Without workers every call is an exit, so a failure here costs only time.
pub fn start_workers() {
    for _ in 0..(start().cpu_count / CPUS_FOR_A_WORKER).clamp(1, MAX_WORKERS) {
        let _ = pal().thread_create(work, 0);
    }
}

extern "C" fn work(_: usize) -> ! {
    loop {
        RESTING.store(1, SeqCst);
        let _ = threads::sleep_on(&RESTING, 1, &FOREVER);
        let mut idle = 0;
        while idle < PATIENCE {
            let served = (0..).zip(threads::used_seats()).filter(|&(index, seat)| serve_offer(index, seat)).count();
            idle = if served == 0 { idle + 1 } else { 0 };
            core::hint::spin_loop();
        }
    }
}

fn serve_offer(index: u32, seat: &Seat) -> bool {
    const OFFERED: u32 = Stage::Offered as u32;
    let Some(frame) = seat.frame.get().filter(|frame| frame.stage.load(Relaxed) == OFFERED) else { return false };
    if frame.stage.compare_exchange(OFFERED, Stage::Taken as u32, Acquire, Relaxed).is_err() {
        return false;
    }
    counts::count_exitless_call();
    serve(index, frame);
    frame.stage.store(Stage::Served as u32, SeqCst);
    if seat.awaits_worker.load(SeqCst) {
        let _ = threads::wake_on(&frame.stage);
    }
    true
}

/// For a thread that has left the enclave: waits for the worker that has its call, and says whether there was one.
pub fn finish(index: u32, frame: &Frame) -> bool {
    if frame.stage.load(Acquire) == Stage::Idle as u32 {
        if frame.call.load(Relaxed) != Number::Wait as u32 && RESTING.load(Relaxed) == 1 {
            RESTING.store(0, SeqCst);
            let _ = threads::wake_on(&RESTING);
        }
        return false;
    }
    let Ok(seat) = threads::seat(index) else { return false };
    seat.awaits_worker.store(true, SeqCst);
    while frame.stage.load(SeqCst) == Stage::Taken as u32 {
        let _ = threads::sleep_on(&frame.stage, Stage::Taken as u32, &FOREVER);
    }
    seat.awaits_worker.store(false, SeqCst);
    true
}
