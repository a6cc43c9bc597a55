//! Builds an enclave through the driver, and changes its pages when it asks.

use super::driver::*;
use crate::host::Mutex;
use alloc::boxed::Box;
use alloc::format;
use linux_common::sys::Errno;
use linux_raw_sys::errno::*;
use pal_abi::launch::EnclaveProblem;
use pal_abi::{Error, PAGE_SIZE, Protection, Range};
use sgx_calls::PageRequest;
use sgx_layout::arch::{self, SecInfo, Secs, page};
use sgx_layout::cpuid::{self, Leaf};
use sgx_layout::{Header, Layout, Parts, Segment, Shape};
use sgx_types::metadata::enclave_css_t;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The driver takes pages from memory that is aligned.
#[repr(C, align(4096))]
#[derive(Clone, FromBytes, IntoBytes)]
struct Page([u8; PAGE_SIZE]);

const PAGES_AT_ONCE: usize = 64;

/// What is to be built.
pub struct Blueprint<'a> {
    pub parts: Parts<'a>,
    /// The SIGSTRUCT of the layout with EDMM, and that of the one without.
    pub signatures: &'a [u8],
    pub size: u64,
    pub threads: u32,
    pub debug: bool,
}

pub struct Enclave {
    pub driver: &'static dyn Driver,
    pub header: Header,
    /// The driver gives EBUSY to a second request at the same time.
    requests: Mutex<()>,
}

/// # Safety
/// The addresses in `request` must point to what it takes.
pub unsafe fn ask<R: Request>(driver: &dyn Driver, request: &mut R) -> Result<(), Errno> {
    // SAFETY: the type goes with the number, and the caller vouches for the rest.
    unsafe { driver.control(R::NUMBER, core::ptr::from_mut(request).cast()) }
}

/// Repeats a request for what it has left undone. It gives the number of bytes done, and its outcome.
fn in_parts(range: Range, mut attempt: impl FnMut(Range) -> (u64, Result<(), Errno>)) -> Result<(), Errno> {
    let mut rest = range;
    while !rest.is_empty() {
        match attempt(rest) {
            // A signal came, or the kernel was paging one of them out.
            (count, Ok(()) | Err(Errno(EINTR | EAGAIN | EBUSY))) => rest.start += count as usize,
            (_, failure) => return failure,
        }
    }
    Ok(())
}

/// Before EINIT, a driver that has EDMM says that it is too early. Others don't know the request, or the processor.
fn has_edmm(driver: &dyn Driver) -> bool {
    // SAFETY: the request holds no address.
    unsafe { ask(driver, &mut RestrictPermissions::default()) == Err(Errno(EINVAL)) }
}

/// XCR0. An enclave can't have state that the kernel doesn't save.
pub fn enabled_state() -> u64 {
    // SAFETY: the Linux PAL runs only on processors with XSAVE.
    unsafe { core::arch::x86_64::_xgetbv(0) }
}

fn failed(step: &str) -> impl Fn(Errno) -> EnclaveProblem {
    move |errno| {
        let error = Error::from(errno);
        let fix = if error == Error::NoMemory { "lower sgx.enclave_size" } else { "`graphene doctor` may say why" };
        EnclaveProblem::LaunchFailed(format!("the SGX driver wouldn't {step} ({error:?}); {fix}"))
    }
}

