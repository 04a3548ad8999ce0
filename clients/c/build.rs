fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsafetimer.so.0");
}
