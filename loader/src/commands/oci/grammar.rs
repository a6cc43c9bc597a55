//! The command line of `graphene-oci`, which is runc's.

use crate::commands::{file_option, flag};
use clap::{Arg, ArgAction, Command, value_parser};

const EPILOGUE: &str = "\
Examples:
  podman --runtime /usr/bin/graphene-oci run --rm debian echo hello
  ctr run --runc-binary /usr/bin/graphene-oci --rm docker.io/library/debian:latest one echo hello
  graphene-oci run --bundle ./bundle one     run a bundle in the foreground
  graphene-oci exec -t one sh                open a shell in it
  graphene-oci features                      see what a bundle may ask for

The exit status is 125 for an error of Graphene's own. `run`, `restore` and `exec` give the
program's, unless they detach.";

/// What follows `graphene-oci` in each subcommand's example.
const EXAMPLES: &[&str] = &[
    "create --bundle ./bundle --pid-file one.pid one",
    "start one",
    "run --bundle ./bundle one",
    "state one",
    "list --format json",
    "ps one",
    "kill one KILL",
    "delete --force one",
    "exec --tty --user 1000 one sh",
    "pause one",
    "resume one",
    "update --resources limits.json one",
    "checkpoint --image-path ./saved one",
    "restore --image-path ./saved --bundle ./bundle one",
    "features",
    "spec --bundle ./bundle",
];

fn with_example(command: Command) -> Command {
    let own = EXAMPLES.iter().filter(|line| line.split(' ').next() == Some(command.get_name()));
    let lines: String = own.map(|line| format!("\n  graphene-oci {line}")).collect();
    command.after_help(format!("Examples:{lines}"))
}

fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn directory(name: &'static str, help: &'static str) -> Arg {
    file_option(name, help).value_name("DIRECTORY")
}

/// Those that engines pass, and that have nothing to change here.
fn moot(flags: &[&'static str], options: &[&'static str]) -> Vec<Arg> {
    let options = options.iter().map(|name| option(name, "VALUE", "").action(ArgAction::Append));
    flags.iter().map(|name| flag(name, "")).chain(options).map(|argument| argument.hide(true)).collect()
}

fn with_id(name: &'static str, about: &'static str) -> Command {
    Command::new(name).about(about).arg(Arg::new("ID").required(true).help("The container"))
}

/// A command that gives the engine a process.
fn attaching(name: &'static str, about: &'static str) -> Command {
    with_id(name, about).args([
        file_option("console-socket", "A Unix socket that is sent the master of the process's terminal"),
        file_option("pid-file", "Where to write the ID of the host's process that stands for it"),
        option("preserve-fds", "COUNT", "").value_parser(value_parser!(u32)).hide(true),
    ])
}

fn bundle() -> Arg {
    directory("bundle", "The bundle; by default the current directory").short('b')
}

fn creating(name: &'static str, about: &'static str) -> Command {
    attaching(name, about).arg(bundle()).args(moot(&["no-pivot", "no-new-keyring", "no-subreaper"], &[]))
}

pub fn grammar() -> Command {
    let detach = || flag("detach", "Don't wait for the program").short('d');
    let format = || option("format", "FORMAT", "How to print").short('f').value_parser(["table", "json"]);
    let image = || {
        let others = moot(
            &["ext-unix-sk", "shell-job", "file-locks", "auto-dedup"],
            &["work-path", "manage-cgroups-mode", "empty-ns"],
        );
        others.into_iter().chain([directory("image-path", "Where the checkpoint is kept").default_value("checkpoint")])
    };
    let exec = attaching("exec", "Run a further program in a container").args([
        detach(),
        file_option("process", "Take all about it from this JSON file").short('p').conflicts_with("PROGRAM"),
        flag("tty", "Give it a terminal").short('t'),
        option("cwd", "PATH", "Start it in this directory"),
        option("env", "NAME=VALUE", "Set a variable").short('e').action(ArgAction::Append),
        option("user", "UID[:GID]", "Run it as this user").short('u'),
        option("additional-gids", "GID", "Add a group")
            .short('g')
            .action(ArgAction::Append)
            .value_parser(value_parser!(u32)),
        flag("no-new-privs", "Set no_new_privs"),
        Arg::new("PROGRAM")
            .required_unless_present("process")
            .num_args(1..)
            .trailing_var_arg(true)
            .help("The program, and its arguments"),
    ]);
    Command::new("graphene-oci")
        .version(env!("CARGO_PKG_VERSION"))
        .about("An OCI runtime that runs containers on Graphene, a library OS")
        .after_help(EPILOGUE)
        .propagate_version(true)
        .subcommand_required(true)
        .args_override_self(true)
        .args([
            directory("root", "Where state is kept; by default graphene-oci in /run, or in $XDG_RUNTIME_DIR"),
            file_option("log", "Add errors and warnings to this file"),
            option("log-format", "FORMAT", "That file's format").value_parser(["text", "json"]),
            flag("systemd-cgroup", "Have systemd make the cgroup, which the bundle names as SLICE:PREFIX:NAME"),
        ])
        .args(moot(&["debug"], &["rootless", "criu"]))
        .subcommands([
            creating("create", "Create a container from a bundle, ready to be started"),
            with_id("start", "Start the program of a container that has been created"),
            creating("run", "Create a container and start it")
                .args([detach(), flag("keep", "Don't delete it at its end")]),
            with_id("state", "Print a container's state as JSON"),
            Command::new("list")
                .about("List the containers")
                .args([format(), flag("quiet", "Print only their IDs").short('q')]),
            with_id("ps", "List the host's processes that make up a container").arg(format()),
            with_id("kill", "Send a signal to a container's program").args([
                Arg::new("SIGNAL").default_value("TERM").help("A name or a number"),
                flag("all", "Send it to every process").short('a'),
            ]),
            with_id("delete", "Delete a container").arg(flag("force", "Kill it first, if it runs").short('f')),
            exec,
            with_id("pause", "Freeze a container's cgroup"),
            with_id("resume", "Thaw a container's cgroup"),
            with_id("update", "Change a container's limits").arg(
                file_option("resources", "A JSON file like linux.resources; - is standard input")
                    .short('r')
                    .required(true),
            ),
            with_id("checkpoint", "Save a running container, and delete it")
                .args(image())
                .arg(flag("leave-running", "Let it go on afterwards")),
            creating("restore", "Create a container from a bundle and a checkpoint, and let it go on")
                .args(image())
                .arg(detach()),
            Command::new("features").about("Print what a bundle may ask for, as JSON"),
            Command::new("spec")
                .about("Write a config.json that runs a shell in the bundle's rootfs")
                .arg(bundle())
                .args(moot(&["rootless"], &[])),
        ])
        .mut_subcommands(with_example)
}
