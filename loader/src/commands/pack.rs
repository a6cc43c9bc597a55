//! `graphene pack`, and the flags of `graphene-run` that run what it makes.

use super::{file, file_option};
use crate::error::{Error, Result};
use crate::images::pack::Order;
use crate::images::{self, Defaults, FLAG_KEY, signer};
use crate::key::{from_hex, to_hex};
use crate::policy::{Grant, Origin, Shown};
use crate::text::{excerpt, quote};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use pal_abi::launch::ImageIdentity;
use std::ffi::OsString;
use std::path::PathBuf;

const EPILOGUE: &str = "\
Examples:
  graphene keygen image -o sign.key > sign.pub
  podman save -o app.tar app && graphene pack app.tar --sign sign.key -o app.img
  graphene-run --image app.img --signer sign.pub

  graphene pack data/ --sign sign.key --encrypt data.key -o data.img
  graphene-run --image data.img:/data --signer sign.pub --key image=data.key ls /data";

pub fn grammar() -> Command {
    let text = |name: &'static str, value: &'static str, help| Arg::new(name).long(name).value_name(value).help(help);
    let source = Arg::new("SOURCE").required(true).value_parser(value_parser!(OsString));
    Command::new("pack")
        .about("Make a signed image of a directory or an OCI image, and print its digest")
        .after_help(EPILOGUE)
        .args([
            source.help("A directory, an OCI layout, or an archive from `podman save`, `docker save` or skopeo"),
            file_option("sign", "A key from `graphene keygen image`").alias("key").required(true),
            file_option("encrypt", "Encrypt it too, with a key from `graphene keygen data`"),
            file_option("output", "Where to write the image").short('o').required(true),
            text("ref", "NAME", "Which of the source's images, if it has several"),
            text("env", "NAME=VALUE", "A variable that it runs with").action(ArgAction::Append),
            text("cwd", "DIRECTORY", "Where it starts"),
            Arg::new("no-defaults")
                .long("no-defaults")
                .action(ArgAction::SetTrue)
                .help("Leave out an OCI image's command, variables and working directory"),
            Arg::new("COMMAND")
                .num_args(1..)
                .last(true)
                .help("What it runs if it is the root, and nothing else is named"),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let texts = |name| matches.get_many::<String>(name).into_iter().flatten().cloned();
    let required = |name| Ok::<_, Error>(file(matches, name)?.expect("it is required"));
    let mut defaults =
        Defaults { command: texts("COMMAND").collect(), cwd: texts("cwd").next(), ..Defaults::default() };
    texts("env").try_for_each(|variable| defaults.set(&variable)).map_err(|error| error.at("--env"))?;
    let order = Order {
        source: required("SOURCE")?,
        reference: texts("ref").next(),
        signing_key: required("sign")?,
        data_key: file(matches, "encrypt")?,
        output: required("output")?,
        inherits: !matches.get_flag("no-defaults"),
        defaults,
    };
    super::print(&format!("{}\n", to_hex(&order.carry_out()?.digest())))
}

pub fn launch_arguments() -> [Arg; 3] {
    [
        file_option("image", "Show a sealed image, by default as the root; its key's name is `image`")
            .value_name("FILE[:GUEST]"),
        file_option("signer", "The public key that must have signed it").value_name("HEX|FILE").requires("image"),
        Arg::new("digest").long("digest").value_name("HEX").help("The digest that it must have").requires("image"),
    ]
}

/// The mount that those ask for. `keys` are those of `--key`.
pub fn mount(matches: &ArgMatches, keys: &[(String, PathBuf)]) -> Result<Option<Grant>> {
    let Some(word) = matches.get_one::<OsString>("image") else { return Ok(None) };
    let flag = format!("--image {}", excerpt(&quote(word)));
    let (image, guest) = super::options::split_mount(word).map_err(|error| error.at(&flag))?;
    let digest = |text: &String| {
        from_hex(text.as_bytes())
            .ok_or_else(|| Error("--digest is the 64 hex digits that `graphene pack` prints".into()))
    };
    let identity = ImageIdentity {
        signer: file(matches, "signer")?.as_deref().map(signer::named).transpose()?,
        digest: matches.get_one("digest").map(digest).transpose()?,
    };
    if identity == ImageIdentity::default() {
        return Err(Error("say whom you trust with --signer, or which image with --digest".into()).at(flag));
    }
    let key_name = keys.iter().map(|(name, _)| name.clone()).find(|name| name == FLAG_KEY);
    Ok(Some(Grant {
        guest: guest.or(Some("/".into())),
        shown: Shown::Image(images::Rule { file: image, identity, key_name, is_writable: true }),
        origin: Origin::Flag(flag),
        signing: Default::default(),
    }))
}
