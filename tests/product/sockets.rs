//! Unix sockets, where the host has few descriptors to give.

use crate::{launch, python};
use harness::Scratch;

const SCRIPT: &str = "
import os, socket
receiver, sender = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
receiver.bind('/tmp/receiver')
sender.sendto(b'first', '/tmp/receiver')
idle = [socket.socket(socket.AF_UNIX) for _ in range(90)]
if os.fork() == 0:
    os._exit(0)
os.wait()
try:
    while True:
        idle.append(open('/tmp/file', 'w'))
except OSError:
    print(repr(sender.getsockname()), end=' ')
del idle[90:]
sender.sendto(b'second', '/tmp/receiver')
print(receiver.recv(9).decode(), receiver.recv(9).decode())
";

#[test]
fn a_shared_socket_needs_no_more_descriptors() {
    let scratch = Scratch::default();
    let limited = launch(&scratch, "").args(python(SCRIPT)).under(&["prlimit", "--nofile=256"]);
    limited.run().prints("'' first second");
}
