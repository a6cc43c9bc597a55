//! Gramine's Jinja templates. Its own functions run programs; ours only read files.

use super::budget;
use super::inputs::Inputs;
use crate::compat::Holdings;
use crate::compat::libraries::{Linker, find_program};
use crate::error::{Error, Result, fail};
use crate::manifest::source::Source;
use crate::text::show;
use minijinja::value::{Enumerator, Object, ObjectRepr, Rest, from_args};
use minijinja::{AutoEscape, Environment, ErrorKind, State, UndefinedBehavior, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

/// Where Debian has Gramine. Nothing there is read.
const GRAMINE: &str = "/usr/lib/x86_64-linux-gnu/gramine";
const MAX_STEPS: u64 = 5_000_000;
const MAX_TEMPLATE_KIB: usize = 256;
const MAX_MIB: usize = 16;
/// Those that the Makefile of nearly every example passes.
const DEFAULTS: [(&str, &str); 2] = [("arch_libdir", "/lib/x86_64-linux-gnu"), ("log_level", "error")];

type Outcome = std::result::Result<Value, minijinja::Error>;

/// `gramine.runtimedir`, which is both a path and a function.
#[derive(Debug)]
struct RuntimeDirectory;

impl Object for RuntimeDirectory {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State, arguments: &[Value]) -> Outcome {
        let (libc,): (Option<&str>,) = from_args(arguments)?;
        Ok(format!("{GRAMINE}/runtime/{}", libc.unwrap_or("glibc")).into())
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{GRAMINE}/runtime/glibc")
    }
}

/// `env`, which records each variable that is read.
#[derive(Debug)]
struct Variables(Inputs);

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let value = env::var(name).ok()?;
        self.0.record(format!("${}", show(name)));
        Some(value.into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(env::vars_os().filter_map(|(name, _)| name.to_str().map(Value::from)).collect())
    }
}

/// An installation of Python, as its layout shows it.
struct Python {
    /// Such as `3.11`.
    version: String,
    prefix: PathBuf,
    /// Of a virtual environment, or else `prefix`.
    own_prefix: PathBuf,
}

impl Python {
    fn at(interpreter: &Path) -> Self {
        let real = interpreter.canonicalize().unwrap_or(interpreter.into());
        let prefix = |program: &Path| program.ancestors().nth(2).unwrap_or("/usr".as_ref()).to_owned();
        let version = real.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("python").into();
        let is_virtual = prefix(interpreter).join("pyvenv.cfg").exists();
        Self { version, own_prefix: prefix(if is_virtual { interpreter } else { &real }), prefix: prefix(&real) }
    }

    fn library(&self, prefix: &Path, rest: &str) -> String {
        format!("{}/lib/python{}{rest}", prefix.display(), self.version)
    }

    fn debian_library(&self) -> String {
        format!("{}/lib/python3/dist-packages", self.prefix.display())
    }

    fn search_path(&self) -> Value {
        let user = env::home_dir().map(|home| self.library(&home.join(".local"), "/site-packages"));
        let paths = [
            self.library(&self.prefix, ""),
            self.library(&self.prefix, "/lib-dynload"),
            user.unwrap_or_default(),
            self.library(&self.own_prefix, "/site-packages"),
            self.library(&self.prefix.join("local"), "/dist-packages"),
            self.debian_library(),
        ];
        paths.into_iter().filter(|path| Path::new(path).exists()).collect()
    }

    fn to_value(&self, folder: PathBuf) -> Value {
        let (standard, packages) =
            (self.library(&self.prefix, ""), self.library(&self.prefix.join("local"), "/dist-packages"));
        let paths = [("stdlib", &standard), ("platstdlib", &standard), ("purelib", &packages), ("platlib", &packages)];
        let paths = paths.map(|(name, path)| (name, Value::from(path.as_str())));
        let (all, one) = (Value::from_pairs(paths.clone()), Value::from_pairs(paths.clone()));
        let numbers =
            ["major", "minor"].into_iter().zip(self.version.split('.').map(|part| part.parse().unwrap_or(0u32)));
        let implementation = [("name", Value::from("cpython")), ("version", Value::from_pairs(numbers))];
        let search_path =
            move |program: &str, _: Rest<Value>| Self::at(&folder.join(find_program(program.as_ref()))).search_path();
        Value::from_pairs(paths.into_iter().chain([
            ("distlib", self.debian_library().into()),
            ("implementation", Value::from_pairs(implementation)),
            ("get_paths", Value::from_function(move |_: Rest<Value>| all.clone())),
            ("get_path", Value::from_function(move |name: &str, _: Rest<Value>| one.get_attr(name))),
            ("get_sys_path", Value::from_function(search_path)),
        ]))
    }
}

