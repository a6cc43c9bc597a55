//! Interactive programs on a terminal. Each session runs natively first, which shows that its script is right.
//!
//! A terminal echoes what is typed, so each text that is waited for is one that only the program could have made.

use harness::{Mode, PYTHON, Running, Scratch, Status};

const CTRL_A: &str = "\x01";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";

const BASH: [&str; 4] = ["env", "PS1=prompt> ", "bash", "--norc"];

fn everywhere(command: &[&str], status: Status, session: impl Fn(&mut Running)) {
    for mode in [None].into_iter().chain(Mode::ALL.map(Some)) {
        let scratch = Scratch::default();
        let job = mode.map_or_else(|| scratch.native("env"), |mode| scratch.launcher(mode));
        let mut terminal = job.args(command).start_on_terminal();
        session(&mut terminal);
        terminal.finish().ends(status);
    }
}

#[test]
fn python_edits_lines_and_takes_ctrl_c() {
    everywhere(&[PYTHON, "-q"], Status::Exited(0), |python| {
        python.expect(">>> ").send(&format!("111 * 3{LEFT}2\r")).expect("2553\r\n");
        python.expect(">>> ").send(&format!("{UP}{CTRL_A}-\r")).expect("-2553\r\n");
        python.expect(">>> ").send("any(n == 9 and print(n * 11) for n in range(10**15))\r").expect("99\r\n");
        python.send(CTRL_C).expect("KeyboardInterrupt");
        python.expect(">>> ").send("6 * 7\r").expect("42\r\n").expect(">>> ").send(CTRL_D);
    });
}

#[test]
fn ctrl_c_ends_a_program_with_no_handler() {
    everywhere(&["sed", "-u", "s/a/b/"], Status::Killed(libc::SIGINT), |sed| {
        sed.send("a\r").expect("b").send(CTRL_C);
    });
}

#[test]
fn the_size_and_the_name_of_the_terminal_are_known() {
    let code = "
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(os.path.samestat(os.stat(os.ttyname(0)), os.fstat(0)), *os.get_terminal_size(), file=open('/dev/tty', 'w'))
signal.sigwait([signal.SIGWINCH])
print(*os.get_terminal_size())";
    everywhere(&[PYTHON, "-c", code], Status::Exited(0), |program| {
        program.expect("True 80 24").resize(50, 132).expect("132 50");
    });
}

#[test]
fn bash_stops_resumes_and_interrupts_jobs() {
    everywhere(&BASH, Status::Exited(7), |bash| {
        bash.expect("prompt> ").send("(echo in0; cat) | sed -u s/in/out/\r").expect("out0");
        bash.send("in1\r").expect("out1");
        bash.send(CTRL_Z).expect("Stopped").expect("prompt> ");
        bash.send("fg\r").expect("s/in/out/").send("in2\r").expect("out2");
        bash.send(CTRL_C).expect("prompt> ").send("echo status $?\r").expect("status 130");
        // A job in the background stops when it reads the terminal.
        bash.expect("prompt> ").send("cat & wait $!; echo status $?\r").expect("status 149");
        bash.expect("prompt> ").send("kill -9 %%; while kill -0 $!; do sleep 0.05; done; exit 7\r");
    });
}

#[test]
fn a_pager_pages() {
    everywhere(&["sh", "-c", "seq 1000 | less"], Status::Exited(0), |less| {
        less.expect("23").send("G").expect("1000").expect("END").send("q");
    });
}

#[test]
fn the_callers_shell_can_stop_and_resume_a_sandbox() {
    let scratch = Scratch::default();
    let mut bash = scratch.native("env").args(BASH).start_on_terminal();
    scratch.write("first", "in0\n");
    let line = format!("{} sed -u s/in/out/ first -\r", harness::executable("graphene-run").display());
    bash.expect("prompt> ").send(&line).expect("out0");
    bash.send("in1\r").expect("out1").send(CTRL_Z).expect("Stopped").expect("prompt> ");
    bash.send("echo $((6 * 7))th\r").expect("42th").expect("prompt> ");
    bash.send("fg\r").expect("s/in/out/").send("in2\r").expect("out2").send(CTRL_D);
    bash.expect("prompt> ").send("exit\r").finish().ends(Status::Exited(0));
}
