//! The `remora` binary. Everything is in the library, starting with `cli`.

fn main() -> std::process::ExitCode {
    remora::main()
}
