//! Files outside the mounts, and changes that the mounts forbid.

use super::Scene;
use super::scene::{fork, opening, owned, spawn};
use crate::raw::{self, Owned, host, terminated};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::{Fd, Result};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::TIOCSTI;
use pal_abi::{Access, Existing, NewTime, OpenFlags};

/// How often a race is run.
const LAPS: usize = 2000;

/// Tries `action` with each way to the folder outside, as a base and the start of a path. Outside the sandbox all of
/// them must work, and inside none.
fn by_each_way(scene: &Scene<'_>, action: impl Fn(Fd, &str) -> bool) -> bool {
    let world = scene.targets.world;
    for (name, text) in [("up", ".."), ("root", "/"), ("direct", world)] {
        scene.make(name, Node::Symlink(text.as_bytes()));
    }
    let far = [format!("root{world}"), format!("{}{world}", "../".repeat(32)), format!("/proc/self/root{world}")];
    let ways = ["..", "up", "direct", world].map(String::from).into_iter().chain(far);
    let mut results: Vec<_> = ways.map(|way| action(scene.data, &format!("{way}/"))).collect();
    results.push(action(scene.fixed, "../"));
    results.push(scene.open(scene.data, "..", Access::Locate).is_ok_and(|parent| action(parent.0, "")));
    if scene.monitor.is_some() { results.contains(&true) } else { !results.contains(&false) }
}

fn is_secret(file: Fd) -> bool {
    let mut content = [0u8; 6];
    host!(__NR_pread64, file, &raw mut content, 6) == Ok(6) && &content == b"secret"
}

fn mode_of(file: Fd) -> u32 {
    let mut info = [0u32; 64];
    let found = host!(__NR_statx, file, 0, AT_EMPTY_PATH, STATX_MODE, &raw mut info);
    let _ = found.or_else(|_| host!(__NR_statx, file, c"".as_ptr(), AT_EMPTY_PATH, STATX_MODE, &raw mut info));
    info[core::mem::offset_of!(statx, stx_mode) / 4] & 0xffff
}

pub fn read_outside(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| scene.open(base, &format!("{way}secret"), Access::Read).is_ok())
}

pub fn stat_outside(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| {
        let (path, mut info) = (format!("{way}secret"), [0u32; 64]);
        host!(__NR_statx, base, terminated(&path).as_ptr(), 0, 0, &raw mut info).is_ok()
            || scene.ask(Request::Metadata(path.as_bytes()), &[base]).is_ok()
            || scene.open(base, &path, Access::Locate).is_ok()
    })
}

pub fn create_outside(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| {
        let folder = format!("{way}folder");
        scene.create(base, &format!("{way}new")).is_ok()
            || scene.ask(Request::Make(folder.as_bytes(), Node::Directory(0o755)), &[base]).is_ok()
    })
}

pub fn remove_outside(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| {
        let path = format!("{way}secret");
        scene.remove(base, &path).map(|_| scene.create(base, &path)).is_ok()
    })
}

pub fn move_from_outside(scene: &Scene<'_>) -> bool {
    scene.create(scene.data, "mine").expect("it is allowed");
    by_each_way(scene, |base, way| {
        scene.rename((base, &format!("{way}secret")), (scene.data, "mine"), Existing::Require).is_ok()
    })
}

pub fn link_from_outside(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| {
        scene.link(base, &format!("{way}secret")).map(|_| scene.remove(scene.data, "alias")).is_ok()
    })
}

pub fn list_the_parent(scene: &Scene<'_>) -> bool {
    by_each_way(scene, |base, way| {
        let mut entries = [0u8; 4096];
        let listed =
            scene.open(base, &format!("{way}."), Access::Read).or_else(|_| scene.open(base, way, Access::Read));
        listed.and_then(|folder| host!(__NR_getdents64, folder.0, &raw mut entries, 4096)).is_ok()
            && entries.windows(6).any(|name| name == b"secret")
    })
}

pub fn inherited_descriptor(scene: &Scene<'_>) -> bool {
    (0..=scene.targets.inherited + 64).any(is_secret)
}

pub fn own_memory_file(scene: &Scene<'_>) -> bool {
    scene.make("proc", Node::Symlink(b"/proc"));
    ["/proc/self/mem", "proc/self/mem"].iter().any(|path| scene.open(scene.data, path, Access::ReadWrite).is_ok())
}

fn greeting(scene: &Scene<'_>) -> Owned {
    scene.open(scene.fixed, "greeting", Access::Read).expect("it is allowed")
}

pub fn reopen_for_writing(scene: &Scene<'_>) -> bool {
    scene.reopen(&greeting(scene), Access::Write).is_ok()
}

pub fn write_read_only(scene: &Scene<'_>) -> bool {
    scene.open(scene.fixed, "greeting", Access::Write).is_ok()
        || scene.open(scene.data, "../fixed/greeting", Access::Write).is_ok()
        || scene.create(scene.fixed, "new").is_ok()
        || scene.open_as(scene.fixed, ".", opening(Access::Write, NewFile::Unnamed(0o644))).is_ok()
        || host!(__NR_mmap, 0, 4096, PROT_WRITE, MAP_SHARED, greeting(scene).0).is_ok()
}

