//! Real clients and servers behave the same with the gateway between them as without it.

use toolgate_e2e::*;

fn compare(name: &str) {
    run(script(&format!("transparency/{name}.ts")).arg(binary("toolgate")), "").success();
}

#[test]
fn the_mcp_conformance_suite_gives_the_same_results() {
    compare("conformance");
}

#[test]
fn official_mcp_clients_and_servers_notice_nothing() {
    compare("peers");
}

#[test]
fn the_stripe_and_github_sdks_need_only_an_address_and_a_key() {
    compare("sdks");
}
