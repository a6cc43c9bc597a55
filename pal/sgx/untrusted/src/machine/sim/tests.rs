//! The code that drives the hardware, against the model of the driver; and the model, against the kernel's rules.

use super::epc::{ATTRIBUTES_MISMATCH, Failure};
use super::{Backing, Simulator, keys};
use crate::machine::driver::*;
use crate::machine::enclave::{Blueprint, Enclave, ask};
use linux_common::sys::Errno;
use linux_raw_sys::errno::*;
use pal_abi::launch::EnclaveProblem;
use pal_abi::{Error, PAGE_SIZE, Protection, Range};
use sgx_calls::PageRequest::{Remove, Restrict, Trim};
use sgx_layout::arch::leaf::{EACCEPT, EMODPE};
use sgx_layout::arch::page::*;
use sgx_layout::arch::{SecInfo, Secs};
use sgx_layout::{LOWEST, Model, Parts, Spans};
use sgx_signing::{Contents, Draft, Key, policy};
use sgx_types::*;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use zerocopy::FromZeros;

const SIZE: u64 = 64 << 20;
const SOME: Range = Range::at(LOWEST, 3 * PAGE_SIZE);

/// Only remembers rights.
struct Rights(Mutex<Spans<u32>>);

impl Backing for Rights {
    fn reserve(&self, range: Range) -> pal_abi::Result<()> {
        self.protect(range, Protection::READ | Protection::WRITE)
    }

    fn write(&self, address: usize, _: &[u8]) {
        assert_eq!(self.0.lock().unwrap().at(address), 3);
    }

    fn protect(&self, range: Range, rights: Protection) -> pal_abi::Result<()> {
        self.0.lock().unwrap().set(range, rights.bits());
        Ok(())
    }

    fn discard(&self, _: Range) -> pal_abi::Result<()> {
        Ok(())
    }
}

/// An ELF file with one page of code.
fn image() -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut image = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".into(),
        words(&[0x200, 64, 0]),
        b"\0\0\0\0\x40\0\x38\0\x02\0\0\0\0\0\0\0".into(),
        words(&[5 << 32 | 1, 0, 0, 0, 0x1000, 0x1000, 0]),
        words(&[4 << 32 | 2, 0x100, 0x100, 0x100, 16, 16, 0]),
    ]
    .concat();
    image.resize(PAGE_SIZE, 0);
    image
}

static SIGNED: LazyLock<Contents> = LazyLock::new(|| {
    let (image, enclave) = (&image(), policy::Enclave { size: SIZE, threads: 2, ..Default::default() });
    let draft = Draft { pal: image, libos: image, enclave, product_id: 7, svn: 9, ..Draft::default() };
    let mut contents = draft.assemble(&|_, _| ()).unwrap().0;
    contents.sign(&Key::parse(include_bytes!("../../../../signing/test-key.pem")).unwrap()).unwrap();
    contents
});

fn simulator(model: &str) -> (&'static Simulator, &'static Rights) {
    let rights = &*Box::leak(Box::new(Rights(Mutex::new(Spans::EMPTY))));
    (Box::leak(Box::new(Simulator::new(Model::parse(model).unwrap(), 576, rights))), rights)
}

fn signatures() -> Vec<u8> {
    SIGNED.sigstructs.each_ref().map(|sigstruct| sigstruct.as_bytes()).concat()
}

fn blueprint(signatures: &[u8]) -> Blueprint<'_> {
    let Contents { pal, libos, measured, .. } = &*SIGNED;
    Blueprint { parts: Parts { pal, libos, measured }, signatures, size: SIZE, threads: 2, debug: false }
}

fn build(simulator: &'static Simulator) -> Enclave {
    Enclave::build(simulator, &simulator.cpuid(), &blueprint(&signatures())).unwrap()
}

fn errno<R: Request>(driver: &dyn Driver, mut request: R) -> u32 {
    // SAFETY: each address in these tests is of a live value of the right kind.
    unsafe { ask(driver, &mut request) }.map_or_else(|errno| errno.0, |()| 0)
}

/// As a C compiler gives them for `<asm/sgx.h>` of Linux 6.1.
#[test]
fn the_requests_are_the_kernels() {
    assert_eq!([Create::NUMBER, AddPages::NUMBER, Init::NUMBER], [0x4008_a400, 0xc030_a401, 0x4008_a402]);
    let of_edmm = [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER];
    assert_eq!(of_edmm, [0xc028_a405, 0xc028_a406, 0xc018_a407]);
    assert_eq!((size_of::<Run>(), std::mem::offset_of!(Run, user_data)), (256, 32));
}

