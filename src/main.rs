//! The `remora` binary. Everything is in the library, starting with `cli`.

/// glibc's allocator keeps the most that the process ever held. jemalloc gives it back, as set in
/// `.cargo/config.toml`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Its background thread gives pages back while Remora is idle. Large blocks must go back at once,
/// or a flood would leave hundreds of megabytes waiting for it. jemalloc does that only if it has
/// made their arena before the thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn start_allocator() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
    tikv_jemalloc_ctl::background_thread::write(true).ok();
}

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    start_allocator();
    remora::main()
}
