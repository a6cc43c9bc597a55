//! What the launcher and the libOS tell each other, in postcard's encoding. A PAL only carries it.

use crate::{Address, Protocol};
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

/// The program to run, and the world that it sees. Paths are the guest's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// A path, or a name to look up on the `PATH` in `environment`.
    pub program: Vec<u8>,
    /// All of `argv`.
    pub arguments: Vec<Vec<u8>>,
    /// `NAME=VALUE` strings.
    pub environment: Vec<Vec<u8>>,
    /// The first working directory.
    pub directory: Vec<u8>,
    /// Whether to start in `/` if `directory` isn't there, and not to fail.
    pub directory_is_optional: bool,
    /// The guest's user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its supplementary groups.
    pub groups: Vec<u32>,
    /// The machine's name.
    pub hostname: Vec<u8>,
    /// The file mode creation mask.
    pub umask: u32,
    /// The soft and hard resource limits, by Linux's numbers.
    pub limits: [(u64, u64); 16],
    /// The most that even root can raise its limit on descriptors to.
    pub descriptor_ceiling: Option<u64>,
    /// Signals that start out ignored: bit `n - 1` for signal `n`.
    pub ignored_signals: u64,
    /// Signals that start out blocked.
    pub blocked_signals: u64,
    /// The file tree, each mount after those above it. Directories that lead to a mount are implied.
    pub mounts: Vec<Mount>,
    /// If the host isn't trusted: the paths of the mounts that it controls. No code runs from them, or from its
    /// streams, and no symbolic link leads out of them.
    pub untrusted: Option<Vec<Vec<u8>>>,
    /// The addresses of the host's that the guest may know of, beside loopback.
    pub interfaces: Vec<Interface>,
    /// Whether to write each system call to [`Device::Trace`](crate::Device::Trace).
    pub trace: bool,
    /// Whether to send [`Report::Stats`].
    pub stats: bool,
    /// Whether to rewrite system call sites. Without it every call traps.
    pub rewrite: bool,
    /// In a split sandbox or a container, the ID of the first process.
    pub first_pid: Option<u32>,
    /// The mounts of the host's that the guest sees decrypted.
    pub vaults: Vec<VaultMount>,
    /// Whether a read of `/dev/graphene/checkpoint` is to send [`Report::Warm`].
    pub offers_checkpoint: bool,
    /// Present if the sandbox starts from a checkpoint, and not from `program`.
    pub resumption: Option<Resumption>,
    /// Whether to send [`Report::Used`].
    pub survey: bool,
    /// Whether to wait for a debugger on the host, and tell it of programs and signals.
    pub debugger: bool,
    /// Present if an OCI engine asked for the sandbox.
    pub container: Option<crate::container::Container>,
}

/// A checkpoint to start from. The first message from the launcher has its file attached.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// Where in that file the body is.
    pub start: u64,
    /// The body's length.
    pub len: u64,
    /// What the PAL adds to the host's monotonic clock, so that the sandbox's goes on from where it was.
    pub clock_offset: i64,
}

/// An encrypted mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultMount {
    /// That of a [`MountKind::Host`], which is the vault's folder.
    pub path: Vec<u8>,
    /// What the manifest calls its key.
    pub key_name: String,
    /// That key, if the launcher was given it.
    pub key: Option<Secret>,
    /// The state that it must be in, or have come from.
    pub root: Option<[u8; 32]>,
    /// Present if `path` is a sealed image's file, and no folder. `key_name` is then empty unless that is encrypted.
    pub image: Option<ImageMount>,
}

/// How the guest sees a sealed image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageMount {
    /// The path of the [`MountKind::Private`] that shows the image's files, and holds the changes to them.
    pub at: Vec<u8>,
    /// Whether the guest may make any.
    pub is_writable: bool,
    /// Which image it must be.
    pub identity: ImageIdentity,
}

/// What is expected of an image. If that is nothing, every image is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageIdentity {
    /// The public key that has signed it.
    pub signer: Option<[u8; 32]>,
    /// The hash of what was signed.
    pub digest: Option<[u8; 32]>,
}

/// A key. It is never shown, and is wiped when it is dropped.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

impl core::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str("Secret")
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.0);
    }
}

/// What has become of a vault. If it comes before the program has started, all but the first keep it from starting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VaultNews {
    /// It was found, or has been left, closed with this root.
    Root([u8; 32]),
    /// Nothing has given its key.
    NoKey,
    /// It was made with another key.
    WrongKey,
    /// Its folder is empty, and no new one may be made.
    Missing,
    /// Its format has this version.
    NewerFormat(u32),
    /// It didn't come from the root that is pinned. It has this one, if it is closed.
    OtherRoot(Option<[u8; 32]>),
    /// The host has changed the file at this path in it, or else what leads to all its files.
    Damaged(Option<Vec<u8>>),
    /// The host failed, in these words.
    Failed(String),
    /// It is an image that this key has signed, and not the one expected.
    OtherSigner([u8; 32]),
    /// It is an image with this digest, and not the one expected.
    OtherDigest([u8; 32]),
    /// It is an image that is encrypted, or isn't, and its mount says the opposite.
    Encrypted(bool),
}

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// The interface's name.
    pub name: String,
    /// Its number, which is the scope of its link-local addresses.
    pub index: u32,
    /// The address.
    pub ip: IpAddr,
    /// The length of its network's prefix.
    pub prefix: u8,
}

