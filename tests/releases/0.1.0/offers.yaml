# Written by tests/releases/record.py from commit 75c77b6. Never edit it.
flags:
  serve: [model_dir, model_id, model_revision, tokenizer_revision, trust_remote_code, dtype, quantization,
    backend, load_format, device_map, max_model_len, max_num_seqs, max_num_batched_tokens, gpu_memory_utilization,
    kv_cache_tokens, kv_cache_dtype, enforce_eager, enable_prefix_caching, engine_timeout, tensor_parallel_size,
    pipeline_parallel_size, model_name, host, http_port, api_key, max_queued_requests, grace_period, openai_route_prefix,
    log_requests, enable_grpc, grpc_port, grpc_max_send_message_length, grpc_max_receive_message_length,
    max_asyncio_workers, event_loop, timeout_keep_alive, enable_docs_url, ssl_certfile, ssl_keyfile, log_format,
    termination_log, enable_log_requests, max_length, served_model_name, revision, port, tp, pp, q, disable_log_requests,
    no_enable_log_requests, workers, max_threads, disable_lower_case, max_log_len, enable_latency_logging,
    configure_logging, log_config_file, access_log_format, protocol, predictor_protocol, predictor_use_ssl,
    predictor_request_timeout_seconds, predictor_request_retries, task, dtype=auto, dtype=bf16, dtype=bfloat16,
    dtype=float, dtype=float16, dtype=float32, dtype=fp16, dtype=fp32, dtype=half, quantization=awq, quantization=awq_marlin,
    quantization=bitsandbytes, quantization=fp8, quantization=gptq, quantization=gptq_marlin, quantization=int8,
    quantization=nf4, quantization=none, backend=auto, backend=huggingface, backend=torch, backend=vllm,
    load_format=auto, load_format=bitsandbytes, load_format=dummy, load_format=safetensors, event_loop=asyncio,
    event_loop=auto, event_loop=uvloop, log_format=json, log_format=text]
  plan: [model_dir, model_id, model_revision, tokenizer_revision, trust_remote_code, dtype, quantization,
    gpu, json, backend, load_format, device_map, max_model_len, max_num_seqs, max_num_batched_tokens,
    gpu_memory_utilization, kv_cache_tokens, kv_cache_dtype, enforce_eager, enable_prefix_caching, engine_timeout,
    tensor_parallel_size, pipeline_parallel_size, model_name, host, http_port, api_key, max_queued_requests,
    grace_period, openai_route_prefix, log_requests, enable_grpc, grpc_port, grpc_max_send_message_length,
    grpc_max_receive_message_length, max_asyncio_workers, event_loop, timeout_keep_alive, enable_docs_url,
    ssl_certfile, ssl_keyfile, log_format, termination_log, enable_log_requests, max_length, served_model_name,
    revision, port, tp, pp, q]
  doctor: [target, json, log_format, termination_log]
  quantize: [model_dir, model_id, model_revision, tokenizer_revision, trust_remote_code, dtype, quantization,
    output_dir, log_format, termination_log, revision, q]
variables: [MODEL_NAME, MODEL_PATH, DTYPE, KSERVE_TLS_CERT_FILE, KSERVE_TLS_KEY_FILE, KSERVE_OPENAI_ROUTE_PREFIX,
  ATTN_IMPLEMENTATION, DEVICE, LLM_CLASS, QUANTIZED, BITSANDBYTES_DTYPE]
routes: [GET /, GET /health, GET /metrics, GET /openai/health, GET /openai/v1/models, 'GET /openai/v1/models/{name}',
  GET /v1/models, 'GET /v1/models/{name}', GET /v2, GET /v2/health/live, GET /v2/health/ready, GET /v2/models,
  'GET /v2/models/{name}', 'GET /v2/models/{name}/ready', 'GET /v2/models/{name}/versions/{model_version}/ready',
  POST /openai/v1/chat/completions, POST /openai/v1/completions, POST /v1/chat/completions, POST /v1/completions,
  'POST /v1/models/{name}:explain', 'POST /v1/models/{name}:predict', 'POST /v2/models/{name}/infer',
  'POST /v2/repository/models/{name}/load', 'POST /v2/repository/models/{name}/unload']
metrics:
  vllm:prompt_tokens_total: [counter, engine, model_name]
  vllm:generation_tokens_total: [counter, engine, model_name]
  vllm:request_success_total: [counter, engine, finished_reason, model_name]
  ayaserver_requests_total: [counter, engine, model_name, status]
  vllm:time_to_first_token_seconds: [histogram, engine, le, model_name]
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
  ayaserver_gpu_memory_bytes: [gauge]
  vllm:cache_config_info: [gauge, block_size, engine, model_name, num_gpu_blocks]
chart: [global, mode=Standard, mode=Knative, fullnameOverride, image.repository, image.tag, image.pullPolicy=IfNotPresent,
  image.pullPolicy=Always, image.pullPolicy=Never, model.name, model.storageUri, model.sizeGiB, model.secretName,
  model.downloader=kserve, model.downloader=server, server.backend=auto, server.backend=torch, server.backend=vllm,
  server.dtype=auto, server.dtype=float16, server.dtype=bfloat16, server.dtype=float32, server.quantization=none,
  server.quantization=int8, server.quantization=nf4, server.quantization=fp8, server.quantization=awq,
  server.quantization=gptq, server.deviceMap, server.tensorParallelSize, server.maxModelLen, server.logFormat=text,
  server.logFormat=json, server.apiKeySecret.name, server.apiKeySecret.key, gpu.count, gpu.resource, gpu.groups,
  resources.requests.cpu, resources.requests.memory, resources.requests.ephemeral-storage, resources.limits.cpu,
  resources.limits.memory, resources.limits.ephemeral-storage, timeouts.startupSeconds, timeouts.requestSeconds,
  timeouts.shutdownSeconds, scaling.minReplicas, scaling.maxReplicas, scaling.targetOpenRequests, scaling.targetWaitingRequests,
  scaling.prometheusUrl, deploymentStrategy.type=RollingUpdate, deploymentStrategy.type=Recreate, deploymentStrategy.rollingUpdate.maxSurge,
  deploymentStrategy.rollingUpdate.maxUnavailable, kernelCache.claimName, monitoring.podMonitor.enabled,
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
  affinity.podAffinity, affinity.podAntiAffinity, env.name, env.value, env.valueFrom.secretKeyRef, env.valueFrom.configMapKeyRef,
  env.valueFrom.fieldRef, env.valueFrom.resourceFieldRef, env.valueFrom.fileKeyRef, envFrom.secretRef,
  envFrom.configMapRef, envFrom.prefix, volumes.name, volumeMounts.name, volumeMounts.mountPath, volumeMounts.readOnly,
  volumeMounts.recursiveReadOnly, volumeMounts.subPath, volumeMounts.subPathExpr, volumeMounts.mountPropagation]
