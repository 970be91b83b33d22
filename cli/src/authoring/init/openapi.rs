//! Sorting the operations of an OpenAPI or Swagger description.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toolgate_crds::Protocol;
use toolgate_engine::text::name_words;

use super::{DESTROYING, Plan, Rule, Treatment, literal, scalar};

/// A longer list of paths is summed up by their first segments.
const MOST_PATHS: usize = 24;
const MOST_PREFIXES: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Description {
    info: Info,
    paths: BTreeMap<String, Item>,
    servers: Vec<Server>,
    components: Components,
    host: Option<String>,
    base_path: String,
    schemes: Vec<String>,
    security_definitions: BTreeMap<String, Scheme>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    title: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    Operations(BTreeMap<String, IgnoredAny>),
    Extension(IgnoredAny),
}

#[derive(Deserialize)]
struct Server {
    url: String,
    #[serde(default)]
    variables: BTreeMap<String, Variable>,
}

#[derive(Deserialize)]
struct Variable {
    default: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Components {
    security_schemes: BTreeMap<String, Scheme>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Scheme {
    r#type: String,
    scheme: String,
    r#in: String,
    name: String,
}

impl Description {
    fn read(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        if text.trim_start().starts_with('{') {
            return Ok(serde_json::from_str(&text)?);
        }
        // Real descriptions are far larger than the parser expects of a config file.
        Ok(serde_saphyr::from_str_with_options(
            &text,
            serde_saphyr::options! { budget: None, with_snippet: false },
        )?)
    }

    fn url(&self) -> Option<String> {
        let filled = self.servers.first().map(|server| {
            server.variables.iter().fold(server.url.clone(), |url, (name, variable)| {
                url.replace(&format!("{{{name}}}"), variable.default.to_string().trim_matches('"'))
            })
        });
        let scheme = if self.schemes == ["http"] { "http" } else { "https" };
        filled
            .or(self.host.as_ref().map(|host| format!("{scheme}://{host}{}", self.base_path)))
            .filter(|url| url.starts_with("http") && !url.contains('{'))
    }

    fn auth(&self) -> Option<(&'static str, String)> {
        let kind = |scheme: &Scheme| match (scheme.r#type.as_str(), scheme.scheme.to_lowercase().as_str()) {
            ("http", "bearer") | ("oauth2" | "openIdConnect", _) => Some((0, "bearer", String::new())),
            ("apiKey", _) if scheme.r#in == "header" => {
                Some((1, "header", format!("name: {}, ", scalar(&scheme.name))))
            }
            ("http", "basic") | ("basic", _) => Some((2, "basic", String::new())),
            _ => None,
        };
        let schemes = self.components.security_schemes.values().chain(self.security_definitions.values());
        schemes.filter_map(kind).min().map(|(_, kind, more)| (kind, more))
    }

    /// The paths, as segments, that have one of these methods.
    fn paths_with(&self, methods: &[&str]) -> Vec<Vec<String>> {
        let has_one = |item: &Item| matches!(item, Item::Operations(all) if methods.iter().any(|method| all.contains_key(&method.to_lowercase())));
        let segment =
            |text: &str| if text.contains('{') || text.starts_with(':') { "*".into() } else { literal(text) };
        let paths = self
            .paths
            .iter()
            .filter(|(_, item)| has_one(item))
            .filter_map(|(path, _)| path.split(['?', '#']).next()?.strip_prefix('/'));
        paths.map(|path| path.split('/').map(segment).collect()).collect()
    }
}

/// Globs for these paths: exact if they are few, and otherwise by the longest prefixes that are.
fn globs(paths: &[Vec<String>]) -> Vec<String> {
    let cut_at = |depth: usize| -> BTreeSet<_> {
        let glob = |path: &Vec<String>| {
            let kept: String = path.iter().take(depth).map(|segment| format!("/{segment}")).collect();
            if path.len() >= depth && !kept.ends_with('/') { kept + "/**" } else { kept }
        };
        paths.iter().map(glob).collect()
    };
    // A prefix that all share, such as a version, does not count.
    let shared = (1..8)
        .take_while(|depth| cut_at(*depth).len() == 1 && paths.iter().all(|path| path.len() > *depth))
        .count();
    let choices = [
        (usize::MAX, MOST_PATHS),
        (shared + 2, MOST_PATHS),
        (shared + 1, MOST_PREFIXES),
        (shared, usize::MAX),
    ];
    choices
        .into_iter()
        .map(|(depth, most)| (cut_at(depth), most))
        .find(|(globs, most)| globs.len() <= *most)
        .into_iter()
        .flat_map(|(globs, _)| globs)
        .collect()
}

pub(super) fn plan(file: &Path, url: Option<&str>) -> Result<Plan> {
    ensure!(
        !file.to_string_lossy().contains("://"),
        "--openapi takes a file; download the description first"
    );
    let api =
        Description::read(file).with_context(|| format!("cannot read `{}` as OpenAPI", file.display()))?;
    ensure!(
        !api.paths.is_empty(),
        "`{}` has no `paths`; pass an OpenAPI or Swagger description",
        file.display()
    );
    let is_reference = |item: &&Item| matches!(item, Item::Operations(all) if all.contains_key("$ref"));
    let elsewhere = api.paths.values().filter(is_reference).count();
    ensure!(
        elsewhere == 0,
        "{elsewhere} of its paths are references; bundle the description into one file first"
    );
    let url = url
        .map(str::to_owned)
        .or_else(|| api.url())
        .ok_or_else(|| anyhow!("the description names no full base URL; pass it with --url"))?;
    let writing = ["POST", "PUT", "PATCH"];
    let rule = |name, treatment, comment, methods: &[&str], paths| Rule {
        name,
        comment,
        selects: vec![
            ("methods", methods.iter().map(|method| method.to_string()).collect()),
            ("paths", paths),
        ],
        treatment,
    };
    let endings = |wanted: &dyn Fn(&str) -> bool| {
        let last = api
            .paths_with(&writing)
            .into_iter()
            .filter_map(|mut path| path.pop())
            .filter(|last| wanted(last));
        Vec::from_iter(last.map(|last| format!("/**/{last}")).collect::<BTreeSet<_>>())
    };
    let destroys = |last: &str| name_words(last).iter().any(|word| DESTROYING.contains(&word.as_str()));
    let graphql = vec![("paths", endings(&|last| last == "graphql"))];
    let rules = vec![
        rule(
            "read",
            Treatment::Read,
            "Narrow these paths to what the agent needs.",
            &["GET", "HEAD"],
            globs(&api.paths_with(&["GET", "HEAD"])),
        ),
        rule(
            "write",
            Treatment::Write,
            "These change something.",
            &writing,
            globs(&api.paths_with(&writing)),
        ),
        rule(
            "delete",
            Treatment::Destructive,
            "These remove something.",
            &["DELETE"],
            globs(&api.paths_with(&["DELETE"])),
        ),
        rule("destroy", Treatment::Destructive, "So do these, by their names.", &writing, endings(&destroys)),
        Rule {
            name: "graphql",
            comment: "Rules cannot see what a GraphQL request does.",
            selects: graphql,
            treatment: Treatment::Closed,
        },
    ];
    Ok(Plan { protocol: Protocol::Http, auth: api.auth(), title: api.info.title, url, rules })
}
