//! The untrusted half: an image that takes the libOS's place on the Linux PAL, and so runs in its sandbox.
//!
//! [`machine`] builds and enters the enclave, and [`serve`] answers its calls.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod host;
pub mod machine;
pub mod serve;

/// Makes the crate an image whose calls go to this [`serve::Server`], and which runs on what `$host` makes of the
/// Linux PAL's table. Its entry symbol is `sgx_untrusted_start`.
#[macro_export]
macro_rules! image {
    ($server:expr, $host:expr) => {
        freestanding::runtime!();

        #[global_allocator]
        static HEAP: $crate::host::Heap = $crate::host::heap();

        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
            $crate::host::panicked(info)
        }

        #[unsafe(no_mangle)]
        extern "C" fn sgx_untrusted_start(
            pal: &'static pal_abi::Pal,
            start: &'static pal_abi::Start,
            support: Option<&'static $crate::host::Support>,
        ) -> ! {
            $crate::host::init($host(pal), start);
            $crate::machine::launch(support.expect("the sandbox was built for an enclave"), $server)
        }
    };
}

#[cfg(freestanding)]
image!(serve::answer, core::convert::identity);
