"""Serves GET and PUT of /USER/PATH. A worker checks no path: its sandbox has only that user's folder."""

import os
import re
import socket
import socketserver
import sys
from pathlib import Path


def confine(user: str, client: socket.socket) -> None:
    """Leaves for a sandbox with the system's files, one folder, and this connection."""
    words = ["system", f"rw=/users/{user}", f"keep={client.fileno()}"]
    with open("/dev/graphene/split", "wb", buffering=0) as split:
        split.write(b"".join(os.fsencode(word) + b"\0" for word in words))


class Worker(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        # A real server would authenticate the user here. All that runs before `confine` must be trusted.
        request = re.fullmatch(rb"(GET|PUT) /([a-z]+)/(\S*) HTTP/1\.[01]\r\n", self.rfile.readline(4096))
        if not request:
            self.answer("400 Bad Request")
            return
        method, user, path = map(os.fsdecode, request.groups())
        try:
            confine(user, self.connection)
            self.serve(method, Path("/users", user, path))
        except OSError:
            self.answer("404 Not Found")

    def serve(self, method: str, file: Path) -> None:
        length = 0
        while header := self.rfile.readline().strip():
            name, _, value = header.partition(b":")
            if name.lower() == b"content-length":
                length = int(value)
        if method == "PUT":
            file.write_bytes(self.rfile.read(length))
        self.answer("200 OK", file.read_bytes())

    def answer(self, status: str, body: bytes = b"") -> None:
        self.wfile.write(f"HTTP/1.0 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)


socketserver.ForkingTCPServer.allow_reuse_address = True
socketserver.ForkingTCPServer(("127.0.0.1", int(sys.argv[1])), Worker).serve_forever()
