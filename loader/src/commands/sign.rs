//! `graphene sign`.

use super::{file, file_option, inspect};
use crate::enclave::{draft, rebase};
use crate::error::{Error, Result, fail, reason};
use crate::key::read_small;
use crate::manifest::Manifest;
use crate::output::{Output, folder_of};
use crate::paths;
use crate::text::{quote, say, show};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, value_parser};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use sgx_signing::tree::Summary;
use sgx_signing::{Contents, Key, PublicKey, Signed};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use zeroize::Zeroizing;

const EPILOGUE: &str = "\
Examples:
  graphene keygen sgx -o key.pem
  graphene sign app.toml --key key.pem -o app.signed
  graphene-run --host sgx --manifest app.signed

With a key that is held elsewhere:
  graphene sign app.toml --prepare -o app.unsigned
  openssl dgst -sha256 -sign key.pem -out 1.sig app.unsigned.1.msg     (and so for 2)
  graphene sign app.unsigned --public-key public.pem --signature 1.sig --signature 2.sig -o app.signed";

pub fn grammar() -> Command {
    let input = Arg::new("FILE").required(true).value_parser(value_parser!(OsString));
    let prepare = Arg::new("prepare").long("prepare").action(ArgAction::SetTrue);
    Command::new("sign")
        .about("Hash a manifest's trusted files, measure its enclave, and sign it")
        .after_help(EPILOGUE)
        .args([
            input.help("A manifest, or one that is prepared or signed already"),
            file_option("key", "The private key"),
            file_option("output", "Where to write the signed manifest").short('o').required(true),
            prepare.help("Leave it unsigned, and write beside it the two messages to sign"),
            file_option("public-key", "The public half of the key that signed them").requires("signature"),
            file_option("signature", "The signature of a message; give both")
                .action(ArgAction::Append)
                .requires("public-key"),
        ])
        .group(ArgGroup::new("signer").args(["key", "prepare", "public-key"]).required(true))
}

enum Signer {
    Key(Box<Key>),
    Later,
    Elsewhere(PublicKey, [Zeroizing<Vec<u8>>; 2]),
}

impl Signer {
    fn named_in(matches: &ArgMatches) -> Result<Self> {
        let blame = |path: &Path, error: sgx_signing::Error| Error(format!("{} {error}", show(path)));
        if let Some(path) = file(matches, "key")? {
            return Ok(Self::Key(Key::parse(&read_small(&path, "key")?).map_err(|error| blame(&path, error))?.into()));
        }
        let Some(path) = file(matches, "public-key")? else { return Ok(Self::Later) };
        let key = PublicKey::parse(&read_small(&path, "key")?).map_err(|error| blame(&path, error))?;
        let words = matches.get_many::<OsString>("signature").into_iter().flatten();
        let signatures = words.map(|word| read_small(&paths::host(word)?, "signature")).collect::<Result<Vec<_>>>()?;
        match signatures.try_into() {
            Ok(both) => Ok(Self::Elsewhere(key, both)),
            Err(_) => fail!("give --signature twice: once for each of the messages that --prepare wrote"),
        }
    }
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let (input, key) = (file(matches, "FILE")?.expect("it is required"), file(matches, "key")?);
    let name = file(matches, "output")?.expect("it is required");
    let (signer, output) = (Signer::named_in(matches)?, Output::replacing(&name)?);
    let (is_measured, key) = (Signed::is_at(&input), key.and_then(|key| key.canonicalize().ok()));
    let manifest = input.canonicalize().ok().filter(|_| !is_measured);
    if [&key, &manifest].into_iter().flatten().any(|source| source == output.path()) {
        fail!("-o {} would overwrite the key or the manifest; choose another name", quote(&name));
    }
    let mut lines = Vec::new();
    let (mut contents, tree) = if is_measured {
        reopen(&input, &output)?
    } else {
        let (contents, tree) = measure(&input, &output, key)?;
        lines.push(format!("Trusted      {} files, {}", tree.summary.files, HumanBytes(tree.summary.bytes)));
        (contents, tree.bytes)
    };
    match &signer {
        Signer::Key(key) => contents.sign(key)?,
        Signer::Elsewhere(key, [first, second]) => contents.attach(key, [first, second])?,
        Signer::Later => {}
    }
    output.write(&contents.encode(&tree))?;

    lines.splice(..0, inspect::identity(&contents));
    lines.extend(inspect::cautions(&contents.policy()?));
    if matches!(signer, Signer::Later) {
        lines.push(write_messages(&contents, &name)?);
    }
    super::print(&(lines.join("\n") + "\n"))
}

fn measure(input: &Path, output: &Output, key: Option<PathBuf>) -> Result<(Contents, sgx_signing::tree::Tree)> {
    let manifest = Manifest::load(input)?;
    let mut draft = draft::compile(manifest, &folder(input)?, output.folder())?;
    draft.omit.extend(key.into_iter().chain([output.path().into()]));

    // It shows only on a terminal.
    let style = ProgressStyle::with_template("Hashing {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("it is valid")).with_finish(ProgressFinish::AndClear);
    let (contents, tree) = draft.assemble(&move |bytes, total| {
        bar.set_length(total);
        bar.inc(bytes);
    })?;
    warn(&tree.summary);
    Ok((contents, tree))
}

fn warn(summary: &Summary) {
    let kinds = [
        (&summary.unreadable, "can't be read, so the enclave won't read it either; change the mode, and sign again"),
        (&summary.special, "is a device, socket or FIFO, and is left out; to use it, mount it with `trusted = false`"),
    ];
    for (paths, problem) in kinds {
        match paths.as_slice() {
            [] => {}
            [only] => say(&format!("{} {problem}", show(only))),
            [first, rest @ ..] => say(&format!("{}, like {} more, {problem}", show(first), rest.len())),
        }
    }
}

fn reopen(input: &Path, output: &Output) -> Result<(Contents, Vec<u8>)> {
    let (signed, from) = (Signed::open(input)?, folder(input)?);
    signed.verify()?;
    let (tree, mut contents) = (signed.tree()?, signed.contents);
    for host in contents.hosts.iter_mut().flatten() {
        *host = rebase(host.as_ref(), &from, output.folder()).to_string_lossy().into();
    }
    Ok((contents, tree))
}

fn folder(file: &Path) -> Result<PathBuf> {
    folder_of(file).map_err(|error| Error(format!("can't find the folder of {}: {}", show(file), reason(&error))))
}

fn message_path(unsigned: &Path, number: usize) -> PathBuf {
    [unsigned.as_os_str(), format!("{number}.msg").as_ref()].join(".".as_ref()).into()
}

/// Gives what to do next.
fn write_messages(contents: &Contents, unsigned: &Path) -> Result<String> {
    let mut text = String::from("\nIt isn't signed yet. Where the key is, run:\n");
    for (number, sigstruct) in (1..).zip(&contents.sigstructs) {
        let path = message_path(unsigned, number);
        Output::replacing(&path)?.write(&sigstruct.message())?;
        text += &format!("  openssl dgst -sha256 -sign KEY -out {number}.sig {}\n", quote(path));
    }
    let finish = "--public-key PUBLIC_KEY --signature 1.sig --signature 2.sig -o FILE";
    Ok(format!("{text}Then, here:\n  graphene sign {} {finish}", quote(unsigned)))
}
