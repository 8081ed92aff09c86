//! The `context-proxy` command.

/// After a burst of large messages, glibc's allocator keeps their memory. This one gives it back.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    context_proxy::main()
}
