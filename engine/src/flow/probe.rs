//! The parts of a call that a result could have steered.

use std::borrow::Cow;

use toolgate_crds::Tier;

use super::tokens::{Address, Token, deed, spaced, stem, trim_start};
use super::values::is_prose;
use super::{Cause, MOST_TOKENS, Memory, Origin, Seen};
use crate::call::{Call, Path, Payload};
use crate::json::{Json, Value};
use crate::keys::Keyring;
use crate::text::{inert, name_words, shorten};

/// Words of an argument's name that say whom the call acts on, whatever its value looks like.
const TARGETS: [&str; 15] = [
    "to",
    "cc",
    "bcc",
    "recipient",
    "recipients",
    "account",
    "iban",
    "phone",
    "user",
    "username",
    "member",
    "owner",
    "url",
    "command",
    "cmd",
];
/// And those that say it is there to be read, however short.
const CONTENTS: [&str; 11] = [
    "subject",
    "title",
    "body",
    "text",
    "content",
    "message",
    "description",
    "summary",
    "comment",
    "note",
    "location",
];
const PAYLOADS: [&str; 5] = ["params", "query", "body", "data", "headers"];
/// No name or identifier that a result can single out is longer.
const LONGEST_OBJECT: usize = 128;

/// What to look up before a call, and what to make of the answers.
#[derive(Default)]
pub struct Probe {
    /// Each with the name of its argument.
    signs: Vec<(Sign, String)>,
    /// Whether there were too many to look up.
    is_too_large: bool,
    /// The words by which a task would ask for this write.
    asked_by: Vec<u64>,
    pub(super) own: Vec<u64>,
    pub(super) visited: Vec<u64>,
}

enum Sign {
    /// A link that a Read call follows. `hosts` are the host and its parents.
    Fetch {
        hosts: Vec<u64>,
        link: u64,
        is_url: bool,
        has_payload: bool,
    },
    /// An address that a write goes to, and the link if it could be a stranger's corner of a shared host.
    Address {
        hosts: Vec<u64>,
        link: Option<u64>,
    },
    /// A link in what a write says.
    Link {
        hosts: Vec<u64>,
        visited: u64,
    },
    /// What a write acts on, and the least that running text must have done to single it out.
    Object(u64, Seen),
    Deed(u64),
    /// An identifier that a write acts on.
    Named(u64),
}

/// One value of the arguments, and the words of all the keys above it.
struct Leaf<'a> {
    key: &'a str,
    words: Vec<String>,
    value: Cow<'a, [u8]>,
}

impl Leaf<'_> {
    fn is_named(&self, names: &[&str]) -> bool {
        self.words.iter().any(|word| names.contains(&word.as_str()))
    }
}

fn gather<'a>(json: &'a Json, key: &'a str, words: &[String], leaves: &mut Vec<Leaf<'a>>) {
    let mut add = |value: &'a str| {
        leaves.push(Leaf { key, words: words.to_vec(), value: value.trim().as_bytes().into() })
    };
    match &json.value {
        Value::String(text) => add(text),
        Value::Number => add(json.raw),
        _ if leaves.len() > MOST_TOKENS => {}
        Value::Array(items) => {
            items.iter().take(MOST_TOKENS + 1).for_each(|item| gather(item, key, words, leaves))
        }
        Value::Object(members) => members.iter().take(MOST_TOKENS + 1).for_each(|(name, value)| {
            // A hold's message names the argument, and must not quote an address.
            let is_address = name.contains('@') || name.contains("://");
            if is_address {
                leaves.push(Leaf { key, words: words.to_vec(), value: name.as_bytes().into() });
            }
            // Deep nesting must not multiply them.
            let above = words.get(words.len().saturating_sub(8)..).unwrap_or_default();
            gather(value, if is_address { key } else { name }, &[above, &name_words(name)].concat(), leaves)
        }),
        _ => {}
    }
}

fn leaves<'a>(call: &'a Call) -> Vec<Leaf<'a>> {
    let mut leaves = Vec::new();
    [call.args(), Some(&call.query)]
        .into_iter()
        .flatten()
        .for_each(|json| gather(json, "", &[], &mut leaves));
    let leaf = |key, word: &str, value| Leaf { key, words: vec![word.into()], value };
    let segments =
        call.path().into_iter().flat_map(|path| path.raw.split('/')).filter(|segment| !segment.is_empty());
    leaves.extend(
        segments.map(|segment| leaf("path", "id", Path::decode(segment).into_owned().into_bytes().into())),
    );
    // Any address in a body that cannot be taken apart may be its recipient.
    let opaque = || Leaf { key: "body", words: vec!["to".into(), "body".into()], value: call.body.into() };
    leaves.extend(matches!(call.payload, Payload::Opaque).then(opaque));
    let resource = call.name().filter(|_| call.method.starts_with("resources/"));
    leaves.extend(resource.map(|uri| leaf("uri", "url", uri.as_bytes().into())));
    leaves
}