fn libraries(folder: &Path, programs: &[String]) -> Outcome {
    let (mut linker, mut paths) = (Linker::new(), std::collections::BTreeSet::new());
    for program in programs {
        let holdings = Holdings::of(&folder.join(program), &mut linker);
        let holdings = holdings.map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.0))?;
        paths.extend(holdings.files.iter().skip(1).map(|path| path.to_string_lossy().into_owned()));
    }
    Ok(paths.into_iter().collect())
}

/// The methods of Python's paths, strings and dictionaries that templates use.
fn python_method(folder: &Path, value: &Value, method: &str, arguments: &[Value]) -> Outcome {
    let text = |index: usize| arguments.get(index).and_then(Value::as_str).unwrap_or_default();
    Ok(match (value.as_str(), method) {
        (Some(path), "is_dir") => folder.join(path).is_dir().into(),
        (Some(path), "is_file") => folder.join(path).is_file().into(),
        (Some(path), "exists") => folder.join(path).exists().into(),
        (Some(string), "startswith") => string.starts_with(text(0)).into(),
        (Some(string), "endswith") => string.ends_with(text(0)).into(),
        (Some(string), "split") if arguments.is_empty() => string.split_whitespace().collect(),
        (Some(string), "split") => string.split(text(0)).collect(),
        (None, "get") => match value.get_attr(text(0))? {
            found if found.is_undefined() => arguments.get(1).cloned().unwrap_or(Value::from(())),
            found => found,
        },
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_MIB << 20 {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a template gives, or `source` itself if it is none.
pub fn render(source: Source, variables: &BTreeMap<String, String>, inputs: &Inputs) -> Result<Source> {
    let (name, text) = (source.name(), source.text());
    if !["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
        return Ok(source);
    } else if text.len() > MAX_TEMPLATE_KIB << 10 {
        fail!("{name}: this template is too large: the limit is {MAX_TEMPLATE_KIB} KiB");
    }
    let (rendered, used) = budget::within(name, || Ok((evaluate(name, text, variables, inputs)?, inputs.used())))?;
    used.into_iter().for_each(|name| inputs.record(name));
    Source::new(format!("{name} (rendered)"), rendered.into())
}

fn evaluate(name: &str, text: &str, variables: &BTreeMap<String, String>, inputs: &Inputs) -> Result<String> {
    let folder = &inputs.folder;
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_fuel(Some(MAX_STEPS));
    let (for_methods, for_ldd, for_includes) = (folder.clone(), folder.clone(), inputs.clone());
    jinja.set_unknown_method_callback(move |_, value, method, arguments| {
        python_method(&for_methods, value, method, arguments)
    });
    jinja.add_function("ldd", move |programs: Rest<String>| libraries(&for_ldd, &programs));
    jinja.set_loader(move |name| {
        let text = for_includes.read(name, MAX_TEMPLATE_KIB);
        text.map(Some).map_err(|error| minijinja::Error::new(ErrorKind::BadInclude, error.0))
    });
    let gramine = [
        ("runtimedir", Value::from_object(RuntimeDirectory)),
        ("pkglibdir", GRAMINE.into()),
        ("libos", format!("{GRAMINE}/libsysdb.so").into()),
    ];
    jinja.add_global("gramine", Value::from_pairs(gramine));
    jinja.add_global("python", Python::at("/usr/bin/python3".as_ref()).to_value(folder.clone()));
    jinja.add_global("env", Value::from_object(Variables(inputs.clone())));
    DEFAULTS.iter().for_each(|(name, value)| jinja.add_global(*name, *value));

    let explain = |error: minijinja::Error| {
        let place = format!("{}:{}", error.name().unwrap_or(name), error.line().unwrap_or(1));
        Error(match error.kind() {
            ErrorKind::OutOfFuel => format!("{name} takes more than {MAX_STEPS} steps to render"),
            ErrorKind::WriteFailure => format!("{name} is too large once rendered: the limit is {MAX_MIB} MiB"),
            kind => format!(
                "{place}: can't render the template: {}",
                error.detail().map_or(kind.to_string(), str::to_owned)
            ),
        })
    };
    let template = jinja.template_from_named_str(name, text).map_err(explain)?;
    let mut output = Bounded(Vec::new());
    if let Err(error) = template.render_captured_to(Value::from_pairs(variables.clone()), &mut output) {
        let is_known =
            |name: &String| variables.contains_key(name) || jinja.globals().any(|(global, _)| global == name);
        let unset = template.undeclared_variables(false).into_iter().filter(|name| !is_known(name));
        let mut flags: Vec<_> = unset.map(|name| format!("-D{name}=VALUE")).collect();
        flags.sort();
        if error.kind() == ErrorKind::UndefinedError && !flags.is_empty() {
            fail!(
                "{name}:{}: a variable has no value; add {}, as its Makefile does",
                error.line().unwrap_or(1),
                flags.join(" ")
            );
        }
        return Err(explain(error));
    }
    Ok(String::from_utf8_lossy(&output.0).into())
}
