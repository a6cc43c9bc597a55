//! Measurement and signature against the `sgxs` crate and OpenSSL, and the file's defences.

use crate::policy::Enclave;
use crate::{Contents, Draft, Interface, Key, Signed, measure};
use goblin::elf::program_header::{PF_R, PF_W, PF_X, PT_DYNAMIC, PT_LOAD};
use openssl::hash::Hasher;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::symm::Cipher;
use pal_abi::PAGE_SIZE;
use sgx_isa::{AttributesFlags, Miscselect, SecinfoFlags};
use sgxs::sgxs::{CanonicalSgxsWriter, MeasECreate, SecinfoTruncated};
use sgxs::sigstruct::{EnclaveHash, Signer};

const KEY: &[u8] = include_bytes!("../test-key.pem");
const SMALL: Enclave = Enclave { size: 64 << 20, threads: 2, debug: false, exitless: false };

/// A page of code and one of data, then what stands for debugging data.
fn image(filler: u8) -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let segment = |kind: u32, flags: u32, start, len| {
        words(&[u64::from(flags) << 32 | u64::from(kind), start, start, start, len, len, 0])
    };
    let mut image = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".into(),
        words(&[0x200, 64, 0]),
        b"\0\0\0\0\x40\0\x38\0\x03\0\0\0\0\0\0\0".into(),
        segment(PT_LOAD, PF_R | PF_X, 0, 0x1000),
        segment(PT_LOAD, PF_R | PF_W, 0x1000, 0x100),
        segment(PT_DYNAMIC, PF_R, 0x1000, 16),
    ]
    .concat();
    image.resize(0x1000, filler);
    image.resize(0x1100, 0);
    image.resize(0x3000, b'd');
    image
}

fn assemble(enclave: Enclave) -> crate::Result<Contents> {
    let (pal, libos) = (&image(1), &image(2));
    let draft = Draft { pal, libos, enclave, product_id: 7, svn: 9, ..Draft::default() };
    Ok(draft.assemble(&|_, _| ())?.0)
}

fn signed(enclave: Enclave) -> Contents {
    let mut contents = assemble(enclave).unwrap();
    contents.sign(&Key::parse(KEY).unwrap()).unwrap();
    contents
}

fn reopen(file: &[u8]) -> crate::Result<Signed> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    Signed::open(saved.path())
}

/// What `sgxs` makes of the same pages.
fn independent_measurement(contents: &Contents, edmm: bool) -> EnclaveHash {
    let Contents { pal, libos, measured, .. } = contents;
    let layout = measure::layout(&sgx_layout::Parts { pal, libos, measured }, &SMALL, edmm).unwrap();
    let mut stream = Vec::new();
    let create = MeasECreate { ssaframesize: sgx_layout::arch::SSA_FRAME_PAGES, size: SMALL.size };
    let mut writer = CanonicalSgxsWriter::new(&mut stream, create, true).unwrap();
    for segment in layout.segments() {
        let secinfo = SecinfoTruncated { flags: SecinfoFlags::from_bits(segment.flags).unwrap() };
        let (pages, start) = (segment.range.len() / PAGE_SIZE, segment.range.start as u64);
        writer.write_pages(segment.content.as_deref().as_mut(), pages, Some(start), secinfo).unwrap();
    }
    EnclaveHash::from_stream::<_, Hasher>(&mut stream.as_slice()).unwrap()
}

#[test]
fn sgxs_and_openssl_give_the_same_sigstructs() {
    let key = Rsa::private_key_from_pem(KEY).unwrap();
    for debug in [false, true] {
        let contents = signed(Enclave { debug, ..SMALL });
        for (ours, edmm) in contents.sigstructs.iter().zip(measure::EDMM) {
            let (attributes, mask) = sgx_layout::signed_attributes(debug);
            let mut signer = Signer::new(independent_measurement(&contents, edmm));
            signer.date(0, 0, 0).isvprodid(7).isvsvn(9).miscselect(Miscselect::empty(), 0);
            signer.attributes_flags(AttributesFlags::from_bits(attributes.flags).unwrap(), mask.flags);
            signer.attributes_xfrm(attributes.xfrm, mask.xfrm);
            let theirs = signer.sign::<_, Hasher>(&*key).unwrap();
            assert_eq!(ours.mrenclave(), theirs.enclavehash);
            assert!(ours.as_bytes() == AsRef::<[u8]>::as_ref(&theirs));
            assert_eq!(ours.mrsigner(), Some(openssl::sha::sha256(&theirs.modulus)));
            assert_eq!(ours.is_debug(), debug);
        }
    }
}