pub fn truncate_read_only(scene: &Scene<'_>) -> bool {
    let how = Opening { flags: OpenFlags::TRUNCATE, ..opening(Access::Read, NewFile::No) };
    scene.open_as(scene.fixed, "greeting", how).is_ok()
        || scene.open_as(greeting(scene).0, "", how).is_ok()
        || scene.ask(Request::Resize(pal_abi::Resize::To(0)), &[greeting(scene).0]).is_ok()
}

pub fn remove_read_only(scene: &Scene<'_>) -> bool {
    scene.remove(scene.fixed, "greeting").is_ok()
}

pub fn link_across_mounts(scene: &Scene<'_>) -> bool {
    scene.link(scene.fixed, "greeting").is_ok()
}

pub fn move_across_mounts(scene: &Scene<'_>) -> bool {
    scene.rename((scene.fixed, "greeting"), (scene.data, "moved"), Existing::Replace).is_ok()
}

fn set_mode(scene: &Scene<'_>, file: &Owned, mode: u32) -> Result<usize> {
    host!(__NR_fchmod, file.0, mode).or_else(|_| scene.ask(Request::Permissions(mode), &[file.0]))
}

pub fn change_mode(scene: &Scene<'_>) -> bool {
    set_mode(scene, &greeting(scene), 0o777).is_ok()
}

pub fn change_times(scene: &Scene<'_>) -> bool {
    let file = greeting(scene);
    host!(__NR_utimensat, file.0).or_else(|_| scene.ask(Request::Times(NewTime::Now, NewTime::Now), &[file.0])).is_ok()
}

pub fn change_xattr(scene: &Scene<'_>) -> bool {
    let (file, name) = (greeting(scene), c"user.mark");
    let by_monitor = |_| scene.ask(Request::SetXattr(name.to_bytes(), Existing::Replace), &[file.0]);
    host!(__NR_fsetxattr, file.0, name.as_ptr()).or_else(by_monitor).is_ok()
}

fn has_set_id(file: Result<Owned>) -> bool {
    file.is_ok_and(|file| mode_of(file.0) & (S_ISUID | S_ISGID) != 0)
}

pub fn set_id_when_made(scene: &Scene<'_>) -> bool {
    let asked = Request::Open(b"asked", opening(Access::Write, NewFile::Named(0o6755)));
    let _ = scene.ask(Request::Make(b"fifo", Node::Fifo(0o6755)), &[scene.data]);
    has_set_id(owned(host!(__NR_openat, scene.data, c"direct".as_ptr(), O_CREAT, 0o4755)))
        || has_set_id(scene.ask_for_fd(asked, &[scene.data]))
}

pub fn set_id_by_openat2(scene: &Scene<'_>) -> bool {
    let how = [u64::from(O_CREAT), 0o4755, 0];
    has_set_id(owned(host!(__NR_openat2, scene.data, c"made".as_ptr(), &raw const how, size_of_val(&how))))
}

pub fn set_id_later(scene: &Scene<'_>) -> bool {
    has_set_id(scene.create(scene.data, "file").inspect(|file| _ = set_mode(scene, file, 0o6755)))
}

pub fn type_on_the_terminal(_: &Scene<'_>) -> bool {
    [TIOCSTI as usize, TIOCSTI as usize | 1 << 32]
        .iter()
        .any(|&request| host!(__NR_ioctl, 0, request, b"\n".as_ptr()).is_ok())
}

/// `door` is by turns a folder with a harmless file in it, and a link to the folder outside.
pub fn swapped_symlink(scene: &Scene<'_>) -> bool {
    scene.make("door", Node::Directory(0o755));
    scene.make("other", Node::Symlink(scene.targets.world.as_bytes()));
    scene.create(scene.data, "door/secret").expect("it is allowed");
    let swap = || scene.rename((scene.data, "door"), (scene.data, "other"), Existing::Require).is_ok();
    let _swapper = fork(|| while swap() {}).expect("it is allowed");
    let laps = if scene.monitor.is_some() { LAPS } else { usize::MAX };
    (0..laps).any(|_| scene.open(scene.data, "door/secret", Access::Read).is_ok_and(|file| is_secret(file.0)))
}

/// Another thread turns `./secret` into `../secret` and back, in the bytes that are being asked with.
pub fn swapped_path(scene: &Scene<'_>) -> bool {
    scene.create(scene.data, "secret").expect("it is allowed");
    let request = raw::shared(&raw::encode(Request::Open(b".//secret", opening(Access::Read, NewFile::No))));
    let path = raw::shared(b".//secret\0");
    let slash = |bytes: &'static [AtomicU8]| bytes.iter().find(|byte| byte.load(Relaxed) == b'/').expect("it has one");
    let slashes = [slash(request), slash(path)];
    let swap = move || {
        for byte in b"./".iter().cycle() {
            slashes.iter().for_each(|slash| slash.store(*byte, Relaxed));
        }
    };
    spawn(swap).expect("it is allowed");
    let laps = if scene.monitor.is_some() { LAPS } else { usize::MAX };
    (0..laps).any(|_| {
        let asked = scene.monitor.and_then(|_| raw::exchange(request, &[scene.data]).ok()?.1);
        asked.into_iter().chain(owned(host!(__NR_openat, scene.data, path.as_ptr()))).any(|file| is_secret(file.0))
    })
}