impl Enclave {
    pub fn build(driver: &'static dyn Driver, cpuid: &[Leaf], plan: &Blueprint<'_>) -> Result<Self, EnclaveProblem> {
        let ([_, misc_select, _, largest], [_, _, xfrm, _]) =
            (cpuid::claimed(cpuid, cpuid::SGX, 0), cpuid::claimed(cpuid, cpuid::SGX, 1));
        let largest = 1u64 << (largest >> 8 & 0xff).min(63);
        if plan.size > largest {
            let limit = format!("this processor's enclaves have at most {}M; lower sgx.enclave_size", largest >> 20);
            return Err(EnclaveProblem::LaunchFailed(limit));
        }
        // Pages are accepted at the faults on them, so the enclave must be told of those.
        let edmm = misc_select & arch::EXINFO != 0 && has_edmm(driver);
        let shape = Shape { size: plan.size, threads: plan.threads, edmm };
        let layout = Layout::new(&plan.parts, shape).map_err(|why| EnclaveProblem::LaunchFailed(format!("{why}")))?;
        let signature = plan.signatures.chunks_exact(size_of::<enclave_css_t>()).nth(usize::from(!shape.edmm));
        let signature = signature.ok_or(EnclaveProblem::BadSignature)?;

        let mut secs = Box::new(Secs::new_zeroed());
        (secs.size, secs.ssa_frame_pages) = (plan.size, arch::SSA_FRAME_PAGES);
        secs.misc_select = misc_select & arch::EXINFO;
        secs.flags = sgx_layout::signed_attributes(plan.debug).0.flags;
        secs.xfrm = u64::from(xfrm) & enabled_state() & arch::XFRM;
        // SAFETY: the address is that of a SECS.
        unsafe { ask(driver, &mut Create { src: &raw const *secs as u64 }) }.map_err(failed("create the enclave"))?;
        let mut staging = alloc::vec![Page::new_zeroed(); PAGES_AT_ONCE];
        for segment in layout.segments() {
            add(driver, segment, staging.as_mut_bytes()).map_err(failed("add the enclave's pages"))?;
        }
        loop {
            // SAFETY: the address is that of a SIGSTRUCT.
            match unsafe { ask(driver, &mut Init { sigstruct: signature.as_ptr() as u64 }) } {
                Ok(()) => break,
                Err(Errno(EINTR)) => {}
                Err(Errno(EPERM | EINVAL)) => return Err(EnclaveProblem::BadSignature),
                Err(errno) => return Err(failed("start the enclave")(errno)),
            }
        }
        map(driver, &layout).map_err(|error| {
            let fix = "/dev must be mounted without `noexec`, and vm.mmap_min_addr be at most 65536";
            EnclaveProblem::LaunchFailed(format!("the enclave can't be mapped ({error:?}); {fix}"))
        })?;
        Ok(Self { driver, header: *layout.header(), requests: Mutex::new(()) })
    }

    pub fn change_pages(&self, range: Range, request: PageRequest) -> pal_abi::Result<()> {
        if range.start < sgx_layout::LOWEST || range.end > self.header.size || range.is_empty() {
            return Err(Error::Invalid);
        }
        if let (0, PageRequest::Restrict(rights) | PageRequest::Extend(rights)) = (self.header.edmm, request) {
            return self.driver.protect(range, rights);
        }
        let _alone = self.requests.lock();
        // SAFETY: these requests hold no address.
        let outcome = in_parts(range, |rest| unsafe {
            let (offset, length) = (rest.start as u64, rest.len() as u64);
            match request {
                // The page tables allow everything already, and EMODPE needs no help.
                PageRequest::Extend(_) => (length, Ok(())),
                PageRequest::Restrict(rights) => {
                    let permissions = arch::rights(rights);
                    let mut request = RestrictPermissions { offset, length, permissions, ..Default::default() };
                    let outcome = ask(self.driver, &mut request);
                    (request.count, outcome)
                }
                PageRequest::Trim => {
                    let mut request =
                        ModifyTypes { offset, length, page_type: page::TRIMMED >> 8, ..Default::default() };
                    let outcome = ask(self.driver, &mut request);
                    (request.count, outcome)
                }
                PageRequest::Remove => {
                    let mut request = RemovePages { offset, length, count: 0 };
                    let outcome = ask(self.driver, &mut request);
                    (request.count, outcome)
                }
            }
        });
        Ok(outcome?)
    }
}

/// Pages that aren't measured are added as zeros, which ERESUME needs in parts of an SSA frame.
fn add(driver: &dyn Driver, segment: &Segment, staging: &mut [u8]) -> Result<(), Errno> {
    let info = SecInfo::new(segment.flags);
    if segment.content.is_none() {
        let used = staging.len().min(segment.range.len());
        staging[..used].fill(0);
    }
    in_parts(segment.range, |rest| {
        let (done, len) = (rest.start - segment.range.start, rest.len().min(staging.len()));
        if let Some(content) = &segment.content {
            staging[..len].copy_from_slice(&content[done..][..len]);
        }
        let mut request = AddPages {
            src: staging.as_ptr() as u64,
            offset: rest.start as u64,
            length: len as u64,
            secinfo: &raw const info as u64,
            flags: if segment.content.is_some() { MEASURE } else { 0 },
            count: 0,
        };
        // SAFETY: the addresses are those of the pages and of their SECINFO.
        let outcome = unsafe { ask(driver, &mut request) };
        (request.count, outcome)
    })
}

/// With EDMM the page tables allow all that the enclave may ever want, since the processor has the last word.
fn map(driver: &dyn Driver, layout: &Layout) -> pal_abi::Result<()> {
    let header = layout.header();
    let managed = Range { start: header.guest().start, end: header.libos_heap().end };
    driver.map(managed, if header.edmm == 0 { Protection::empty() } else { Protection::all() })?;
    let own = Range { start: managed.end, end: header.thread(header.threads + 1) };
    driver.map(own, Protection::WRITE)?;
    let mut images = layout.segments().iter().filter(|segment| segment.range.start >= own.end);
    images.try_for_each(|segment| driver.map(segment.range, Protection::from_bits_truncate(segment.flags as u32)))
}
