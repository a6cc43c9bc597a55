//! To its caller, `graphene-run` is the program: streams, signals, inherited state and the exit status pass through.

use crate::{ROUTES, launch, python, shell};
use harness::{Mode, Scratch, Status, executable};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGSEGV, SIGTERM, SIGUSR1};

/// Runs `script` in a shell, natively with `$run` empty and then with it as the launcher, and compares.
#[track_caller]
fn assert_as_native(script: &str) {
    let run = |launcher| Scratch::default().native("bash").args(["-c", script]).env("run", launcher).run();
    let native = run("".into());
    assert!(!native.success().is_empty());
    run(executable("graphene-run")).prints(native.success());
}

#[test]
fn the_status_is_the_programs() {
    for mode in Mode::ALL {
        for (code, status) in [
            ("raise SystemExit(42)", Status::Exited(42)),
            ("raise SystemExit(139)", Status::Exited(139)),
            ("import ctypes; ctypes.string_at(0)", Status::Killed(SIGSEGV)),
            ("import os; os.kill(os.getpid(), 9)", Status::Killed(SIGKILL)),
        ] {
            Scratch::default().launcher(mode).args(python(code)).run().ends(status);
        }
    }
}

#[test]
fn input_arrives_as_it_is_written() {
    for mode in Mode::ALL {
        let scratch = Scratch::default();
        let mut cat = scratch.launcher(mode).arg("cat").start();
        cat.send("one\n").expect("one\n").send("two").finish().prints("one\ntwo");
    }
}

#[test]
fn a_standard_stream_that_is_a_socket_takes_socket_calls() {
    assert_as_native(
        r#"python3 -c '
import socket, subprocess, sys
here, there = socket.socketpair()
guest = "import socket; s = socket.socket(fileno=0); s.send(repr(s).encode()); s.shutdown(1); print(s.recv(9))"
child = subprocess.Popen([*sys.argv[1:], "/usr/bin/python3", "-c", guest], stdin=there)
print(here.makefile().read(), flush=True)
here.send(b"after")
sys.exit(child.wait())' $run"#,
    );
}

#[test]
fn redirected_streams_share_the_callers_offset() {
    assert_as_native("(echo a; $run echo b; echo c) > out; $run echo d >> out; ($run head -n 1; echo -; cat) < out");
}