/// One part of the guest's file tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// An absolute path with no `.`, `..`, empty name or symbolic link in it. No two mounts have the same.
    pub path: Vec<u8>,
    /// What is there.
    pub kind: MountKind,
}

/// What a [`Mount`] shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// A file or directory of the host's.
    Host {
        /// Whether the guest may change it.
        writable: bool,
        /// Whether the host leaves it alone during a run. Never set with `writable`.
        cached: bool,
    },
    /// A writable directory that the host backs, which starts empty and ends with the sandbox.
    Private {
        /// The permissions of its root.
        permissions: u32,
    },
    /// A symbolic link with this text.
    Symlink(Vec<u8>),
    /// The libOS's `/proc`.
    Proc,
    /// The libOS's `/sys`.
    Sys,
    /// The libOS's `/dev`.
    Dev,
    /// A character device of the host's, which is [`Device::Granted`](crate::Device::Granted).
    Device {
        /// Whether the guest may write to it.
        writable: bool,
        /// Its major and minor numbers.
        number: (u32, u32),
    },
}

/// The largest encoded [`Report`] or [`Order`].
pub const MAX_MESSAGE: usize = 32 << 10;

/// From a picoprocess to the launcher. A hostile guest can send any of these, with any content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The program never ran. The picoprocess ends next.
    StartFailed {
        /// What went wrong.
        problem: StartProblem,
        /// The file that it went wrong with: the program, an interpreter, or the working directory.
        path: Vec<u8>,
    },
    /// The policy refused an operation on this absolute path.
    Denied {
        /// Why.
        denial: Denial,
        /// What it was about.
        path: Vec<u8>,
    },
    /// The host refused to let the program listen at this address.
    ListenDenied(Protocol, Address),
    /// It refused to let it connect or send to this one.
    ConnectDenied(Protocol, Address),
    /// It refused to look this name up.
    LookupDenied(String),
    /// The program serves at this address, which only the sandbox can reach.
    PrivateServer(Protocol, Address),
    /// A shared mapping was refused, since the host has no shared memory.
    SharingRefused,
    /// A line of the trace couldn't be written, for this reason.
    TraceFailed(String),
    /// The program has been stopped by this signal.
    Stopped(u8),
    /// The program died of this signal. Its picoprocess ends next.
    Killed(u8),
    /// What one picoprocess has counted since it last reported.
    Stats(Stats),
    /// The libOS met a bug of its own, described here. The picoprocess ends next.
    Panicked(String),
    /// Something was refused at this limit.
    LimitReached(Limit),
    /// About the vault with this index in the config.
    Vault(u32, VaultNews),
    /// An enclave couldn't start, or couldn't do what it was asked.
    EnclaveProblem(EnclaveProblem),
    /// What the host of one enclave has counted since it last reported.
    EnclaveStats(EnclaveStats),
    /// The policy refused this request on the device at this path.
    IoctlDenied(Vec<u8>, u32),
    /// The program is initialised, and waits for a warm checkpoint to be taken.
    Warm,
    /// The checkpoint can't be restored, for this reason. No guest has run, and the picoprocess ends next.
    RestoreFailed(String),
    /// The program has used this, and [`Config::survey`] is set.
    Used(Use),
    /// It has made the system call with this name, which the libOS lacks.
    Unserved(String),
    /// A container's program has been loaded, or any sandbox has been restored.
    Running,
}

/// Something that a policy would have to allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Use {
    /// An absolute path, which may have links and `..` in it.
    Path(PathUse, Vec<u8>),
    /// It bound a socket to this address, and chose the port itself.
    Bind(Protocol, Address),
    /// It can be reached at this address.
    Serve(Protocol, Address),
    /// It connected or sent to this address, from this port or else 0.
    Reach(Protocol, Address, u16),
    /// It looked this name up, and found these addresses.
    Name(String, Vec<IpAddr>),
}

/// What was done with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathUse {
    /// It was examined, or entered.
    Look,
    /// It was opened for reading.
    Read,
    /// It was loaded as a program, or as the interpreter of one.
    Run,
    /// Its entries were read.
    List,
    /// Its contents or attributes were changed.
    Write,
    /// It is a socket, and was connected to.
    Connect,
    /// It didn't exist before.
    Make,
    /// It was removed, moved away, or replaced.
    Remove,
}

