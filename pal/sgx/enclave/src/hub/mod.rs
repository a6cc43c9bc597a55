//! Pipes, private files and processes: all that the enclaves of a sandbox share.
//!
//! The first enclave is the *keeper* of the hub, and every other is a *member*, with one session to it. A request
//! looks the same from either. One lock guards all of this; nothing waits for a peer, or drops a handle, under it.

mod attributes;
mod keeper;
mod link;
mod member;
mod parcels;
mod process;
mod stream;
mod transfer;
mod waiting;

pub use process::{create, exit, identity};
pub use sgx_hub::Id;
pub use stream::open;
pub use waiting::{until_ready, watchable};

use crate::machine::sync::Mutex;
use crate::outside::HostStream;
use alloc::sync::Arc;
use alloc::vec::Vec;
use keeper::Keeper;
use member::Member;
use pal_abi::{Handle, Result};
use sgx_hub::{Reply, Request, Stream, ToHub};
use stream::Shared;
use waiting::News;

type Cargo = sgx_hub::Cargo<Arc<HostStream>>;

#[allow(clippy::large_enum_variant, reason = "there is one")]
enum Side {
    Keeper(Keeper),
    Member(Member),
}

struct State {
    side: Side,
    news: News,
    identity: Id,
    /// The stream to this process's creator, until the libOS takes it.
    creator: Option<Stream>,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    work(STATE.lock().as_mut().expect("the hub starts before the libOS"))
}

/// What the libOS starts with.
pub struct Boot {
    /// The sandbox's config. A member has the keeper's, so the host can't tell each enclave something else.
    pub config: Vec<u8>,
    /// The roots of the private mounts.
    pub roots: Vec<Handle>,
    /// The user and the group of the sandbox's own files, which are the keeper's too.
    pub owner: (u32, u32),
}

/// Joins the sandbox if the host says that there is one, and else founds it, with private mounts whose roots have
/// these permissions. A host that lies about that only gets a new sandbox, as it could by launching one.
///
/// Only the founder makes the config, which holds the sandbox's keys.
pub fn start(
    config: impl FnOnce() -> Vec<u8>,
    permissions: &[u32],
    private_size: Option<u64>,
    owner: (u32, u32),
) -> Boot {
    let (side, identity, creator, roots, config, owner) = match HostStream::creator() {
        Ok(carrier) => {
            let (member, welcome, config) = Member::join(carrier);
            (Side::Member(member), welcome.process, Some(welcome.creator), welcome.roots, config, welcome.owner)
        }
        Err(_) => {
            let config = config();
            let (keeper, roots) = Keeper::found(config.clone(), permissions, private_size, owner);
            (Side::Keeper(keeper), Id::FIRST, None, roots, config, owner)
        }
    };
    *STATE.lock() = Some(State { side, news: News::default(), identity, creator });
    Boot { config, roots: roots.into_iter().map(Shared::handle).collect(), owner }
}

/// Sends the message that `make` gives for a tag, and waits for the reply. The hub never keeps a request waiting.
fn exchange(make: impl FnOnce(u32) -> ToHub, cargo: Cargo) -> Result<(Reply, Cargo)> {
    let sent = with_state(|State { side, news, .. }| match side {
        Side::Keeper(keeper) => Ok(keeper.serve_locally(make(0), cargo, news)),
        Side::Member(member) => Err(member.ask(make, cargo)),
    });
    sent.unwrap_or_else(member::await_reply)
}

fn call(request: Request, cargo: Cargo) -> Result<(Reply, Cargo)> {
    exchange(|tag| ToHub::Call(tag, request), cargo)
}

impl State {
    /// Sends a message that has no reply. One that isn't urgent may wait for the next.
    fn tell(&mut self, message: ToHub, is_urgent: bool) {
        match &mut self.side {
            Side::Keeper(keeper) => _ = keeper.serve_locally(message, Cargo::default(), &mut self.news),
            Side::Member(member) => member.tell(&message, is_urgent),
        }
    }
}