#[test]
fn a_redirected_file_is_opened_anew_by_name() {
    for mode in Mode::ALL {
        let scratch = Scratch::default();
        scratch.write("two", "1\n2\n");
        scratch.write("log", "old\n");
        let script = "wc -l </dev/stdin >>/dev/stdout; wc -l </dev/stdin >>/dev/stdout; head -c 1; ! echo >>/dev/stdin";
        let job = scratch.launcher(mode).args(shell(script));
        job.under(&["bash", "-c", r#""$@" <two 1<>log 2>/dev/null"#, "-"]).run().success();
        assert_eq!((scratch.read("log"), scratch.read("two")), ("1ld\n2\n2\n".into(), "1\n2\n".into()));
    }
}

#[test]
fn a_closed_stream_stays_closed() {
    assert_as_native("$run cat 2>&1 <&-; $run /bin/echo a 2>&1 >&-; echo $?");
}

#[test]
fn a_reader_that_leaves_ends_the_program() {
    assert_as_native("$run yes | head -n 1; echo ${PIPESTATUS[0]}");
    assert_as_native("trap '' PIPE; { $run yes 2>&3 | head -n 0; echo ${PIPESTATUS[0]}; } 3>&1");
}

#[test]
fn a_stream_that_the_program_closes_ends_for_its_reader() {
    let script = format!("{} bash -c 'exec >&-; read line' | (cat; echo ended)", executable("graphene-run").display());
    let scratch = Scratch::default();
    scratch.native("bash").args(["-c", &script]).start().expect("ended").send("\n").finish().success();
}

#[test]
fn an_early_failure_of_the_monitor_is_never_lost() {
    for _ in 0..20 {
        let limited = ["bash", "-c", r#"ulimit -f 10; exec "$@""#, "bash"];
        launch(&Scratch::default(), "true").under(&limited).run().refuses(125, "raise `ulimit -f`");
    }
}

#[test]
fn the_callers_umask_limits_and_signal_state_are_inherited() {
    assert_as_native("$run bash -c 'ulimit -f 1; trap : XFSZ; printf %2000s' >out 2>/dev/null; echo $?; wc -c <out");
    assert_as_native("umask 027; ulimit -S -n 99 -s 4096; $run bash -c 'umask; ulimit -Sn; ulimit -Ss'");
    assert_as_native("env --ignore-signal=HUP --block-signal=USR1 $run env --list-signal-handling true 2>&1");
}

#[test]
fn a_signal_reaches_the_programs_handler() {
    let code = "
import os, signal
for name in 'HUP', 'INT', 'TERM', 'USR1':
    signal.signal(signal.Signals['SIG' + name], lambda number, _: os.write(1, b'got %d\\n' % number))
print('ready')
input()";
    for mode in Mode::ALL {
        let scratch = Scratch::default();
        let mut program = scratch.launcher(mode).args(python(code)).start();
        program.expect("ready\n");
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1] {
            program.signal(signal).expect(&format!("got {signal}\n"));
        }
        program.send("\n").finish().prints("ready\ngot 1\ngot 2\ngot 15\ngot 10");
    }
}

#[test]
fn only_a_signal_for_the_launchers_group_reaches_the_programs_children() {
    let code = "
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
if child := os.fork():
    print('ready')
    print(signal.sigwait({signal.SIGUSR1}))
    print(signal.sigwait({signal.SIGUSR2}), os.waitpid(child, 0)[1], signal.sigpending())
else:
    print(signal.sigwait({signal.SIGUSR2}), signal.sigpending())";
    for mode in Mode::ALL {
        let scratch = Scratch::default();
        let mut program = scratch.launcher(mode).args(python(code)).start();
        program.expect("ready\n").signal(SIGUSR1).expect("10\n");
        // While the launcher is stopped, both signals are sure to come before it acts.
        let script = format!("kill -STOP {0}; kill -USR2 {0} -{0}; kill -CONT {0}", program.id());
        scratch.native("bash").args(["-c", &script]).run().success();
        program.finish().prints("ready\n10\n12 set()\n12 0 set()");
    }
}

#[test]
fn a_signal_with_no_handler_ends_even_a_busy_program() {
    for signal in [SIGTERM, SIGPIPE, SIGKILL] {
        let scratch = Scratch::default();
        let mut program = launch(&scratch, "").args(shell("echo ready; while :; do :; done")).start();
        program.expect("ready").signal(signal).finish().ends(Status::Killed(signal));
    }
}

/// A process that lived on would keep the output open, and so end in a time-out.
#[test]
fn no_process_outlives_the_program_or_the_launcher() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.launcher(mode).args(shell("setsid sleep 300 & echo done")).run().prints("done");
        let mut program = scratch.launcher(mode).args(shell("setsid sleep 300 & echo ready; wait")).start();
        program.expect("ready").signal(SIGKILL).finish().ends(Status::Killed(SIGKILL));
    }
}

/// A lookup there, as by `lsof`, makes the kernel give the monitor's directory of descriptors to root.
#[test]
fn slow_calls_work_after_the_host_has_looked_in_proc() {
    let code = "
import os
print('up'); input()
file = os.open('/tmp/file', os.O_CREAT | os.O_RDWR)
os.posix_fallocate(file, 0, 99); print(os.fstat(file).st_size)";
    for mode in crate::ROUTES {
        let scratch = Scratch::default();
        let mut program = scratch.launcher(mode).args(python(code)).start();
        let launcher = program.expect("up\n").id();
        for process in crate::deaths::descendants(launcher).into_iter().chain([launcher]) {
            let _ = std::fs::metadata(format!("/proc/{process}/fd"));
        }
        program.send("\n").finish().prints("up\n99");
    }
}
