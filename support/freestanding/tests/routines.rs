//! The routines agree with the standard library at every size and overlap that takes another path.

freestanding::routines!("ours_");

unsafe extern "C" {
    fn ours_memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
    fn ours_memset(to: *mut u8, byte: i32, len: usize) -> *mut u8;
    fn ours_memcmp(left: *const u8, right: *const u8, len: usize) -> i32;
    fn ours_strlen(text: *const std::ffi::c_char) -> usize;
}

fn lengths() -> impl Iterator<Item = usize> {
    (0..140).chain([511, 512, 1023, 1024, 1500])
}

fn pattern() -> Vec<u8> {
    (0..4096u32).map(|index| (index % 251) as u8).collect()
}

#[test]
fn memmove_handles_overlap_in_both_directions() {
    for len in lengths() {
        for to in [0, 60, 99, 100, 101, 117, 140, 2000] {
            let (mut ours, mut expected) = (pattern(), pattern());
            expected.copy_within(100..100 + len, to);
            let base = ours.as_mut_ptr();
            // SAFETY: both ranges lie in `ours`.
            unsafe { assert_eq!(ours_memmove(base.add(to), base.add(100), len), base.add(to)) };
            assert!(ours == expected, "{len} bytes to {to}");
        }
    }
}

#[test]
fn memset_fills_exactly_its_range() {
    for len in lengths() {
        let (mut ours, mut expected) = (pattern(), pattern());
        expected[3..3 + len].fill(0xfe);
        let start = ours[3..].as_mut_ptr();
        // SAFETY: the range lies in `ours`.
        assert_eq!(unsafe { ours_memset(start, 0x1fe, len) }, start);
        assert!(ours == expected, "{len} bytes");
    }
}

#[test]
fn memcmp_orders_by_the_first_difference() {
    for len in 0..40 {
        for at in 0..40 {
            let (left, mut right) = (pattern(), pattern());
            (right[at], right[at + 1]) = (0xff, 0);
            // SAFETY: both vectors are longer than `len`.
            let order = unsafe { ours_memcmp(left.as_ptr(), right.as_ptr(), len) };
            assert_eq!(order.cmp(&0), left[..len].cmp(&right[..len]));
        }
    }
}

#[test]
fn strlen_stops_at_the_nul() {
    // SAFETY: both are C strings.
    assert_eq!(unsafe { [ours_strlen(c"".as_ptr()), ours_strlen(c"four".as_ptr())] }, [0, 4]);
}
