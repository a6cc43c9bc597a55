# sendfile to a socket that doesn't wait: short counts, offsets, the cursor and a peer that has gone.
import os
import select
import socket

text = bytes(range(251)) * 40_000
with open("text", "wb") as file:
    file.write(text)
source = os.open("text", os.O_RDONLY)
with socket.create_server(("127.0.0.1", 0)) as server:
    sender = socket.create_connection(server.getsockname())
    receiver, _ = server.accept()
sender.setblocking(False)

print(os.sendfile(sender.fileno(), source, None, 5), os.lseek(source, 0, os.SEEK_CUR))
sent, received = 5, bytearray()
while len(received) < len(text):
    readable, writable, _ = select.select([receiver], [sender] if sent < len(text) else [], [])
    if writable:
        sent += os.sendfile(sender.fileno(), source, sent, len(text))
    if readable:
        received += receiver.recv(1 << 20)
print(received == text, os.lseek(source, 0, os.SEEK_CUR), os.sendfile(sender.fileno(), source, len(text), 9))

sender.shutdown(socket.SHUT_WR)
try:
    os.sendfile(sender.fileno(), source, 0, 9)
except BrokenPipeError:
    print("broken")
