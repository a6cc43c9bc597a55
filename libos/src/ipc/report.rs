//! The text of /proc/sysvipc.

use super::sysv;
use crate::errno::Result;
use crate::task::Task;
use alloc::format;
use alloc::string::String;
use libos_protocol::ipc::{Detail, Kind, Ownership, QueueStatus, Segment, Status};

/// /proc/sysvipc/sem, msg or shm.
pub fn report(task: &Task, kind: Kind) -> Result<String> {
    let heading = match kind {
        Kind::Semaphores => "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n",
        Kind::Messages | Kind::Mailbox => {
            "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      stime      \
             rtime      ctime\n"
        }
        Kind::Segment => {
            "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      atime      \
             dtime      ctime                   rss                  swap\n"
        }
    };
    Ok([heading.into()].into_iter().chain(sysv::list(task, kind)?.iter().map(row)).collect::<String>())
}

fn row(&Status { id, key, ownership, changed, detail }: &Status) -> String {
    let Ownership { uid, gid, creator_uid, creator_gid, mode } = ownership;
    let name = format!("{key:10} {:10}  {mode:4o}", id.number);
    let owners = format!("{uid:5} {gid:5} {creator_uid:5} {creator_gid:5}");
    match detail {
        Detail::Semaphores { count, operated } => format!("{name} {count:10} {owners} {operated:10} {changed:10}\n"),
        Detail::Queue(QueueStatus { bytes, messages, sent, received, .. }) => format!(
            "{name}  {bytes:10} {messages:10} {:5} {:5} {owners} {:10} {:10} {changed:10}\n",
            sent.pid, received.pid, sent.time, received.time
        ),
        Detail::Segment(Segment { size, creator, last_user, attached, detached, attachments }) => format!(
            "{name} {size:21} {creator:5} {last_user:5}  {attachments:5} {owners} {attached:10} {detached:10} \
             {changed:10} {:21} {:21}\n",
            0, 0
        ),
    }
}
