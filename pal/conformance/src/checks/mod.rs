//! The checks, by subject.

mod devices;
mod exceptions;
mod files;
mod memory;
mod names;
mod network;
mod pipes;
mod processes;
pub mod splitting;
mod threads;
mod waiting;

/// Every check.
pub const CHECKS: &[crate::harness::Check] = crate::checks! {
    devices: [standard_streams, clocks, randomness, counters, timers, readiness_sets, file_watches, sealed_memory, machine]
    exceptions: [system_calls_trap, faults, registers_survive, interrupts_reach_running_code, segment_base]
    files: [offsets, many_buffers, bad_buffers, modes, cursors, lengths, attributes, xattrs, locks, read_only_mounts]
    memory: [zeroed_pages, protection, moves, private_files, shared_files, stores]
    names: [creation, directories, links, renames, unlinked_files, paths_from, fifos, guest_view]
    network: [connections, datagrams, servers_need_a_rule]
    pipes: [one_way, two_way, messages, servers, published_ends, handles_travel, interrupted_reads, many_handles]
    processes: [fresh_start, copies, copies_are_found_by_identity, copies_without_guest, doorbells, kills_ring_the_rest, freezing, alarms, many_processes]
    splitting: [narrower_rights, orders_and_the_end]
    threads: [blocks_and_stacks, delays, no_interrupt_is_lost, affinity_and_time, doorbell_outlives_a_thread, many_threads]
    waiting: [mutexes, synchronization_events, notification_events, words, shared_words, several_streams]
};
