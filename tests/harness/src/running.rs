//! A command that has started.

use crate::{Outcome, Status};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};
use rustix::termios::{Winsize, tcsetwinsize};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

/// The most that is kept of each output, so that a runaway command can't fill memory.
const MAX_OUTPUT: u64 = 64 << 20;

/// A command that can be talked to. Dropping it kills its process group.
pub struct Running {
    command: String,
    child: Child,
    is_reaped: bool,
    input: Option<File>,
    /// Pieces of output, each with its index in `outputs`.
    pieces: Receiver<(usize, Vec<u8>)>,
    outputs: [Vec<u8>; 2],
    /// How much of standard output [`Self::expect`] has passed over.
    matched: usize,
    deadline: Instant,
}

impl Running {
    pub(crate) fn new(command: String, child: Child, input: File, outputs: Vec<File>, timeout: Duration) -> Self {
        let (sender, pieces) = mpsc::channel();
        for (index, output) in outputs.into_iter().enumerate() {
            let (sender, mut output) = (sender.clone(), output.take(MAX_OUTPUT));
            thread::spawn(move || {
                let mut buffer = [0; 16 << 10];
                // A terminal's output ends with an error.
                while let Ok(length @ 1..) = output.read(&mut buffer)
                    && sender.send((index, buffer[..length].to_vec())).is_ok()
                {}
            });
        }
        let deadline = Instant::now() + timeout;
        let outputs = Default::default();
        Self { command, child, is_reaped: false, input: Some(input), pieces, outputs, matched: 0, deadline }
    }

    /// Its ID on the host, which is also its session's and its process group's.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input, or types on its terminal.
    #[track_caller]
    pub fn send(&mut self, text: &str) -> &mut Self {
        self.input().write_all(text.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn signal(&mut self, number: i32) -> &mut Self {
        kill_process(Pid::from_child(&self.child), Signal::from_named_raw(number).unwrap()).unwrap();
        self
    }

    /// Changes the size of its terminal.
    #[track_caller]
    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        tcsetwinsize(self.input(), Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Waits for `text` on standard output, after the last text that was waited for.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        loop {
            let unseen = &self.outputs[0][self.matched..];
            if let Some(start) = unseen.windows(text.len()).position(|window| window == text.as_bytes()) {
                self.matched += start + text.len();
                return self;
            }
            assert!(self.receive(), "{text:?} never came\n{}", self.finish());
        }
    }

    /// Whether it has ended. This leaves it to be reaped.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.is_reaped || waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().is_some()
    }

    /// Closes its input, and waits until it has ended and its outputs are closed.
    pub fn finish(&mut self) -> Outcome {
        self.input = None;
        while self.receive() {}
        let status = loop {
            if Instant::now() >= self.deadline {
                break Status::TimedOut;
            }
            match self.child.try_wait().unwrap() {
                Some(end) => break end.code().map_or_else(|| Status::Killed(end.signal().unwrap()), Status::Exited),
                None => thread::sleep(Duration::from_millis(2)),
            }
        };
        self.is_reaped = status != Status::TimedOut;
        let [stdout, stderr] = self.outputs.each_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Outcome { command: self.command.clone(), status, stdout, stderr }
    }

    fn input(&self) -> &File {
        self.input.as_ref().expect("it hasn't finished")
    }

    /// Takes in some output, unless there will be none before the deadline.
    fn receive(&mut self) -> bool {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let piece = self.pieces.recv_timeout(time_left);
        piece.map(|(index, bytes)| self.outputs[index].extend(bytes)).is_ok()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Until the leader is reaped, no other group can have its number.
        if !self.is_reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // It may not have made its group yet.
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
