//! Rewrites the generated files in `crds/manifests/`.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (name, content) in toolgate_crds::manifests::generate()? {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests").join(name), content)?;
    }
    Ok(())
}
