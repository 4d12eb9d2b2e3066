//! Puts a message into the model's chat template, as transformers' `apply_chat_template` does.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Deserialize;

use crate::checkpoint::Checkpoint;
use crate::settings::Settings;

const TEMPLATE_FILE: &str = "chat_template.jinja";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// The variables by which a template names special tokens.
const TOKEN_NAMES: [&str; 7] =
    ["bos_token", "cls_token", "eos_token", "mask_token", "pad_token", "sep_token", "unk_token"];

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither a template nor a list of named ones")]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is not a token")]
enum Token {
    Text(String),
    Object { content: String },
}

/// The text of a chat in which the user has sent this message, and the model is about to answer.
pub fn render(checkpoint: &Checkpoint, message: &str) -> Result<String> {
    let template = template(checkpoint)?;
    let template = template.context("the model has no chat template (`--raw` needs none)")?;
    let variables = context! {
        messages => vec![context! { role => "user", content => message }],
        add_generation_prompt => true,
        tools => (),
        documents => (),
        ..special_tokens(checkpoint)?
    };
    let text = environment()?.render_named_str("chat_template", &template, variables);
    text.context("cannot apply the model's chat template (`--raw` needs none)")
}

fn template(checkpoint: &Checkpoint) -> Result<Option<String>> {
    if checkpoint.has(TEMPLATE_FILE) {
        return checkpoint.text(TEMPLATE_FILE).map(Some);
    }
    checkpoint.optional_settings(TOKENIZER_CONFIG, |mut settings| {
        // A server's JSON message would otherwise pass for a file with no settings.
        settings.require_off(&["error"])?;
        Ok(match settings.take_or("chat_template", None)? {
            Some(Templates::One(template)) => Some(template),
            Some(Templates::Named(all)) => {
                all.into_iter().find(|it| it.name == "default").map(|it| it.template)
            }
            None => None,
        })
    })
}

fn special_tokens(checkpoint: &Checkpoint) -> Result<Value> {
    let named_in = |mut settings: Settings| {
        let mut tokens = BTreeMap::new();
        for name in TOKEN_NAMES {
            if let Some(Token::Text(text) | Token::Object { content: text }) =
                settings.take_or(name, None)?
            {
                tokens.insert(name, text);
            }
        }
        Ok(tokens)
    };
    let mut tokens = checkpoint.optional_settings("special_tokens_map.json", named_in)?;
    tokens.extend(checkpoint.optional_settings(TOKENIZER_CONFIG, named_in)?);
    Ok(tokens.into())
}

/// Templates expect the whitespace rules and the functions that transformers gives them, and
/// the methods of Python's strings.
fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let failure = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    environment.add_function("raise_exception", move |message| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", move |format: &str| {
        let now = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
        now.map_err(|error| failure(error.to_string()))
    });
    Ok(environment)
}
