//! What `graphene init` knows of the usual places on a host.

use std::path::Path;

/// Directories that hold the files of many programs.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "/boot", "/etc", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/run/lock", "/run/user", "/srv", "/tmp", "/usr",
    "/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", "/usr/local/lib", "/usr/local/share", "/usr/sbin",
    "/usr/share", "/var", "/var/cache", "/var/lib", "/var/log", "/var/spool", "/var/tmp",
];
/// Each directory in these is all that one user has.
const USERS: &[&str] = &["/home", "/run/user"];
const SHARED_AT_HOME: &[&str] = &[".cache", ".config", ".local", ".local/share", ".local/state"];
const SECRET: &[&str] = &[".aws", ".azure", ".docker", ".gnupg", ".kube", ".password-store", ".ssh"];

/// Whether mounting `directory` would give away far more than any one program needs.
pub fn is_too_wide(directory: &Path, home: &Path) -> bool {
    let is_among = |path: &Path, list: &[&str]| list.iter().any(|place| path == Path::new(place));
    home.starts_with(directory)
        || is_among(directory, SHARED)
        || directory.parent().is_some_and(|parent| is_among(parent, USERS))
        || directory.strip_prefix(home).is_ok_and(|rest| is_among(rest, SHARED_AT_HOME))
        || SECRET.iter().any(|name| directory.ends_with(name) || directory.join(name).exists())
}

/// Whether programs use `path` where they can, and do as well without.
pub fn is_incidental(path: &Path, home: &Path) -> bool {
    let is_history = |rest: &Path| rest.to_str().is_some_and(|name| name.starts_with('.') && name.contains("_history"));
    ["/proc", "/sys", "/dev", "/run/nscd", "/run/systemd", "/var/cache/fontconfig"]
        .iter()
        .any(|place| path.starts_with(place))
        || path.iter().any(|name| name == "__pycache__")
        || path.strip_prefix(home).is_ok_and(is_history)
        || path.as_os_str().as_encoded_bytes().starts_with(b"/tmp/hsperfdata_")
}
