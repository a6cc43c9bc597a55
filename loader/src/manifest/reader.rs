//! Typed access to a parsed manifest. Each error has its line and, for a misspelling, the nearest valid one.

use super::SCHEMAS;
use super::source::Source;
use crate::error::{Error, Result};
use crate::text::{excerpt, nearest};
use std::ffi::OsStr;
use std::path::PathBuf;
use toml::Spanned;
use toml::de::DeValue;

const BOOLEAN: &str = "true or false";
const NUMBER: &str = "a whole number";

/// The keys that a table may have.
pub struct Schema {
    pub name: &'static str,
    pub keys: &'static [&'static str],
}

/// A value, with its key and its place.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub key: &'a str,
    is_item: bool,
    value: &'a Spanned<DeValue<'a>>,
    source: &'a Source,
}

/// A table whose keys are all known.
pub struct Table<'a>(Vec<Value<'a>>);

impl<'a> Value<'a> {
    pub fn root(source: &'a Source, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key: "", is_item: false, value, source }
    }

    pub fn place(self) -> String {
        self.source.place(self.value.span().start)
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error(message.into()).at(self.place())
    }

    fn mistyped(self, wanted: &str) -> Error {
        let each = if self.is_item { "each item of " } else { "" };
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        let is_quoted = |text: &str| text.parse::<i64>().is_ok() || text.parse::<bool>().is_ok();
        let is_scalar = wanted == NUMBER || wanted == BOOLEAN;
        let fix =
            if is_scalar && self.value.get_ref().as_str().is_some_and(is_quoted) { "; remove the quotes" } else { "" };
        self.error(format!("{each}`{}` must be {wanted}, not {article} {found}{fix}", excerpt(self.key)))
    }

    pub fn boolean(self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.mistyped(BOOLEAN))
    }

    pub fn integer(self) -> Result<i64> {
        let integer = self.value.get_ref().as_integer().ok_or_else(|| self.mistyped(NUMBER))?;
        i64::from_str_radix(integer.as_str(), integer.radix())
            .map_err(|_| self.error(format!("`{}` is too large a number", self.key)))
    }

    pub fn string(self) -> Result<&'a str> {
        let text = self.value.get_ref().as_str().ok_or_else(|| self.mistyped("a string in quotes"))?;
        if text.contains('\0') {
            return Err(self.error(format!("`{}` has a NUL character, which Linux can't pass on", excerpt(self.key))));
        }
        Ok(text)
    }

    /// A number, or a string that may also have a unit.
    pub fn quantity(self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) => self.integer().map(|number| number.to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::String(text) => Ok(text.to_string()),
            _ => Err(self.mistyped("a number, or a string such as \"512M\" or \"30s\"")),
        }
    }

    pub fn path(self, parse: fn(&OsStr) -> Result<PathBuf>) -> Result<PathBuf> {
        parse(self.string()?.as_ref()).map_err(|error| error.at(self.place()))
    }

    /// One of `choices`.
    pub fn choice(self, choices: &[&str]) -> Result<&'a str> {
        let (key, text) = (self.key, self.string()?);
        if choices.contains(&text) {
            Ok(text)
        } else {
            Err(self.error(format!("`{key}` can't be \"{}\"; use \"{}\"", excerpt(text), choices.join("\" or \""))))
        }
    }

    pub fn check_count(self, count: usize, limit: usize) -> Result<()> {
        if count > limit {
            return Err(self.error(format!("`{}` has {count} entries, and the limit is {limit}", self.key)));
        }
        Ok(())
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn items(self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.mistyped("an array, [...]"))?;
        Ok(items.iter().map(move |value| Self { is_item: true, value, ..self }))
    }

    /// The entries of a table that may have any keys.
    pub fn entries(self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.mistyped("a table, { key = value }"))?;
        Ok(table.iter().map(move |(key, value)| Self { key: key.get_ref(), is_item: false, value, ..self }))
    }

    pub fn table(self, schema: &Schema) -> Result<Table<'a>> {
        let unknown = self.entries()?.filter(|entry| !schema.keys.contains(&entry.key));
        match unknown.min_by_key(|entry| entry.value.span().start) {
            Some(entry) => Err(entry.error(schema.explain_unknown(entry.key))),
            None => Ok(Table(self.entries()?.collect())),
        }
    }
}

impl<'a> Table<'a> {
    pub fn read<T>(&self, key: &str, convert: impl FnOnce(Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.0.iter().copied().find(|entry| entry.key == key).map(convert).transpose()
    }

    /// The items of an array, which is empty if it is missing.
    pub fn list<T>(&self, key: &str, limit: usize, convert: impl Fn(Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        let items = self.read(key, |list| {
            let items = list.items()?;
            list.check_count(items.len(), limit)?;
            items.map(&convert).collect()
        })?;
        Ok(items.unwrap_or_default())
    }
}

impl Schema {
    fn explain_unknown(&self, key: &str) -> String {
        let advice = if let Some(owner) = SCHEMAS.iter().find(|schema| schema.keys.contains(&key)) {
            format!("it belongs in {}", owner.name)
        } else if let Some(spelling) = nearest(key, self.keys) {
            format!("did you mean `{spelling}`?")
        } else {
            format!("the keys there are {}", self.keys.join(", "))
        };
        format!("unknown key `{}` in {}; {advice}", excerpt(key), self.name)
    }
}
