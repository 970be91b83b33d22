//! Rewrites the generated manifests, schema and reference.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (name, content) in toolgate_crds::manifests::generate()? {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name), content)?;
    }
    Ok(())
}
