# What /proc and /sys say of the machine agrees with the system calls, and every file there can be read.
import os
import resource
import socket
import sys
import time
import uuid
from pathlib import Path


def read(path):
    return Path(path).read_text()


def cpu_list(path):
    spans = [span.split("-") for span in read(path).strip().split(",")]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


cpus = cpu_list("/sys/devices/system/cpu/online")
assert os.sched_getaffinity(0) <= cpus <= cpu_list("/sys/devices/system/cpu/possible")
assert os.cpu_count() == len(cpus) == read("/proc/cpuinfo").count("processor\t:") == read("/proc/stat").count("\ncpu")
assert all(cpu in cpu_list(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus)
processor = dict(map(str.strip, line.split(":")) for line in read("/proc/cpuinfo").split("\n\n")[0].splitlines())
print([processor[key] for key in ("vendor_id", "cpu family", "model", "stepping", "clflush size")])
print([flag in processor["flags"].split() for flag in ("sse2", "lm", "sse4_2", "aes", "avx2", "avx512vl", "sha_ni")])

memory = {line.split(":")[0]: int(line.split()[1]) for line in read("/proc/meminfo").splitlines()}
assert memory["MemTotal"] * 1024 == os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
assert 0 < memory["MemAvailable"] <= memory["MemTotal"]
uptime = float(read("/proc/uptime").split()[0])
assert abs(uptime - time.clock_gettime(time.CLOCK_BOOTTIME)) < 30
assert abs(int(read("/proc/stat").split("btime ")[1].split()[0]) + uptime - time.time()) < 30
assert len(read("/proc/loadavg").split()) == 5 and min(os.getloadavg()) >= 0

system = os.uname()
assert read("/proc/version").startswith(f"Linux version {system.release} ")
for name, value in ("ostype", system.sysname), ("osrelease", system.release), ("hostname", socket.gethostname()):
    assert read(f"/proc/sys/kernel/{name}") == value + "\n"
assert int(read("/proc/sys/kernel/pid_max")) > os.getpid()
assert int(read("/proc/sys/kernel/ngroups_max")) == os.sysconf("SC_NGROUPS_MAX")
assert int(read("/proc/sys/fs/nr_open")) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0]
assert uuid.UUID(read("/proc/sys/kernel/random/uuid").strip()).version == 4
assert read("/proc/sys/kernel/random/uuid") != read("/proc/sys/kernel/random/uuid")
assert read("/proc/sys/kernel/random/boot_id") == os.popen("cat /proc/sys/kernel/random/boot_id").read()

mounts = {line.split()[1]: line.split()[2] for line in read("/proc/mounts").splitlines()}
assert "/" in mounts and mounts["/proc"] == "proc" and "\tproc\n" in read("/proc/filesystems")
devices = {line.split()[4]: line.split()[2] for line in read("/proc/self/mountinfo").splitlines()}
device = os.stat("/proc").st_dev
assert devices.keys() == mounts.keys() and devices["/proc"] == f"{os.major(device)}:{os.minor(device)}"

if "graphene" in read("/proc/version"):
    for top in "/proc", "/proc/self/", "/sys":
        for directory, subdirectories, names in os.walk(top, onerror=sys.exit):
            subdirectories[:] = [name for name in subdirectories if not (name.startswith("fd") or name.isdigit())]
            for name in names:
                Path(directory, name).read_bytes()
