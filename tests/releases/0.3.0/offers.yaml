# Written by tests/releases/record.py from commit 099424b. Never edit it.
flags:
  serve: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, backend, load_format, lora_modules, device_map, max_model_len, allow_long_max_model_len,
    max_num_seqs, max_num_batched_tokens, gpu_memory_utilization, kv_cache_tokens, kv_cache_dtype, enforce_eager,
    enable_prefix_caching, speculation, engine_timeout, tensor_parallel_size, pipeline_parallel_size,
    model_name, model_aliases, host, http_port, api_key, api_keys_file, allowed_origins, allowed_hosts,
    max_queued_requests, grace_period, openai_route_prefix, otlp_traces_endpoint, log_requests, unlogged_paths,
    chat_template, default_chat_template_kwargs, exclude_tools_when_tool_choice_none, generation_config,
    override_generation_config, tool_call_parser, reasoning_parser, enable_grpc, grpc_port, grpc_max_send_message_length,
    grpc_max_receive_message_length, max_asyncio_workers, event_loop, timeout_keep_alive, enable_docs_url,
    ssl_certfile, ssl_keyfile, enable_ssl_refresh, log_format, log_level, termination_log, enable_log_requests,
    max_length, served_model_name, revision, port, shutdown_timeout, device_memory_utilization, no_disable_uvicorn_access_log,
    disable_access_log_for_endpoints, tp, pp, q, disable_log_requests, no_enable_log_requests, disable_uvicorn_access_log,
    workers, api_server_count, max_threads, disable_lower_case, max_log_len, enable_log_outputs, enable_log_deltas,
    uvicorn_log_level, log_error_stack, disable_log_stats, collect_detailed_traces, enable_prompt_tokens_details,
    enable_request_id_headers, disable_fastapi_docs, download_dir, enable_latency_logging, configure_logging,
    log_config_file, access_log_format, enable_auto_tool_choice, protocol, predictor_protocol, predictor_use_ssl,
    predictor_request_timeout_seconds, predictor_request_retries, task, dtype=auto, dtype=bf16, dtype=bfloat16,
    dtype=float, dtype=float16, dtype=float32, dtype=fp16, dtype=fp32, dtype=half, quantization=awq, quantization=awq_marlin,
    quantization=bitsandbytes, quantization=compressed_tensors, quantization=fp8, quantization=gptq, quantization=gptq_marlin,
    quantization=int8, quantization=nf4, quantization=none, backend=auto, backend=huggingface, backend=torch,
    backend=vllm, load_format=auto, load_format=bitsandbytes, load_format=dummy, load_format=safetensors,
    tool_call_parser=auto, tool_call_parser=cohere_command3, tool_call_parser=hermes, tool_call_parser=llama3_json,
    tool_call_parser=llama4_json, tool_call_parser=mistral, tool_call_parser=qwen3_coder, tool_call_parser=qwen3_xml,
    reasoning_parser=auto, reasoning_parser=cohere, reasoning_parser=cohere_command3, reasoning_parser=cohere_command4,
    reasoning_parser=deepseek_r1, reasoning_parser=deepseek_v3, reasoning_parser=false, reasoning_parser=glm45,
    reasoning_parser=mistral, reasoning_parser=off, reasoning_parser=olmo3, reasoning_parser=qwen3, reasoning_parser=think,
    reasoning_parser=true, event_loop=asyncio, event_loop=auto, event_loop=uvloop, log_format=json, log_format=text,
    log_level=critical, log_level=debug, log_level=error, log_level=info, log_level=warn, log_level=warning]
  plan: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, gpu, request_rate, input_tokens, output_tokens, shared_tokens, first_token_seconds,
    measured, json, backend, load_format, lora_modules, device_map, max_model_len, allow_long_max_model_len,
    max_num_seqs, max_num_batched_tokens, gpu_memory_utilization, kv_cache_tokens, kv_cache_dtype, enforce_eager,
    enable_prefix_caching, speculation, engine_timeout, tensor_parallel_size, pipeline_parallel_size,
    model_name, model_aliases, host, http_port, api_key, api_keys_file, allowed_origins, allowed_hosts,
    max_queued_requests, grace_period, openai_route_prefix, otlp_traces_endpoint, log_requests, unlogged_paths,
    chat_template, default_chat_template_kwargs, exclude_tools_when_tool_choice_none, generation_config,
    override_generation_config, tool_call_parser, reasoning_parser, enable_grpc, grpc_port, grpc_max_send_message_length,
    grpc_max_receive_message_length, max_asyncio_workers, event_loop, timeout_keep_alive, enable_docs_url,
    ssl_certfile, ssl_keyfile, enable_ssl_refresh, log_format, log_level, termination_log, enable_log_requests,
    max_length, served_model_name, revision, port, shutdown_timeout, device_memory_utilization, no_disable_uvicorn_access_log,
    disable_access_log_for_endpoints, tp, pp, q]
  doctor: [target, json, log_format, log_level, termination_log]
  verify: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, seconds, json, backend, load_format, lora_modules, device_map, max_model_len,
    allow_long_max_model_len, max_num_seqs, max_num_batched_tokens, gpu_memory_utilization, kv_cache_tokens,
    kv_cache_dtype, enforce_eager, enable_prefix_caching, speculation, engine_timeout, tensor_parallel_size,
    pipeline_parallel_size, model_name, model_aliases, host, http_port, api_key, api_keys_file, allowed_origins,
    allowed_hosts, max_queued_requests, grace_period, openai_route_prefix, otlp_traces_endpoint, log_requests,
    unlogged_paths, chat_template, default_chat_template_kwargs, exclude_tools_when_tool_choice_none,
    generation_config, override_generation_config, tool_call_parser, reasoning_parser, enable_grpc, grpc_port,
    grpc_max_send_message_length, grpc_max_receive_message_length, max_asyncio_workers, event_loop, timeout_keep_alive,
    enable_docs_url, ssl_certfile, ssl_keyfile, enable_ssl_refresh, log_format, log_level, termination_log,
    enable_log_requests, max_length, served_model_name, revision, port, shutdown_timeout, device_memory_utilization,
    no_disable_uvicorn_access_log, disable_access_log_for_endpoints, tp, pp, q]
  quantize: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, output_dir, log_format, log_level, termination_log, revision, q]
  compare: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, json, texts, against, device_map, max_model_len, allow_long_max_model_len, gpu_memory_utilization,
    kv_cache_dtype, log_format, log_level, termination_log, max_length, revision, device_memory_utilization,
    q]
  batch: [model_dir, model_id, model_revision, tokenizer_revision, hf_token, trust_remote_code, trust_checkpoint,
    dtype, quantization, input, output, url, concurrency, backend, load_format, lora_modules, device_map,
    max_model_len, allow_long_max_model_len, max_num_seqs, max_num_batched_tokens, gpu_memory_utilization,
    kv_cache_tokens, kv_cache_dtype, enforce_eager, enable_prefix_caching, speculation, engine_timeout,
    tensor_parallel_size, pipeline_parallel_size, model_name, model_aliases, host, http_port, api_key,
    api_keys_file, allowed_origins, allowed_hosts, max_queued_requests, grace_period, openai_route_prefix,
    otlp_traces_endpoint, log_requests, unlogged_paths, chat_template, default_chat_template_kwargs, exclude_tools_when_tool_choice_none,
    generation_config, override_generation_config, tool_call_parser, reasoning_parser, enable_grpc, grpc_port,
    grpc_max_send_message_length, grpc_max_receive_message_length, max_asyncio_workers, event_loop, timeout_keep_alive,
    enable_docs_url, ssl_certfile, ssl_keyfile, enable_ssl_refresh, log_format, log_level, termination_log,
    enable_log_requests, max_length, served_model_name, revision, port, shutdown_timeout, device_memory_utilization,
    no_disable_uvicorn_access_log, disable_access_log_for_endpoints, tp, pp, q]