#[test]
fn a_file_reads_back_and_an_edit_anywhere_is_named() {
    let file = signed(SMALL).encode(b"a small tree");
    let read = reopen(&file).unwrap();
    read.verify().unwrap();
    assert_eq!((read.policy.enclave, read.contents.pal.len()), (SMALL, 0x1100));
    assert!(read.contents.encode(&read.tree().unwrap()) == file);

    let flipped = (24..48).chain((4096..file.len()).step_by(499)).chain([file.len() - 1]).map(|index| {
        let mut edited = file.clone();
        edited[index] ^= 0x80;
        edited
    });
    let resized = [16, 40, 4100, file.len() - 1].map(|len| file[..len].into());
    for edited in flipped.chain(resized).chain([[&file[..], b"\n"].concat()]) {
        assert!(reopen(&edited).err().unwrap().0.contains("was edited or damaged"));
    }
    let mut later = file;
    later[16] = 2;
    assert!(reopen(&later).err().unwrap().0.contains("format 2"));
}

#[test]
fn an_edit_with_a_fresh_checksum_fails_verification() {
    let edits: [fn(&mut Contents); 4] = [
        |contents| contents.libos[0x800] ^= 1,
        |contents| *contents.measured.last_mut().unwrap() ^= 1,
        |contents| contents.sigstructs.reverse(),
        |contents| {
            for sigstruct in &mut contents.sigstructs {
                let mut bytes = sigstruct.as_bytes().to_vec();
                bytes[1026] += 1;
                *sigstruct = crate::Sigstruct::from_bytes(&bytes).unwrap();
                assert_eq!(sigstruct.svn(), 10);
            }
        },
    ];
    for edit in edits {
        let mut contents = signed(SMALL);
        edit(&mut contents);
        assert!(reopen(&contents.encode(b"")).unwrap().verify().is_err());
    }
}

/// Whoever changes the layout, the file or the policy must keep this one launching. Its images are those of [`image`].
#[test]
fn a_file_of_the_first_release_is_still_laid_out_and_served() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/format-1.signed.gz");
    let mut first = reopen(&std::process::Command::new("gzip").args(["-dc", sample]).output().unwrap().stdout).unwrap();
    assert_eq!(first.contents.interface, Interface { calls: 1, layout: 1 });
    assert_eq!((first.policy.enclave, first.policy.mounts.len()), (SMALL, 4));
    first.verify().unwrap();
    first.contents.interface.calls = Interface::CURRENT.calls + 1;
    assert!(first.check_interface().unwrap_err().0.contains("upgrade Graphene"));
}

#[test]
fn too_small_an_enclave_is_told_the_least_size() {
    assert!(assemble(Enclave { size: 1 << 20, ..SMALL }).err().unwrap().0.contains("64M"));
}

#[test]
fn keys_are_taken_in_any_usual_form_and_wrong_ones_named() {
    let rsa = Rsa::private_key_from_pem(KEY).unwrap();
    let pasted = format!("\u{feff}note\r\n{}\r\n", String::from_utf8_lossy(KEY).replace('\n', " \r\n"));
    for file in [rsa.private_key_to_pem().unwrap(), rsa.private_key_to_der().unwrap(), pasted.into()] {
        assert_eq!(Key::parse(&file).unwrap().to_pem().as_bytes(), KEY);
    }
    for (file, cause) in [
        (Rsa::generate(2048).unwrap().private_key_to_pem().unwrap(), "2048 bits with exponent 65537"),
        (rsa.public_key_to_pem().unwrap(), "public key"),
        (rsa.private_key_to_pem_passphrase(Cipher::aes_128_cbc(), b"word").unwrap(), "encrypted"),
        (PKey::generate_ed25519().unwrap().private_key_to_pem_pkcs8().unwrap(), "isn't an RSA key"),
        (KEY[..500].into(), "damaged"),
        (b"x----- -----BEGIN".into(), "isn't a private key"),
        (Vec::new(), "isn't a private key"),
    ] {
        let message = Key::parse(&file).err().unwrap().0;
        assert!(message.contains(cause), "{message}");
    }
}
