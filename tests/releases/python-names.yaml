# The arguments of the documented names, as released. One with = has a default.
__main__:main: (argv=)
settings:Settings: (*, model_dir=, model_id=, model_revision=, tokenizer_revision=, trust_remote_code=,
  dtype=, quantization=, gpu=, target=, json=, output_dir=, texts=, against=, input=, output=,
  url=, concurrency=, backend=, load_format=, lora_modules=, device_map=, max_model_len=, max_num_seqs=,
  max_num_batched_tokens=, gpu_memory_utilization=, kv_cache_tokens=, kv_cache_dtype=, enforce_eager=,
  enable_prefix_caching=, speculation=, engine_timeout=, tensor_parallel_size=, pipeline_parallel_size=,
  model_name=, host=, http_port=, api_key=, api_keys_file=, max_queued_requests=, grace_period=,
  openai_route_prefix=, otlp_traces_endpoint=, log_requests=, chat_template=, reasoning_parser=,
  enable_grpc=, grpc_port=, grpc_max_send_message_length=, grpc_max_receive_message_length=,
  max_asyncio_workers=, event_loop=, timeout_keep_alive=, enable_docs_url=, ssl_certfile=, ssl_keyfile=,
  log_format=, termination_log=, vllm_args=, c_compiler=, triton_cache=, model_arrives_late=,
  notices=, hf_token=, trust_checkpoint=, request_rate=, input_tokens=, output_tokens=, shared_tokens=,
  first_token_seconds=, measured=, seconds=, allow_long_max_model_len=, model_aliases=, allowed_origins=,
  allowed_hosts=, unlogged_paths=, default_chat_template_kwargs=, exclude_tools_when_tool_choice_none=,
  generation_config=, override_generation_config=, tool_call_parser=, enable_ssl_refresh=, log_level=,
  other_api_keys=)
settings:parse: (argv, environ)
model:AyaModel: (settings, service)
model_server:Server: (settings, listener, url)
model_server:Server.run: (self)
api.service:Service: (settings)
contract:Backend.start: (self)
contract:Backend.generate: (self, request_id, prompt, sampling)
contract:Backend.stats: (self)
contract:Backend.wait_until_dead: (self)
contract:Backend.stop: (self)
contract:Sampling: (*, max_tokens, min_tokens=, temperature=, top_k=, top_p=, min_p=, seed=,
  presence_penalty=, frequency_penalty=, repetition_penalty=, logit_bias=, stop_token_ids=,
  logprobs=, prompt_logprobs=, json_schema=, priority=, key=, group=, cache_salt=, grammar=,
  grammar_field=, prediction=, adapter=, labels=)
contract:Output: (*, token_ids, logprobs=, prompt_logprobs=, cached_tokens=, finish_reason=,
  label_logprobs=, prefill_seconds=)
contract:Logprobs: (chosen, top)
contract:Capacity: (*, max_model_len, kv_block_tokens, kv_blocks, reads_predictions=)
contract:Stats: (*, running=, waiting=, kv_cache_usage=, preemptions=, prefix_queries=, prefix_hits=,
  gpu_memory_bytes=, drafts=, draft_tokens=, accepted_tokens=)
backends.choose:create_backend: (settings, checkpoint)
backends.choose:plan_for_backend: (settings, checkpoint, hardware)
checkpoint.checkpoint:open_checkpoint: (settings, *, need_weights=)
checkpoint.checkpoint:Checkpoint: (*, folder, tokenizer_folder, config, family, architecture,
  unsupported, dtype, quantization, vocab_size, max_positions, eos_token_ids, shards=, file_bytes=,
  formats=, outline=, adapters=, fingerprint=, options_apart=, generation=, trusted=, note=)
hardware.cards:named: (spec)
hardware.detect:detect: ()
planning.plan:Plan: (*, backend, dtype, quantization, max_model_len, max_num_seqs, max_num_batched_tokens,
  weights_bytes, kv_cache_tokens, devices, device_map, decode_tokens_per_second=, partial=,
  notes=, warnings=, remedies=, gpus_needed=, four_bit_kv_tokens=, tokens_per_second_in_turns=,
  kv_cache_dtype=)
errors:RequestError: (message, *, status=, param=, code=)