/// What went wrong with an enclave. The launcher knows the fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EnclaveProblem {
    /// It couldn't be built or started, for this reason. The picoprocess ends next.
    LaunchFailed(String),
    /// Its pages don't have the signed measurement, or the signature is bad. The picoprocess ends next.
    BadSignature,
    /// It caught the host in this lie. The picoprocess ends next.
    Aborted(String),
    /// It has no room left for the memory that was asked for.
    OutOfMemory,
    /// All its threads are in use.
    OutOfThreads,
    /// The host's copy of the trusted file at this absolute path is missing, or isn't what was signed.
    FileChanged(Vec<u8>),
    /// The hash tree in the signed manifest isn't what was signed.
    TreeChanged,
    /// A file in the mount at this path wasn't run, since the mount is [untrusted](Config::untrusted).
    UntrustedProgram(Vec<u8>),
    /// It took this exception, and couldn't handle it. The picoprocess ends next.
    Faulted(String),
    /// It got no quote or no secrets, or couldn't have a root kept. The words give the cause and the fix.
    Attestation(String),
}

/// A key of the manifest's `[limits]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/limits.md has them")]
pub enum Limit {
    Memory,
    Processes,
    Threads,
    OpenFiles,
    TmpSize,
    CpuTime,
    WallTime,
}

impl Limit {
    /// Each limit, in the order of [`Self::KEYS`].
    pub const ALL: [Self; 7] =
        [Self::Memory, Self::Processes, Self::Threads, Self::OpenFiles, Self::TmpSize, Self::CpuTime, Self::WallTime];
    /// How users spell them.
    pub const KEYS: [&str; 7] = ["memory", "processes", "threads", "open_files", "tmp_size", "cpu_time", "wall_time"];

    /// How users spell it.
    pub fn key(self) -> &'static str {
        Self::KEYS[self as usize]
    }
}

/// Why a program never ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartProblem {
    /// There is no such program.
    NotFound,
    /// The interpreter that the program names isn't there.
    InterpreterNotFound,
    /// The file can't be run, for this reason, in words that follow its name.
    NotExecutable(String),
    /// The working directory can't be entered, for this reason.
    BadDirectory(String),
}

/// Why the policy refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Denial {
    /// A change to a read-only mount.
    ReadOnly,
    /// A lookup outside every mount. The host may or may not have such a file.
    Hidden,
    /// A change outside every mount.
    HiddenWrite,
}

/// Counts for `--stats`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Calls that came from a patched C library.
    pub patched: u64,
    /// Calls that came from a rewritten site.
    pub rewritten: u64,
    /// Calls that trapped.
    pub trapped: u64,
    /// Calls, by name.
    pub syscalls: Vec<(String, u64)>,
}

/// Counts for `--stats` that the host of an enclave can make by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnclaveStats {
    /// Enclaves that were started.
    pub enclaves: u64,
    /// Times that a thread left for an enclave call.
    pub exits: u64,
    /// Times that an exception or a signal stopped one.
    pub async_exits: u64,
    /// Enclave calls that a worker served.
    pub exitless_calls: u64,
}

/// From the launcher to the first picoprocess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Send this signal to the program.
    Signal(u8),
    /// Send it to the program's process group.
    GroupSignal(u8),
    /// The caller's terminal raised this signal: send it to the foreground process group.
    TerminalSignal(u8),
    /// Send this signal to the process with this ID.
    ProcessSignal(u32, u8),
    /// Start a further program. The next message has a line and its three standard streams attached. The line carries
    /// messages: first the [`Visitor`], and then each [`Visit`] back.
    Visit,
    /// Pause the sandbox, and write the body of a checkpoint. The next message has a line, on which [`Progress`] is
    /// told, and the output attached. The sandbox goes on when the line closes.
    Checkpoint(Checkpoint),
    /// Send this signal to every process.
    SignalAll(u8),
    /// The terminal of the visitor with this ID raised this signal: send it to the foreground process group.
    VisitorsTerminalSignal(u32, u8),
}

/// The program of an [`Order::Visit`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visitor {
    /// All of `argv`.
    pub arguments: Vec<Vec<u8>>,
    /// What to start it with, if not as the first program was. Only what describes a process counts.
    pub config: Option<Config>,
    /// Whether its standard streams are a terminal that is to control it.
    pub has_terminal: bool,
}

/// What becomes of an [`Order::Visit`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Visit {
    /// It runs, with this process ID.
    Started(u32),
    /// As for [`Report::StartFailed`].
    Failed(StartProblem, Vec<u8>),
    /// It ended with this code.
    Exited(u8),
    /// It died of this signal.
    Killed(u8),
}

/// How to take a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// It is to be restored many times.
    pub is_warm: bool,
    /// A page of zeroed memory that isn't resident has never been written.
    pub has_no_swap: bool,
}

/// What becomes of an [`Order::Checkpoint`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// No guest runs, and the body is about to come.
    Paused,
    /// All of the body has been written.
    Saved {
        /// The monotonic clock, when all had paused.
        clock: u64,
        /// The number of living processes.
        processes: u32,
        /// The number of their threads.
        threads: u32,
    },
    /// It can't be done, for this reason. The sandbox goes on.
    Refused(String),
}
