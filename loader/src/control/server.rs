//! The launcher's side of the control socket.

use super::{Description, Name, Request};
use crate::checkpoint::Origin;
use crate::error::{Error, Result, fail, reason};
use crate::policy::Policy;
use crate::text::show;
use linux_sandbox::Device;
use linux_sandbox::control::{Connection, Control, Listener, Remote};
use pal_abi::launch::Order;
use serde::Serialize;
use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

/// Why an enclave can't be checkpointed. Its libOS takes no such order, so this only spares the wait.
pub const SEALED: &str = "an enclave can't be checkpointed, since that would put its memory in the host's hands";

/// What the launcher knows of its sandbox.
pub struct Server {
    origin: Origin,
    started: Instant,
    devices: Vec<Arc<Device>>,
    is_enclave: bool,
    has_vault: bool,
    is_retired: AtomicBool,
}

impl Server {
    pub fn new(name: &Name, policy: &Policy, devices: &[Arc<Device>], is_enclave: bool) -> Self {
        let origin = Origin::of(policy, name.to_string());
        Self {
            origin,
            started: Instant::now(),
            devices: devices.into(),
            is_enclave,
            has_vault: policy.has_vault(),
            is_retired: false.into(),
        }
    }

    pub fn listen(self: Arc<Self>) -> Result<(Arc<Self>, Control)> {
        let name = &self.origin.name;
        match Listener::claim(name) {
            Ok(Some(listener)) => Ok((self.clone(), self.control(listener))),
            Ok(None) => fail!("a sandbox named {name} is running; choose another name, or use `graphene kill {name}`"),
            Err(error) => fail!("--name: can't make the control socket: {}", reason(&error)),
        }
    }

    pub fn control(self: Arc<Self>, listener: Listener) -> Control {
        Control { listener, service: Arc::new(move |connection, remote: &_| self.serve(connection, remote)) }
    }

    /// Whether it was ended because it had been saved.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    fn serve(&self, connection: Connection, remote: &Remote) {
        let refuse = |why: &str| answer::<()>(&connection, Err(Error(why.into())));
        let mut tied = None;
        while let Ok((request, fds)) = connection.receive() {
            let order = |order| answer(&connection, remote.order_with(order, &fds).map_err(deaf));
            match request {
                Request::Describe => {
                    let (command, seconds) = (self.origin.command(), self.started.elapsed().as_secs());
                    answer(&connection, Ok(Description { command, seconds }));
                }
                Request::Kill | Request::Retire => {
                    self.is_retired.fetch_or(matches!(request, Request::Retire), SeqCst);
                    remote.kill();
                    // The end of this process closes it.
                    return std::mem::forget(connection);
                }
                Request::Signal(number) => order(Order::Signal(number)),
                Request::Device { path, is_granted } => answer(&connection, self.set_granted(&path, is_granted)),
                Request::Checkpoint(_) if self.is_enclave => refuse(SEALED),
                Request::Checkpoint(_) if self.has_vault => {
                    refuse("a sandbox with an encrypted mount or an image can't be checkpointed")
                }
                Request::Checkpoint(_) if self.devices.iter().any(|device| !device.is_granted()) => {
                    refuse("a sandbox can't be checkpointed while a device is withdrawn; grant it first")
                }
                Request::Visit if self.is_enclave => refuse("an enclave runs only what its signed manifest says"),
                Request::Visit => order(Order::Visit),
                Request::ProcessSignal(pid, number) => order(Order::ProcessSignal(pid, number)),
                Request::Checkpoint(how) => order(Order::Checkpoint(how)),
                Request::Start => refuse("it has been started"),
                Request::SignalAll(number) => order(Order::SignalAll(number)),
                Request::VisitorsTerminalSignal(pid, number) => order(Order::VisitorsTerminalSignal(pid, number)),
                Request::Tie(pid) => {
                    tied = pid;
                    answer(&connection, Ok(()));
                }
                Request::Origin => {
                    answer(&connection, Ok(()));
                    let mut origin = self.origin.clone();
                    origin.rights.note_devices(&self.devices);
                    for pipe in fds {
                        let _ = serde_json::to_writer(BufWriter::new(File::from(pipe)), &origin);
                    }
                }
            }
        }
        let _ = tied.map(|pid| remote.order(Order::ProcessSignal(pid, libc::SIGKILL as u8)));
        refuse("its Graphene is too old for that; restart it");
    }

    fn set_granted(&self, path: &[u8], is_granted: bool) -> Result<()> {
        let path = crate::paths::from_bytes(path);
        let Some(device) = self.devices.iter().find(|device| device.path == path) else {
            let paths: Vec<_> = self.devices.iter().map(|device| show(&device.path)).collect();
            let known = if paths.is_empty() { "none".into() } else { paths.join(", ") };
            fail!("it has no device at {}; its manifest grants {known}", show(path));
        };
        let action = if is_granted { "grant" } else { "withdraw" };
        device
            .set_granted(is_granted)
            .map_err(|error| Error(format!("can't {action} {}: {}", show(path), reason(&error))))
    }
}

/// A client that has gone needs no answer.
pub fn answer<T: Serialize>(connection: &Connection, result: Result<T>) {
    let _ = connection.send(&result.map_err(|error| error.0), &[]);
}

fn deaf(error: std::io::Error) -> Error {
    Error(format!("it takes no orders: {}", reason(&error)))
}
