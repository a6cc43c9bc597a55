//! A manifest that a command writes for a person to read. Names stay data, in values and in comments alike.

use super::Manifest;
use super::source::Source;
use crate::error::{Error, Result, fail, reason};
use crate::output::Output;
use crate::text::{is_invisible, say, show, wrap};
use std::ffi::OsString;
use std::fs;
use std::path::Path;

const WIDTH: usize = 116;

#[derive(Default)]
pub struct Draft {
    text: String,
    /// The table that begins with its first key.
    pending: Option<&'static str>,
}

/// An item of an array, and its comment, which may be empty.
pub type Item = (String, String);

impl Draft {
    pub fn comment(&mut self, text: &str) {
        for (index, line) in wrap(&show(text), WIDTH).iter().enumerate() {
            self.line(&format!("#{}{line}", if index == 0 { " " } else { "   " }));
        }
    }

    pub fn append(&mut self, rest: Self) {
        self.text += &rest.text;
    }

    pub fn line(&mut self, line: &str) {
        if let Some(table) = self.pending.take() {
            self.text += &format!("\n[{table}]\n");
        }
        self.text.extend([line, "\n"]);
    }

    /// It is left out if nothing is put in it.
    pub fn table(&mut self, name: &'static str) {
        self.pending = Some(name);
    }

    /// `value` is TOML.
    pub fn set(&mut self, key: &str, value: impl std::fmt::Display) {
        self.line(&format!("{key} = {value}"));
    }

    pub fn strings(&mut self, key: &str, items: &[String]) {
        if !items.is_empty() {
            self.set(key, format!("[{}]", items.iter().map(|item| string(item)).collect::<Vec<_>>().join(", ")));
        }
    }

    pub fn variables(&mut self, variables: &[(String, String)]) {
        for (name, value) in variables {
            let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            self.set(&format!("env.{}", if is_bare { name.clone() } else { string(name) }), string(value));
        }
    }

    pub fn list(&mut self, key: &str, items: &[Item]) {
        if items.is_empty() {
            return;
        }
        self.set(key, "[");
        for (value, comment) in items {
            let comment = if comment.is_empty() { String::new() } else { format!("  # {}", show(comment)) };
            self.line(&format!("  {value},{comment}"));
        }
        self.line("]");
    }

    /// Writes it, if it is valid. A different file of that name may have been edited, so it is kept beside it.
    pub fn save(&self, output: &Output) -> Result<()> {
        let path = output.path();
        Manifest::parse(&Source::new(show(path), self.text.clone().into())?, output.folder())
            .map_err(|error| error.at("nothing was written, as the manifest wouldn't be valid"))?;
        match fs::read(path) {
            Ok(old) if old.is_empty() || old == self.text.as_bytes() => {}
            Ok(_) => {
                let names =
                    (1..).map(|number| OsString::from_iter([path.as_os_str(), format!(".~{number}~").as_ref()]));
                let backup =
                    names.into_iter().find(|name| fs::symlink_metadata(name).is_err()).expect("there is no last name");
                fs::copy(path, &backup)
                    .map_err(|error| Error(format!("can't keep the old {}: {}", show(path), reason(&error))))?;
                say(&format!("the old manifest is now {}", show(backup)));
            }
            Err(_) => {}
        }
        output.write(self.text.as_bytes())
    }
}

/// Where a draft is to be saved. It takes the place of nothing but a manifest.
pub fn destination(path: &Path) -> Result<Output> {
    let output = Output::replacing(path)?;
    if path.exists() && Manifest::load(path).is_err() {
        fail!("{} exists and isn't a valid manifest, so it won't be replaced; give -o another name", show(path));
    }
    Ok(output)
}

/// A TOML string, on one line, with nothing in it that a terminal or an editor would act on.
pub fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        _ if is_invisible(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A mount, from those of its keys that have a value. Each is a string, but `true` and `false` of `trusted`.
pub fn mount(keys: &[(&str, Option<&str>)]) -> String {
    let pair = |&(key, value): &(&str, Option<&str>)| {
        Some(format!("{key} = {}", if key == "trusted" { value?.into() } else { string(value?) }))
    };
    format!("{{ {} }}", keys.iter().filter_map(pair).collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_data() {
        let name = "a\"\\' }, { host = \"/\" }\n]\r\x1b[2J\x7f\u{202e}é";
        let mut draft = Draft::default();
        draft.comment(name);
        draft.table("app");
        draft.strings("args", &[name.into()]);
        draft.table("net");
        draft.table("fs");
        draft.list("mounts", &[(mount(&[("host", Some(name)), ("path", None)]), name.into())]);
        assert!(!draft.text.contains(|c| c != '\n' && is_invisible(c)) && !draft.text.contains("[net]"));
        let manifest = Manifest::parse(&Source::new(String::new(), draft.text.into()).unwrap(), "".as_ref()).unwrap();
        assert_eq!((manifest.app.args, manifest.mounts.len()), (vec![name.to_owned()], 1));
    }
}
