//! The processor's features. A C library chooses its routines once, so a restored program may use any that it saw.

use crate::error::{Result, fail};
use crate::text::excerpt;

macro_rules! detect {
    ($($name:tt)*) => { [$(($name, std::arch::is_x86_feature_detected!($name))),*] };
}

pub fn features() -> Vec<String> {
    let all = detect!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "lzcnt" "bmi1" "bmi2" "adx" "movbe" "cmpxchg16b" "rtm"
        "aes" "pclmulqdq" "sha" "gfni" "vaes" "vpclmulqdq" "rdrand" "rdseed" "xsave" "xsaveopt" "xsavec"
        "avx" "avx2" "fma" "f16c" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi"
        "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    all.into_iter().filter(|(_, is_present)| *is_present).map(|(name, _)| name.into()).collect()
}

pub fn require(wanted: &[String]) -> Result<()> {
    let present = features();
    let missing: Vec<_> = wanted.iter().filter(|name| !present.contains(name)).map(String::as_str).collect();
    if !missing.is_empty() {
        let names = excerpt(&missing.join(", "));
        fail!("this CPU lacks {names}, which its programs may be using; restore it on a like CPU, or risk --any-cpu");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_feature_is_named() {
        require(&features()).unwrap();
        assert!(
            require(&["sse3".into(), "avx9000".into()]).unwrap_err().0.starts_with("this CPU lacks avx9000, which")
        );
    }
}
