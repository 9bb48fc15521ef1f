//! The `capi-libvirt` command, which is `kubectl libvirt` when it is linked as `kubectl-libvirt`.

fn main() -> std::process::ExitCode {
    capi_libvirt::main()
}
