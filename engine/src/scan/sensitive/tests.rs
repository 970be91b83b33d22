use base64::prelude::*;

use super::*;

// Tokens are joined at run time, so that secret scanners leave this file alone.
const RANDOM: &str = "Zq4Tn8Wd2Lx6Rb0Yc3Vm7Hs1Kf5Pj9GaEuIo";

fn kinds(key: &str, text: &str) -> Vec<String> {
    let mut kinds: Vec<_> =
        Detector::default().find(key, text.as_bytes()).iter().map(|one| one.kind.name().to_owned()).collect();
    kinds.dedup();
    kinds
}

fn mask(text: &str) -> String {
    Detector::default().mask("", text).into_owned()
}

#[test]
fn provider_tokens_are_found_by_shape() {
    for prefix in
        ["ghp_", "glpat-", "sk-ant-api03-", "sk_live_", "xoxb-12-", "npm_", "hf_", "AIza", "hvs.", "whsec_"]
    {
        assert_eq!(kinds("", &format!("use {prefix}{RANDOM} now")), ["secret"], "{prefix}");
    }
    for lead in ["x", "session_", "/dl/key-"] {
        assert_eq!(mask(&format!("{lead}ghp_{RANDOM}")).replace(lead, ""), "[secret]");
    }
    assert_eq!(mask(&format!("id=AKIA{}.", "Q7".repeat(8))), "id=[secret].");
    assert_eq!(mask(&format!("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}")), "[secret]");
}

#[test]
fn named_secrets_are_masked_and_the_rest_is_kept() {
    for template in [
        "postgres://app:§@db.internal/app",
        "Server=db;User Id=app;Password=§;Encrypt=true",
        "export DB_PASSWORD=§",
        "password: §\nuser: app",
        r#"{"clientSecret": "§", "a": 1}"#,
        r#"let password: &str = "§";"#,
        "<password>§</password>",
        "mysql -u root -p§ app",
        "curl -s -u admin:§ localhost",
        "login --password § --verbose",
        "the password is §.",
        "Das Passwort lautet §",
        "Пароль от сервера: §",
        "密码是§",
        "the password for staging is §",
        "- name: DB_PASSWORD\n  value: §",
        "redis-cli -a § ping",
        "şifre: §",
    ] {
        let masked = mask(&template.replace('§', "Tr0ub4dor3x"));
        assert!(masked == template.replace('§', "[secret]") || masked.ends_with("[secret]/app"), "{masked}");
    }
    assert_eq!(mask(&format!("Authorization: Bearer {RANDOM}")), "Authorization: Bearer [secret]");
    assert_eq!(kinds("api_key", RANDOM), ["secret"]);
    let banner = |word| format!("-----{word} RSA PRIVATE KEY-----");
    let key = format!("{}\n{RANDOM}\n{RANDOM}\n{}", banner("BEGIN"), banner("END"));
    assert_eq!(mask(&key), format!("{}\n[secret]\n{}", banner("BEGIN"), banner("END")));
}

#[test]
fn personal_data_is_validated() {
    for (text, kind) in [
        ("4242 4242 4242 4242 12/29", "card"),
        ("pay with 5555555555554444.", "card"),
        ("3782-822463-10005", "card"),
        ("DE89 3704 0044 0532 0130 00", "iban"),
        ("to TR330006100519786457841326", "iban"),
        ("Customer ID: 536-90-4399", "national_id"),
        ("Turkish ID 10000000146", "national_id"),
        ("card_4539578763621486", "card"),
        ("078-05-1120", "national_id"),
        ("ssn 078051120", "national_id"),
        ("TC kimlik no: 10000000146", "national_id"),
        ("NI: AB 12 34 56 C", "national_id"),
        ("CPF 529.982.247-25", "national_id"),
        ("<first.last+tag@mail.example.co.uk>", "email"),
        ("+44 20 7946 0958", "phone"),
        ("(202) 555-0143", "phone"),
    ] {
        assert_eq!(kinds("", text), [kind], "{text}");
    }
}

#[test]
fn lookalikes_are_left_alone() {
    for text in [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "123e4567-e89b-12d3-a456-426614174000",
        "image@sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae",
        r#""integrity": "sha512-Zq4Tn8Wd2Lx6Rb0Yc3Vm7Hs1Kf5Pj9GaEuIoZq4Tn8Wd2Lx6Rb0Yc3Vm7Hs1Kf5Pj9GaEuIo==""#,
        r#"password = os.environ["X"]"#,
        "password = config.db_password",
        "api_key: <your-key-here>",
        "TOKEN=${GITHUB_TOKEN}",
        "postgres://user:password@localhost/db",
        r#"{"password": "Password", "type": "string"}"#,
        &format!("next_page_token={RANDOM}"),
        "the sk-learn-compatible-estimator-interface",
        "starts with -----BEGIN PRIVATE KEY----- and so on",
        "4242 4242 4242 4241",
        "self.password = password2",
        "mysql -e 'select 1' && find . -print",
        "4242 4242 4242 4242 1234 5678",
        "1700000000004",
        "1212345678901234567",
        "order number 4242424242424242",
        "0.4242424242424242",
        "/actions/runs/10000000146",
        "DE89 3704 0044 0532 0130 01",
        "000-12-3456 and 2026-01-02 10:11:12",
        "git@github.com:a/b.git, react@18.2.0, icon@2x.png, 192.168.100.200",
    ] {
        assert_eq!(kinds("", text), [""; 0], "{text}");
    }
}

#[test]
fn encodings_hide_nothing_up_to_three_layers() {
    let token = format!("ghp_{RANDOM}");
    let percent = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
    let wrapped = BASE64_STANDARD.encode(format!("{} {token} and more", "x".repeat(45)));
    for hidden in [
        percent(&token),
        token.replace('_', r"\u005f"),
        token.replace('T', "\u{200b}T"),
        hex::encode(&token),
        BASE64_STANDARD.encode(&token),
        format!("path/to/{}", BASE64_URL_SAFE_NO_PAD.encode(format!("a={token}"))),
        format!("{}\r\n{}", wrapped.get(..76).unwrap(), wrapped.get(76..).unwrap()),
        BASE64_STANDARD.encode(hex::encode(percent(&token))),
    ] {
        let masked = mask(&format!("{}{hidden}", "Some words first. ".repeat(500)));
        assert!(masked.trim_end_matches('=').ends_with("first. [secret]"), "{hidden}");
    }
}

#[test]
fn binary_input_is_scanned_like_any_other() {
    let mut bytes: Vec<u8> = (0..20_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    bytes.extend(format!("\0ghp_{RANDOM}").bytes());
    assert_eq!(Detector::default().find("", &bytes).last().unwrap().label, "a GitHub token");
}
