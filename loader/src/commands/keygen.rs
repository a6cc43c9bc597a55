//! `graphene keygen`.

use crate::error::Result;
use crate::images::signer;
use crate::key;
use crate::output::Output;
use clap::{Arg, ArgMatches, Command};

pub fn grammar() -> Command {
    Command::new("keygen").after_help("Examples:\n  graphene keygen sgx -o key.pem\n  graphene keygen data -o data.key").about("Make a key that only you can read; it never overwrites a file").args([
        Arg::new("KIND")
            .required(true)
            .value_parser(["sgx", "data", "image", "provision"])
            .help("sgx: for `graphene sign`; data: for an encrypted mount, image or checkpoint; image: for `graphene pack`; provision: for a key server. The last two print their public key"),
        super::file_option("output", "Where to write it").short('o').required(true),
    ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let output = Output::secret(&super::file(matches, "output")?.expect("it is required"))?;
    match matches.get_one::<String>("KIND").map(String::as_str) {
        Some("data") => output.write(key::DATA.generate().as_bytes()),
        Some("image") => {
            output.write(key::IMAGE.generate().as_bytes())?;
            super::print(&format!("{}\n", key::to_hex(&signer::public_key(output.path())?)))
        }
        Some("provision") => {
            let (text, public) = crate::attestation::server_key::ServerKey::generate();
            output.write(text.as_bytes()).and_then(|()| super::print(&format!("{}\n", key::to_hex(&public))))
        }
        _ => output.write(sgx_signing::Key::generate()?.to_pem().as_bytes()),
    }
}
