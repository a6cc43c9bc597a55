//! Turns a seccomp profile into rules for the libOS.

use super::unsupported;
use crate::error::{Result, fail};
use oci_spec::runtime::{Linux, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompOperator};
use pal_abi::container::{CallRule, Condition, Verdict};
use std::collections::BTreeMap;
use syscalls::x86_64::Sysno;

const MAX_RULES: usize = 4096;
/// From here on the numbers are a kernel's own business.
const FIRST_INTERNAL_ERRNO: u32 = 512;

pub fn rules(linux: &Linux) -> Result<Vec<CallRule>> {
    let Some(profile) = linux.seccomp() else { return Ok(Vec::new()) };
    let default = verdict(profile.default_action(), profile.default_errno_ret())?;
    let mut named = BTreeMap::<u16, Vec<(Vec<Condition>, Verdict)>>::new();
    for entry in profile.syscalls().iter().flatten() {
        let verdict = verdict(entry.action(), entry.errno_ret())?;
        let all = entry.args().iter().flatten().map(condition).collect::<Result<Vec<_>>>()?;
        // As in runc, conditions are alternatives if two are about one argument.
        let repeats = all.iter().enumerate().any(|(at, one)| all[..at].iter().any(|other| other.index == one.index));
        let alternatives: Vec<_> = all.chunks(if repeats { 1 } else { 6 }).collect();
        // A profile also names the calls of other architectures.
        for call in entry.names().iter().filter_map(|name| name.parse::<Sysno>().ok()) {
            let own = named.entry(call as u16).or_default();
            own.extend(alternatives.iter().map(|conditions| (conditions.to_vec(), verdict)));
            own.extend(all.is_empty().then(|| (Vec::new(), verdict)));
            if own.len() > MAX_RULES {
                fail!("linux.seccomp has more than {MAX_RULES} rules for {call}");
            }
        }
    }
    let newest = named.last_key_value().map_or(u16::MAX, |(number, _)| *number);
    let mut rules = Vec::new();
    for number in Sysno::iter().map(|call| call as u16) {
        // A call that is newer than the profile is absent, so that the C library does without it.
        let default =
            if number > newest && default != Verdict::Allow { Verdict::Fail(libc::ENOSYS as u16) } else { default };
        let mut own = named.remove(&number).unwrap_or_default();
        own.retain(|(_, verdict)| *verdict != default);
        match own.iter().find(|(conditions, _)| conditions.is_empty()).cloned() {
            Some(unconditional) => own = vec![unconditional],
            None => own.push((Vec::new(), default)),
        }
        own.pop_if(|(_, verdict)| *verdict == Verdict::Allow);
        rules.extend(own.into_iter().map(|(conditions, verdict)| CallRule { number, conditions, verdict }));
    }
    Ok(rules)
}

fn verdict(action: LinuxSeccompAction, errno: Option<u32>) -> Result<Verdict> {
    use LinuxSeccompAction::*;
    match (action, errno.unwrap_or(libc::EPERM as u32)) {
        (ScmpActAllow, _) => Ok(Verdict::Allow),
        (ScmpActKill | ScmpActKillThread | ScmpActKillProcess, _) => Ok(Verdict::Kill),
        (ScmpActErrno, errno @ ..FIRST_INTERNAL_ERRNO) => Ok(Verdict::Fail(errno as u16)),
        (ScmpActErrno, errno) => fail!("linux.seccomp: {errno} isn't an error number"),
        _ => Err(unsupported(format_args!("linux.seccomp: {action}"), "a rule can allow, give an error, or kill")),
    }
}

fn condition(argument: &LinuxSeccompArg) -> Result<Condition> {
    use LinuxSeccompOperator::*;
    let (index @ ..6, value, operator) = (argument.index(), argument.value(), argument.op()) else {
        fail!("linux.seccomp: a system call has no argument {}", argument.index());
    };
    let masked = argument.value_two().unwrap_or(0) & value;
    let (mask, range) = match operator {
        ScmpCmpEq | ScmpCmpNe => (!0, (value, value)),
        ScmpCmpLe | ScmpCmpGt => (!0, (0, value)),
        ScmpCmpGe | ScmpCmpLt => (!0, (value, u64::MAX)),
        ScmpCmpMaskedEq => (value, (masked, masked)),
    };
    Ok(Condition { index: index as u8, mask, range, is_inside: !matches!(operator, ScmpCmpNe | ScmpCmpGt | ScmpCmpLt) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_profile_decides_as_under_runc() {
        let test = |op: &str, value: u64| json!({ "index": 0, "op": op, "value": value });
        let profile = json!({ "seccomp": { "defaultAction": "SCMP_ACT_ERRNO", "syscalls": [
            { "names": ["read", "_llseek", "statx"], "action": "SCMP_ACT_ALLOW" },
            { "names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": [test("SCMP_CMP_LT", 2), test("SCMP_CMP_GT", 9)] },
            { "names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [test("SCMP_CMP_MASKED_EQ", 6)] },
        ]}});
        let rules = rules(&serde_json::from_value(profile).unwrap()).unwrap();
        let decide = |call: Sysno, first: u64| {
            let matches = |rule: &&CallRule| rule.conditions.iter().all(|it| it.holds(&[first, 0, 0, 0, 0, 0]));
            rules.iter().filter(|rule| rule.number == call as u16).find(matches).map_or(Verdict::Allow, |it| it.verdict)
        };
        let (yes, no) = (Verdict::Allow, Verdict::Fail(1));
        assert_eq!(
            [Sysno::read, Sysno::write, Sysno::clone3].map(|call| decide(call, 0)),
            [yes, no, Verdict::Fail(38)]
        );
        assert_eq!([1, 2, 9, 10].map(|first| decide(Sysno::socket, first)), [yes, no, no, yes]);
        assert_eq!([9, 4].map(|first| decide(Sysno::clone, first)), [yes, no]);
    }
}
