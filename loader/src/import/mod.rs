//! `graphene import`: from a Gramine manifest to one of ours. docs/gramine.md has the rules.

mod budget;
mod inputs;
mod keys;
mod mounts;
mod template;

use crate::compat::libraries::USUAL;
use crate::error::{Result, fail};
use crate::manifest::draft::{self, Draft};
use crate::manifest::source::Source;
use crate::output::folder_of;
use crate::paths::tidy;
use crate::places::Places;
use crate::policy::limits::{size, spell_size};
use crate::text::show;
use inputs::Inputs;
use keys::Keys;
use sgx_layout::{MAX_SIZE, MAX_THREADS, MIN_SIZE};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const NETWORK: &str = "Gramine allows every address, and this manifest none; add `listen` and `connect` rules to [net]";

/// Linux's limit on a program's arguments and variables.
const MAX_STRINGS_KIB: usize = 6 << 10;

pub struct Conversion {
    pub draft: Draft,
    /// What couldn't be carried over.
    pub notes: Vec<String>,
    /// A sentence on the other files and the variables that went into it, if any did.
    pub sources: Option<String>,
}

/// One conversion.
struct Importer<'a> {
    keys: Keys<'a>,
    inputs: Inputs,
    places: Places,
    /// Where our relative paths start.
    output_folder: &'a Path,
    /// What isn't carried over, as `KEY: WHY`.
    notes: Vec<String>,
}

