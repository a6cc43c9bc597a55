# Python in one process: threads, extensions in C, signals and an event loop.
import asyncio
import concurrent.futures
import ctypes
import decimal
import hashlib
import lzma
import os
import pathlib
import shutil
import signal
import ssl
import tempfile
import threading
import uuid


def work(number):
    data = hashlib.sha256(bytes(number)).digest() * 2000
    return len(lzma.decompress(lzma.compress(data, preset=0)))


with concurrent.futures.ThreadPoolExecutor(12) as pool:
    print(sum(pool.map(work, range(100))))

print(ctypes.CDLL(None).atoi(b"42"), decimal.Decimal(1) / 7, len(ssl.RAND_bytes(16)), uuid.uuid4() != uuid.uuid4())

with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(os.path.dirname(asyncio.__file__), f"{folder}/copy")
    archive = shutil.make_archive("archive", "zip", folder)
shutil.unpack_archive(archive, "unpacked")
print(len(list(pathlib.Path("unpacked").rglob("*.py"))))


async def main():
    alarm = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, alarm.set)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    await alarm.wait()
    identity = await asyncio.to_thread(threading.get_native_id)
    print(identity != os.getpid())


asyncio.run(main())
