//! The `context-proxy` command.

fn main() -> std::process::ExitCode {
    context_proxy::main()
}