pub fn convert(file: &Path, variables: &BTreeMap<String, String>, output_folder: &Path) -> Result<Conversion> {
    let inputs = Inputs::new(folder_of(file).unwrap_or_default());
    let source = template::render(Source::read(file)?, variables, &inputs)?;
    let document = source.parse()?;
    let places = Places::new(&std::env::home_dir().unwrap_or("/".into()));
    let mut importer =
        Importer { keys: Keys::new(&source, &document)?, inputs, places, output_folder, notes: Vec::new() };

    let mut body = Draft::default();
    body.set("version", 1);
    let files = importer.mounts()?;
    importer.app(&mut body, &files.libc_paths, file)?;
    body.table("fs");
    body.comment("Beside the system directories, read-only, whose C library takes the place of Gramine's:");
    body.list("mounts", &files.mounts);
    body.table("net");
    body.comment(r#"listen = ["127.0.0.1:8080"]"#);
    body.comment(r#"connect = ["tcp:*:443"]"#);
    importer.limits(&mut body)?;
    importer.enclave(&mut body)?;

    let mut notes = importer.notes;
    notes.extend(importer.keys.leftovers());
    notes.push(format!("network: {NETWORK}"));
    let mut draft = Draft::default();
    draft.comment(&format!("Converted by `graphene import` from {}. Not carried over:", show(file)));
    notes.iter().for_each(|note| draft.comment(&format!("- {note}")));
    let used = importer.inputs.used();
    let sources =
        (!used.is_empty()).then(|| format!("It may hold text from these, which were read: {}", used.join(", ")));
    sources.iter().for_each(|sources| draft.comment(sources));
    draft.line("");
    draft.append(body);
    Ok(Conversion { draft, notes, sources })
}

impl Importer<'_> {
    fn app(&mut self, draft: &mut Draft, libc_paths: &[PathBuf], file: &Path) -> Result<()> {
        let Some(entry) = self.keys.string("libos.entrypoint")? else {
            fail!("{} has no `libos.entrypoint`, so it isn't a manifest of Gramine 1.3 or later", show(file));
        };
        let directory = Path::new("/").join(self.keys.string("fs.start_dir")?.unwrap_or("/"));
        let program = tidy(&directory.join(entry));
        let mut arguments = self.keys.strings("loader.argv")?;
        arguments.extend(self.strings_in_file("loader.argv_src_file")?);
        if arguments.first().is_some_and(|first| Path::new(first).file_name() != program.file_name()) {
            self.notes.push(format!("loader.argv: a program is called by its own name, and not `{}`", arguments[0]));
        }
        draft.table("app");
        draft.set("program", draft::string(&program.to_string_lossy()));
        draft.strings("args", arguments.get(1..).unwrap_or_default());
        draft.set("cwd", draft::string(&tidy(&directory).to_string_lossy()));
        for key in ["uid", "gid"] {
            self.keys.integer(&format!("loader.{key}"))?.inspect(|id| draft.set(key, id));
        }

        let from_file = self.strings_in_file("loader.env_src_file")?;
        let mut variables: BTreeMap<_, _> =
            from_file.iter().filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name, Some(value))).collect();
        variables.extend(self.keys.variables()?);
        let (mut set, mut passed) = (Vec::new(), Vec::new());
        for (name, value) in variables {
            match (name, value) {
                (_, None) => passed.push(name.to_owned()),
                ("LD_LIBRARY_PATH", Some(list)) => {
                    let is_needless = |path: &Path| {
                        libc_paths.iter().any(|libc| libc == path) || USUAL.map(Path::new).contains(&path)
                    };
                    let kept: Vec<_> = list.split(':').filter(|path| !is_needless(path.as_ref())).collect();
                    set.extend((!kept.is_empty()).then(|| (name.to_owned(), kept.join(":"))));
                }
                ("LD_PRELOAD", Some(list)) if list.contains("libsecret_prov") || list.contains("libra_tls") => {
                    self.notes.push(format!(
                        "loader.env.LD_PRELOAD: {list} is Gramine's own; see `graphene provision --help`"
                    ));
                }
                (_, Some(value)) => set.push((name.to_owned(), value.to_owned())),
            }
        }
        draft.variables(&set);
        draft.strings("pass_env", &passed);
        Ok(())
    }

    /// Those that `gramine-argv-serializer` wrote to the file that `key` names.
    fn strings_in_file(&mut self, key: &str) -> Result<Vec<String>> {
        let Some(uri) = self.keys.string(key)? else { return Ok(Vec::new()) };
        let text = self.inputs.read(uri.strip_prefix("file:").unwrap_or(uri), MAX_STRINGS_KIB);
        let text = text.map_err(|error| self.notes.push(format!("{key}: {}; import again, or fill in [app]", error.0)));
        Ok(text.unwrap_or_default().split_terminator('\0').map(str::to_owned).collect())
    }

    fn limits(&mut self, draft: &mut Draft) -> Result<()> {
        draft.table("limits");
        self.keys.integer("sys.fds.limit")?.inspect(|limit| draft.set("open_files", limit));
        if self.keys.is_set("sys.disallow_subprocesses")? {
            draft.set("processes", 1);
        }
        Ok(())
    }

    fn enclave(&mut self, draft: &mut Draft) -> Result<()> {
        draft.table("sgx");
        let grows = self.keys.is_set("sgx.edmm_enable")?;
        if grows {
            self.notes
                .push("sgx.edmm_enable: an enclave has all its memory and threads from the start; check [sgx]".into());
        }
        if let Some(value) = self.keys.take("sgx.enclave_size") {
            let asked = size("sgx.enclave_size", &value.quantity()?).map_err(|error| error.at(value.place()))?;
            let bytes = asked.clamp(MIN_SIZE, MAX_SIZE).next_power_of_two();
            if bytes != asked {
                self.notes.push(format!("sgx.enclave_size: no enclave has that size, so it is {}", spell_size(bytes)));
            }
            draft.set("enclave_size", draft::string(&spell_size(bytes)));
        }
        // With EDMM the number is no limit.
        let threads = self.keys.integer("sgx.max_threads")?.or(self.keys.integer("sgx.thread_num")?).filter(|_| !grows);
        threads.inspect(|threads| draft.set("threads", threads.min(&MAX_THREADS.into())));
        self.keys.integer("sgx.isvprodid")?.inspect(|id| draft.set("product_id", id));
        self.keys.integer("sgx.isvsvn")?.inspect(|version| draft.set("svn", version));
        if self.keys.is_set("sgx.debug")? {
            draft.set("debug", true);
        }
        if self.keys.integer("sgx.insecure__rpc_thread_num")?.is_some_and(|threads| threads > 0) {
            draft.set("exitless", true);
        }
        Ok(())
    }
}
