//! What PID 1 keeps, in a checkpoint. The protocol converts it, and the segments' pages are added here.

use crate::checkpoint::{Body, Explain, Outcome, Problem, Saving, refuse};
use crate::coordination::{Member, with_member};
use crate::errno::Errno;
use crate::host;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use libos_protocol::ipc::{Kind, ObjectId, Request};
use pal_abi::{Capabilities, PAGE_SIZE};
use stored::{Namespace, ObjectBody};

pub fn save_namespace(saving: &mut Saving<'_>) -> Outcome<Namespace> {
    let bytes: Vec<u8> = match super::ask(saving.task, Request::Checkpoint) {
        Err(Errno::E2BIG) => refuse!("its message queues, semaphores and ptys hold more than 16 MiB"),
        reply => reply.about("PID 1")?,
    };
    let mut namespace: Namespace = postcard::from_bytes(&bytes).map_err(|_| Problem::malformed())?;
    // All are taken before any is stored, so that a failure leaves none with the member.
    let mut segments = Vec::new();
    for object in &mut namespace.objects {
        if let ObjectBody::Segment { size, contents, .. } = &mut object.body {
            let id = ObjectId { kind: Kind::Segment, number: object.number };
            segments.push((with_member(|member| member.take_memory(saving.task.process.pid, id)), *size, contents));
        }
    }
    for (pages, size, contents) in segments {
        *contents = saving.writer.store_file(&*pages.ok_or(Errno::EMFILE)?, size.next_multiple_of(PAGE_SIZE as u64))?;
    }
    Ok(namespace)
}

/// A member that has every living process, and the leader.
pub fn restore_namespace(root: &stored::Sandbox, body: &Body) -> Outcome<Member> {
    let mut segments = BTreeMap::new();
    for object in &root.namespace.objects {
        if let ObjectBody::Segment { contents, .. } = &object.body {
            if !host::has(Capabilities::SHARED_MEMORY) {
                refuse!("it has System V shared memory, which this host lacks; use --host linux");
            }
            let pages = super::create_memory(contents.len)?;
            body.fill_file(&pages, contents)?;
            segments.insert(object.number, pages);
        }
    }
    Member::resumed(root, segments, super::platform()).map_err(|_| Problem::malformed())
}