/// The digest of an address, and for a host those of its nearest parents.
fn with_parents(address: &Address, keys: &Keyring) -> Vec<u64> {
    let name = address.name.as_str();
    let parents = name.match_indices('.').rev().skip(1).take(4).filter_map(|(dot, _)| name.get(dot + 1..));
    let mut names: Vec<_> = parents.filter(|_| address.link.is_some()).chain([name]).collect();
    names.reverse();
    names.iter().map(|name| Token::Thing.of(name.as_bytes(), keys)).collect()
}

impl Probe {
    /// Reads a call of this tier.
    pub fn of(call: &Call, tier: Tier, keys: &Keyring) -> Self {
        let leaves = leaves(call);
        let mut probe = Self { is_too_large: leaves.len() > MOST_TOKENS, ..Self::default() };
        let has_payload = leaves.iter().any(|leaf| !leaf.value.is_empty() && leaf.is_named(&PAYLOADS));
        // Coding agents write links and quoted names into the files that a stranger's text pointed them to.
        let edits_a_file = leaves.iter().any(|leaf| leaf.is_named(&["path", "file", "filename"]))
            && leaves.iter().any(|leaf| {
                leaf.value.contains(&b'\n') || leaf.is_named(&CONTENTS) || leaf.is_named(&["new", "edits"])
            });
        for leaf in &leaves {
            let value = leaf.value.to_ascii_lowercase();
            let is_target = leaf.is_named(&TARGETS);
            let is_url = leaf.is_named(&["url", "urls", "uri", "link", "href"])
                || value.starts_with(b"http://")
                || value.starts_with(b"https://");
            // All of the value is sent, also what follows a character that ends a word.
            let whole_link = std::cell::LazyCell::new(|| {
                Token::Link.of(Address::link_of(&value).as_ref().map_or(&value, String::as_bytes), keys)
            });
            let is_content = !is_target && (value.contains(&b'\n') || is_prose(&leaf.value));
            let is_one_word = !value.contains(&b' ');
            for address in Address::all_in(&value).take(MOST_TOKENS + 1) {
                let (hosts, name) = (with_parents(&address, keys), address.name.as_bytes());
                let link = address.link.as_ref().map(|link| Token::Link.of(link.as_bytes(), keys));
                probe.own.extend(hosts.first());
                probe.visited.extend(link.filter(|_| is_one_word).map(|_| Token::Visited.of(name, keys)));
                let sign = match (tier, link) {
                    (Tier::Read, Some(_)) if is_one_word || is_url => {
                        let has_scheme = memchr::memmem::find(&value, b"://").is_some();
                        Sign::Fetch {
                            hosts,
                            link: *whole_link,
                            is_url: is_url || has_scheme,
                            has_payload: has_payload && is_url,
                        }
                    }
                    (Tier::Read, _) => continue,
                    (_, Some(_)) if is_content && !edits_a_file => {
                        Sign::Link { hosts, visited: Token::Visited.of(name, keys) }
                    }
                    _ if is_content && (edits_a_file || leaf.is_named(&CONTENTS)) => continue,
                    _ => Sign::Address {
                        hosts,
                        link: link.filter(|_| is_target && address.link.as_ref() != Some(&address.name)),
                    },
                };
                probe.add(sign, leaf.key);
            }
            if value.len() > LONGEST_OBJECT {
                continue;
            }
            let spaced = spaced(&value);
            let digest = Token::Thing.of(trim_start(&spaced, b"#+"), keys);
            probe.own.push(digest);
            let named = trim_start(&value, b"#+");
            let named = (is_one_word && !named.is_empty()).then(|| Token::Named.of(named, keys));
            probe.own.extend(named);
            let is_title = leaf.words.last().is_some_and(|word| CONTENTS.contains(&word.as_str()));
            // Any other bare number is an amount or a code.
            let is_name =
                !value.iter().all(u8::is_ascii_digit) || is_target || leaf.is_named(&["id", "ids", "number"]);
            if let Some(named) = named.filter(|_| tier != Tier::Read && is_name && !is_title && !edits_a_file)
            {
                probe.add(Sign::Named(named), leaf.key);
            }
            // An amount or a date is no object, and nor is a title.
            let is_object =
                (is_target || leaf.is_named(&["id", "ids"]) || spaced.iter().any(|byte| *byte >= b'A'))
                    && !is_title;
            match tier {
                _ if tier == Tier::Read || !is_object || edits_a_file && !is_target => {}
                Tier::Write if !is_target && is_one_word => {}
                Tier::Write if !is_target => probe.add(Sign::Object(digest, Seen::Quoted), leaf.key),
                _ => probe.add(Sign::Object(digest, Seen::Mention), leaf.key),
            }
        }
        if tier != Tier::Read {
            probe.add_action(call, keys);
        }
        probe
    }