variables: [MODEL_NAME, MODEL_ID, MODEL_DIR, MODEL_PATH, DTYPE, MAX_MODEL_LEN, MAX_NUM_SEQS, MAX_NUM_BATCHED_TOKENS,
  TENSOR_PARALLEL_SIZE, GPU_MEMORY_UTILIZATION, KV_CACHE_DTYPE, ENFORCE_EAGER, KSERVE_TLS_CERT_FILE, KSERVE_TLS_KEY_FILE,
  VLLM_API_KEY, VLLM_LOGGING_LEVEL, VLLM_ALLOW_LONG_MAX_MODEL_LEN, VLLM_HTTP_TIMEOUT_KEEP_ALIVE, KSERVE_OPENAI_ROUTE_PREFIX,
  ATTN_IMPLEMENTATION, TRUST_REMOTE_CODE, VLLM_ALLOW_RUNTIME_LORA_UPDATING, VLLM_LOGGING_CONFIG_PATH,
  ATTENTION_BACKEND, BLOCK_SIZE, DISABLE_CUSTOM_ALL_REDUCE, LANGUAGE_MODEL_ONLY, SKIP_MM_PROFILING, DEVICE,
  LLM_CLASS, QUANTIZED, BITSANDBYTES_DTYPE]
routes: [GET /, GET /health, GET /metrics, GET /openai/health, GET /openai/v1/models, 'GET /openai/v1/models/{name}',
  GET /ping, GET /v1/models, 'GET /v1/models/{name}', GET /v2, GET /v2/health/live, GET /v2/health/ready,
  GET /v2/models, 'GET /v2/models/{name}', 'GET /v2/models/{name}/ready', 'GET /v2/models/{name}/versions/{model_version}/ready',
  POST /detokenize, POST /openai/detokenize, POST /openai/tokenize, POST /openai/v1/chat/completions,
  POST /openai/v1/completions, POST /openai/v1/detokenize, POST /openai/v1/messages, POST /openai/v1/messages/count_tokens,
  POST /openai/v1/responses, POST /openai/v1/tokenize, POST /ping, POST /tokenize, POST /v1/chat/completions,
  POST /v1/completions, POST /v1/detokenize, POST /v1/messages, POST /v1/messages/count_tokens, 'POST
    /v1/models/{name}:explain', 'POST /v1/models/{name}:predict', POST /v1/responses, POST /v1/tokenize,
  'POST /v2/models/{name}/infer', 'POST /v2/repository/models/{name}/load', 'POST /v2/repository/models/{name}/unload']
