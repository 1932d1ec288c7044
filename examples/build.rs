//! Makes the browser tests show as ignored unless `STATERAIL_TEST_BROWSER` is set.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(browser)");
    println!("cargo::rerun-if-env-changed=STATERAIL_TEST_BROWSER");
    if std::env::var_os("STATERAIL_TEST_BROWSER").is_some() {
        println!("cargo::rustc-cfg=browser");
    }
}
