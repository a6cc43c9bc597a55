//! The benchmarks, by group. One that needs a capability which the host lacks just returns.

use crate::{pal, serve};
use pal_abi::*;
use pal_conformance::support::{self, FOREVER, OrFail, PLAIN, Pages, has, mount, new_file};

fn read_byte(stream: &Handle, how: &Transfer) {
    assert_eq!(pal().stream_read(stream, how, [Sink::from(&mut [0][..])].as_slice().into()), Ok(1));
}

fn write_byte(stream: &Handle, how: &Transfer) {
    assert_eq!(pal().stream_write(stream, how, [Source::from(&b"x"[..])].as_slice().into()), Ok(1));
}

fn wait_for(object: &Handle) {
    assert_eq!(pal().objects_wait_any([WaitItem::new(object)].as_mut_slice().into(), &FOREVER), Ok(1));
}

pub mod streams {
    use super::*;

    pub fn read() {
        let file = new_file("file", b"x");
        serve(|| read_byte(&file, &Transfer::at(0)));
    }

    pub fn write() {
        let file = new_file("file", b"x");
        serve(|| write_byte(&file, &Transfer::at(0)));
    }

    pub fn open() {
        let (_file, data) = (new_file("file", b"x"), mount("/data"));
        serve(|| drop(support::open(data, "file", Access::Read).or_fail()));
    }

    pub fn query() {
        let (file, mut metadata) = (new_file("file", b"x"), Metadata::default());
        serve(|| _ = pal().stream_attr_query_by_handle(&file, Query::Metadata(&mut metadata)).or_fail());
    }

    pub fn pipe() {
        let (reader, writer) = support::pipe(PipeKind::OneWay);
        serve(|| {
            write_byte(&writer, &PLAIN);
            read_byte(&reader, &PLAIN);
        });
    }
}

pub mod memory {
    use super::*;

    pub fn allocate() {
        let page = Pages::unmapped(1);
        serve(|| {
            page.allocate(Protection::WRITE, MapFlags::empty()).or_fail();
            page.set(1);
            page.free().or_fail();
        });
    }

    pub fn protect() {
        let page = Pages::zeroed(1);
        page.set(1);
        serve(|| {
            page.change(PageChange::Protect(Protection::READ)).or_fail();
            page.change(PageChange::Protect(Protection::WRITE)).or_fail();
        });
    }
}

pub mod threads {
    use super::*;

    pub fn create() {
        extern "C" fn run(done: usize) -> ! {
            // SAFETY: the event is never dropped, and nothing borrows from this stack.
            unsafe {
                pal().event_set(&*(done as *const Handle), 1).or_fail();
                panic!("ThreadExit gave {:?}", pal().thread_exit().err())
            }
        }
        let done = support::forever(pal().synchronization_event_create(EventState::Own).or_fail());
        serve(|| {
            let _thread = pal().thread_create(run, core::ptr::from_ref(done) as usize).or_fail();
            wait_for(done);
        });
    }

    pub fn give_way() {
        serve(|| pal().thread_yield_execution().or_fail());
    }
}

pub mod waiting {
    use super::*;

    pub fn mutex() {
        let mutex = pal().mutex_create().or_fail();
        serve(|| {
            wait_for(&mutex);
            pal().mutex_unlock(&mutex).or_fail();
        });
    }

    pub fn wake() {
        let event = pal().synchronization_event_create(EventState::Word(Pages::zeroed(1).range().start)).or_fail();
        serve(|| assert_eq!(pal().event_set(&event, 1), Ok(0)));
    }

    pub fn poll() {
        let (_reader, writer) = support::pipe(PipeKind::OneWay);
        let writable = pal().stream_get_event(&writer, Readiness::WRITE).or_fail();
        serve(|| wait_for(&writable));
    }
}

pub mod processes {
    use super::*;

    pub fn fresh() {
        serve(|| {
            let child = support::fresh(drop);
            wait_for(&child.process);
        });
    }

    pub fn copy() {
        if has(Capabilities::COPY_ON_WRITE) {
            serve(|| wait_for(&support::copy(Creation::Copy, || {}).expect("the host makes copies")));
        }
    }
}

pub mod system {
    use super::*;

    pub fn time() {
        serve(|| _ = pal().system_time_query(Clock::Monotonic).or_fail());
    }

    pub fn random() {
        serve(|| pal().random_bits_read([0; 16].as_mut_slice().into()).or_fail());
    }

    pub fn exception() {
        unsafe extern "C" fn skip(exception: &Exception, context: &mut Context) -> ! {
            context.rip += if exception.cause == Cause::IllegalInstruction { 2 } else { 0 };
            // SAFETY: the context is the handler's own.
            panic!("ExceptionReturn gave {:?}", unsafe { pal().exception_return(context) }.err())
        }
        // SAFETY: the handler makes no call but the return.
        unsafe { pal().exception_set_handler(skip) }.or_fail();
        // SAFETY: the handler goes on after the instruction.
        serve(|| unsafe { core::arch::asm!("ud2") });
    }

    pub fn segment() {
        let base = Pages::zeroed(1).range().start;
        serve(|| _ = pal().segment_register_access(SegmentAccess::Set(base)).or_fail());
    }
}

pub mod sharing {
    use super::*;

    pub fn handle() {
        let ((near, far), file) = (support::pipe(PipeKind::Bytes), new_file("file", b"x"));
        serve(|| {
            support::send_handles(&near, &[&file]);
            drop(support::receive_handles::<1>(&far));
        });
    }

    pub fn pages() {
        if has(Capabilities::BULK_IPC) {
            let (from, to) = (Pages::zeroed(16), Pages::unmapped(16));
            (0..16).for_each(|index| from.page(index).set(1));
            serve(|| {
                let store = pal().physical_memory_store().or_fail();
                pal().physical_memory_commit(&store, 0, from.range()).or_fail();
                to.map_store(&store, 0).or_fail();
            });
        }
    }
}
