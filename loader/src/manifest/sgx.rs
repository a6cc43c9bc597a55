//! The `[sgx]` table.

use super::reader::{Schema, Table, Value};
use crate::error::Result;
use crate::policy::limits::{size, spell_size};
use sgx_layout::{MAX_SIZE, MAX_THREADS, MIN_SIZE};
use sgx_signing::policy::Enclave;
use std::ops::RangeInclusive;

pub const SCHEMA: Schema =
    Schema { name: "[sgx]", keys: &["enclave_size", "threads", "product_id", "svn", "debug", "exitless"] };

/// What only signing uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sgx {
    pub enclave: Enclave,
    pub product_id: u16,
    pub svn: u16,
}

pub fn read(table: &Table) -> Result<Sgx> {
    let usual = Enclave::default();
    let version = |key| table.read(key, |value| number(value, 0..=u16::MAX.into())).map(|set| set.unwrap_or(0) as u16);
    let enclave = Enclave {
        size: table.read("enclave_size", enclave_size)?.unwrap_or(usual.size),
        threads: table.read("threads", |value| number(value, 1..=MAX_THREADS))?.unwrap_or(usual.threads),
        debug: table.read("debug", Value::boolean)?.unwrap_or(usual.debug),
        exitless: table.read("exitless", Value::boolean)?.unwrap_or(usual.exitless),
    };
    Ok(Sgx { enclave, product_id: version("product_id")?, svn: version("svn")? })
}

fn number(value: Value, range: RangeInclusive<u32>) -> Result<u32> {
    let number = u32::try_from(value.integer()?).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| value.error(format!("`{}` must be from {} to {}", value.key, range.start(), range.end())))
}

fn enclave_size(value: Value) -> Result<u64> {
    let bytes = size(value.key, &value.quantity()?).map_err(|error| error.at(value.place()))?;
    let (problem, fix) = match bytes {
        ..MIN_SIZE => ("is too small for any enclave; raise it to at least", MIN_SIZE),
        _ if bytes > MAX_SIZE => ("is too large; lower it to at most", MAX_SIZE),
        _ if !bytes.is_power_of_two() => ("must be a power of two, such as", bytes.next_power_of_two()),
        _ => return Ok(bytes),
    };
    Err(value.error(format!("`enclave_size` {problem} \"{}\"", spell_size(fix))))
}
