//! A sealed image.

use super::Description;
use crate::error::Result;
use crate::images::Image;
use crate::key::{self, to_hex};
use crate::progress;
use crate::text::{quote, show};
use indicatif::HumanBytes;
use serde_json::json;
use std::path::Path;

pub fn describe(path: &Path, key: Option<&Path>) -> Result<Description> {
    let image = Image::open(path)?;
    key.iter().try_for_each(|key| image.check_key(&key::load(key)?.0.into()))?;
    image.verify(&progress::counter("verified"))?;
    let (header, defaults) = (&image.header, image.defaults()?);
    let (digest, signer) = (to_hex(&header.digest()), to_hex(&header.signer));
    let mut lines = vec![
        format!("{} is a sealed image of format {}, and intact.\n", show(path), header.version()),
        format!("Digest       {digest}"),
        format!("Signer       {signer}"),
        format!("Encrypted    {}", if header.is_encrypted() { "yes" } else { "no" }),
        format!("Size         {}", HumanBytes(header.size())),
    ];
    let command: Vec<_> = defaults.command.iter().map(quote).collect();
    lines.extend((!command.is_empty()).then(|| format!("Program      {}", command.join(" "))));
    lines.extend(defaults.cwd.iter().map(|cwd| format!("Starts in    {}", show(cwd))));
    let variables = defaults.env.iter().map(|(name, value)| format!("{}={}", show(name), quote(value)));
    lines.extend(super::signed::labelled("Environment", variables.collect()));
    let json = json!({
        "kind": "image",
        "format": header.version(),
        "digest": digest,
        "signer": signer,
        "encrypted": header.is_encrypted(),
        "size": header.size(),
        "command": defaults.command,
        "env": defaults.env,
        "cwd": defaults.cwd,
    });
    Ok(Description { lines, json })
}
