//! From `execve` to the libOS's entry.

use crate::layout::{self, Layout};
use crate::{clock, elf, enclave, exception, handle, host, memory, open, process, sandbox, thread};
use core::arch::x86_64::{__cpuid_count, _xgetbv};
use core::ffi::{CStr, c_char};
use linux_common::boot::{ABSENT, Boot};
use linux_common::enclave::{Entry, HARDWARE, NO_RDTSC, SIMULATED, Support};
use linux_common::filter::{Filter, Picoprocess};
use linux_common::sys::{self, Fd};
use linux_common::syscall;
use linux_raw_sys::auxvec::{AT_HWCAP, AT_HWCAP2, AT_NULL, AT_PHDR, AT_SYSINFO_EHDR};
use linux_raw_sys::prctl::PR_SET_NAME;
use pal_abi::{Capabilities, Handle, PAGE_SIZE, Pal, Range, Start};
use zerocopy::{FromZeros, IntoBytes};

/// The status of an error of Graphene's own.
const FAILURE: u8 = 125;
const HWCAP2_FSGSBASE: usize = 2;

static PAL: Pal = Pal::of::<host::Linux>();

/// What the kernel left on the stack.
#[derive(Default)]
struct Arguments {
    boot: Option<Fd>,
    creator: Option<Fd>,
    sgx_device: Option<Fd>,
    /// Where this program's own ELF header is.
    image: usize,
    vdso: usize,
    hardware: [usize; 2],
}

/// What the first thread needs. It is followed by the mounts' handles and the config.
struct Record {
    entry: Entry,
    start: Start,
    support: Option<Support>,
}

/// Runs with every signal blocked.
///
/// # Safety
/// `stack` must be the stack pointer with which the process started, and this must be called once.
pub unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: the caller's promise.
    let arguments = unsafe { parse(stack) };
    // SAFETY: nothing else has run yet.
    match unsafe { prepare(&arguments) } {
        Ok(record) => thread::become_first(enter_libos, record as usize),
        Err(problem) => {
            // Only the first picoprocess has the caller's standard error.
            for text in ["graphene: ", problem, "\n"].iter().filter(|_| arguments.creator.is_none()) {
                // SAFETY: the kernel only reads.
                let _ = unsafe { syscall!(__NR_write, 2, text.as_ptr(), text.len()) };
            }
            process::exit(FAILURE)
        }
    }
}

extern "C" fn enter_libos(record: usize) -> ! {
    // SAFETY: `prepare` made the record, which is never changed or freed, and the sandbox is in force.
    unsafe {
        let record = &*(record as *const Record);
        (record.entry)(&PAL, &record.start, record.support.as_ref())
    }
}

/// # Safety
/// As for [`start`].
unsafe fn parse(stack: *const usize) -> Arguments {
    // SAFETY: the stack holds a count, that many strings and a null, the environment and a null, and the pairs of
    // the auxiliary vector.
    unsafe {
        let count = *stack;
        let descriptor = |index: usize| {
            let text = (index < count).then(|| CStr::from_ptr(*stack.add(1 + index) as *const c_char))?;
            text.to_str().ok()?.parse().ok()
        };
        let mut arguments = Arguments {
            boot: descriptor(1),
            creator: descriptor(2),
            sgx_device: descriptor(3),
            ..Arguments::default()
        };
        let mut word = stack.add(count + 2);
        while *word != 0 {
            word = word.add(1);
        }
        let mut pair = word.add(1).cast::<[usize; 2]>();
        loop {
            let [key, value] = *pair;
            match key as u32 {
                AT_NULL => return arguments,
                AT_PHDR => arguments.image = value - value % PAGE_SIZE,
                AT_SYSINFO_EHDR => arguments.vdso = value,
                AT_HWCAP => arguments.hardware[0] = value,
                AT_HWCAP2 => arguments.hardware[1] = value & HWCAP2_FSGSBASE,
                _ => {}
            }
            pair = pair.add(1);
        }
    }
}

