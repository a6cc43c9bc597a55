//! `graphene verify`.

use super::{expected, file, file_option, inspect};
use crate::attestation::{Evidence, tls};
use crate::error::{Error, Result, fail};
use crate::output::Output;
use crate::paths;
use crate::policy::network::split_address;
use crate::text::{excerpt, show};
use clap::{Arg, ArgMatches, Command, value_parser};
use sgx_attestation::certificate::{Purpose, pem};
use sgx_signing::hex;
use std::ffi::OsString;

const EPILOGUE: &str = "\
Examples:
  graphene verify quote.bin --collateral collateral.json --enclave app.signed
  graphene verify https://localhost:8443 --collateral collateral.json --enclave app.signed -o app.pem
  curl --cacert app.pem https://localhost:8443/";

pub fn grammar() -> Command {
    let data = |word: &str| {
        let is_hex =
            word.len() <= 128 && word.len().is_multiple_of(2) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hex.then(|| format!("{:0<128}", word.to_lowercase())).ok_or("it takes up to 64 bytes, in hex")
    };
    Command::new("verify")
        .about("Check that a quote, an attested certificate or a TLS server is of an expected enclave")
        .after_help(EPILOGUE)
        .args([
            Arg::new("QUOTE")
                .required(true)
                .value_parser(value_parser!(OsString))
                .help("A file with a quote or a certificate, or a server as https://HOST[:PORT] or tls://HOST:PORT"),
            Arg::new("report-data")
                .long("report-data")
                .value_name("HEX")
                .value_parser(data)
                .help("Expect the quote to vouch for these bytes, and zeros after them"),
            file_option("output", "Save the certificate if it passes, for any TLS client to trust").short('o'),
            super::flag("json", "Print JSON"),
        ])
        .args(expected::grammar())
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let (subject, expectation) =
        (matches.get_one::<OsString>("QUOTE").expect("it is required"), expected::read(matches)?);
    let output = file(matches, "output")?.map(|path| Output::replacing(&path)).transpose()?;
    let name = excerpt(&show(subject));
    let evidence = match subject.to_str().and_then(|word| word.split_once("://")) {
        Some((scheme, rest)) => ask(scheme, rest).map_err(|error| error.at(&name))?,
        None => Evidence::load(&paths::host(subject)?)?,
    };
    let refusal = |why: &str| Error(format!("{name} is refused: {why}"));
    let verdict = expectation.check(&evidence.quote).map_err(|error| refusal(&error.0))?;
    if matches.get_one::<String>("report-data").is_some_and(|data| *data != hex(&evidence.quote.report.report_data)) {
        return Err(refusal("it vouches for other data than --report-data, so it may be an old one"));
    }
    match (output, &evidence.certificate) {
        (Some(output), Some(certificate)) => output.write(pem("CERTIFICATE", certificate).as_bytes())?,
        (Some(_), None) => fail!("-o saves a certificate, and {name} is a bare quote; leave it out"),
        (None, _) => {}
    }
    inspect::quote::describe(&name, &evidence, Some(&verdict)).print(matches.get_flag("json"))
}

fn ask(scheme: &str, rest: &str) -> Result<Evidence> {
    let address = rest.split('/').next().unwrap_or_default();
    let with_port = format!("{address}:443");
    let (host, port) = match (scheme, split_address(address)) {
        ("https" | "tls", Ok(split)) => split,
        ("https", Err(error)) => split_address(&with_port).or(Err(error))?,
        ("tls", Err(error)) => return Err(error),
        _ => fail!("only TLS is attested; write https://HOST[:PORT] or tls://HOST:PORT"),
    };
    Evidence::in_certificate(&tls::certificate_of(host, port)?, Purpose::Service)
        .map_err(|error| Error(format!("what the server shows {}", error.0)))
}
