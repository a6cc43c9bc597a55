//! The commands around the launcher.

fn main() -> std::process::ExitCode {
    graphene::commands::tools::main().into()
}
