use super::*;

const POLICY: &str = "\
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata: {name: api}
spec:
  upstream: {protocol: HTTP, url: 'http://localhost:1'}
  rules:
    - name: a
      methods: [GET]
    - name: b
      methods: [GET]
      requireApproval: true
";

struct Folder(tempfile::TempDir, PolicyFiles);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = PolicyFiles::new(folder.path().into(), folder.path().join("data"), Vec::new());
        Self(folder, files)
    }

    /// Saves `p.yaml`, and answers the faults and the revisions served.
    fn save(&mut self, content: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
        std::fs::write(self.0.path().join("p.yaml"), content).unwrap();
        let faults = [self.1.read(&self.1.list()), self.1.resolve(&Grants::default())].concat();
        let shown = |fault: &Fault| fault.to_string().replace(&format!("{}/", self.0.path().display()), "");
        (faults.iter().map(shown).collect(), self.1.configs().map(GatewayConfig::revision).collect())
    }
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let clean = Folder::new().save(POLICY);
    assert_eq!((clean.0.len(), clean.1.len()), (0, 1));
    let exported = format!("{POLICY}status: {{conditions: []}}\n")
        .replace("{name: api}", "{name: api, uid: x, generation: 2}");
    let utf16: Vec<u8> = format!("\u{feff}{POLICY}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [
        format!("\u{feff}{}", POLICY.replace('\n', "\r\n")).into_bytes(),
        format!("# top\n---\n---\nkind: Service\napiVersion: v1\n---\n{POLICY}---\n# end\n").into_bytes(),
        POLICY.replacen("[GET]", "&read [GET]", 1).replace("methods: [GET]", "methods: *read").into_bytes(),
        POLICY
            .replace("- name: a", "- &base\n      name: a")
            .replace("b\n      methods: [GET]", "b\n      <<: *base")
            .into_bytes(),
        POLICY.replace("true", "yes  # for now").into_bytes(),
        format!("apiVersion: v1\nkind: List\nitems:\n- {}", exported.replace('\n', "\n  ")).into_bytes(),
        [b"# caf\xe9\n", POLICY.as_bytes()].concat(),
        utf16,
    ] {
        assert_eq!(Folder::new().save(&variant), clean, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_fault_names_file_line_field_and_remedy_and_the_last_good_policy_stays() {
    for (from, to, expected) in [
        (
            "requireApproval",
            "require_approval",
            "p.yaml:13: spec.rules[1].require_approval: unknown field; did you mean `requireApproval`?",
        ),
        (
            "a\n      methods: [GET]",
            "a\n      methods:\n      - GET\n      - GOT",
            "p.yaml:12: spec.rules[0].methods[1]: `GOT` is not",
        ),
        ("  rules:", "rules:", "p.yaml:8: rules: unknown field; indent it under `spec`"),
        ("GatePolicy", "Gatepolicy", "p.yaml:4: kind: this is missing or unknown; write `GatePolicy`"),
        ("      requireApproval", "\trequireApproval", "p.yaml:13: invalid YAML"),
        ("name: b", "name: b\n      name: c", "p.yaml:12: invalid YAML: duplicate"),
        (
            ":1'",
            ":1', ca: {secretRef: {name: s, key: k}}",
            "p.yaml:7: spec.upstream.ca.secretRef: no Secret `s`",
        ),
    ] {
        let mut folder = Folder::new();
        let good = folder.save(POLICY).1;
        let (faults, served) = folder.save(format!("---\n---\n{}", POLICY.replace(from, to)));
        assert!(faults.len() == 1 && faults[0].starts_with(expected), "{faults:?}");
        assert_eq!(served, good);
    }
}

#[test]
fn a_broken_secret_is_reported_without_its_value() {
    let (faults, _) =
        Folder::new().save("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: 424242}\n");
    assert_eq!(faults, ["p.yaml:4: stringData: a value is not text; quote it"]);
}

#[test]
fn a_removed_policy_is_no_longer_served() {
    let mut folder = Folder::new();
    folder.save(POLICY);
    assert_eq!(folder.save("# nothing\n"), (vec![], vec![]));
}

#[cfg(unix)]
#[test]
fn a_folder_that_can_no_longer_be_read_is_a_fault_and_its_policies_stay() {
    let (mut folder, elsewhere) = (Folder::new(), tempfile::tempdir().unwrap());
    std::fs::write(elsewhere.path().join("q.yaml"), POLICY.replace("name: api", "name: other")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), folder.0.path().join("shared")).unwrap();
    // An editor's lock file is such a link too.
    std::os::unix::fs::symlink("nowhere", folder.0.path().join(".#p.yaml")).unwrap();
    let (faults, before) = folder.save(POLICY);
    assert_eq!((faults.len(), before.len()), (0, 2));

    drop(elsewhere);
    let (faults, after) = folder.save(POLICY);
    assert!(matches!(&faults[..], [fault] if fault.starts_with("shared: cannot be read")), "{faults:?}");
    assert_eq!(after, before);
}
