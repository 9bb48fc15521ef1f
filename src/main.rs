//! The `capi-libvirt` command, which is `kubectl libvirt` when it is linked as `kubectl-libvirt`.

fn main() {
    capi_libvirt::main()
}
