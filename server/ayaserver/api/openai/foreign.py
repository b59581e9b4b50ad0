"""Fields that this server does not implement, and what to send instead."""

# These tag a request, and have no bearing on its answer.
TAGS = frozenset({
    "cache_control", "metadata", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "request_id", "service_tier",
})  # fmt: skip
# Inside a message, part or tool: hints for a cache, and what clients keep of an earlier reply.
INNER_TAGS = frozenset({
    "annotations", "cache_control", "caller", "citations", "index", "logprobs", "parsed",
    "parsed_arguments", "parsed_output", "prompt_cache_breakpoint", "provider_specific_fields",
})  # fmt: skip
# Without these, the model would answer another question.
INNER_INSTEAD = {
    **dict.fromkeys(
        ("attachments", "audio", "audios", "files", "image", "images", "parts", "videos"),
        "This model reads only the text in 'content'.",
    ),
    **dict.fromkeys(("prefix", "partial"), "Set 'continue_final_message' to true."),
    "function_call": "Use 'tool_calls'.",
    **dict.fromkeys(("input_schema", "inputSchema"), "Use 'parameters'."),
}

INSTEAD = {
    "best_of": "Use 'n' with 'logprobs', and choose among the answers.",
    "prompt_logprobs": "On the completions route, use 'echo' with 'logprobs'.",
    "do_sample": "Set 'temperature' to 0 for greedy decoding.",
    "num_return_sequences": "Use 'n'.",
    "eos_token_id": "Use 'stop_token_ids'.",
    "random_seed": "Use 'seed'.",
    "chat_template": "Only the server's --chat_template can replace the model's template.",
    **dict.fromkeys(("messages", "tools", "documents"), "Send them to the chat completions route."),
    **dict.fromkeys(("functions", "function_call"), "Use 'tools' and 'tool_choice'."),
    **dict.fromkeys(("input", "instructions", "text"), "Send it to the responses route."),
    **dict.fromkeys(
        ("enable_thinking", "reasoning", "think", "thinking"),
        "Use 'reasoning_effort' or 'thinking_token_budget'.",
    ),
    **dict.fromkeys(("format", "response_schema"), "Use 'response_format'."),
    **dict.fromkeys(("adapter_id", "lora_path", "lora_request"), "Name the adapter in 'model'."),
    **dict.fromkeys(("image_data", "images"), "This model reads only text."),
    "repeat_penalty": "Use 'repetition_penalty'.",
    "prompt": "Send it to the completions route, or use 'messages'.",
    **dict.fromkeys(("max_new_tokens", "max_length", "max_output_tokens"), "Use 'max_tokens'."),
    **dict.fromkeys(("result_length", "n_predict", "num_predict"), "Use 'max_tokens'."),
    **dict.fromkeys(("min_new_tokens", "min_length"), "Use 'min_tokens'."),
    **dict.fromkeys(("stop_sequences", "stop_strings", "stop_words"), "Use 'stop'."),
    **dict.fromkeys(("bad_words", "bad_words_ids", "suppress_tokens"), "Use 'logit_bias'."),
    **dict.fromkeys(
        ("extra_body", "generation_config", "options", "parameters", "sampling_params"),
        "Put its fields at the top of the body.",
    ),
    **dict.fromkeys(("system", "preamble"), "Send it as a message with the role 'system'."),
    **dict.fromkeys(
        ("json_schema", "regex", "grammar", "guided_grammar"),
        "Use 'structured_outputs' with 'json', 'regex' or 'choice'.",
    ),
}
# Values that ask for nothing, where that is not false, zero or empty.
NEUTRAL: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "length_penalty": (1,),
    "repeat_penalty": (1,),
    "typical_p": (1,),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    # For these, even zero or an empty object asks for something.
    **dict.fromkeys(("add_generation_prompt", "prompt_logprobs", "web_search_options"), ()),
    **dict.fromkeys(("eos_token_id", "random_seed", "json_schema", "enable_thinking", "think"), ()),
    "spaces_between_special_tokens": (True, False),
}
# Other servers' settings. Those that a route implements are not looked up here.
KNOWN = frozenset({
    *INSTEAD, *NEUTRAL,
    "add_special_tokens", "allowed_token_ids", "audio", "chat_template_kwargs",
    "continue_final_message", "early_stopping", "echo", "guided_decoding_backend",
    "guided_whitespace_pattern", "kv_transfer_params", "logits_processors", "logprob_token_ids",
    "max_time", "media_io_kwargs", "mirostat", "mm_processor_kwargs", "moderation",
    "no_repeat_ngram_size", "penalty_alpha", "prompt_embeds", "repetition_detection",
    "return_prompt_text", "return_token_ids", "return_tokens_as_token_ids", "skip_special_tokens",
    "store", "structural_tag", "suffix", "thinking_token_budget", "top_a", "top_logprobs",
    "use_beam_search", "verbosity", "vllm_xargs",
})  # fmt: skip
