//! The kernel's driver, with its checks in its order, and the privileged leaves that it runs.

use super::epc::{NOT_MODIFIABLE, Page};
use super::{Draft, Running, Simulator, Tcs, init, vdso};
use crate::machine::driver::*;
use crate::machine::enclave::enabled_state;
use alloc::boxed::Box;
use alloc::vec::Vec;
use linux_common::sys::Errno;
use linux_raw_sys::errno::*;
use pal_abi::{Error, PAGE_SIZE, Protection, Range};
use ring::digest::{Context, SHA256};
use sgx_layout::arch::{self, SecInfo, Secs, page::*};
use sgx_layout::{LOWEST, MAX_SIZE, measure};
use sgx_types::*;

type Result<T = ()> = core::result::Result<T, Errno>;

/// What a process may ask for without `/dev/sgx_provision`.
const UNPRIVILEGED: u64 = SGX_FLAGS_DEBUG | SGX_FLAGS_MODE64BIT | SGX_FLAGS_KSS;

/// How much junk there may be at each end of an enclave, where the program and the stacks are. It takes memory.
const DIRTY: usize = 32 << 20;

fn require(condition: bool, errno: u32) -> Result {
    if condition { Ok(()) } else { Err(Errno(errno)) }
}

fn is_valid_rights(rights: u64) -> bool {
    rights & !RIGHTS == 0 && rights & 3 != 2
}

fn pages(offset: u64, length: u64, size: usize) -> Result<Range> {
    let end = offset.checked_add(length).filter(|&end| end <= size as u64 && length > 0);
    let end = end.filter(|_| (offset | length).is_multiple_of(PAGE_SIZE as u64)).ok_or(Errno(EINVAL))?;
    Ok(Range { start: offset as usize, end: end as usize })
}

impl Driver for Simulator {
    unsafe fn control(&self, request: u32, argument: *mut u8) -> Result {
        let _alone = self.request.try_lock().ok_or(Errno(EBUSY))?;
        // SAFETY: the caller's promise.
        unsafe {
            match request {
                Create::NUMBER => self.create(&*((*argument.cast::<Create>()).src as *const Secs)),
                AddPages::NUMBER => self.add_pages(&mut *argument.cast()),
                Init::NUMBER => self.init(&*((*argument.cast::<Init>()).sigstruct as *const init::Sigstruct)),
                RestrictPermissions::NUMBER => self.restrict(&mut *argument.cast()),
                ModifyTypes::NUMBER => self.modify_types(&mut *argument.cast()),
                RemovePages::NUMBER => self.remove(&mut *argument.cast()),
                _ => Err(Errno(ENOTTY)),
            }
        }
    }

    fn map(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        let (rights, mut epc) = (arch::rights(protection), self.epc.lock());
        // The kernel would also map an enclave that isn't built yet.
        let size = self.running.get().ok_or(Error::Unsupported)?.size;
        pages(range.start as u64, range.len() as u64, usize::MAX)?;
        if range.start < LOWEST {
            return Err(Error::NotPermitted);
        }
        if range.end > size || !epc.all(range, |page| page.flags == 0 || rights & !page.ceiling == 0) {
            return Err(Error::Denied);
        }
        epc.change(range, |page| Ok(Page { mapped: Some(rights), ..page })).map_err(|(_, error)| error)
    }

    fn protect(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        let is_mapped = self.epc.lock().all(range, |page| page.mapped.is_some());
        if is_mapped { self.map(range, protection) } else { Err(Error::NoMemory) }
    }

    fn entry(&self) -> usize {
        vdso::entry()
    }
}

impl Simulator {
    fn create(&self, secs: &Secs) -> Result {
        let mut draft = self.draft.lock();
        require(draft.is_none() && self.running.get().is_none(), EINVAL)?;
        let &Secs { size, base, ssa_frame_pages, misc_select, flags, xfrm, .. } = secs;
        let is_legal = size.is_power_of_two()
            && (LOWEST as u64 * 2..=MAX_SIZE).contains(&size)
            && misc_select & !u32::from(self.model.exinfo) == 0
            && flags & (SGX_FLAGS_INITTED | SGX_FLAGS_MODE64BIT) == SGX_FLAGS_MODE64BIT
            && [3, 7, arch::XFRM].contains(&xfrm)
            && xfrm & !enabled_state() == 0
            && secs.reserved.iter().chain(&secs.rest).all(|&byte| byte == 0);
        // Any aligned base and any frame that is large enough would do for a processor.
        require(is_legal && base == 0 && ssa_frame_pages == arch::SSA_FRAME_PAGES, EIO)?;
        self.backing.reserve(Range { start: LOWEST, end: size as usize }).or(Err(Errno(ENOMEM)))?;
        let mut digest = Context::new(&SHA256);
        digest.update(&measure::ecreate(ssa_frame_pages, size));
        let identity =
            sgx_report_body_t { misc_select, attributes: sgx_attributes_t { flags, xfrm }, ..Default::default() };
        *draft = Some(Draft { identity, size: size as usize, digest, threads: Vec::new() });
        Ok(())
    }

