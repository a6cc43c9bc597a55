//! What an image says of how to run it.

use crate::caller::Caller;
use crate::error::{Result, fail};
use crate::manifest::App;
use crate::paths;
use crate::text::{excerpt, show};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use vault::image::MAX_DEFAULTS;

/// The caller's own tells nothing of an image.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// It is stored, as JSON. A key that a later release adds is passed over.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
}

impl Defaults {
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|defaults: &Self| defaults.check().is_ok())
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        self.check()?;
        let bytes = serde_json::to_vec(self).expect("strings are JSON");
        if bytes.len() > MAX_DEFAULTS {
            fail!("the command and variables take more than {} MiB; pack with --no-defaults", MAX_DEFAULTS >> 20);
        }
        Ok(bytes)
    }

    fn check(&self) -> Result<()> {
        let texts = self.command.iter().chain(self.env.keys()).chain(self.env.values()).chain(&self.cwd);
        if let Some(text) = texts.into_iter().find(|text| text.contains('\0')) {
            fail!("`{}` has a NUL character, which Linux can't pass on; pack with --no-defaults", excerpt(&show(text)));
        }
        self.cwd.iter().try_for_each(|cwd| paths::guest(cwd.as_ref()).map(drop))
    }

    /// Takes a `NAME=VALUE`.
    pub fn set(&mut self, variable: &str) -> Result<()> {
        match variable.split_once('=') {
            Some((name, value)) if !name.is_empty() => _ = self.env.insert(name.into(), value.into()),
            _ => fail!("`{}` doesn't set a variable; write NAME=VALUE", excerpt(&show(variable))),
        }
        Ok(())
    }

    /// Fills in what the manifest leaves open.
    pub fn complete(mut self, app: &mut App, caller: &Caller) {
        if app.program.is_none() && !self.command.is_empty() {
            app.program = Some(self.command.remove(0).into());
            if app.args.is_empty() {
                app.args = self.command;
            }
        }
        app.cwd.get_or_insert_with(|| self.cwd.map_or("/".into(), PathBuf::from));
        self.env.entry("PATH".into()).or_insert(PATH.into());
        let is_passed =
            |name: &String| app.pass_env.contains(name) && caller.environment.iter().any(|(other, _)| other == &**name);
        self.env.retain(|name, _| !is_passed(name) && app.env.iter().all(|(set, _)| set != name));
        app.env.splice(..0, self.env);
    }
}