#[test]
fn each_processor_gets_its_own_layout_and_the_signed_identity() {
    for (model, edmm, misc_select) in [("edmm", 1, 1), ("no-edmm", 0, 1), ("sgx1", 0, 0)] {
        let (simulator, rights) = simulator(model);
        let (header, identity) = (build(simulator).header, simulator.running.get().unwrap().identity);
        assert_eq!((header.edmm, identity.misc_select), (edmm, misc_select));
        assert_eq!(identity.mr_enclave.m, SIGNED.sigstructs[1 - edmm].mrenclave());
        assert_eq!((Some(identity.mr_signer.m), identity.isv_prod_id, identity.isv_svn), (SIGNED.mrsigner(), 7, 9));
        let thread = |offset| header.thread(0) + offset;
        let places = [LOWEST, thread(0), thread(PAGE_SIZE), thread(sgx_layout::thread::TCS), header.libos_entry];
        assert_eq!(places.map(|address| rights.0.lock().unwrap().at(address)), [0, 0, 3, 0, 5]);
    }
}

#[test]
fn einit_refuses_any_change() {
    let refuses = |blueprint: Blueprint<'_>| {
        let simulator = simulator("edmm").0;
        Enclave::build(simulator, &simulator.cpuid(), &blueprint).err() == Some(EnclaveProblem::BadSignature)
    };
    let (good, mut libos) = (signatures(), SIGNED.libos.clone());
    *libos.last_mut().unwrap() ^= 1;
    assert!(refuses(Blueprint { parts: Parts { libos: &libos, ..blueprint(&good).parts }, ..blueprint(&good) }));
    assert!(refuses(Blueprint { debug: true, ..blueprint(&good) }));
    assert!(refuses(Blueprint { threads: 3, ..blueprint(&good) }));
    assert!(refuses(Blueprint { size: 2 * SIZE, ..blueprint(&good) }));
    assert!(refuses(blueprint(&good[good.len() / 2..])) && refuses(blueprint(&[])));
    // The header, vendor, date, modulus, exponent, signature, mask, version, reserved bytes, and both quotients.
    for offset in [0, 16, 20, 128, 512, 516, 944, 1026, 1028, 1040, 1424] {
        let mut bad = good.clone();
        bad[offset] ^= 2;
        assert!(refuses(blueprint(&bad)), "{offset}");
    }
}

/// A kernel that does one page at a time, is often interrupted or busy, and may not know EDMM.
struct Restless {
    model: &'static Simulator,
    knows_edmm: bool,
    calls: AtomicU32,
}

impl Driver for Restless {
    unsafe fn control(&self, request: u32, argument: *mut u8) -> Result<(), Errno> {
        let (is_edmm, words) = (request as u8 >= 5, argument.cast::<u64>());
        if is_edmm && !self.knows_edmm {
            return Err(Errno(ENOTTY));
        }
        // SAFETY: each of these requests has its length there.
        unsafe {
            let length = if is_edmm { Some(words.add(1)) } else { (request == AddPages::NUMBER).then(|| words.add(2)) };
            let is_probe = length.is_some_and(|length| *length == 0) || request == Create::NUMBER;
            length.inspect(|&length| *length = (*length).min(PAGE_SIZE as u64));
            if !is_probe && self.calls.fetch_add(1, Relaxed).is_multiple_of(2) {
                return Err(Errno(if is_edmm { EAGAIN } else { EINTR }));
            }
            self.model.control(request, argument)
        }
    }

    fn map(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        self.model.map(range, protection)
    }

    fn protect(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        self.model.protect(range, protection)
    }

    fn entry(&self) -> usize {
        self.model.entry()
    }
}

fn build_restlessly(model: &'static Simulator, knows_edmm: bool) -> Enclave {
    let driver = Box::leak(Box::new(Restless { model, knows_edmm, calls: 0.into() }));
    Enclave::build(driver, &model.cpuid(), &blueprint(&signatures())).unwrap()
}

#[test]
fn an_old_kernel_gets_the_layout_without_edmm() {
    let (model, rights) = simulator("edmm");
    let enclave = build_restlessly(model, false);
    assert_eq!(enclave.header.edmm, 0);
    enclave.change_pages(SOME, Restrict(Protection::EXECUTE)).unwrap();
    assert_eq!(rights.0.lock().unwrap().at(SOME.end - 1), 5);
    // The driver keeps a mapping within the rights that its pages were added with.
    let heap = Range::at(enclave.header.libos_heap().start, PAGE_SIZE);
    assert_eq!(enclave.change_pages(heap, Restrict(Protection::EXECUTE)), Err(Error::Denied));
}

