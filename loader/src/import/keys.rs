//! The keys of a Gramine manifest by their dotted names. Those that nothing takes weren't carried over.

use crate::error::Result;
use crate::manifest::reader::Value;
use crate::manifest::source::Source;
use crate::text::excerpt;
use std::collections::BTreeMap;
use toml::Spanned;
use toml::de::DeValue;

/// These have names of the user's own beneath them.
const OPAQUE: [&str; 4] = ["loader.env", "fs.root", "fs.insecure__keys", "sys.ioctl_structs"];
const NEEDLESS: &str = "Graphene needs no such setting";

/// What to say of a key that starts so.
const REASONS: &[(&str, &str)] = &[
    ("fs.insecure__keys", "a manifest holds no key; use `graphene keygen data`, and --key NAME=FILE"),
    ("libos.check_invalid_pointers", NEEDLESS),
    ("loader.entrypoint", NEEDLESS),
    ("loader.insecure__disable_aslr", "run the program under `setarch -R`"),
    ("loader.insecure__use_cmdline_argv", "give the program and its arguments to graphene-run; to sign, set `args`"),
    ("loader.insecure__use_host_env", "name each variable in `pass_env`"),
    ("loader.log_", "use --trace or --audit"),
    ("sgx.enable_stats", "use --stats"),
    ("sgx.file_check_policy", "only what is mounted exists; `graphene init` finds what a run uses"),
    ("sgx.insecure__allow_memfaults", NEEDLESS),
    ("sgx.nonpie_binary", NEEDLESS),
    ("sgx.remote_attestation", NEEDLESS),
    ("sgx.use_exinfo", NEEDLESS),
    ("sys.allowed_ioctls", "list them in the `ioctls` of a mount with type = \"device\""),
    ("sys.brk.", NEEDLESS),
    ("sys.enable_", NEEDLESS),
    ("sys.experimental__enable_flock", NEEDLESS),
    ("sys.insecure__allow_eventfd", NEEDLESS),
    ("sys.ioctl_structs", "an ioctl whose argument holds a pointer can't be allowed"),
    ("sys.stack.size", "the stack is as large as `ulimit -s`, and 8M in an enclave"),
];

pub struct Keys<'a>(BTreeMap<String, Value<'a>>);

impl<'a> Keys<'a> {
    pub fn new(source: &'a Source, document: &'a Spanned<DeValue<'a>>) -> Result<Self> {
        let (mut keys, mut tables) = (BTreeMap::new(), vec![(String::new(), Value::root(source, document))]);
        while let Some((prefix, table)) = tables.pop() {
            for entry in table.entries()? {
                let name = format!("{prefix}{}", entry.key);
                if entry.is_table() && !OPAQUE.contains(&name.as_str()) {
                    tables.push((name + ".", entry));
                } else {
                    keys.insert(name, entry);
                }
            }
        }
        Ok(Self(keys))
    }

    pub fn take(&mut self, key: &str) -> Option<Value<'a>> {
        self.0.remove(key)
    }

    pub fn string(&mut self, key: &str) -> Result<Option<&'a str>> {
        self.take(key).map(Value::string).transpose()
    }

    pub fn integer(&mut self, key: &str) -> Result<Option<i64>> {
        self.take(key).map(Value::integer).transpose()
    }

    pub fn is_set(&mut self, key: &str) -> Result<bool> {
        self.take(key).map_or(Ok(false), Value::boolean)
    }

    pub fn items(&mut self, key: &str) -> Result<Vec<Value<'a>>> {
        self.take(key).map_or(Ok(Vec::new()), |list| Ok(list.items()?.collect()))
    }

    pub fn strings(&mut self, key: &str) -> Result<Vec<String>> {
        self.items(key)?.into_iter().map(|item| item.string().map(str::to_owned)).collect()
    }

    /// `loader.env`. One with no value is passed through.
    pub fn variables(&mut self) -> Result<Vec<(&'a str, Option<&'a str>)>> {
        let Some(table) = self.take("loader.env") else { return Ok(Vec::new()) };
        let mut variables = Vec::new();
        for entry in table.entries()? {
            let value = if entry.is_table() { field(entry, "value")? } else { Some(entry.string()?) };
            let is_passed = || entry.entries().ok()?.find(|field| field.key == "passthrough")?.boolean().ok();
            variables.extend((value.is_some() || is_passed() == Some(true)).then_some((entry.key, value)));
        }
        Ok(variables)
    }

    /// A line for each reason. No value is shown, since one may be a secret.
    pub fn leftovers(&self) -> Vec<String> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for key in self.0.keys() {
            let reason = REASONS.iter().find(|(start, _)| key.starts_with(start));
            keys.entry(reason.map_or("Graphene has nothing like it", |(_, why)| why)).or_default().push(excerpt(key));
        }
        keys.into_iter().map(|(why, keys)| format!("{}: {why}", keys.join(", "))).collect()
    }
}

/// A string in a table.
pub fn field<'a>(table: Value<'a>, key: &str) -> Result<Option<&'a str>> {
    table.entries()?.find(|entry| entry.key == key).map(Value::string).transpose()
}
