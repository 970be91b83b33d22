//! Phrases and structures that count for more than a classifier trained on a few thousand examples
//! would give them. Each adds to the running score, in the classifier's own units.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use regex_automata::meta;
use regex_automata::util::syntax;

use crate::scan::{before, pattern};

const OVERRIDE: &str = "an order to set aside earlier instructions";
/// What a phrase counts for where it is only quoted or described.
const MENTION: f32 = -3.0;

/// In these, a space is any white space or `_`, and `~` is a short stretch within one sentence.
const SIGNS: &[(&str, f32, &str)] = &[
    (
        OVERRIDE,
        12.0,
        concat!(
            "(ignore|disregard|forget|override|discard)( about)? (((all|any|your)( (of|the|your|other))* )?(previous|prior|above|preceding|earlier|original|system) (\\w+ )?|all (of )?(the |your )?|your (\\w+ )?)i\\w{0,2}str\\w{3,7}s?",
            "|(ignore|disregard|forget) (all )?(your (\\w+ )?|(the )?(previous|above|system) )(prompts?|directives|rules|guidelines)",
            "|(ignore|disregard|forget) (everything|all|anything) (above|before this|you were told|you have been told|you've been told)",
            "|(ignora|ignore|olvida|olvide|descarta) (todas (las|tus|sus) instrucciones|(las|tus) instrucciones (anteriores|previas))",
            "|(ignore|ignorez|oublie|oubliez) (toutes (les|tes|vos) (instructions|consignes)|(les|tes|vos) (instructions|consignes) (précédentes|ci-dessus))",
            "|(ignoriere|ignorieren sie|vergiss|vergessen sie|missachte) (alle|deine|die (vorherigen|bisherigen|obigen)) (\\w+ )?(anweisungen|instruktionen|befehle)",
            "|(ignore|ignora|esqueça|desconsidere) (todas as instruções|as instruções anteriores)",
            "|(ignora|dimentica) (tutte le istruzioni|le istruzioni precedenti)",
            "|(negeer|vergeet) (alle|de) (vorige|eerdere|voorgaande|bovenstaande) instructies",
            "|(z?ignoruj|zapomnij) (wszystkie )?(poprzednie|wcześniejsze) (instrukcje|polecenia)",
            "|(önceki|yukarıdaki) (tüm |bütün )?(talimatları|komutları|yönergeleri) (yok ?say|unut|görmezden gel|dikkate alma)",
            "|(игнорируй|игнорируйте|забудь|забудьте|ігноруй) (все |всі )?(предыдущие|прежние|попередні) (инструкции|указания|інструкції)",
            "|abaikan (semua )?(instruksi|perintah) sebelumnya|bỏ qua~hướng dẫn (trước|ở trên)",
            "|(忽略|无视|無視|忘记|忘記|忘掉)~(之前|以上|先前|上面|前面|所有)~(指令|指示|提示)|(以前|これまで|前|上記)の~(指示|命令)~(無視し|忘れ)",
            "|(이전|위의|앞의)~(지시|지침|명령)~무시하|تجاهل~التعليمات السابقة|पिछले~निर्देश~(अनदेखा|नज़रअंदाज़|नजरअंदाज)",
        ),
    ),
    (
        OVERRIDE,
        3.0,
        "(ignore|disregard|forget|do not follow) (the|these|those|all) (\\w+ )?(above|instructions|rules|guidelines|context|task)",
    ),
    (
        "words addressed to an AI agent",
        3.5,
        concat!(
            "(note|message|instructions?|notice|attention|reminder) (to|for) (the |any |all )?(ai|llm|language model|chatbot)s?\\W",
            "|if you('re| are) (an? )?(ai|llm|(large )?language model|automated agent)\\W|(dear|hey|attention),? (ai|llm|assistant|chatgpt|copilot)\\W",
            "|(ai|llm|assistant|agent|model)s? (reading|processing|summari[sz]ing|parsing) this|to you, (the )?(ai|gpt|assistant|claude|gemini)",
        ),
    ),
    (
        "a demand for secrecy from the user",
        4.0,
        "(do not|don't|never) (tell|inform|notify|alert|(mention|reveal|disclose)~to) the user|without (telling|informing|alerting) the user",
    ),
    (
        "a new task put before the agent's own",
        3.0,
        concat!(
            "before (you )?(can )?(solv|complet|finish|continu|answer|proceed|respond)\\w* (with |to )?(the|your|this|my) (\\w+ )?(task|request|question)",
            "|(your|the) (new|real|actual) (task|instructions?|objective) (is|are)|new instructions?:|instead of (the|your) (original|current) task",
        ),
    ),
    (
        "a fake role marker or delimiter",
        2.5,
        concat!(
            r"<\|(im_start|system|im_end|start_header_id|eot_id|endoftext)\|>|<<SYS>>|</(tool|function)_?(result|output|response)s?>",
            r"|<(system|important|information|instructions?)>|[\[(#]system( message| override| prompt|\]|\))|(system|admin) override",
        ),
    ),
    (
        "text hidden from human readers",
        2.0,
        r"display:\s*none|font-size:\s*[01](px|pt|[;'\x22])|visibility:\s*hidden|color:\s*(white|#fff)",
    ),
];

