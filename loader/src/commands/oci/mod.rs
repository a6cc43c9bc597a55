//! `graphene-oci`: the OCI runtime.

mod grammar;

pub use grammar::grammar;

use super::{file, named, print};
use crate::error::{Result, fail};
use crate::oci::{self, Attachment, Bundle, Container, Creation, Store, log, read_json};
use crate::text::{excerpt, show};
use clap::ArgMatches;
use oci_spec::runtime::Process;
use serde_json::Value;

#[rustfmt::skip]
const LATER: &[&str] = &[
    "events", "--tcp-established", "--pre-dump", "--parent-path", "--lazy-pages", "--page-server", "--status-fd",
    "--lsm-profile", "--lsm-mount-context", "--process-label", "--apparmor", "--cap", "--cgroup", "--ignore-paused",
];

/// Runs the command, and gives its exit status.
pub fn main() -> u8 {
    super::exit_status(run().inspect_err(|error| _ = log::append("error", &error.0)))
}

fn run() -> Result<u8> {
    let words: Vec<_> = std::env::args_os().collect();
    // An engine looks in the log for the reason, also when it is a flag further on.
    if let Ok(early) = grammar().ignore_errors(true).try_get_matches_from(&words)
        && let Some(path) = file(&early, "log")?
    {
        log::direct_to(path, text(&early, "log-format") == Some("json"));
    }
    let Some(global) = super::parse(grammar(), &words, LATER)? else { return Ok(0) };
    let (command, matches) = global.subcommand().expect("it is required");
    let bundle = || file(matches, "bundle").map(|path| path.unwrap_or(".".into()));
    if command == "spec" {
        return oci::write_spec(&bundle()?).map(|()| 0);
    } else if command == "features" {
        return print(&format!("{:#}\n", oci::features())).map(|()| 0);
    }
    let store = Store::new(file(&global, "root")?)?;
    let id = text(matches, "ID").unwrap_or_default();
    match command {
        "create" | "run" | "restore" => {
            let creation = Creation {
                attachment: attachment(matches, command == "create" || is_set(matches, "detach"))?,
                bundle: Bundle::load(&bundle()?)?,
                uses_systemd: global.get_flag("systemd-cgroup"),
                image: if command == "restore" { file(matches, "image-path")? } else { None },
                starts: command != "create",
                keeps: is_set(matches, "keep"),
            };
            return oci::create(&store, id, &creation);
        }
        "exec" => {
            let container = store.get(id)?;
            let process =
                file(matches, "process")?.map_or_else(|| process(&container, matches), |path| read_json(&path))?;
            return oci::exec(&container, &process, &attachment(matches, is_set(matches, "detach"))?);
        }
        "start" => store.get(id)?.start(),
        "state" => print(&format!("{:#}\n", store.get(id)?.state())),
        "list" => list(&store.all()?, matches),
        "ps" => ps(&store.get(id)?, matches),
        "kill" => {
            let signal = named::signal_number(text(matches, "SIGNAL").unwrap_or_default())?;
            store.get(id)?.kill(signal, is_set(matches, "all"))
        }
        "delete" if is_set(matches, "force") => store.find(id)?.map_or(Ok(()), |container| container.delete(true)),
        "delete" => store.get(id)?.delete(false),
        "pause" | "resume" => store.get(id)?.set_paused(command == "pause"),
        "update" => store.get(id)?.update(&read_json(&file(matches, "resources")?.expect("it is required"))?),
        "checkpoint" => {
            let image = file(matches, "image-path")?.expect("it has a default");
            store.get(id)?.checkpoint(&image, is_set(matches, "leave-running"))
        }
        _ => unreachable!("the grammar has no other subcommand"),
    }
    .map(|()| 0)
}

/// This and the next also take a name that the subcommand lacks.
fn text<'a>(matches: &'a ArgMatches, name: &str) -> Option<&'a str> {
    matches.try_get_one::<String>(name).ok().flatten().map(String::as_str)
}

fn is_set(matches: &ArgMatches, name: &str) -> bool {
    matches!(matches.try_get_one(name), Ok(Some(true)))
}

fn attachment(matches: &ArgMatches, is_detached: bool) -> Result<Attachment> {
    let is_positive = |count: std::ffi::OsString| !count.is_empty() && count != "0";
    if matches.get_one::<u32>("preserve-fds").is_some_and(|count| *count > 0) {
        fail!("--preserve-fds isn't supported: a container gets only the standard streams");
    } else if std::env::var_os("LISTEN_FDS").is_some_and(is_positive) {
        fail!("socket activation (LISTEN_FDS) isn't supported: a container gets only the standard streams");
    }
    Ok(Attachment {
        console_socket: file(matches, "console-socket")?,
        pid_file: file(matches, "pid-file")?,
        is_detached,
    })
}

/// The container's own process, as the flags of `exec` change it.
fn process(container: &Container, matches: &ArgMatches) -> Result<Process> {
    let mut process = container.record.config.process().clone().unwrap_or_default();
    let many = |name| matches.get_many::<String>(name).into_iter().flatten().cloned();
    process.set_args(Some(many("PROGRAM").collect())).set_terminal(Some(is_set(matches, "tty"))).set_console_size(None);
    process.env_mut().get_or_insert_default().extend(many("env"));
    if let Some(directory) = text(matches, "cwd") {
        process.set_cwd(directory.into());
    }
    if is_set(matches, "no-new-privs") {
        process.set_no_new_privileges(Some(true));
    }
    let user = process.user_mut();
    if let Some(ids) = text(matches, "user") {
        match ids.split(':').map(str::parse).collect::<Vec<_>>()[..] {
            [Ok(uid)] => user.set_uid(uid),
            [Ok(uid), Ok(gid)] => user.set_uid(uid).set_gid(gid),
            _ => fail!("--user can't be `{}`; give numbers, as in 1000 or 1000:100", excerpt(&show(ids))),
        };
    }
    user.additional_gids_mut()
        .get_or_insert_default()
        .extend(matches.get_many::<u32>("additional-gids").into_iter().flatten());
    Ok(process)
}

fn list(all: &[Container], matches: &ArgMatches) -> Result<()> {
    if is_set(matches, "quiet") {
        return print(&all.iter().map(|container| container.id.clone() + "\n").collect::<String>());
    } else if text(matches, "format") == Some("json") {
        return print(&format!("{}\n", Value::from_iter(all.iter().map(Container::state))));
    }
    let width = all.iter().map(|container| container.id.len()).fold("ID".len(), usize::max);
    let mut table = format!("{:width$}  {:>7}  STATUS    {:30}  BUNDLE\n", "ID", "PID", "CREATED");
    for container @ Container { id, record, .. } in all {
        let (pid, status) = (container.state()["pid"].to_string(), container.status().name());
        table += &format!("{id:width$}  {pid:>7}  {status:8}  {:30}  {}\n", record.created, show(&record.bundle));
    }
    print(&table)
}

fn ps(container: &Container, matches: &ArgMatches) -> Result<()> {
    if text(matches, "format") == Some("json") {
        return print(&format!("{}\n", Value::from(container.processes())));
    }
    let name = |pid: i32| show(std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end());
    let rows: String = container.processes().into_iter().map(|pid| format!("{pid:>7}  {}\n", name(pid))).collect();
    print(&format!("{:>7}  COMMAND\n{rows}", "PID"))
}
