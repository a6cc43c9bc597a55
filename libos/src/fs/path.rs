//! Paths as text. Nothing here knows of symbolic links.

use alloc::vec::Vec;

/// The longest name in a directory.
pub const NAME_MAX: usize = 255;

pub fn is_absolute(path: &[u8]) -> bool {
    path.first() == Some(&b'/')
}

pub fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

pub fn skip_slashes(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|byte| **byte == b'/').count()..]
}

/// The first name of a relative path, and what follows it, slashes included.
pub fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().position(|byte| *byte == b'/').unwrap_or(path.len()))
}

/// What leads to the last name, and that name, which is empty for the root.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let Some(last) = path.iter().rposition(|byte| *byte != b'/') else { return (path, b"") };
    let start = path[..last].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    (&path[..start], &path[start..=last])
}

/// Where `relative` leads from the absolute path `directory`, with no `.`, `..` or empty name left.
pub fn join(directory: &[u8], relative: &[u8]) -> Vec<u8> {
    let mut path = Vec::with_capacity(directory.len() + 1 + relative.len());
    path.extend_from_slice(if directory == b"/" { b"" } else { directory });
    for name in names(relative) {
        match name {
            b"." => {}
            b".." => path.truncate(path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            _ => {
                path.push(b'/');
                path.extend_from_slice(name);
            }
        }
    }
    if path.is_empty() {
        path.push(b'/');
    }
    path
}

/// The absolute `path` as seen from a root directory at `root`, if it lies there.
pub fn beneath<'a>(path: &'a [u8], root: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(root)? {
        _ if root == b"/" => Some(path),
        b"" => Some(b"/"),
        rest => is_absolute(rest).then_some(rest),
    }
}

/// A quick hash that every picoprocess computes alike.
pub fn hash(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, tail) = bytes.as_chunks();
    let hash = words.iter().fold(!(bytes.len() as u64), |hash, word| mix(hash, u64::from_le_bytes(*word)));
    mix(hash, tail.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_removes_dots_and_stops_at_the_root() {
        assert_eq!(join(b"/a/b", b"./c//d/../e/"), b"/a/b/c/e");
        assert_eq!(join(b"/a", b"../../b"), b"/b");
        assert_eq!(join(b"/", b".."), b"/");
    }

    #[test]
    fn the_last_name_leaves_out_trailing_slashes() {
        assert_eq!(split_last(b"a/b//"), (&b"a/"[..], &b"b"[..]));
        assert_eq!(split_last(b"/a"), (&b"/"[..], &b"a"[..]));
        assert_eq!(split_last(b"a"), (&b""[..], &b"a"[..]));
        assert_eq!(split_last(b"//"), (&b"//"[..], &b""[..]));
    }

    #[test]
    fn a_root_ends_at_a_slash() {
        assert_eq!(beneath(b"/a/b", b"/a"), Some(&b"/b"[..]));
        assert_eq!(beneath(b"/a", b"/a"), Some(&b"/"[..]));
        assert_eq!(beneath(b"/a", b"/"), Some(&b"/a"[..]));
        assert_eq!(beneath(b"/ab", b"/a"), None);
    }
}
