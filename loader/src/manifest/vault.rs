//! The keys of an encrypted mount.

use super::reader::{Table, Value};
use crate::error::Result;
use crate::vaults::{Pin, Rule};
use crate::{key, paths};
use std::path::Path;

const MAX_KEY_NAME: usize = 64;

fn key_name(value: Value) -> Result<String> {
    let (name, is_plain) = (value.string()?, |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if !(1..=MAX_KEY_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
        let advice = "the key's file is given at the launch, with --key NAME=FILE";
        return Err(
            value.error(format!("`key` is a name of up to {MAX_KEY_NAME} letters, digits, `_` and `-`; {advice}"))
        );
    }
    Ok(name.into())
}

/// `None` for a mount with no `key`.
pub fn rule(table: &Table, folder: &Path) -> Result<Option<Rule>> {
    let (key_name, mut pin) = (table.read("key", key_name)?, None);
    let mut set = |value: Value, new| match (&key_name, pin.replace(new)) {
        (None, _) => Err(value.error(format!("`{}` is for an encrypted mount, which needs a `key`", value.key))),
        (_, Some(_)) => Err(value.error("a vault has `root` or `root_file`; remove one")),
        _ => Ok(()),
    };
    table.read("root", |value| {
        let root = key::from_hex(value.string()?.as_bytes());
        set(
            value,
            Pin::Root(root.ok_or_else(|| value.error("`root` is the 64 hex digits that `graphene inspect` prints"))?),
        )
    })?;
    table.read("root_file", |value| set(value, Pin::File(folder.join(value.path(paths::host)?))))?;
    Ok(key_name.map(|key_name| Rule { key_name, pin, image: None }))
}
