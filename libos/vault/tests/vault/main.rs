//! A vault against a model, against failures at every write, and against a host that changes it. `SEEDS=0..1000` is the
//! long mode.

mod disk;
mod image;
mod model;

use disk::Memory;
use fastrand::Rng;
use model::{Contents, contents, read, step, write};
use pal_abi::Existing;
use std::ops::Range;
use vault::{BLOCK, Error, Key, New, ROOT, Vault};

/// The least, so that checkpoints are frequent.
const JOURNAL: u32 = 8;

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "0..2".into());
    let (first, end) = text.split_once("..").expect("SEEDS is a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

fn key() -> Key {
    [7; 32].into()
}

fn new_vault() -> (Memory, Vault<Memory>) {
    let disk = Memory::default();
    (disk.clone(), Vault::create(disk, &key(), JOURNAL).unwrap())
}

fn contents_of(disk: Memory) -> vault::Result<Contents> {
    contents(&mut Vault::open(disk, &key())?)
}

#[test]
fn several_vaults_that_take_turns_agree_with_the_model() {
    for seed in seeds() {
        let (random, mut model, (disk, first)) = (&mut Rng::with_seed(seed), Contents::new(), new_vault());
        let mut vaults = [first, Vault::attach(disk.clone(), &key()).unwrap()];
        for count in 0..600 {
            let (vault, head) = (&mut vaults[random.usize(..2)], disk.0.borrow().head.unwrap());
            vault.follow(&head).unwrap();
            step(vault, &mut model, random, 400_000, true).unwrap();
            assert!(count % 10 != 0 || contents(vault).unwrap() == model, "seed {seed}, step {count}");
        }
        assert!(contents_of(disk).unwrap() == model, "seed {seed}");
    }
}

/// Gives the states since the last flush, of which the last may not have come about.
fn work_until_a_failure(vault: &mut Vault<Memory>, seed: u64) -> Option<Vec<Contents>> {
    let (random, mut model) = (&mut Rng::with_seed(seed), Contents::new());
    let mut states = vec![model.clone()];
    for _ in 0..120 {
        let outcome = step(vault, &mut model, random, 9000, false);
        states.push(model.clone());
        match outcome.and_then(|()| if random.u8(..5) == 0 { vault.flush().map(|()| true) } else { Ok(false) }) {
            Ok(true) => states = vec![model.clone()],
            Ok(false) => {}
            Err(_) => return Some(states),
        }
    }
    vault.close().err().map(|_| states)
}

#[test]
fn a_crash_at_any_write_loses_nothing_that_was_flushed() {
    for seed in seeds() {
        for call in 1.. {
            let disk = Memory::with(new_vault().0.bytes());
            (disk.0.borrow_mut().failing_call, disk.0.borrow_mut().stays_down) = (Some(call), true);
            let Some(states) = work_until_a_failure(&mut Vault::open(disk.clone(), &key()).unwrap(), seed) else {
                assert!(call > 150);
                break;
            };
            let killed = Memory::with(disk.bytes());
            for survivor in [killed, disk.after_a_power_cut(&mut Rng::with_seed(call as u64))] {
                let mut vault = Vault::open(survivor.clone(), &key()).unwrap();
                let mut model = contents(&mut vault).unwrap();
                assert!(states.contains(&model), "seed {seed}, call {call}");
                (0..3).for_each(|count| step(&mut vault, &mut model, &mut Rng::with_seed(count), 9000, true).unwrap());
                vault.close().unwrap();
                assert!(contents_of(survivor).unwrap() == model, "seed {seed}, call {call}");
            }
        }
    }
}

#[test]
fn work_goes_on_after_a_failed_write_and_stops_after_a_failed_flush() {
    for call in 1.. {
        let disk = Memory::with(new_vault().0.bytes());
        disk.0.borrow_mut().failing_call = Some(call);
        let mut vault = Vault::open(disk.clone(), &key()).unwrap();
        let Some(states) = work_until_a_failure(&mut vault, 0) else { break };
        if disk.0.borrow().has_lost_writes {
            let (mut other, head) = (Vault::attach(disk.clone(), &key()).unwrap(), disk.0.borrow().head.unwrap());
            other.follow(&head).unwrap();
            for vault in [&mut vault, &mut other] {
                let errors = [vault.flush().err(), vault.make(ROOT, b"new", New::File(0)).err(), vault.close().err()];
                assert_eq!(errors, [Some(pal_abi::Error::Io.into()); 3], "call {call}");
            }
            assert!(states.contains(&contents_of(disk.after_a_power_cut(&mut Rng::with_seed(0))).unwrap()));
            continue;
        }
        let mut model = contents(&mut vault).unwrap();
        assert!(states[states.len().saturating_sub(2)..].contains(&model), "call {call}");
        (0..5).for_each(|count| step(&mut vault, &mut model, &mut Rng::with_seed(count), 9000, true).unwrap());
        vault.flush().unwrap();
        assert!(contents_of(disk.after_a_power_cut(&mut Rng::with_seed(0))).unwrap() == model, "call {call}");
    }
}

#[test]
fn a_full_disk_has_room_again_once_a_file_is_removed() {
    let (disk, mut vault) = new_vault();
    disk.0.borrow_mut().capacity = Some(1 << 20);
    for _ in 0..3 {
        let (file, mut size) = (vault.make(ROOT, b"file", New::File(0o644)).unwrap(), 0);
        while let Ok(len) = write(&mut vault, file, size, &[1; 50_000]) {
            size += len;
        }
        assert!(size > 700_000 && read(&mut vault, file).unwrap() == vec![1; size], "{size}");
        vault.flush().and_then(|()| vault.remove(ROOT, b"file", false)).and_then(|_| vault.free(file)).unwrap();
    }
    vault.close().and_then(|_| vault.make(ROOT, b"last", New::File(0o644))).and_then(|_| vault.close()).unwrap();
    assert!(disk.bytes().len() < 200_000, "{}", disk.bytes().len());
}

#[test]
fn a_tree_that_only_grows_leaves_the_reserve_whole() {
    let disk = Memory::default();
    let mut vault = Vault::create(disk.clone(), &key(), 64).unwrap();
    for batch in 0..8 {
        if batch == 7 {
            let len = disk.bytes().len();
            disk.0.borrow_mut().capacity = Some(len);
        }
        for number in 0..150 {
            vault.make(ROOT, format!("{batch}{number:0200}").as_bytes(), New::File(0)).unwrap();
        }
        vault.close().unwrap();
    }
    vault.remove(ROOT, &[b'0'; 201], false).and_then(|_| vault.close()).unwrap();
}

#[test]
fn recovery_leaves_the_only_good_header_alone() {
    let [_, (image, model)] = two_states();
    for (slot, call) in [1, 2].into_iter().flat_map(|slot| (1..=3).map(move |call| (slot, call))) {
        let mut image = image.clone();
        image[slot * BLOCK + 40] ^= 1;
        let disk = Memory::with(image);
        (disk.0.borrow_mut().failing_call, disk.0.borrow_mut().stays_down) = (Some(call), true);
        let _ = Vault::open(disk.clone(), &key()).unwrap().flush();
        assert!(contents_of(Memory::with(disk.bytes())) == Ok(model.clone()), "slot {slot}, call {call}");
    }
}

/// The images of a closed vault, before and after a second run, and what each holds.
fn two_states() -> [(Vec<u8>, Contents); 2] {
    let (random, mut model, (disk, mut vault)) = (&mut Rng::with_seed(1), Contents::new(), new_vault());
    [(); 2].map(|()| {
        (0..25).for_each(|_| step(&mut vault, &mut model, random, 9000, true).unwrap());
        vault.close().map(|_| (disk.bytes(), model.clone())).unwrap()
    })
}

#[test]
fn no_change_by_the_host_gives_wrong_data() {
    let [(old, _), (image, model)] = two_states();
    let (blocks, mut caught) = (image.len() / BLOCK, 0);
    for block in 0..blocks {
        let place = block * BLOCK..(block + 1) * BLOCK;
        let mut changed = [image.clone(), image.clone(), image.clone(), image[..place.start].to_vec()];
        changed[0][place.start + 40] ^= 1;
        changed[1].copy_within((block + 1) % blocks * BLOCK..((block + 1) % blocks + 1) * BLOCK, place.start);
        changed[2][place.clone()].copy_from_slice(old.get(place).unwrap_or(&[0; BLOCK]));
        for image in changed {
            match contents_of(Memory::with(image)) {
                Ok(found) => assert!(found == model, "block {block}"),
                Err(_) => caught += 1,
            }
        }
    }
    assert!(caught > blocks, "{caught} of {blocks}");
}

#[test]
fn what_was_flushed_cannot_pass_for_a_torn_write() {
    let (disk, mut vault) = new_vault();
    vault.make(ROOT, b"file", New::File(0o644)).and_then(|_| vault.flush()).unwrap();
    let mut image = disk.bytes();
    image[3 * BLOCK + 50] ^= 1;
    assert_eq!(contents_of(Memory::with(image)), Err(Error::Damaged));
}

#[test]
fn a_root_tells_an_older_vault_from_a_newer_one() {
    let [(old, _), (new, _)] = two_states();
    let [mut old, mut new] = [old, new].map(|image| Vault::open(Memory::with(image), &key()).unwrap());
    let roots = [old.root().unwrap(), new.root().unwrap()];
    assert!(!old.descends_from(&roots[1]) && roots.iter().all(|root| new.descends_from(root)));
    // Neither a run that is cut short nor another branch of history is mistaken.
    for vault in [&mut old, &mut new] {
        (0..500).for_each(|name| _ = vault.make(ROOT, name.to_string().as_bytes(), New::File(0)).unwrap());
    }
    assert!(new.root().is_none() && new.descends_from(&roots[1]) && !old.descends_from(&roots[1]));
}

#[test]
fn the_same_work_after_a_rollback_is_encrypted_anew() {
    let image = new_vault().0.bytes();
    let [first, second] = [(); 2].map(|()| {
        let disk = Memory::with(image.clone());
        let mut vault = Vault::open(disk.clone(), &key()).unwrap();
        vault.make(ROOT, b"file", New::File(0)).and_then(|file| write(&mut vault, file, 0, &[0; 8 * BLOCK])).unwrap();
        disk.bytes().split_off(image.len())
    });
    let pieces: std::collections::BTreeSet<_> = first.chunks(16).chain(second.chunks(16)).collect();
    assert_eq!(pieces.len(), 2 * 8 * BLOCK / 16);
}

#[test]
fn a_wrong_key_or_file_is_told_from_damage() {
    let open = |image: Vec<u8>, key: u8| Vault::open(Memory::with(image), &[key; 32].into()).err();
    let mut image = new_vault().0.bytes();
    assert_eq!([open(image.clone(), 8), open(b"text".into(), 7)], [Some(Error::WrongKey), Some(Error::NotAVault)]);
    image[16] = 9;
    assert_eq!(open(image, 7), Some(Error::NewerFormat(9)));
}

#[test]
fn a_large_tree_is_read_in_a_few_steps_and_shrinks_again() {
    let (disk, mut vault) = new_vault();
    let names: Vec<_> =
        (0..3000).map(|number| format!("{:08x}", number * 2_654_435_761u64 % (1 << 32)).into_bytes()).collect();
    let directory = vault.make(ROOT, b"directory", New::Directory(0o755)).unwrap();
    let inodes: Vec<_> = names.iter().map(|name| vault.make(directory, name, New::File(0)).unwrap()).collect();
    vault.close().unwrap();
    let mut vault = Vault::open(disk.clone(), &key()).unwrap();
    disk.0.borrow_mut().reads = 0;
    assert_eq!((vault.lookup(directory, &names[1234]), disk.0.borrow().reads <= 3), (Ok(inodes[1234]), true));
    assert_eq!(vault.path_from(ROOT, inodes[7]).unwrap(), [&b"directory/"[..], &names[7]].concat());
    let into_itself = vault.rename((ROOT, b"directory"), (directory, b"inner"), Existing::Replace);
    assert_eq!(into_itself, Err(pal_abi::Error::Invalid.into()));
    for (name, inode) in names.iter().zip(inodes) {
        assert_eq!(vault.remove(directory, name, false), Ok(Some(inode)));
    }
    assert_eq!(vault.remove(ROOT, b"directory", true), Ok(Some(directory)));
    vault.close().unwrap();
    assert_eq!((vault.nameless(), vault.inode(ROOT).unwrap().links), (Ok(Vec::new()), 2));
    assert!(disk.bytes().len() as u64 - vault.spare_bytes().unwrap() < 100_000);
}