#[test]
fn a_page_is_usable_only_as_far_as_the_enclave_has_agreed() {
    let (model, rights) = simulator("edmm");
    let enclave = build_restlessly(model, true);
    let apply = |leaf, flags| model.epc.lock().apply(leaf, flags, SOME).map_err(|(_, failure)| failure);
    let usable = || rights.0.lock().unwrap().parts(SOME).into_iter().map(|(_, rights)| rights).collect::<Vec<_>>();
    let mismatch = Err(Failure::Code(ATTRIBUTES_MISMATCH));

    assert_eq!(enclave.change_pages(SOME, Trim), Err(Error::BadAddress));
    assert_eq!((apply(EMODPE, 5), apply(EACCEPT, REGULAR | 3)), (Err(Failure::PageFault), Err(Failure::GeneralFault)));
    assert_eq!((apply(EACCEPT, REGULAR | PENDING | 3), usable()), (Ok(()), vec![3]));
    assert_eq!((apply(EACCEPT, REGULAR | PENDING | 3), apply(EACCEPT, REGULAR | RESTRICTED | 1)), (mismatch, mismatch));
    assert_eq!((apply(EMODPE, 5), usable()), (Ok(()), vec![7]));
    enclave.change_pages(SOME, Restrict(Protection::READ)).unwrap();
    assert_eq!((apply(EACCEPT, REGULAR | RESTRICTED | 1), usable()), (Ok(()), vec![1]));
    assert_eq!(
        (apply(EACCEPT, TRIMMED | MODIFIED), enclave.change_pages(SOME, Remove)),
        (mismatch, Err(Error::NotPermitted))
    );
    enclave.change_pages(SOME, Trim).unwrap();
    assert_eq!((enclave.change_pages(SOME, Remove), usable()), (Err(Error::NotPermitted), vec![0]));
    assert_eq!((apply(EACCEPT, TRIMMED | MODIFIED), enclave.change_pages(SOME, Remove)), (Ok(()), Ok(())));
    assert_eq!(apply(EACCEPT, REGULAR | PENDING | 3), Ok(()));
}

#[test]
fn the_model_refuses_what_the_kernel_does() {
    let (model, zeros) = (simulator("edmm").0, Box::new(Secs::new_zeroed()));
    let page = &raw const *zeros as u64;
    let create = |size, flags, xfrm| {
        let secs = Secs { size, flags, xfrm, ssa_frame_pages: 1, ..Secs::new_zeroed() };
        errno(model, Create { src: &raw const secs as u64 })
    };
    let add = |src, offset, length, flags| {
        let info = SecInfo::new(flags);
        errno(model, AddPages { src, offset, length, secinfo: &raw const info as u64, ..Default::default() })
    };
    let (at, one) = (LOWEST as u64, PAGE_SIZE as u64);
    assert_eq!([add(page, at, one, REGULAR), errno(model, Init { sigstruct: page })], [EINVAL; 2]);
    assert_eq!([create(SIZE + one, 4, 3), create(SIZE, 0, 3), create(SIZE, 5, 3), create(SIZE, 4, 1)], [EIO; 4]);
    assert_eq!([create(SIZE, 4 | SGX_FLAGS_PROVISION_KEY, 3), create(SIZE, 4, 3)], [0, EINVAL]);
    let places = [(page + 8, at, one), (page, at + 8, one), (page, at, 0), (page, at, 8), (page, SIZE, one)];
    assert_eq!(places.map(|(src, offset, length)| add(src, offset, length, REGULAR)), [EINVAL; 5]);
    assert_eq!([REGULAR | 2, TCS | 1, TRIMMED, REGULAR | 1 << 7].map(|flags| add(page, at, one, flags)), [EINVAL; 4]);
    assert_eq!([add(page, at, one, REGULAR | 1), add(page, at, one, REGULAR | 1)], [0, EBUSY]);
    assert_eq!(errno(model, Init { sigstruct: page }), EACCES);

    let (old, new) = (simulator("no-edmm").0, simulator("edmm").0);
    let header = build(new).header;
    let restrict =
        |offset, permissions, count| RestrictPermissions { offset, length: one, permissions, result: 0, count };
    let (code, tcs) = (header.address as u64, (header.thread(0) + sgx_layout::thread::TCS) as u64);
    assert_eq!([errno(old, restrict(code, 1, 0)), errno(new, restrict(at, 1, 0))], [ENODEV, EFAULT]);
    assert_eq!(
        [restrict(code, 2, 0), restrict(code, 1, 1), restrict(tcs, 1, 0)].map(|bad| errno(new, bad)),
        [EINVAL; 3]
    );
    assert_eq!(new.map(Range::at(header.size, PAGE_SIZE), Protection::READ), Err(Error::Denied));
}

#[test]
fn keys_follow_identity() {
    let simulator = simulator("edmm").0;
    build(simulator);
    let own = simulator.running.get().unwrap().identity;
    let other = sgx_report_body_t { mr_enclave: Default::default(), ..own };
    let debug = sgx_report_body_t { attributes: sgx_attributes_t { flags: 7, ..own.attributes }, ..own };
    let request =
        |key_name, key_policy, isv_svn| sgx_key_request_t { key_name, key_policy, isv_svn, ..Default::default() };
    let is_shared = |with, request| keys::egetkey(&own, &request).unwrap() == keys::egetkey(with, &request).unwrap();
    let [by_enclave, by_signer] = [1, 2].map(|policy| request(SGX_KEYSELECT_SEAL, policy, 9));
    assert_eq!([by_enclave, by_signer].map(|request| is_shared(&other, request)), [false, true]);
    assert!(!is_shared(&debug, by_signer) && !is_shared(&other, request(SGX_KEYSELECT_REPORT, 0, 0)));
    assert!(keys::egetkey(&own, &request(SGX_KEYSELECT_SEAL, 2, 10)).is_err());
    assert!(keys::egetkey(&own, &request(SGX_KEYSELECT_PROVISION, 0, 0)).is_err());
    assert_eq!(keys::ereport(&own, &Default::default(), [1; 64]).body.cpu_svn.svn, keys::CPU_SVN);
}
