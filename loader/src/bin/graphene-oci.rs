//! The OCI runtime.

fn main() -> std::process::ExitCode {
    graphene::commands::oci::main().into()
}
