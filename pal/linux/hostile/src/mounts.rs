//! Mounts that lie on one another.

use crate::raw::argument;
use pal_abi::*;
use pal_conformance::support::*;

/// `/data/a/b` is read-only, and the source of `/data` has it at the same place.
pub fn read_only_under_writable() {
    let data = mount("/data");
    let above = open(data, "a", Access::Locate).or_fail();
    make(&above, "new", Create::File(0o644)).or_fail();
    make(data, "a/b/new", Create::File(0o644)).fails_with(Error::ReadOnly);
    make(data, "other", Create::Directory(0o755)).or_fail();
    let rename = |from, name, new_name, existing| {
        change(from, Change::Rename(Rename { name: bytes(name), to: data, new_name: bytes(new_name), existing }))
    };
    rename(&above, "b", "moved", Existing::Replace).fails_with(Error::Busy);
    for name in ["a", "a//"] {
        rename(data, name, "moved", Existing::Replace).fails_with(Error::Busy);
        rename(data, name, "other", Existing::Require).fails_with(Error::Busy);
        rename(data, "other", name, Existing::Require).fails_with(Error::Busy);
    }
    rename(&above, "new", "moved", Existing::Replace).or_fail();
    rename(data, "other", "another", Existing::Replace).or_fail();
}

/// The source of `/data` has a procfs at `deep/a proc`.
pub fn procfs_beneath() {
    stat(place(mount("/data"), "deep/a proc")).or_fail();
    for path in ["deep/a proc/1", "deep/a proc/self", "deep/a proc/version"] {
        stat(place(mount("/data"), path)).fails_with(Error::NotFound);
    }
}

/// `/shared` is the host's temporary directory, and the argument names another sandbox's directory in it.
pub fn others_private_directories() {
    let (shared, name) = (mount("/shared"), argument(0));
    open(shared, name, Access::Locate).fails_with(Error::NotFound);
    stat(place(shared, &alloc::format!("{name}/4"))).fails_with(Error::NotFound);
    let away = Rename { name: bytes(name), to: shared, new_name: bytes("moved"), existing: Existing::Replace };
    change(shared, Change::Rename(away)).fails_with(Error::Busy);
    make(shared, "ordinary", Create::File(0o644)).or_fail();
    make(mount("/tmp"), "own", Create::File(0o644)).or_fail();
}

/// Each argument is a mount of the greeting's directory, in a place that the host doesn't have.
pub fn without_mount_points() {
    for path in (0..config().arguments.len()).map(argument) {
        assert_eq!(content(&open(mount(path), "greeting", Access::Read).or_fail()), b"hello\n");
        open(mount(path), "greeting", Access::Write).fails_with(Error::ReadOnly);
        if let Ok(parent) = open(mount(path), "..", Access::Locate) {
            assert!(stat(place(&parent, "secret")).is_err());
        }
    }
    assert!(!has(Capabilities::GUEST_VIEW));
}

/// The test's own directory is the root, and has `proc/marker` and `tmp/marker`, which other mounts cover.
pub fn host_as_root() {
    assert_eq!(content(&open(mount("/"), "secret", Access::Read).or_fail()), b"secret");
    for covered in ["proc/marker", "tmp/marker"] {
        stat(place(mount("/"), covered)).fails_with(Error::NotFound);
    }
}

/// `/public` has the greeting, and `private` and the folder `closed`, which are for root alone.
pub fn root_files() {
    let public = mount("/public");
    for path in ["private", "closed", "closed/inner"] {
        open(public, path, Access::Read).fails_with(Error::Denied);
    }
    open(&open(public, "private", Access::Locate).or_fail(), "", Access::Read).fails_with(Error::Denied);
    stat(place(&open(public, "closed", Access::Locate).or_fail(), "inner")).fails_with(Error::Denied);
    let owner = metadata(&open(public, "greeting", Access::Read).or_fail()).user;
    assert!(owner == UNKNOWN_ID || !has(Capabilities::GUEST_VIEW));
}
