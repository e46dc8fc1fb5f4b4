// Package target opens a Hugging Face checkpoint, as published, as a [speculative.Target]. It reads the Kimi K2
// family, DeepSeek-V3, Kimi K3, Kimi-Linear, gpt-oss, Llama, Mistral, GraniteMoe, Qwen2, Qwen3 and Qwen3.5, in any
// format that package quant knows. Most programs use it through engine.Open.
//
// # How a config is read
//
// A config.json means what it means to the transformers library. Keys that transformers ignores for an architecture
// are usually ignored here too. When a config gives a setting twice, these win:
//
//   - model_type over architectures, if eaglet knows both.
//   - rope_scaling over rope_parameters. The rope_theta in rope_parameters is then lost too, so add a scaling to
//     rope_parameters itself. See rope.Parse for the other rotary keys.
//   - A key in Kimi's text_config over the same key at the top, except for tie_word_embeddings and
//     quantization_config.
//   - num_local_experts over num_experts and n_routed_experts, except in Kimi-Linear and gpt-oss.
//   - Moonshot's names for Kimi-Linear's settings over transformers' names.
//   - The checkpoint's own lm_head.weight over tie_word_embeddings.
//
// With YaRN, the context is at least factor × original_max_position_embeddings.
//
// A setting that would change the output and is not implemented is an error that names the key. Examples are other
// kinds of rotary scaling, rotary settings for each type of layer, and other activation functions.
//
// # How files may be saved
//
// JSON and text files may have CRLF line ends or a byte-order mark, and may be in UTF-16 with such a mark. A whole
// number may be written as 10000.0 or 1e4. Comments and trailing commas are errors.
//
// A config's unknown fields are ignored. Fields that eaglet does not read may hold Python's NaN and Infinity.
//
// A null usually means that the key is left out. But a null sliding_window means no window. A null is an error in
// is_causal, rope_interleave, YaRN's truncate, and Kimi's or DeepSeek's norm_topk_prob and moe_renormalize. Those
// are on by default, but Python would take a null as off.
package target
