use crate::world::*;
use pal_abi::{Access, Error, Existing, Extent, PipeKind, Resize, Result, Whence};
use sgx_hub::*;

#[test]
fn a_full_store_gives_no_space_and_recovers() {
    let mut world = World::new();
    let (empty, file) = (world.used(), world.file("large"));
    let huge = Resize::Allocate(Extent { offset: 0, len: 1 << 60 });
    assert_eq!(world.with_data(file, Operation::Resize(huge), b"").err(), Some(Error::NoSpace));
    let mut len = 0;
    while let Ok(reply) = world.with_data(file, Operation::Write(len), &[1; 1 << 16]) {
        len += number(reply);
    }
    assert!((LIMIT * 9 / 10..LIMIT).contains(&(len as usize)));
    let refusal =
        (0..).find_map(|index| world.make(&format!("d{index}"), Making::Directory(0)).err().map(|e| (index, e)));
    let (made, error) = refusal.unwrap();
    assert_eq!(error, Error::NoSpace);
    let [reader, writer] = world.pair(PipeKind::OneWay);
    assert_eq!(world.write(writer, b"x"), Ok(1));

    world.change(world.root, Alteration::Unlink("large".into())).unwrap();
    assert_eq!(world.fetch(file, Operation::Read(len - 2, 9)).unwrap(), [1, 1]);
    (0..made).for_each(|index| _ = world.change(world.root, Alteration::RemoveDirectory(format!("d{index}").into())));
    [file, reader, writer].into_iter().for_each(|id| world.close(id));
    assert_eq!(world.used(), empty);
}

#[test]
fn holes_take_no_memory() {
    let mut world = World::new();
    let (file, far) = (world.file("sparse"), 1 << 50);
    world.with_data(file, Operation::Write(far + 5), b"x").unwrap();
    assert_eq!(world.stat(file, "").map(|it| (it.size, it.blocks)), Ok((far + 6, 8)));
    assert_eq!(world.change(file, Alteration::Cursor(Whence::Data, 0)), Ok(far));
    assert_eq!(world.change(file, Alteration::Cursor(Whence::Hole, far as i64)), Ok(far + 6));
    assert_eq!(world.change(file, Alteration::Cursor(Whence::Data, -1)), Err(Error::NothingThere));
    assert_eq!(world.with_data(file, Operation::Write(u64::MAX), b"x").err(), Some(Error::FileTooLarge));
    assert_eq!(world.fetch(file, Operation::Read(u64::MAX, 9)), Ok(Vec::new()));
}

fn rename(world: &mut World, name: &str, to: Id, new_name: &str, existing: Existing) -> Result<u64> {
    world.change(world.root, Alteration::Rename { name: name.into(), to, new_name: new_name.into(), existing })
}

#[test]
fn renames_keep_the_tree_a_tree() {
    let mut world = World::new();
    ["a", "a/b", "c"].iter().for_each(|path| _ = world.make(path, Making::Directory(0o755)).unwrap());
    let (root, file, b) = (world.root, world.file("a/b/file"), world.open("a/b", Access::Locate));
    assert_eq!(rename(&mut world, "a", b, "loop", Existing::Replace), Err(Error::Invalid));
    assert_eq!(rename(&mut world, "c", root, "a", Existing::Replace), Err(Error::NotEmpty));
    assert_eq!(rename(&mut world, "c", b, "file", Existing::Replace), Err(Error::NotDirectory));
    rename(&mut world, "c", b, "file", Existing::Require).unwrap();
    assert_eq!(world.fetch(file, Operation::Query(Vec::new(), Question::PathFrom(root))).unwrap(), b"c");
    assert_eq!([root, b].map(|directory| world.stat(directory, "").unwrap().links), [3, 3]);
    assert_eq!(world.stat(b, "file/.."), world.stat(b, ""));
}

#[test]
fn a_cursor_stays_good_while_entries_come_and_go() {
    let mut world = World::new();
    ["a", "b", "c"].iter().for_each(|name| _ = world.file(name));
    let directory = world.open("", Access::Read);
    let next = |world: &mut World| world.fetch(directory, Operation::List(None, 24)).unwrap().get(19).copied();
    assert_eq!([(); 3].map(|()| next(&mut world)), b"..a".map(Some));
    world.change(world.root, Alteration::Unlink("b".into())).unwrap();
    rename(&mut world, "a", directory, "z", Existing::Refuse).unwrap();
    assert_eq!([(); 2].map(|()| next(&mut world)), [Some(b'c'), None]);
}

#[test]
fn the_head_of_a_file_is_remembered_until_it_changes() {
    let (mut world, mut watched) = (World::new(), Watched::default());
    let (writer, reader) = (world.file("flags"), world.open("flags", Access::Read));
    for word in [b"one word", b"two more"] {
        world.with_data(writer, Operation::Write(0), word).unwrap();
        world.notices().into_iter().for_each(|(_, notice)| _ = watched.note(notice));
        assert_eq!(watched.head(reader), None);
        assert_eq!(world.fetch(reader, Operation::Read(0, 3)).unwrap(), word[..3]);
        world.notices().into_iter().for_each(|(_, notice)| _ = watched.note(notice));
        assert_eq!(watched.head(reader), Some(*word));
    }
}
