# The Grafana dashboard, three panels to a row. Each query is under its legend. PODS becomes the
# label matchers of the release's pods.
panels:
  - title: Open requests
    unit: short
    queries:
      running: sum(vllm:num_requests_running{PODS})
      waiting: sum(vllm:num_requests_waiting{PODS})
  - title: Tokens per second
    unit: short
    queries:
      prompt: sum(rate(vllm:prompt_tokens_total{PODS}[$__rate_interval]))
      generated: sum(rate(vllm:generation_tokens_total{PODS}[$__rate_interval]))
  - title: Finished requests
    unit: reqps
    queries:
      "{{finished_reason}}": sum by (finished_reason) (rate(vllm:request_success_total{PODS}[$__rate_interval]))
  - title: Time to first token
    unit: s
    queries:
      p50: histogram_quantile(0.5, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{PODS}[$__rate_interval])))
      p99: histogram_quantile(0.99, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{PODS}[$__rate_interval])))
  - title: Time in the queue
    unit: s
    queries:
      p50: histogram_quantile(0.5, sum by (le) (rate(vllm:request_queue_time_seconds_bucket{PODS}[$__rate_interval])))
      p99: histogram_quantile(0.99, sum by (le) (rate(vllm:request_queue_time_seconds_bucket{PODS}[$__rate_interval])))
  - title: Time to read the prompt (prefill)
    unit: s
    queries:
      p50: histogram_quantile(0.5, sum by (le) (rate(vllm:request_prefill_time_seconds_bucket{PODS}[$__rate_interval])))
      p99: histogram_quantile(0.99, sum by (le) (rate(vllm:request_prefill_time_seconds_bucket{PODS}[$__rate_interval])))
  - title: Time between tokens
    unit: s
    queries:
      p50: histogram_quantile(0.5, sum by (le) (rate(vllm:inter_token_latency_seconds_bucket{PODS}[$__rate_interval])))
      p99: histogram_quantile(0.99, sum by (le) (rate(vllm:inter_token_latency_seconds_bucket{PODS}[$__rate_interval])))
  - title: Prompt tokens found in the prefix cache
    unit: percentunit
    queries:
      share: sum(rate(vllm:prefix_cache_hits_total{PODS}[$__rate_interval])) / sum(rate(vllm:prefix_cache_queries_total{PODS}[$__rate_interval]))
  - title: Tokens a step with speculation
    unit: short
    queries:
      tokens: 1 + sum(rate(vllm:spec_decode_num_accepted_tokens_total{PODS}[$__rate_interval])) / sum(rate(vllm:spec_decode_num_drafts_total{PODS}[$__rate_interval]))
      rows: 1 + sum(rate(vllm:spec_decode_num_draft_tokens_total{PODS}[$__rate_interval])) / sum(rate(vllm:spec_decode_num_drafts_total{PODS}[$__rate_interval]))
  - title: Generated tokens that were accepted draft tokens
    unit: percentunit
    queries:
      share: sum(rate(vllm:spec_decode_num_accepted_tokens_total{PODS}[$__rate_interval])) / sum(rate(vllm:generation_tokens_total{PODS}[$__rate_interval]))
  - title: KV cache in use
    unit: percentunit
    queries:
      "{{pod}}": max by (pod) (vllm:kv_cache_usage_perc{PODS})
  - title: Preemptions
    unit: ops
    queries:
      "{{pod}}": sum by (pod) (rate(vllm:num_preemptions_total{PODS}[$__rate_interval]))
  - title: GPU memory
    unit: bytes
    queries:
      "{{pod}} {{device}}": max by (pod, device) (ayaserver_gpu_memory_bytes{PODS})
