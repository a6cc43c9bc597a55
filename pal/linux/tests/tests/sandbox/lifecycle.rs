//! How a sandbox takes signals, stops and ends, and that it leaves nothing behind.

use crate::world::{LINUX, NO_NAMESPACES, Running, World, eventually, names, passes};
use rustix::io::ioctl_fionread;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{self, OpenptFlags};
use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;

impl Running {
    fn line(&mut self) -> String {
        let (output, mut line) = (self.0.stdout.as_mut().unwrap(), String::new());
        while !line.ends_with('\n') {
            assert!(eventually(|| ioctl_fionread(&*output).unwrap() > 0), "the guest says nothing");
            output.take(1).read_to_string(&mut line).unwrap();
        }
        line.trim_end().into()
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    list.split_whitespace().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
}

/// A line of the process's status; empty once it is gone.
fn status(process: Pid, key: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t")).unwrap_or_default().trim().into()
}

fn has_ended(process: &Pid) -> bool {
    matches!(status(*process, "State").chars().next(), None | Some('Z' | 'X'))
}

#[test]
fn signals_become_orders_and_a_stop_stops_the_launcher() {
    for route in [LINUX, NO_NAMESPACES] {
        let world = World::new();
        let mut launcher = Running::start(&mut world.command(route, "lifecycle::obey_orders"));
        assert_eq!(launcher.line(), "ready");
        // This guest opens no file, so it can be ready before the monitor is. The first order shows that both are.
        for (send, order) in [(kill_process as fn(_, _) -> _, "Signal"), (kill_process_group, "GroupSignal")] {
            for signal in [Signal::TERM, Signal::INT, Signal::USR1, Signal::TSTP, Signal::CONT] {
                // Even if the whole group gets it, the guest hears of it once.
                send(launcher.id(), signal).unwrap();
                assert_eq!(launcher.line(), format!("{order}({})", signal.as_raw()));
                assert!(eventually(|| status(launcher.id(), "State").starts_with('T') == (signal == Signal::TSTP)));
            }
        }
    }
}

#[test]
fn the_terminals_keys_are_told_apart() {
    let (world, flags) = (World::new(), OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
    let keyboard = pty::openpt(flags).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let mut command = world.command_in_our_group(LINUX, "lifecycle::obey_orders");
    command.stdin(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    let take_terminal =
        || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
    // SAFETY: the closure makes system calls, and nothing else.
    let mut launcher = Running::start(unsafe { command.pre_exec(take_terminal) });
    assert_eq!(launcher.line(), "ready");
    rustix::io::write(&keyboard, b"\x03").unwrap();
    assert_eq!(launcher.line(), "TerminalSignal(2)");
}

#[test]
fn a_reported_signal_is_the_ending() {
    let world = World::new();
    for (signal, code) in [("11", 128 + 11), ("200", 0)] {
        assert_eq!(Running::start(world.command(LINUX, "lifecycle::die").arg(signal)).finish().0, Some(code));
    }
}

#[test]
fn whoever_ends_first_nothing_is_left() {
    for route in [LINUX, NO_NAMESPACES] {
        for victim in ["nobody", "launcher", "group", "monitor", "first", "launcher of a stopped monitor"] {
            let world = World::new();
            let mut launcher = Running::start(&mut world.command(route, "lifecycle::linger"));
            assert_eq!(launcher.line(), "ready");
            let monitor = children(launcher.id())[0];
            let guests = children(monitor);
            // Without namespaces, one more is the witness of signals.
            assert_eq!(guests.len(), 3 + usize::from(route == NO_NAMESPACES));
            for process in guests.iter().chain([&monitor]) {
                let walls = ["Seccomp", "NoNewPrivs", "CapPrm"].map(|key| status(*process, key));
                assert_eq!(walls, ["2", "1", "0000000000000000"]);
            }
            let expected = match victim {
                "launcher" => kill_process(launcher.id(), Signal::KILL).map(|()| None),
                "launcher of a stopped monitor" => {
                    kill_process(monitor, Signal::STOP).unwrap();
                    assert!(eventually(|| status(monitor, "State").starts_with('T')));
                    kill_process(launcher.id(), Signal::KILL).map(|()| None)
                }
                "group" => kill_process_group(launcher.id(), Signal::KILL).map(|()| None),
                "monitor" => kill_process(monitor, Signal::KILL).map(|()| Some(128 + 9)),
                "first" => kill_process(guests[0], Signal::KILL).map(|()| Some(128 + 9)),
                _ => Ok(Some(pal_conformance::PASSED.into())),
            };
            // The guest must not end of itself, as it does once it has input.
            assert!(victim == "nobody" || eventually(|| has_ended(&guests[0])), "{route:?} {victim}");
            assert_eq!(launcher.finish().0, expected.unwrap(), "{route:?} {victim}");
            assert!(eventually(|| guests.iter().chain([&monitor]).all(has_ended)), "{route:?} {victim}");
            assert_eq!(names(world.path("tmp")), [""; 0], "{route:?} {victim}");
        }
    }
}

#[test]
fn no_sandbox_runs_on_without_its_warden() {
    for route in [LINUX, NO_NAMESPACES] {
        let world = World::new();
        let mut launcher = Running::start(world.command(route, "lifecycle::linger").arg("limit:processes=9"));
        assert_eq!(launcher.line(), "ready");
        let [warden, monitor] = children(launcher.id())[..] else { panic!("there are other children") };
        let guests = children(monitor);
        kill_process(warden, Signal::KILL).unwrap();
        assert!(eventually(|| guests.iter().all(has_ended)));
        let (code, log) = launcher.finish();
        assert!(code == Some(125) && log.contains("holds the limits was killed"), "{log}");
    }
}

#[test]
fn a_deep_locked_tree_is_removed_and_its_links_are_not_followed() {
    let world = World::new();
    passes(world.command(NO_NAMESPACES, "lifecycle::litter").arg(world.path("fixed")));
    assert_eq!([names(world.path("tmp")), names(world.path("fixed"))], [vec![], vec!["greeting"]]);
}

#[test]
fn the_reader_sees_the_guest_close_its_output() {
    let world = World::new();
    let mut launcher = Running::start(&mut world.command(LINUX, "lifecycle::close_output"));
    let mut output = launcher.0.stdout.take().unwrap();
    rustix::io::ioctl_fionbio(&output, true).unwrap();
    assert!(eventually(|| output.read(&mut [0]).is_ok_and(|len| len == 0)));
    assert_eq!(launcher.0.try_wait().unwrap(), None);
    launcher.verdict().unwrap();
}

#[test]
fn short_lived_children_leak_nothing() {
    let world = World::new();
    let mut launcher = Running::start(&mut world.command(LINUX, "lifecycle::churn"));
    let mut held = || {
        assert_eq!(launcher.line(), "idle");
        let monitor = children(launcher.id())[0];
        assert!(eventually(|| children(monitor).len() == 1));
        let held = [monitor, children(monitor)[0]].map(|process| ["FDSize", "VmData"].map(|key| status(process, key)));
        launcher.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        held
    };
    assert_eq!(held(), held());
    launcher.verdict().unwrap();
}
