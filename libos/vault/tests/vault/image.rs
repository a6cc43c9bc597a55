//! Images: against forgery by those who have the key, and their layers against the model.

use crate::disk::Memory;
use crate::model::{Contents, contents, step, write};
use crate::{key, seeds};
use fastrand::Rng;
use pal_abi::launch::{ImageIdentity, VaultNews};
use ring::signature::Ed25519KeyPair;
use vault::image::Header;
use vault::{BLOCK, Error, Key, New, ROOT, Vault};

const DEFAULTS: &[u8] = b"how to run it";

/// `signer` is the seed of a key.
fn pack(key: Option<&Key>, signer: u8, fill: impl FnOnce(&mut Vault<vault::image::Draft<Memory>>)) -> Vec<u8> {
    let file = Memory::default();
    let mut draft = Vault::draft(file.clone(), key).unwrap();
    fill(&mut draft);
    let header = draft.freeze(DEFAULTS, &Ed25519KeyPair::from_seed_unchecked(&[signer; 32]).unwrap(), &drop).unwrap();
    assert_eq!(header.size(), file.bytes().len() as u64);
    file.bytes()
}

fn random_image(key: Option<&Key>, random: &mut Rng, most: usize) -> (Vec<u8>, Contents) {
    let mut model = Contents::new();
    (pack(key, 1, |draft| (0..20).for_each(|_| step(draft, &mut model, random, most, true).unwrap())), model)
}

fn under(image: Vec<u8>) -> Memory {
    let layer = Memory::default();
    layer.0.borrow_mut().image = Some(image);
    layer
}

fn open(disk: &Memory, key: Option<&Key>) -> vault::Result<Vault<Memory>> {
    Vault::on_image(disk.clone(), &Header::read(disk)?, key, &[9; 32].into())
}

#[test]
fn a_layer_that_several_share_agrees_with_the_model() {
    for (seed, key) in seeds().zip([None, Some(&key())].into_iter().cycle()) {
        let random = &mut Rng::with_seed(seed);
        let (image, first) = random_image(key, random, 400_000);
        let (disk, mut model) = (under(image.clone()), first.clone());
        let mut vaults = [(); 2].map(|()| open(&disk, key).unwrap());
        assert!(contents(&mut vaults[0]).unwrap() == model && disk.bytes().is_empty());
        for count in 0..1500 {
            let (vault, head) = (&mut vaults[random.usize(..2)], disk.0.borrow().head);
            head.iter().for_each(|head| vault.follow(head).unwrap());
            step(vault, &mut model, random, 20_000, true).unwrap();
            assert!(count % 100 != 99 || contents(vault).unwrap() == model, "seed {seed}, step {count}");
        }
        assert!(contents(&mut open(&under(image), key).unwrap()).unwrap() == first);
    }
}

#[test]
fn no_change_to_an_image_goes_unnoticed() {
    for key in [None, Some(&key())] {
        let (image, model) = random_image(key, &mut Rng::with_seed(0), 9000);
        let verify = |disk: &Memory| Header::read(disk).and_then(|header| header.verify(disk, &drop));
        assert_eq!(verify(&under(image.clone())), Ok(()));
        assert_eq!(verify(&under([&image[..], &[0]].concat())), Err(Error::Damaged));
        for at in (0..320).step_by(7).chain((BLOCK - 1..image.len()).step_by(BLOCK)) {
            let mut changed = [image.clone(), image[..at].to_vec()];
            changed[0][at] ^= 1;
            for disk in changed.map(under) {
                assert!(verify(&disk).is_err(), "byte {at}");
                assert!(
                    open(&disk, key).and_then(|mut vault| contents(&mut vault)).ok().is_none_or(|all| all == model)
                );
            }
        }
    }
}

#[test]
fn whoever_can_read_an_image_cannot_forge_one() {
    for key in [None, Some(&key())] {
        let [genuine, forged] = [1, 2].map(|byte| {
            pack(key, byte, |draft| {
                draft
                    .make(ROOT, b"file", New::File(0))
                    .and_then(|file| write(draft, file, 0, &[byte; 600_000]))
                    .unwrap();
            })
        });
        let [real, other] = [&genuine, &forged].map(|image| Header::read(&under(image.clone())).unwrap());
        assert_eq!(real.defaults(&under(genuine.clone())).unwrap(), DEFAULTS);
        let check = |signer, digest| other.check(&ImageIdentity { signer, digest }, key.is_some());
        assert_eq!(check(Some(real.signer), None), Err(VaultNews::OtherSigner(other.signer)));
        assert_eq!(check(None, Some(real.digest())), Err(VaultNews::OtherDigest(other.digest())));
        assert!(check(None, None).is_err() && check(Some(other.signer), Some(other.digest())).is_ok());
        // The genuine header, and ever more of the genuine hashes, on a forged body.
        for hashes in 0..=3 {
            let end = genuine.len() - hashes * BLOCK;
            let disk = under([&genuine[..BLOCK], &forged[BLOCK..end], &genuine[end..]].concat());
            assert_eq!(contents(&mut open(&disk, key).unwrap()), Err(Error::Damaged));
        }
        let wrong = [None, Some(&[8; 32].into())].map(|wrong| open(&under(genuine.clone()), wrong).err());
        assert_eq!(wrong, [key.map(|_| Error::WrongKey), Some(Error::WrongKey)]);
    }
}
