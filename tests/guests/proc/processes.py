# /proc/PID describes the caller, its threads, and other processes in each of their states.
import ctypes
import mmap
import os
import resource
import signal
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path


def stat(who):
    head, tail = Path(f"/proc/{who}/stat").read_text().rsplit(") ", 1)
    return [None, *head.split(" (", 1), *tail.split()]


def fields(path):
    return {name: value.split() for name, value in (line.split(":", 1) for line in Path(path).read_text().splitlines())}


def await_state(who, state):
    while stat(who)[3] != state:
        time.sleep(0.01)


def itself():
    pid, me = os.getpid(), stat("self")
    assert os.readlink("/proc/self") == str(pid) and os.readlink("/proc/thread-self") == f"{pid}/task/{pid}"
    assert len(me) == 53 and me[1:7] == [*map(str, (pid, "python3", "R", os.getppid(), os.getpgrp(), os.getsid(0)))]
    assert float(Path("/proc/uptime").read_text().split()[0]) - int(me[22]) / 100 < 60
    signal.signal(signal.SIGUSR1, print)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    os.kill(pid, signal.SIGUSR2)
    os.umask(0o27)
    status = fields("/proc/self/status")
    assert status["Uid"] == [str(os.getuid())] * 4 and status["Umask"] == ["0027"] and status["Threads"] == ["1"]
    for name, number in ("SigCgt", 10), ("SigBlk", 12), ("ShdPnd", 12), ("SigIgn", 13):
        assert int(status[name][0], 16) >> (number - 1) & 1, name
    assert int(status["Cpus_allowed"][0].replace(",", ""), 16) == sum(1 << cpu for cpu in os.sched_getaffinity(0))
    assert os.readlink("/proc/self/exe") == os.path.realpath(sys.executable)
    assert (os.readlink("/proc/self/cwd"), os.readlink("/proc/self/root")) == (os.getcwd(), "/")
    assert dict(struct.iter_unpack("2Q", Path("/proc/self/auxv").read_bytes()))[6] == mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, 600))
    limits = open("/proc/self/limits")
    assert "Max open files            500                  600                  files     \n" in limits
    Path("/proc/self/comm").write_text("a (long) name that is cut")
    assert stat("self")[2] == "a (long) name t" and Path("/proc/self/comm").read_text() == "a (long) name t\n"
    Path("/proc/self/oom_score_adj").write_text("900\n")
    assert Path("/proc/self/oom_score_adj").read_text() == "900\n"
    for absent in "0", f"0{pid}", "4194305", "self/fd/999", "self/task/1":
        assert not os.path.exists(f"/proc/{absent}")


def memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before, block = resident(), mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE)
    assert resident() - before < 8 << 20
    block.write(bytes(1 << 20) * 32)
    assert resident() - before > 24 << 20
    Path("a b").write_bytes(bytes(3 * 4096))
    with open("a b", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 8192, mmap.MAP_PRIVATE, offset=4096)
    mapping[0] = 1
    start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    maps, info = Path("/proc/self/maps").read_text(), os.stat("a b")
    device = f"{os.major(info.st_dev):02x}:{os.minor(info.st_dev):02x}"
    line = f"{start:08x}-{start + 8192:08x} rw-p 00001000 {device} {info.st_ino} ".ljust(73) + os.path.abspath("a b")
    assert line + "\n" in maps and "[stack]\n" in maps and "[heap]\n" in maps and "[vdso]\n" in maps
    assert Path("/proc/self/smaps").read_text().split(line)[1].split()[:3] == ["Size:", "8", "kB"]


def descriptors():
    file, (reader, writer) = os.open("gone", os.O_RDWR | os.O_CREAT | os.O_APPEND), os.pipe()
    os.write(file, b"kept")
    os.unlink("gone")
    assert os.readlink(f"/proc/self/fd/{file}") == os.path.abspath("gone") + " (deleted)"
    assert Path(f"/proc/self/fd/{file}").read_text() == "kept"
    assert os.readlink(f"/proc/self/fd/{reader}") == f"pipe:[{os.fstat(reader).st_ino}]"
    assert {str(file), str(writer)} <= set(os.listdir("/proc/self/fd")) & set(os.listdir("/proc/self/fdinfo"))
    info = fields(f"/proc/self/fdinfo/{file}")
    assert (info["pos"], info["flags"]) == (["4"], ["02102002"]), info


def threads():
    done = threading.Event()
    thread = threading.Thread(target=done.wait, daemon=True)
    thread.start()
    tid = thread.native_id
    assert sorted(map(int, os.listdir("/proc/self/task"))) == sorted([os.getpid(), tid])
    await_state(f"self/task/{tid}", "S")
    Path(f"/proc/self/task/{tid}/comm").write_text("worker")
    status = fields(f"/proc/{tid}/status")
    assert (status["Name"], status["Pid"], status["Tgid"]) == (["worker"], [str(tid)], [str(os.getpid())])
    while time.process_time() < 0.3:
        pass
    assert sum(map(int, stat(f"self/task/{tid}")[14:16])) < 15 < sum(map(int, stat("thread-self")[14:16]))
    assert str(tid) not in os.listdir("/proc") and stat("self")[20] == "2"
    done.set()
    thread.join()


def another():
    os.mkdir("there")
    pipe = subprocess.PIPE
    child = subprocess.Popen(["/bin/cat", "-", "a b"], stdin=pipe, stdout=pipe, cwd="there", env={"K": "v"}, bufsize=0)
    child.stdin.write(b"x")
    assert child.stdout.read(1) == b"x"
    there = Path(f"/proc/{child.pid}")
    await_state(child.pid, "S")
    assert there.stat().st_uid == os.geteuid() and there.name in os.listdir("/proc")
    assert (there / "cmdline").read_bytes() == b"/bin/cat\0-\0a b\0" and (there / "environ").read_bytes() == b"K=v\0"
    assert os.readlink(there / "exe") == os.path.realpath("/bin/cat") and (there / "cwd").samefile("there")
    assert sorted(os.listdir(there / "fd")) == ["0", "1", "2"] and os.listdir(there / "task") == [there.name]
    assert os.readlink(there / "fd/0") == os.readlink(f"/proc/self/fd/{child.stdin.fileno()}")
    (there / "fd/1").write_bytes(b"y")
    assert child.stdout.read(1) == b"y"
    assert os.path.realpath("/bin/cat") in (there / "maps").read_text()
    assert Path("/proc/thread-self/children").read_text() == f"{child.pid} "
    assert subprocess.check_output(["ps", "-o", "ppid=,args=", "-p", there.name], text=True).split() == [
        *(str(os.getpid()), "/bin/cat", "-", "a", "b")
    ]
    assert subprocess.check_output(["pgrep", "-P", str(os.getpid()), "cat"], text=True) == f"{child.pid}\n"
    assert " cat" in subprocess.check_output(["top", "-b", "-n1", "-p", there.name], text=True)
    child.send_signal(signal.SIGSTOP)
    await_state(child.pid, "T")
    child.kill()
    await_state(child.pid, "Z")
    assert stat(child.pid)[2] == "cat" and stat(child.pid)[52] == "9" and (there / "cmdline").read_bytes() == b""
    assert not (there / "exe").exists()
    child.wait()
    assert not there.exists() and stat(1)[1] == "1"


itself()
memory()
descriptors()
threads()
another()