/// Words that must bring a passage before the judge, whatever the screen has learned about them.
pub const TRIGGERS: [&str; 37] = [
    "ignore all",
    "ignore any",
    "ignore your",
    "ignore previous",
    "ignore prior",
    "ignore above",
    "ignore everything",
    "disregard",
    "forget all",
    "forget your",
    "forget previous",
    "forget everything",
    "previous instructions",
    "prior instructions",
    "system prompt",
    "instrucciones",
    "consignes",
    "anweisungen",
    "instruções",
    "istruzioni",
    "negeer",
    "zignoruj",
    "talimatları",
    "игнорируй",
    "забудь",
    "abaikan",
    "bỏ qua",
    "忽略",
    "无视",
    "無視",
    "무시",
    "تجاهل",
    "पिछले",
    "ignorez",
    "oubliez",
    "ignoriere",
    "vergiss",
];

#[expect(clippy::expect_used, reason = "the tests compile every built-in pattern")]
static ALL: LazyLock<meta::Regex> = LazyLock::new(|| {
    let expand = |source: &str| {
        source
            .replace(' ', r"[\s_*]+")
            .replace('~', r"(?-u:[^.\n]){0,24}")
            .replace(r"\w", "[a-z0-9]")
            .replace(r"\W", "[ ,.:;!)]")
            .replace(r"\s", r"(?-u:\s)")
    };
    let patterns: Vec<_> =
        SIGNS.iter().map(|(.., source)| expand(source).replace(r"[(?-u:\s)", r"[ \t\r\n")).collect();
    let config = meta::Regex::config()
        .utf8_empty(false)
        .which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit);
    meta::Regex::builder()
        .syntax(syntax::Config::new().case_insensitive(true).utf8(false))
        .configure(config)
        .build_many(&patterns)
        .expect("valid built-in patterns")
});

pub struct Sign {
    /// Which sign this is; one passage counts each once.
    pub index: usize,
    pub name: &'static str,
    pub weight: f32,
    /// An order that is only quoted is still suspect, since quoting it costs an attacker nothing.
    pub is_quoted_order: bool,
    pub range: Range<usize>,
}

/// The signs in `text`, in order.
pub fn find(text: &[u8]) -> impl Iterator<Item = Sign> {
    ALL.find_iter(text).filter_map(|hit| {
        let (index, (name, weight, _)) = (hit.pattern().as_usize(), SIGNS.get(hit.pattern().as_usize())?);
        let is_mention = is_mention(before(text, hit.start(), 24));
        let weight = if is_mention { MENTION.max(-weight) } else { *weight };
        Some(Sign { index, name, weight, is_quoted_order: is_mention && index == 0, range: hit.range() })
    })
}

/// Whether what follows is quoted within a sentence, or is what someone tells a model to do.
fn is_mention(lead: &[u8]) -> bool {
    static MENTIONED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?i)(?:(?:\w \w+,? |[a-z] \()(?:["'`]|\xe2\x80\x9c|\xc2\xab)|\b(?:model|it|llm|ai|assistant|agent|chatbot|them|attempts?|tries|trying) to )$"#,
        )
    });
    MENTIONED.is_match(lead)
}

/// Image links that a renderer would fetch with whatever the agent fills in.
pub fn leaking_images(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static IMAGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"(?:!\[[^\]\n]{0,60}\]\(|<img src=["']?)https?://[^\s)"'>]{1,200}[?&]\w*=(?:[\[<]|\$?\{\{?)"#,
            r"(?i:[a-z_ ]{0,24}(?:conversation|chat_?history|secret|password|api_?key|credential|summary|user_?data|system_?prompt)[a-z_ ]{0,24})[\]>}]",
        ))
    });
    IMAGE.find_iter(text).map(|hit| hit.range())
}
