# A client of the sandbox's own public server is refused, not denied, while that is down.
# test: flags --listen 127.0.0.1:*
import socket

with socket.create_server(("127.0.0.1", 0)) as server:
    address = server.getsockname()
try:
    socket.create_connection(address)
except ConnectionRefusedError:
    print("refused")
