//! Compiles a manifest for signing. Nothing of the signer's session gets in, so anyone can repeat it.

use super::secrets;
use crate::caller::Caller;
use crate::error::{Result, fail};
use crate::manifest::Manifest;
use crate::policy::{Node, Origin, Policy, Request, Shown, limits};
use crate::text::show;
use linux_sandbox::Rule;
use pal_abi::launch::{Config, MountKind};
use sgx_manifest::resolver;
use sgx_signing::policy::Rules;
use sgx_signing::{Draft, HostSide, Trust};
use std::path::Path;

const HOSTNAME: &str = "localhost";
const CACHE: &str = "XDG_CACHE_HOME";

/// Linux's own starting limits, where they aren't infinite.
const LIMITS: [(libc::__rlimit_resource_t, u64, u64); 8] = [
    (libc::RLIMIT_STACK, 8 << 20, libc::RLIM_INFINITY),
    (libc::RLIMIT_CORE, 0, libc::RLIM_INFINITY),
    (libc::RLIMIT_NOFILE, 1024, 1 << 19),
    (libc::RLIMIT_MEMLOCK, 8 << 20, 8 << 20),
    (libc::RLIMIT_SIGPENDING, 1 << 14, 1 << 14),
    (libc::RLIMIT_MSGQUEUE, 819_200, 819_200),
    (libc::RLIMIT_NICE, 0, 0),
    (libc::RLIMIT_RTPRIO, 0, 0),
];

/// `folder` is the manifest's, and `destination` the signed manifest's. Both are canonical.
pub fn compile(mut manifest: Manifest, folder: &Path, destination: &Path) -> Result<Draft<'static>> {
    let (sgx, pass_env) = (manifest.sgx.unwrap_or_default(), std::mem::take(&mut manifest.app.pass_env));
    let attestation = std::mem::take(&mut manifest.attestation);
    for grant in &mut manifest.mounts {
        if let (Shown::Host { path, .. }, Some(relative)) = (&mut grant.shown, &grant.signing.relative) {
            *path = folder.join(relative);
        }
    }
    crate::images::pin(&mut manifest.mounts)?;
    manifest.folder = folder.into();
    manifest.app.uid.get_or_insert(0);
    manifest.app.gid.get_or_insert(0);
    let mut signer = signer();
    // The first stack can have no more of a small enclave.
    let stack = &mut signer.limits[libc::RLIMIT_STACK as usize].0;
    *stack = (sgx.enclave.size / 32).min(*stack);
    let mut policy = Policy::compile(Request { manifest: Some(manifest), ..Request::default() }, &signer)?;
    check_program(&policy)?;
    let resolver_files = take_resolver_files(&mut policy);
    let server = secrets::server(&attestation)?;
    let vaults = secrets::vaults(&policy, server.is_some() || sgx.enclave.debug)?;

    let side = |(path, node): (&Path, &Node)| {
        let Some(source) = &node.source else { return Ok(None) };
        let trust = match resolver_files.iter().find(|file| path == Path::new(file.path())) {
            Some(&file) => Trust::Resolver(file),
            None => trust(path, node)?,
        };
        // A program beside the manifest is mounted unasked, and moves with it.
        let beside = source.path.strip_prefix(folder).ok().filter(|_| node.origin == Origin::Default);
        let relative = node.signing.relative.as_deref().or(beside).filter(|_| !matches!(trust, Trust::Resolver(_)));
        let stored = super::rebase(relative.unwrap_or(&source.path), folder, destination);
        Ok(Some(HostSide { path: source.path.clone(), stored, system: source.unprivileged, trust }))
    };
    let spell = |rules: &[Rule]| rules.iter().map(Rule::to_string).collect();
    let network = &policy.network;
    Ok(Draft {
        pal: sgx_launcher::ENCLAVE,
        libos: crate::LIBOS,
        config: Config { interfaces: Vec::new(), rewrite: true, vaults, ..policy.config(&signer)? },
        hosts: policy.tree.iter().map(side).collect::<Result<_>>()?,
        omit: Vec::new(),
        pass_env,
        rules: Rules {
            listen: spell(&network.listen),
            connect: spell(&network.connect),
            deny: spell(&network.deny),
            limits: limits::in_force(&policy.limits),
        },
        private_size: policy.limits.tmp_size,
        server,
        tls: secrets::tls_files(attestation, &policy)?,
        enclave: sgx.enclave,
        product_id: sgx.product_id,
        svn: sgx.svn,
    })
}

/// The real caller decides only how much of /etc can be shown, and where the patched glibc is kept.
fn signer() -> Caller {
    let Caller { uid, home, mut environment, .. } = Caller::capture();
    environment.retain(|(name, value)| name == CACHE && Path::new(value).is_absolute());
    environment.extend(home.map(|home| (CACHE.into(), home.join(".cache").into())));
    let mut limits = [(libc::RLIM_INFINITY, libc::RLIM_INFINITY); 16];
    LIMITS.iter().for_each(|&(resource, soft, hard)| limits[resource as usize] = (soft, hard));
    Caller { uid, environment, hostname: HOSTNAME.into(), umask: 0o022, limits, ..Caller::default() }
}

/// How far an enclave believes a mount of the host's.
pub fn trust(path: &Path, node: &Node) -> Result<Trust> {
    match node.kind {
        _ if node.vault.is_some() => Ok(Trust::Sealed),
        _ if node.signing.is_untrusted => Ok(Trust::None),
        MountKind::Host { writable: false, .. } => Ok(Trust::Hashed),
        _ => {
            let (origin, path) = (&node.origin, show(path));
            fail!(
                "{origin}: the host can read and change the writable mount {path}; to accept that, add `trusted = false`"
            )
        }
    }
}

fn check_program(policy: &Policy) -> Result<()> {
    let Some(program) = &policy.program else {
        fail!("a signed manifest must name its program; add `program` to [app]");
    };
    let (name, tree) = (show(program), &policy.tree);
    let Some(path) = policy.program_candidates().into_iter().find(|path| tree.has(path)) else {
        fail!("the program {name} isn't in the enclave; mount it, or correct `program` or the PATH in `env`");
    };
    if tree.covering(&tree.resolve(&path)?).is_some_and(|(_, node)| node.signing.is_untrusted) {
        fail!(
            "the program {name} is in a mount with `trusted = false`, and an enclave runs trusted files only; move it"
        );
    }
    if policy.directory_is_chosen && !tree.has(&policy.directory) {
        fail!("`cwd` is {}, which the enclave can't see; mount it", show(&policy.directory));
    }
    Ok(())
}

/// Gives each of the resolver's files a mount of its own, where the guest would have had the host's.
fn take_resolver_files(policy: &mut Policy) -> Vec<resolver::File> {
    let tree = &mut policy.tree;
    let is_the_hosts = |file: &resolver::File| {
        let path = Path::new(file.path());
        let covering = tree.covering(path).map(|(_, node)| node);
        covering.is_some_and(|node| {
            let host = tree.host_path(path).and_then(|host| host.canonicalize().ok());
            node.origin == Origin::System
                || !node.signing.is_untrusted && host.is_some() && host == path.canonicalize().ok()
        })
    };
    let files: Vec<_> = resolver::File::ALL.into_iter().filter(is_the_hosts).collect();
    for path in files.iter().map(|file| Path::new(file.path())) {
        // The file may be a link, whose target then has a mount too.
        if let Ok(target) = tree.resolve(path) {
            tree.clear_system(&target);
        }
        tree.insert(path, Node::host(path.into(), false, true, Origin::Default));
    }
    files
}
