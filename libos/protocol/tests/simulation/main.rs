//! The whole protocol under seeded delays, races and deaths.
//!
//! `SEEDS=FIRST..END` chooses the runs, and `VERBOSE=1` prints each step. The long mode is
//! `SEEDS=0..100000 cargo test --release -p libos-protocol --test simulation`.

mod checks;
mod guest;
mod host;
mod memory;
mod sharing;

use host::{Faults, Handle, World};
use libos_protocol::{Leader, Output};
use std::collections::BTreeSet;

const STEPS: usize = 1500;

fn simulate(faults: Faults) {
    for_each_run(faults, World::wind_down);
}

fn for_each_run(faults: Faults, finish: fn(&mut World)) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..30".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, faults);
            for _ in 0..STEPS {
                world.step();
            }
            finish(&mut world);
        });
        assert!(run.is_ok(), "seed {seed} failed; repeat it with SEEDS={seed}..{} VERBOSE=1", seed + 1);
    }
}

#[test]
fn delays_and_races() {
    simulate(Faults::default());
}

#[test]
fn members_die() {
    simulate(Faults { members: true, ..Faults::default() });
}

#[test]
fn leaders_die_too() {
    simulate(Faults { members: true, leaders: true, ..Faults::default() });
}

#[test]
fn malformed_messages_end_only_their_sender() {
    simulate(Faults { garbage: true, ..Faults::default() });
}

/// Plays a run's messages to a leader again, with bytes changed. Many still decode, and then are lies.
#[test]
fn no_lie_breaks_the_leader() {
    for_each_run(Faults { members: true, ..Faults::default() }, |world| {
        for _ in 0..10 {
            let Ok(mut leader) = postcard::from_bytes::<Leader<Handle>>(&world.tape.0) else { return };
            leader.set_platform(memory::platform(false));
            let mut closed = BTreeSet::new();
            for (link, mut bytes, handles) in world.tape.1.clone() {
                if bytes.len() > 5 && world.random.u8(..25) == 0 {
                    let position = world.random.usize(5..bytes.len());
                    bytes[position] = if world.random.bool() { world.random.u8(..8) } else { world.random.u8(..) };
                }
                if bytes.is_empty() {
                    leader.disconnected(link)
                } else {
                    leader.receive(link, &bytes, handles)
                }
                while let Some(output) = leader.next_output() {
                    assert!(!closed.contains(&output.link()), "{output:?} follows the end of its link");
                    closed.extend(matches!(output, Output::Close(_)).then(|| output.link()));
                }
            }
        }
    });
}
