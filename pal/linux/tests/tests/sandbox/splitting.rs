//! What holds a split sandbox to its narrower policy. The guest's side is in `linux-hostile`.

use crate::world::{GUARDS, World, names, passes};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

fn with_users() -> World {
    let world = World::new();
    for user in ["data/alice", "data/bob"] {
        fs::create_dir(world.path(user)).unwrap();
        fs::write(world.path(user).join("notes"), user).unwrap();
    }
    symlink("../bob", world.path("data/alice/to-bob")).unwrap();
    world
}

#[test]
fn a_worker_that_is_taken_over_reaches_nothing_of_the_old_sandbox() {
    for route in GUARDS {
        let world = with_users();
        passes(&mut world.command(route, "splitting::worker_taken_over"));
        assert_eq!(names(world.path("tmp")), [""; 0]);
    }
}

#[test]
fn no_request_widens_rights() {
    for route in GUARDS {
        let world = with_users();
        let _server = UnixListener::bind(world.path("data/socket")).unwrap();
        symlink("..", world.path("data/out")).unwrap();
        fs::create_dir(world.path("data/alice/fixed")).unwrap();
        let mut command = world.command(route, "splitting::wider_requests");
        command.arg(world.mount("ro", "/data/alice/fixed", "fixed")).arg(world.path("secret"));
        passes(command.stdin(File::open(world.path("secret")).unwrap()));
    }
}

#[test]
fn a_link_that_is_swapped_in_during_a_request_is_not_followed() {
    for route in GUARDS {
        let world = with_users();
        symlink("..", world.path("data/out")).unwrap();
        fs::create_dir(world.path("data/alice/fixed")).unwrap();
        fs::write(world.path("data/alice/fixed/greeting"), "").unwrap();
        passes(&mut world.command(route, "splitting::swapped_links"));
    }
}