    /// # Safety
    /// The request's addresses must point to what it says.
    unsafe fn add_pages(&self, request: &mut AddPages) -> Result {
        let mut draft = self.draft.lock();
        let draft = draft.as_mut().filter(|_| request.src.is_multiple_of(PAGE_SIZE as u64)).ok_or(Errno(EINVAL))?;
        let range = pages(request.offset, request.length, draft.size)?;
        // SAFETY: the caller's promise.
        let (SecInfo { flags, reserved }, source) = unsafe {
            let source = core::slice::from_raw_parts(request.src as *const u8, range.len());
            ((request.secinfo as *const SecInfo).read_unaligned(), source)
        };
        require(reserved == [0; 7] && (flags == TCS || is_valid_rights(flags ^ REGULAR)), EINVAL)?;
        request.count = 0;
        let mut epc = self.epc.lock();
        require(epc.all(range, |page| page.flags == 0), EBUSY)?;
        // No mapping could ever reach such a page.
        require(range.start >= LOWEST, EIO)?;
        let content = (request.flags & MEASURE != 0).then_some(source);
        let each_page = (range.start..range.end).step_by(PAGE_SIZE);
        if flags == TCS {
            for (address, page) in each_page.zip(source.chunks(PAGE_SIZE)) {
                draft.threads.push(Tcs::parse(address, page, draft.size).ok_or(Errno(EIO))?);
            }
        } else if content.is_some() {
            self.backing.write(range.start, source);
        } else if self.model.dirty {
            let is_near_an_end = |&address: &usize| address.min(draft.size - address) < DIRTY;
            each_page.filter(is_near_an_end).for_each(|address| self.backing.write(address, &[0xa5; PAGE_SIZE]));
        }
        // Otherwise they stay zeros, which costs no memory. What they hold is the host's choice anyway.
        measure::pages(range.start, range.len(), flags, content, &mut |blocks| draft.digest.update(blocks));
        let ceiling = if flags == TCS { 3 } else { flags & RIGHTS };
        request.count = request.length;
        epc.change(range, |page| Ok(Page { flags, ceiling, ..page })).map_err(|(_, errno)| errno)
    }

    fn init(&self, sigstruct: &init::Sigstruct) -> Result {
        let mut slot = self.draft.lock();
        let draft = slot.as_mut().filter(|_| init::has_known_vendor(sigstruct)).ok_or(Errno(EINVAL))?;
        require(draft.identity.attributes.flags & !UNPRIVILEGED == 0, EACCES)?;
        let identity =
            init::einit(&draft.identity, draft.digest.clone().finish().as_ref(), sigstruct).ok_or(Errno(EPERM))?;
        let (size, mut threads) = (draft.size, core::mem::take(&mut draft.threads));
        *slot = None;
        threads.sort_unstable_by_key(|tcs| tcs.address);
        self.backing.protect(Range { start: LOWEST, end: size }, Protection::empty()).or(Err(Errno(ENOMEM)))?;
        self.running.get_or_init(|| Box::new(Running { identity, size, threads }));
        Ok(())
    }

    /// The checks that all three requests of EDMM start with.
    fn edmm_pages(&self, offset: u64, length: u64) -> Result<Range> {
        require(self.model.edmm, ENODEV)?;
        pages(offset, length, self.running.get().ok_or(Errno(EINVAL))?.size)
    }

    /// Gives the number of bytes done, and the outcome. A page that isn't there is EFAULT.
    fn each(&self, range: Range, change: impl Fn(Page) -> Result<Page>) -> (u64, Result) {
        match self.epc.lock().change(range, |page| require(page.flags != 0, EFAULT).and_then(|()| change(page))) {
            Ok(()) => (range.len() as u64, Ok(())),
            Err((address, errno)) => ((address - range.start) as u64, Err(errno)),
        }
    }

    /// EMODPR or EMODT, on regular pages. Gives the leaf's error code too.
    fn modify(&self, range: Range, flags: impl Fn(u64) -> u64) -> (u64, u64, Result) {
        let code = core::cell::Cell::new(0);
        let (count, outcome) = self.each(range, |page| {
            require(page.flags & TYPE == REGULAR, EINVAL)?;
            require(page.is_settled(), EFAULT).inspect_err(|_| code.set(NOT_MODIFIABLE.into()))?;
            Ok(Page { flags: flags(page.flags), ..page })
        });
        (code.get(), count, outcome)
    }

    fn restrict(&self, request: &mut RestrictPermissions) -> Result {
        let (range, rights) = (self.edmm_pages(request.offset, request.length)?, request.permissions);
        require(is_valid_rights(rights) && request.result | request.count == 0, EINVAL)?;
        let outcome;
        (request.result, request.count, outcome) = self.modify(range, |flags| flags & (rights | !RIGHTS) | RESTRICTED);
        outcome
    }

    /// The kernel would also make a TCS, and trim one.
    fn modify_types(&self, request: &mut ModifyTypes) -> Result {
        let range = self.edmm_pages(request.offset, request.length)?;
        require(request.page_type == TRIMMED >> 8 && request.result | request.count == 0, EINVAL)?;
        let outcome;
        (request.result, request.count, outcome) = self.modify(range, |_| TRIMMED | MODIFIED);
        outcome
    }

    fn remove(&self, request: &mut RemovePages) -> Result {
        let range = self.edmm_pages(request.offset, request.length)?;
        require(request.count == 0, EINVAL)?;
        let outcome;
        (request.count, outcome) = self.each(range, |page| {
            require(page.flags == TRIMMED, EPERM).map(|()| Page { mapped: page.mapped, ..Page::default() })
        });
        outcome
    }
}
