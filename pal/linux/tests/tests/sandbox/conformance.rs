//! The conformance suite, on each route of the Linux PAL.

use crate::world::{self, Route, Running, World};
use std::collections::BTreeSet;

fn conforms(route: Route) {
    let mut uncovered: BTreeSet<_> = pal_abi::CALL_NAMES.iter().copied().collect();
    let mut failures = Vec::new();
    for check in pal_conformance::CHECKS {
        let world = World::new();
        match Running::start(&mut world.command(route, check.name)).verdict() {
            Ok(calls) => uncovered.retain(|name| !calls.iter().any(|call| call == name)),
            Err(problem) => failures.push(format!("{}: {problem}", check.name)),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(uncovered.is_empty(), "no check makes {uncovered:?}");
}

#[test]
fn linux() {
    conforms(world::LINUX);
}

#[test]
fn linux_basic() {
    conforms(world::BASIC);
}

#[test]
fn without_namespaces() {
    conforms(world::NO_NAMESPACES);
}

#[test]
fn with_an_old_landlock() {
    for landlock in ["1", "2", "4", "6"] {
        conforms(Route { landlock, ..world::NO_NAMESPACES });
    }
    conforms(Route { landlock: "1", ..world::LINUX });
}
