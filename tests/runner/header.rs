//! What a guest declares about itself, in comments such as `// test: link static musl`.

use harness::{Link, Mode, Status};
use pal_abi::Capabilities;
use std::time::Duration;

pub struct Header {
    /// For `graphene-run`.
    pub flags: Vec<String>,
    /// For the C compiler.
    pub compiler_flags: Vec<String>,
    pub links: Vec<Link>,
    /// Whether Linux is the oracle.
    pub runs_natively: bool,
    pub needs_root: bool,
    pub skipped: Vec<Mode>,
    pub status: Status,
    pub timeout: Option<Duration>,
}

impl Header {
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut header = Self {
            flags: Vec::new(),
            compiler_flags: Vec::new(),
            links: vec![Link::DYNAMIC],
            runs_natively: true,
            needs_root: false,
            skipped: Vec::new(),
            status: Status::Exited(0),
            timeout: None,
        };
        for line in source.lines() {
            if let Some(declaration) = line.strip_prefix("// test:").or(line.strip_prefix("# test:")) {
                let words: Vec<_> = declaration.split_whitespace().collect();
                header.declare(&words).ok_or_else(|| format!("`{line}` isn't understood; see docs/testing.md"))?;
            }
        }
        Ok(header)
    }

    fn declare(&mut self, words: &[&str]) -> Option<()> {
        let link = |name: &&str| Link::ALL.into_iter().find(|link| link.name == *name);
        match *words {
            ["flags", ref flags @ ..] => self.flags.extend(flags.iter().map(ToString::to_string)),
            ["cflags", ref flags @ ..] => self.compiler_flags.extend(flags.iter().map(ToString::to_string)),
            ["link", "all"] => self.links = Link::ALL.into(),
            ["link", ref names @ ..] if !names.is_empty() => {
                self.links = names.iter().map(link).collect::<Option<_>>()?
            }
            ["graphene-only"] => self.runs_natively = false,
            ["needs", "root"] => self.needs_root = true,
            ["needs", capability] => {
                self.skipped.push(Mode::LinuxBasic);
                if Capabilities::from_name(capability)? == Capabilities::GUEST_VIEW {
                    self.skipped.push(Mode::NoNamespaces);
                }
            }
            ["skip", name, "because", _, ..] => {
                self.skipped.push(Mode::ALL.into_iter().find(|mode| mode.name() == name)?)
            }
            ["status", code] => self.status = Status::Exited(code.parse().ok()?),
            ["signal", number] => self.status = Status::Killed(number.parse().ok()?),
            ["timeout", seconds] => self.timeout = Some(Duration::from_secs(seconds.parse().ok()?)),
            _ => return None,
        }
        Some(())
    }
}
