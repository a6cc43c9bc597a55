//! The resolver's files differ from host to host, so they can't be signed. The enclave parses the host's, and writes
//! down what it understood: a C library's parsers never see the host's own bytes.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

/// How much of the host's file is read.
pub const MAX_LEN: usize = 1 << 20;

const MAX_SERVERS: usize = 3;
const MAX_DOMAINS: usize = 32;
const MAX_ALIASES: usize = 32;
const LOCALHOST: &str = "127.0.0.1 localhost\n::1 localhost\n";

/// One of those files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum File {
    /// `/etc/resolv.conf`.
    Servers,
    /// `/etc/hosts`.
    Hosts,
}

impl File {
    /// All of them.
    pub const ALL: [Self; 2] = [Self::Servers, Self::Hosts];

    /// Where it is, for the host and for the guest.
    pub fn path(self) -> &'static str {
        match self {
            Self::Servers => "/etc/resolv.conf",
            Self::Hosts => "/etc/hosts",
        }
    }

    /// What the guest reads, given what the host has.
    pub fn rewrite(self, from_host: &[u8]) -> String {
        let lines = from_host.split(|&byte| byte == b'\n').filter_map(|line| {
            let text = core::str::from_utf8(line.split(|byte| b"#;".contains(byte)).next()?).ok()?;
            let mut words = text.split_ascii_whitespace();
            Some((words.next()?, words.collect()))
        });
        match self {
            Self::Servers => servers(lines),
            Self::Hosts => hosts(lines),
        }
    }
}

fn servers<'a>(lines: impl Iterator<Item = (&'a str, Vec<&'a str>)>) -> String {
    let (mut servers, mut domains, mut options) = (Vec::new(), Vec::new(), Vec::new());
    for (keyword, words) in lines {
        match keyword {
            "nameserver" => servers.extend(words.first().and_then(|word| word.parse::<IpAddr>().ok())),
            "search" | "domain" => domains = words.into_iter().filter(|word| is_name(word)).take(MAX_DOMAINS).collect(),
            "options" => options.extend(words.into_iter().filter(|word| is_option(word))),
            _ => {}
        }
    }
    let mut text = String::new();
    servers.iter().take(MAX_SERVERS).for_each(|server| line(&mut text, format_args!("nameserver {server}"), &[]));
    for (keyword, words) in [("search", domains), ("options", options)] {
        if !words.is_empty() {
            line(&mut text, keyword, &words[..words.len().min(MAX_DOMAINS)]);
        }
    }
    text
}

/// The host doesn't get to say where `localhost` is.
fn hosts<'a>(lines: impl Iterator<Item = (&'a str, Vec<&'a str>)>) -> String {
    let mut text = String::from(LOCALHOST);
    for (address, mut names) in lines {
        names.retain(|name| is_name(name) && !name.trim_end_matches('.').eq_ignore_ascii_case("localhost"));
        names.truncate(MAX_ALIASES);
        if let Some(address) = address.parse::<IpAddr>().ok().filter(|_| !names.is_empty()) {
            line(&mut text, address, &names);
        }
    }
    text
}

fn line(text: &mut String, first: impl core::fmt::Display, words: &[&str]) {
    write!(text, "{first}").expect("a String takes any text");
    text.extend(words.iter().flat_map(|word| [" ", word]));
    text.push('\n');
}

fn is_name(word: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    word.len() <= 254 && word.strip_suffix('.').unwrap_or(word).split('.').all(is_label)
}

/// `trust-ad` is left out, since it would vouch for the host's answers.
fn is_option(word: &str) -> bool {
    match word.split_once(':') {
        Some(("ndots" | "timeout" | "attempts", number)) => {
            (1..=2).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_digit())
        }
        _ => ["edns0", "rotate", "use-vc", "single-request", "single-request-reopen"].contains(&word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_lines_of_resolv_conf_survive() {
        let host = b"# made by x\nnameserver 10.0.0.1 junk\r\nnameserver nope\ndomain old\nsearch a.example $(b) c.\n\
            sortlist 1\n\xff\noptions trust-ad ndots:5 timeout:99999 edns0\nnameserver ::0:1 ; last";
        let expected = "nameserver 10.0.0.1\nnameserver ::1\nsearch a.example c.\noptions ndots:5 edns0\n";
        assert_eq!(File::Servers.rewrite(host), expected);
        assert_eq!(File::Servers.rewrite(b""), "");
    }

    #[test]
    fn the_host_names_machines_but_not_localhost() {
        let host = b"10.0.0.9 LocalHost.\n10.0.0.2\tdb db.example \x1b[2J # note\nnot-an-address x\n10.0.0.3\n";
        assert_eq!(File::Hosts.rewrite(host), [LOCALHOST, "10.0.0.2 db db.example\n"].concat());
    }
}
