//! This test has a process of its own, because it counts the plans of the global context.

use std::path::Path;

use onednn::Context;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::llama::{Config, Llama};
use onednn_models::precision::Precision;

#[test]
fn only_the_first_decoded_token_makes_plans() -> anyhow::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/llama");
    let (checkpoint, context) = (Checkpoint::Folder(folder), Context::global()?);
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8, Precision::Int4] {
        let model = Llama::load(&Config::read(&checkpoint)?, &checkpoint.weights()?, precision)?;
        let (mut cache, at_start) = (model.cache(600)?, context.stats().misses);
        model.logits(&[5, 6, 7], &mut cache)?;
        model.logits(&[8], &mut cache)?;
        let made = context.stats().misses;
        assert!(made > at_start);
        while cache.room() > 0 {
            model.logits(&[9], &mut cache)?;
        }
        assert_eq!(context.stats().misses, made, "{precision:?}");
    }
    Ok(())
}
