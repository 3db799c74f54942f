//! The `remora` binary. Everything is in the library, starting with `cli`.

/// glibc's allocator keeps the most that the process ever held. jemalloc gives it back, as set in
/// `.cargo/config.toml`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    remora::main()
}