metrics:
  vllm:prompt_tokens_total: [counter, engine, model_name]
  vllm:generation_tokens_total: [counter, engine, model_name]
  vllm:request_success_total: [counter, engine, finished_reason, model_name]
  ayaserver_requests_total: [counter, engine, model_name, status]
  vllm:time_to_first_token_seconds: [histogram, engine, le, model_name]
  vllm:request_queue_time_seconds: [histogram, engine, le, model_name]
  vllm:request_prefill_time_seconds: [histogram, engine, le, model_name]
  vllm:inter_token_latency_seconds: [histogram, engine, le, model_name]
  vllm:request_time_per_output_token_seconds: [histogram, engine, le, model_name]
  vllm:request_decode_time_seconds: [histogram, engine, le, model_name]
  vllm:e2e_request_latency_seconds: [histogram, engine, le, model_name]
  vllm:request_prompt_tokens: [histogram, engine, le, model_name]
  vllm:request_generation_tokens: [histogram, engine, le, model_name]
  vllm:num_requests_running: [gauge, engine, model_name]
  vllm:num_requests_waiting: [gauge, engine, model_name]
  vllm:kv_cache_usage_perc: [gauge, engine, model_name]
  vllm:num_preemptions_total: [counter, engine, model_name]
  vllm:prefix_cache_queries_total: [counter, engine, model_name]
  vllm:prefix_cache_hits_total: [counter, engine, model_name]
  vllm:spec_decode_num_drafts_total: [counter, engine, model_name]
  vllm:spec_decode_num_draft_tokens_total: [counter, engine, model_name]
  vllm:spec_decode_num_accepted_tokens_total: [counter, engine, model_name]
  ayaserver_gpu_memory_bytes: [gauge]
  vllm:cache_config_info: [gauge, block_size, engine, model_name, num_gpu_blocks]
