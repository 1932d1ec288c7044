//! The `--model` and `--base-url` options that the examples share.

use staterail::llm::{Endpoint, LlmError, Model};

/// Which model an example talks to.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ModelArgs {
    /// The model to ask, such as gpt-6-luna, claude-sonnet-5-6 or gemini-3.8-flash [default: a stand-in]
    #[arg(long, global = true, value_name = "NAME")]
    pub model: Option<String>,

    /// The OpenAI-compatible server that has the model, such as http://127.0.0.1:8080/v1
    #[arg(long, global = true, value_name = "URL", requires = "model")]
    #[allow(rustdoc::bare_urls, reason = "this is help text")]
    pub base_url: Option<String>,
}

impl ModelArgs {
    /// The model that was asked for. Without one it says so on standard error, and gives `stand_in`.
    pub fn connect(&self, stand_in: Model) -> Result<Model, LlmError> {
        let Some(name) = &self.model else {
            eprintln!(
                "No --model given: a {} answers in place of a model.",
                stand_in.name()
            );
            return Ok(stand_in);
        };
        let endpoint = Endpoint::new(name);
        match &self.base_url {
            Some(url) => endpoint.base_url(url).connect(),
            None => endpoint.connect(),
        }
    }
}
