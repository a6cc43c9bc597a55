//! The launcher's side of the control socket.

use super::{Description, Name, Request};
use crate::error::{Error, Result, fail, reason};
use crate::text::{excerpt, quote, show};
use linux_sandbox::Device;
use linux_sandbox::control::{Connection, Control, Listener, Remote};
use pal_abi::launch::Order;
use serde::Serialize;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

/// What the launcher knows of its sandbox.
pub struct Server {
    command: String,
    started: Instant,
    devices: Vec<Arc<Device>>,
}

impl Server {
    pub fn new(arguments: &[OsString], devices: &[Arc<Device>]) -> Self {
        Self {
            command: excerpt(&arguments.iter().map(quote).collect::<Vec<_>>().join(" ")),
            started: Instant::now(),
            devices: devices.into(),
        }
    }

    pub fn listen(self, name: &Name) -> Result<Control> {
        match Listener::claim(&name.0) {
            Ok(Some(listener)) => {
                Ok(Control { listener, service: Arc::new(move |connection, remote| self.serve(connection, remote)) })
            }
            Ok(None) => fail!("a sandbox named {name} is running; choose another name, or use `graphene kill {name}`"),
            Err(error) => fail!("--name: can't make the control socket: {}", reason(&error)),
        }
    }

    fn serve(&self, connection: Connection, remote: &Remote) {
        let Ok((request, _)) = connection.receive() else {
            return answer::<()>(&connection, Err(Error("its Graphene is too old for that; restart it".into())));
        };
        match request {
            Request::Describe => {
                let (command, seconds) = (self.command.clone(), self.started.elapsed().as_secs());
                answer(&connection, Ok(Description { command, seconds }));
            }
            Request::Kill => {
                remote.kill();
                // The end of this process closes it.
                std::mem::forget(connection);
            }
            Request::Signal(number) => answer(&connection, remote.order(Order::Signal(number)).map_err(deaf)),
            Request::Device { path, is_granted } => answer(&connection, self.set_granted(&path, is_granted)),
        }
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
fn answer<T: Serialize>(connection: &Connection, result: Result<T>) {
    let _ = connection.send(&result.map_err(|error| error.0), &[]);
}

fn deaf(error: std::io::Error) -> Error {
    Error(format!("it takes no orders: {}", reason(&error)))
}