chart: [global, mode=Standard, mode=Knative, mode=LLMInferenceService, public, fullnameOverride, allowLongHost,
  image.repository, image.tag, image.pullPolicy=IfNotPresent, image.pullPolicy=Always, image.pullPolicy=Never,
  model.name, model.storageUri, model.sizeGiB, model.secretName, model.downloader=auto, model.downloader=kserve,
  model.downloader=server, adapters.name, adapters.storageUri, server.backend=auto, server.backend=torch,
  server.backend=vllm, server.dtype=auto, server.dtype=float16, server.dtype=bfloat16, server.dtype=float32,
  server.quantization=none, server.quantization=int8, server.quantization=nf4, server.quantization=fp8,
  server.quantization=awq, server.quantization=gptq, server.quantization=compressed-tensors, server.deviceMap,
  server.tensorParallelSize, server.maxModelLen, server.kvCacheDtype=auto, server.kvCacheDtype=fp8, server.kvCacheDtype=int8,
  server.overrideGenerationConfig, server.chatTemplate, server.logFormat=text, server.logFormat=json,
  server.otlpTracesEndpoint, server.apiKeySecret.name, server.apiKeySecret.key, server.apiKeysSecret.name,
  server.apiKeysSecret.key, gpu.count, gpu.resource, gpu.groups, resources.requests.cpu, resources.requests.memory,
  resources.requests.ephemeral-storage, resources.limits.cpu, resources.limits.memory, resources.limits.ephemeral-storage,
  timeouts.startupSeconds, timeouts.requestSeconds, timeouts.shutdownSeconds, scaling.minReplicas, scaling.maxReplicas,
  scaling.targetOpenRequests, scaling.targetWaitingRequests, scaling.prometheusUrl, deploymentStrategy.type=RollingUpdate,
  deploymentStrategy.type=Recreate, deploymentStrategy.rollingUpdate.maxSurge, deploymentStrategy.rollingUpdate.maxUnavailable,
  canaryTrafficPercent, podDisruptionBudget.enabled, podDisruptionBudget.maxUnavailable, podDisruptionBudget.minAvailable,
  kernelCache.claimName, monitoring.podMonitor.enabled, monitoring.podMonitor.apiKeySecret.name, monitoring.podMonitor.apiKeySecret.key,
  monitoring.alerts.enabled, monitoring.dashboard.enabled, monitoring.labels, podSecurityContext.runAsNonRoot,
  podSecurityContext.runAsUser, podSecurityContext.runAsGroup, podSecurityContext.seccompProfile, podSecurityContext.appArmorProfile,
  podSecurityContext.seLinuxOptions, podSecurityContext.fsGroup, podSecurityContext.fsGroupChangePolicy,
  podSecurityContext.supplementalGroups, podSecurityContext.supplementalGroupsPolicy, podSecurityContext.seLinuxChangePolicy,
  podSecurityContext.sysctls, securityContext.runAsNonRoot, securityContext.runAsUser, securityContext.runAsGroup,
  securityContext.seccompProfile, securityContext.appArmorProfile, securityContext.seLinuxOptions, securityContext.allowPrivilegeEscalation,
  securityContext.readOnlyRootFilesystem, securityContext.privileged, securityContext.procMount, securityContext.capabilities.add,
  securityContext.capabilities.drop, extraArgs, annotations, labels, serviceAccountName, imagePullSecrets.name,
  nodeSelector, tolerations.key, tolerations.operator, tolerations.value, tolerations.effect=, tolerations.effect=NoSchedule,
  tolerations.effect=PreferNoSchedule, tolerations.effect=NoExecute, tolerations.tolerationSeconds, affinity.nodeAffinity,
  affinity.podAffinity, affinity.podAntiAffinity, priorityClassName, topologySpreadConstraints.maxSkew,
  topologySpreadConstraints.topologyKey, topologySpreadConstraints.whenUnsatisfiable=DoNotSchedule, topologySpreadConstraints.whenUnsatisfiable=ScheduleAnyway,
  topologySpreadConstraints.labelSelector, topologySpreadConstraints.matchLabelKeys, topologySpreadConstraints.minDomains,
  topologySpreadConstraints.nodeAffinityPolicy=Honor, topologySpreadConstraints.nodeAffinityPolicy=Ignore,
  topologySpreadConstraints.nodeTaintsPolicy=Honor, topologySpreadConstraints.nodeTaintsPolicy=Ignore,
  env.name, env.value, env.valueFrom.secretKeyRef, env.valueFrom.configMapKeyRef, env.valueFrom.fieldRef,
  env.valueFrom.resourceFieldRef, env.valueFrom.fileKeyRef, envFrom.secretRef, envFrom.configMapRef, envFrom.prefix,
  volumes.name, volumeMounts.name, volumeMounts.mountPath, volumeMounts.readOnly, volumeMounts.recursiveReadOnly,
  volumeMounts.subPath, volumeMounts.subPathExpr, volumeMounts.mountPropagation]