/// Loads the libOS, and closes the sandbox.
///
/// # Safety
/// It must be called once, before anything else.
unsafe fn prepare(arguments: &Arguments) -> Result<*const Record, &'static str> {
    const UNREADABLE: &str = "the PAL has no boot file; it can only be started by graphene-run";
    const NO_MEMORY: &str = "the host has no memory for a picoprocess; raise `ulimit -v` and `ulimit -d`";
    if arguments.hardware[1] == 0 {
        return Err("this host lacks the FSGSBASE instructions; use a processor from 2013 on, without `nofsgsbase`");
    }
    let Layout { pal_floor, anchor } = Layout::below(&raw const PAL as usize)
        .ok_or("the host maps programs too low; turn off `vm.legacy_va_layout` and `setarch -L`")?;
    let file = sys::Owned(arguments.boot.ok_or(UNREADABLE)?);
    let mut boot = Boot::new_zeroed();
    memory::read_at(file.0, boot.as_mut_bytes(), 0).map_err(|_| UNREADABLE)?;
    // The vDSO's clocks use RDTSC.
    let has_clocks = boot.enclave & NO_RDTSC == 0;
    // SAFETY: the kernel's vDSO is at that address, and the caller is alone.
    unsafe { sandbox::set(sandbox::Sandbox { boot, anchor, vdso: clock::Vdso::find(arguments.vdso, has_clocks) }) };

    let mount_count = boot.mount_count as usize;
    let handles = (anchor + size_of::<Record>()) as *mut Handle;
    let tail = handles.wrapping_add(mount_count).cast::<u8>();
    let tail_len = mount_count * size_of::<Fd>() + boot.config_len as usize;
    let image = (tail as usize + tail_len).next_multiple_of(PAGE_SIZE);
    // SAFETY: nothing lies above the anchor yet. The new memory holds the record, the handles and the tail.
    let (mounts, config) = unsafe {
        memory::map_zeros(Range { start: anchor, end: image }).map_err(|_| NO_MEMORY)?;
        let tail = core::slice::from_raw_parts_mut(tail, tail_len);
        memory::read_at(file.0, tail, size_of::<Boot>() as u64).map_err(|_| UNREADABLE)?;
        let (fds, config) = tail.split_at(mount_count * size_of::<Fd>());
        for (index, fd) in fds.as_chunks().0.iter().enumerate() {
            handles.add(index).write(root(Fd::from_ne_bytes(*fd)));
        }
        (core::slice::from_raw_parts(handles, mount_count), config)
    };
    // SAFETY: nothing lies above `image` yet, and the launcher vouches for the file.
    let libos = unsafe { elf::load(sys::Owned(boot.libos), boot.libos_offset, image) }
        .map_err(|_| "the library OS can't be loaded; check `ulimit -v`, or install Graphene again")?;

    if boot.capabilities & Capabilities::COPY_ON_WRITE.bits() != 0 {
        // SAFETY: those are the libOS and this program, and the caller is alone.
        [image, arguments.image].into_iter().for_each(|base| unsafe { elf::keep_mapped_in_copies(base) });
    }

    open::note_inherited(arguments.creator);
    let (xsave_features, xsave_size) = vector_state();
    let start = Start {
        capabilities: Capabilities::from_bits_truncate(boot.capabilities),
        config: config.into(),
        mounts: mounts.into(),
        view: root(boot.view),
        guest_range: layout::GUEST,
        heap_range: Range::at(libos.end, layout::HEAP_SIZE),
        process: handle::this_process(),
        thread: thread::adopt_first().map_err(|_| NO_MEMORY)?,
        host_user: boot.user,
        host_group: boot.group,
        cpu_count: boot.cpu_count as u32,
        hardware_capabilities: arguments.hardware.map(|word| word as u64),
        xsave_features,
        xsave_size,
    };
    let record = anchor as *mut Record;
    // SAFETY: the memory was mapped for the record. The kernel only reads the name.
    unsafe {
        let support = (boot.enclave != 0).then(|| enclave::prepare(boot.enclave, arguments.sgx_device, arguments.vdso));
        record.write(Record { entry: libos.entry, start, support });
        let _ = syscall!(__NR_prctl, PR_SET_NAME, c"graphene-guest".as_ptr());
    }
    exception::install().map_err(|_| "the host refused a signal handler; run `graphene doctor`")?;
    let sgx = boot.enclave & HARDWARE != 0;
    Filter::picoprocess(&Picoprocess {
        monitor: boot.monitor,
        sgx,
        simulator: boot.enclave & SIMULATED != 0,
        restrictions: boot.restrictions,
        namespaces: boot.namespaces != 0,
        pal_floor,
    })
    .install()
    .map_err(|_| "the host refused the seccomp filter; run `graphene doctor`")?;
    Ok(record)
}

fn root(fd: Fd) -> Handle {
    if fd == ABSENT { Handle::NONE } else { handle::stream(sys::Owned(fd)) }
}

/// The XSAVE components that a guest can use, and their size. Protection keys and AMX need host calls first.
fn vector_state() -> (u64, u32) {
    const UP_TO_AVX512: u64 = 0xff;
    const APX: u64 = 1 << 19;
    const LEGACY_AND_HEADER: u32 = 576;
    // SAFETY: every processor with FSGSBASE has XSAVE.
    let features = unsafe { _xgetbv(0) } & (UP_TO_AVX512 | APX);
    // CPUID is slow in a virtual machine, so ask only about the components that can come last.
    let last = [features & UP_TO_AVX512, features].map(u64::ilog2);
    let ends = last.iter().take(if features & APX == 0 { 1 } else { 2 }).filter(|&&bit| bit >= 2).map(|&bit| {
        let component = __cpuid_count(0xd, bit);
        component.ebx + component.eax
    });
    (features, ends.fold(LEGACY_AND_HEADER, u32::max))
}
