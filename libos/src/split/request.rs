//! The text that a program writes to `/dev/graphene/split`.

use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::PAGE_SIZE;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request<'a> {
    pub system: bool,
    /// Each with whether it stays writable.
    pub paths: Vec<(&'a [u8], bool)>,
    pub listen: Vec<String>,
    pub connect: Vec<String>,
    pub descriptors: Vec<Fd>,
}

impl<'a> Request<'a> {
    /// A request must show its end, since the start of a path that was cut short names more.
    pub fn parse(text: &'a [u8]) -> Result<Self> {
        ensure!(text.len() < PAGE_SIZE, E2BIG);
        let separates: fn(&u8) -> bool = match text.last() {
            Some(0) => |byte| *byte == 0,
            Some(b'\n') => u8::is_ascii_whitespace,
            _ => return Err(Errno::EINVAL),
        };
        let mut request = Self::default();
        for word in text.split(separates).filter(|word| !word.is_empty()) {
            let mut parts = word.splitn(2, |&byte| byte == b'=');
            let utf8 = |value| str::from_utf8(value).map_err(|_| Errno::EINVAL);
            match (parts.next().unwrap_or_default(), parts.next()) {
                (_, Some(value)) if value.contains(&0) => return Err(Errno::EINVAL),
                (b"system", None) => request.system = true,
                (key @ (b"ro" | b"rw"), Some(path)) => request.paths.push((path, key == b"rw")),
                (b"listen", Some(rule)) => request.listen.push(utf8(rule)?.into()),
                (b"connect", Some(rule)) => request.connect.push(utf8(rule)?.into()),
                (b"keep", Some(fd)) => request.descriptors.push(Fd(utf8(fd)?.parse().map_err(|_| Errno::EINVAL)?)),
                _ => return Err(Errno::EINVAL),
            }
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_ends_in_nul_is_taken_whole() {
        assert_eq!(Request::parse(b"ro=/a rw=/\n\0").unwrap().paths, [(&b"/a rw=/\n"[..], false)]);
        assert_eq!(Request::parse(b"ro=/a rw=/\n").unwrap().paths, [(&b"/a"[..], false), (b"/", true)]);
        for text in [&b""[..], b"rw=/data/al", b"all\n", b"keep=x\n", b"system=1\n", b"ro=/a\0b\n"] {
            assert_eq!(Request::parse(text), Err(Errno::EINVAL));
        }
    }
}