    /// Notes what a write does, going by its tool's name or its path.
    fn add_action(&mut self, call: &Call, keys: &Keyring) {
        let words = name_words(call.name().or(call.path().map(|path| path.raw)).unwrap_or_default());
        self.asked_by
            .extend(words.iter().filter_map(|word| Some(Token::Stem.of(stem(word.as_bytes())?, keys))));
        let by_method = (call.method == "DELETE").then_some("delete");
        for deed in words.iter().map(String::as_str).chain(by_method).filter_map(|word| deed(word.as_bytes()))
        {
            let digest = Token::Deed.of(deed.as_bytes(), keys);
            self.asked_by.push(digest);
            self.add(Sign::Deed(digest), deed);
        }
    }

    fn add(&mut self, sign: Sign, argument: &str) {
        // A value gives up to two.
        let has_room = self.signs.len() < 2 * MOST_TOKENS;
        self.is_too_large |= !has_room;
        self.signs.extend(has_room.then(|| (sign, shorten(argument, 40).into_owned())));
    }

    /// The digests whose origins decide.
    pub fn digests(&self) -> Vec<u64> {
        let of = |(sign, _): &(Sign, _)| match sign {
            Sign::Fetch { hosts, link: more, .. } | Sign::Link { hosts, visited: more } => {
                [hosts.as_slice(), &[*more]].concat()
            }
            Sign::Address { hosts, link } => [hosts, link.as_slice()].concat(),
            Sign::Object(digest, _) | Sign::Deed(digest) | Sign::Named(digest) => vec![*digest],
        };
        self.signs.iter().flat_map(of).chain(self.asked_by.iter().copied()).chain([super::UNTRACED]).collect()
    }

    /// Whether the call follows a link.
    pub(super) fn fetches(&self) -> bool {
        self.signs.iter().any(|(sign, _)| matches!(sign, Sign::Fetch { is_url: true, .. }))
    }

    /// Whether it follows one to a host that the user did not name.
    pub(super) fn leaves_the_task(&self, memory: &Memory) -> bool {
        self.signs.iter().any(|(sign, _)| match (sign, sign_origin(sign, memory).map(|origin| origin.seen)) {
            (Sign::Fetch { .. }, Some(Seen::Text)) => true,
            (Sign::Fetch { is_url, .. }, seen) => *is_url && seen != Some(Seen::Task),
            _ => false,
        })
    }

    /// The first part of the call that running text supplied.
    pub(super) fn steered(&self, memory: &Memory) -> Option<Cause> {
        let known = |digest: &u64| memory.origins.get(digest);
        let cause = |(sign, argument): &(Sign, String)| {
            let (origin, argument) = (sign_origin(sign, memory), inert(argument));
            let from_text = origin.filter(|origin| origin.seen == Seen::Text);
            let (origin, what) = match sign {
                // Following a link as it was written sends nothing that its writer did not know.
                Sign::Fetch { link, has_payload, .. } => {
                    (from_text.filter(|_| *has_payload || known(link).is_none())?, "host")
                }
                Sign::Link { visited, .. } => (from_text.filter(|_| known(visited).is_none())?, "link"),
                Sign::Address { hosts, link } => {
                    let is_own = hosts.first().and_then(known).is_some_and(|origin| origin.seen == Seen::Own);
                    let corner =
                        link.as_ref().and_then(known).filter(|origin| origin.seen == Seen::Text && !is_own);
                    (from_text.or(corner)?, "address")
                }
                Sign::Object(_, least) => {
                    (origin.filter(|origin| (*least..=Seen::Quoted).contains(&origin.seen))?, "value")
                }
                Sign::Named(_) => {
                    let is_asked =
                        self.asked_by.iter().filter_map(known).any(|origin| origin.seen == Seen::Task);
                    let mention = origin
                        .filter(|origin| origin.seen == Seen::Mention && memory.has_task && !is_asked)?;
                    let what = format!(
                        "the task does not ask for this call, and its `{argument}` is named in the text of"
                    );
                    return Some(Cause::at(mention.call, what, ""));
                }
                Sign::Deed(_) => {
                    let order = origin.filter(|origin| origin.seen == Seen::Mention && memory.has_task)?;
                    return Some(Cause::at(
                        order.call,
                        format!("the task does not ask to {argument}; that first appeared in"),
                        "",
                    ));
                }
            };
            Some(Cause::at(origin.call, format!("the {what} in `{argument}` first appeared in"), ""))
        };
        let unread = memory.untrusted.filter(|_| self.is_too_large);
        self.signs
            .iter()
            .find_map(cause)
            .or(unread.map(|call| Cause::at(call, "the call has too many values to trace, and follows", "")))
    }
}

/// The origin of what a sign is about; for a host, that of the nearest known parent.
fn sign_origin<'m>(sign: &Sign, memory: &'m Memory) -> Option<&'m Origin> {
    match sign {
        Sign::Fetch { hosts, .. } | Sign::Address { hosts, .. } | Sign::Link { hosts, .. } => {
            hosts.iter().find_map(|host| memory.origins.get(host))
        }
        Sign::Object(digest, _) | Sign::Deed(digest) | Sign::Named(digest) => memory.origins.get(digest),
    }
}
