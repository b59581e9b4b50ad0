# Written by tests/compat/freeze.py from commit b0631d9. Never edit it.
ayaserver: []
ayaserver.__main__:
- main(argv=)
- python -m
ayaserver.api: []
ayaserver.api.admission:
- Admission(settings)
- Admission.hold(sequences, key, priority)
ayaserver.api.body:
- parse_body(data)
ayaserver.api.choices:
- Scored(token, offset, logprobs)
- Delta(index, text, scored, finish_reason, reasoning=, calls=, label_logprobs=)
- Choice(job, index, vocabulary)
- Choice.run(backend, request_id, metrics, arrived_at)
- interleave(streams)
ayaserver.api.connections:
- Connection(door, sock, **uvicorn)
- Connection.is_answering
- Connection.drop()
- Connection.tick()
- Connection.data_received(data)
- Connection.on_message_begin()
- Connection.on_header(name, value)
- Connection.on_headers_complete()
- Connection.on_body(body)
- Connection.on_response_complete()
- Connection.connection_lost(exc)
- Connection.send_400_response(msg)
- Door(listener, tls, **uvicorn)
- Door.close()
- Door.wait_closed() async
- Door.note_activity(connection)
- Door.let_in(app, scope, receive, send) async
ayaserver.api.constraints:
- constrained(sampling, request)
- without_effect(request)
ayaserver.api.exchange:
- error_response(error, path)
- Exchange(service, kind, scope, receive, send)
- Exchange.run() async
ayaserver.api.fields:
- R
- S
- LABELS
- KNOWN
- read_request(kind, body)
- convert(given, kind)
- unsupported(name, instead=)
- ignored_header(names)
ayaserver.api.guard:
- KeyGuard(app, service, key)
- KeyGuard.__call__(scope, receive, send) async
- BodyGuard(app, service=)
- BodyGuard.__call__(scope, receive, send) async
ayaserver.api.jobs:
- Job(*, request, sequences, prompt_tokens, echo, form=, without_tools=, ignored=)
- make_job(request, model)
- without_effect(request, model)
ayaserver.api.keys:
- Caller(name=, most_urgent=)
- Caller.priority(asked)
- Caller.salt(asked)
- UNNAMED
- CALLER
- Keys(key, file=)
- Keys.find(key)
ayaserver.api.kserve_bodies:
- JSON_LENGTH
- ONE_PROMPT
- check_values(body)
- plain_inference(body, json_length)
ayaserver.api.labels:
- Labels
- R
- label_tokens(request, tokenizer)
- with_room(request, labels)
- for_scoring(request, labels, asked, prompts)
- without_effect(request)
ayaserver.api.lanes:
- T
- ORDINARY
- LARGE_BODIES
- LOGPROBS
- FEW_TOKENS
- for_body(size)
- for_prompt(request, usual)
- run(lane, work, *arguments) async
ayaserver.api.lengths:
- truncate(prompt, request, model)
- answer_length(prompt, request, model, index=)
ayaserver.api.limits:
- CONNECTIONS
- HEADER_BYTES
- HEADERS
- HEADER_SECONDS
- PIPELINED
- BODY_BYTES
- BODY_SECONDS
- BODY_BYTES_IN_ALL
- NESTING
- CONTAINERS
- KSERVE_VALUES
- PROMPTS
- N
- SEQUENCES
- MESSAGES
- TOOLS
- TOOL_CALLS
- TOOL_SCHEMA_BYTES
- DOCUMENTS
- TEMPLATE_KWARGS
- TEMPLATE_VALUES
- LABELS
- LABEL_TOKENS
- TOKENIZED
- STOP_STRINGS
- STOP_LENGTH
- STOP_TOKEN_IDS
- LOGIT_BIASES
- LOGPROBS
- SCHEMA_BYTES
- SCHEMA_PROPERTIES
- SCHEMA_REPEATS
- SCHEMA_REFERENCES
- STALL_SECONDS
- UNREAD_BYTES
- UNREAD_BYTES_IN_ALL
- SALT_LENGTH
ayaserver.api.messages:
- turns(request)
- documents(request)
- variables(request)
ayaserver.api.outbox:
- Outbox(send)
- Outbox.blocked_seconds
- Outbox.put(part)
- Outbox.end(last_words=)
- Outbox.clear()
- Outbox.deliver() async
ayaserver.api.prompts:
- Prompt(token_ids, text=)
- completion_prompts(request, tokenizer, usable)
- chat_prompt(request, tokenizer, usable)
- unread_variables(request, tokenizer)
ayaserver.api.record:
- CLIENT_ID
- Record(path, client_id=, *, chat=)
- Record.fail(error)
- Record.explain(error)
- Record.start(job, choices)
- Record.stages(now)
- Record.fields()
ayaserver.api.replies:
- DONE
- encode
- event(payload)
- error_body(error)
- Reply(request_id, model_name, job, choices, vocabulary)
- Reply.whole(choices)
- Reply.whole_choice(deltas)
- Reply.chunk(delta)
- Reply.ending()
ayaserver.api.requests:
- Count
- Positive
- Fraction
- Penalty
- Bias
- Alternatives
- Stop
- Document
- StreamOptions(include_usage=, continuous_usage_stats=, include_obfuscation=)
- JsonSchema(schema, name=, description=, strict=)
- ResponseFormat(type, json_schema=)
- StructuredOutputs(json=, regex=, choice=, json_object=, disable_any_whitespace=, grammar=, structural_tag=,
  whitespace_pattern=, disable_additional_properties=)
- ContentPart(type, text=)
- Prediction(type, content)
- GenerationRequest(*, model=, n=, max_tokens=, max_completion_tokens=, min_tokens=, temperature=, top_p=,
  top_k=, min_p=, seed=, presence_penalty=, frequency_penalty=, repetition_penalty=, logit_bias=, stop=,
  stop_token_ids=, include_stop_str_in_output=, ignore_eos=, skip_special_tokens=, truncate_prompt_tokens=,
  truncation_side=, score_labels=, response_format=, stream=, stream_options=, structured_outputs=, guided_json=,
  guided_regex=, guided_choice=, priority=, cache_salt=, prediction=)
- CompletionRequest(*, model=, n=, max_tokens=, max_completion_tokens=, min_tokens=, temperature=, top_p=,
  top_k=, min_p=, seed=, presence_penalty=, frequency_penalty=, repetition_penalty=, logit_bias=, stop=,
  stop_token_ids=, include_stop_str_in_output=, ignore_eos=, skip_special_tokens=, truncate_prompt_tokens=,
  truncation_side=, score_labels=, response_format=, stream=, stream_options=, structured_outputs=, guided_json=,
  guided_regex=, guided_choice=, priority=, cache_salt=, prediction=, prompt, echo=, logprobs=, add_special_tokens=)
- Parameters(type=, properties=, required=)
- Function(name, description=, parameters=)
- Tool(type, function)
- Tools(tools)
- NamedChoice(function)
- CalledFunction(name, arguments=)
- ToolCall(function, id=, type=)
- Message(role, content=, name=, tool_calls=, function_call=, audio=, tool_call_id=, reasoning=, reasoning_content=)
- ChatRequest(*, model=, n=, max_tokens=, max_completion_tokens=, min_tokens=, temperature=, top_p=, top_k=,
  min_p=, seed=, presence_penalty=, frequency_penalty=, repetition_penalty=, logit_bias=, stop=, stop_token_ids=,
  include_stop_str_in_output=, ignore_eos=, skip_special_tokens=, truncate_prompt_tokens=, truncation_side=,
  score_labels=, response_format=, stream=, stream_options=, structured_outputs=, guided_json=, guided_regex=,
  guided_choice=, priority=, cache_salt=, prediction=, messages, logprobs=, top_logprobs=, add_generation_prompt=,
  continue_final_message=, tools=, tool_choice=, parallel_tool_calls=, include_reasoning=, documents=,
  chat_template_kwargs=)
- PredictRequest(*, model=, n=, max_tokens=, max_completion_tokens=, min_tokens=, temperature=, top_p=,
  top_k=, min_p=, seed=, presence_penalty=, frequency_penalty=, repetition_penalty=, logit_bias=, stop=,
  stop_token_ids=, include_stop_str_in_output=, ignore_eos=, skip_special_tokens=, truncate_prompt_tokens=,
  truncation_side=, score_labels=, response_format=, stream=, stream_options=, structured_outputs=, guided_json=,
  guided_regex=, guided_choice=, priority=, cache_salt=, prediction=, prompt, echo=, logprobs=, add_special_tokens=,
  result_length=)
ayaserver.api.routes:
- install(app, service)
ayaserver.api.sampling:
- shared_sampling(request, model, logprobs, echo)
- choice_seed(seed, choice)
ayaserver.api.schemas:
- ANY_OBJECT
- schema_of(response_format)
- schema_text(schema, field)
- invalid_schema(field, problem)
ayaserver.api.served:
- ServedModel(*, tokenizer, vocab_size, max_model_len, eos_token_ids, reads_predictions=)
- check_ids(token_ids, name, model)
ayaserver.api.service:
- Service(settings)
- Service.ready
- Service.attach(backend, capacity, tokenizer, checkpoint)
- Service.drain()
- Service.require_ready()
- Service.require_model(name)
- Service.predict(body) async
- Service.report(record)
- Service.answer(kind, body, record, name=)
ayaserver.api.tokenizing:
- Answer
- Tokenizing(service)
- Tokenizing.tokenize(http) async
- Tokenizing.detokenize(http) async
ayaserver.api.tools:
- offered_tools(request)
- may_call(request)
- with_call_grammar(sampling, request, tokenizer)
- without_effect(request, sampling)
- answer_form(request, prompt, sampling, tokenizer)
ayaserver.api.tracing:
- Tracer(endpoint, model_name)
- Tracer.trace(record)
- Tracer.flush()
ayaserver.api.truncation:
- cut(prompt, keep, request, tokenizer)
- less_room(request)
ayaserver.api.uploads:
- CLIENT_LEFT
- Uploads()
- Uploads.read(headers, receive) async
- Uploads.held(body)
- check_size(size)
ayaserver.backends: []
ayaserver.backends.child:
- ChildBackend(settings, checkpoint)
- ChildBackend.start() async
- ChildBackend.generate(request_id, prompt, sampling)
- ChildBackend.stats()
- ChildBackend.wait_until_dead() async
- ChildBackend.stop() async
ayaserver.backends.choose:
- INSTALL_VLLM
- create_backend(settings, checkpoint)
- choose_backend(settings, checkpoint)
- plan_for_backend(settings, checkpoint, hardware)
- why_vllm(settings, checkpoint)
ayaserver.backends.torch:
- TorchBackend(settings, checkpoint)
- TorchBackend.module
ayaserver.backends.vllm:
- VllmBackend(settings, checkpoint)
- VllmBackend.module
- VllmBackend.start() async
- VllmBackend.stop() async
ayaserver.backends.vllm.__main__:
- main()
- python -m
ayaserver.backends.vllm.adapters:
- RANKS
- TARGETS
- lora_flags(checkpoint)
- base_folder(checkpoint)
- lora_requests(checkpoint)
ayaserver.backends.vllm.arguments:
- BYTES_PER_LOGIT
- RESERVED
- passed_flags(settings)
- passed_number(settings, flag)
- command_line(settings, checkpoint, plan)
- parse(words)
ayaserver.backends.vllm.generation:
- MAX_STOP_TOKENS
- Generator(engine, checkpoint)
- Generator.load_adapters() async
- Generator.self_check() async
- Generator.generate(request_id, prompt, sampling)
ayaserver.backends.vllm.labels:
- CERTAIN
- Edge
- Run
- score_labels(run, prompt, sampling, cached) async
ayaserver.backends.vllm.output:
- VllmOutput(log_format)
- VllmOutput.settle()
- VllmOutput.root_cause()
- read_line(line)
ayaserver.backends.vllm.relay:
- BEATS_PER_ROLL_CALL
- Relay(engine, generator, tally, front)
- Relay.run() async
ayaserver.backends.vllm.rules:
- refuse_unsupported(settings, checkpoint, gpus)
- card_environment(gpus, has_aiter)
ayaserver.backends.vllm.scheduler:
- around(scheduler_class)
- make_scheduler(**arguments)
ayaserver.backends.vllm.startup:
- run(settings, checkpoint, front)
ayaserver.backends.vllm.stats:
- Tally(devices)
- Tally.make_logger(_config, engine_index=)
- Tally.record(engine_index, scheduler, iteration)
- Tally.watch_memory()
- Tally.stats()
ayaserver.backends.vllm.usher:
- follow_policy(scheduler)
ayaserver.backends.vllm.worker_node:
- work_for_first_node(words, options, front)
ayaserver.batch: []
ayaserver.batch.lines:
- CHAT
- COMPLETIONS
- PRIORITY
- Line(number, digest, custom_id=, path=, body=, fault=, ignored=)
- digest(*parts)
- count_lines(path)
- read_lines(path)
ayaserver.batch.local:
- Local(service)
- Local.answer(line) async
- load(settings)
ayaserver.batch.remote:
- FIRST_CONTACT_SECONDS
- OUTAGE_SECONDS
- LONGEST_PAUSE
- Remote(url, session, concurrency)
- Remote.answer(line) async
- connect(url, key, concurrency)
ayaserver.batch.results:
- ResultFile(path)
- ResultFile.claim(line)
- ResultFile.add_reply(line, status, body)
- ResultFile.add_fault(line)
- ResultFile.sync()
- ResultFile.close()
ayaserver.batch.unserved:
- MOST_HELD
- UnservedModels(results)
- UnservedModels.add_reply(line, status, body)
- UnservedModels.require_none()
ayaserver.checkpoint: []
ayaserver.checkpoint.adapter:
- ADAPTER_FILES
- refuse_lone_adapter(where, names)
- find_adapters(settings, folder, model, need_weights)
- warn_of_own_templates(adapters, tokenizer_folder)
ayaserver.checkpoint.arrival:
- WAIT_SECONDS
- wait_for_folder(folder) async
ayaserver.checkpoint.checkpoint:
- USE_VLLM
- Checkpoint(*, folder, tokenizer_folder, config, family, architecture, unsupported, dtype, quantization,
  vocab_size, max_positions, eos_token_ids, shards=, file_bytes=, formats=, outline=, adapters=)
- Checkpoint.is_quantized
- open_checkpoint(settings, *, need_weights=)
ayaserver.checkpoint.facts:
- read_family(config)
- read_facts(config)
- read_dtype(facts)
- read_context_length(facts, default)
- is_built_in(family)
- read_eos_token_ids(config, file, vocab_size)
ayaserver.checkpoint.files:
- read_start(path, size=)
- unreadable(path, error)
- read_json(path)
- check_plain_json(path)
ayaserver.checkpoint.hub:
- TOKENIZER_FILES
- NAMED_TEMPLATES
- PROGRESS_SECONDS
- fetch_config(model_id, revision)
- fetch_adapter(model_id, *, weights)
- fetch_own_adapter(model_id, folder, *, weights)
- fetch_files(model_id, folder, *, weights, tokenizer, code=)
ayaserver.checkpoint.orders:
- with_orders(formats, tensors)
ayaserver.checkpoint.outline:
- Outline(*, parameters, quantizable, kv_values_per_token)
- read_outline(config)
ayaserver.checkpoint.peft:
- ADAPTER_CONFIG
- ADAPTER_WEIGHTS
- MAX_RANK
- read_adapter(name, folder, model, need_weights)
ayaserver.checkpoint.shards:
- INDEX
- SINGLE
- ADAPTER
- PICKLES
- TensorHeader(dtype, shape, data_offsets)
- Headers
- shard_names(index)
- no_safetensors(where, names)
- find_shards(folder)
- read_headers(shards)
- check_index(folder, tensors)
- some(names)
ayaserver.checkpoint.tensors:
- saved_formats(model, config, tensors)
- check_tensors(folder, tensors, model, quantization, formats=)
ayaserver.checks:
- Check(name, ok, detail)
ayaserver.checks.bundles:
- bundled_targets(library)
ayaserver.checks.libraries:
- run_isolated(name, target)
- check_torch(target)
- covers(built, target)
- check_bitsandbytes(target)
- read_rocm_builds(folder, target, rocm=)
- check_kernels(target)
- CHECKS
- python -m
ayaserver.checks.machine:
- TorchBuild
- Machine(cards, torch_build, dev=)
- Machine.has_gpu
- this_machine()
- check_before_serving(settings, machine)
- check_gpus(machine)
- check_device_access(machine)
- check_compiler(settings)
- check_triton_cache(settings)
- check_shared_memory(machine, *, needed)
ayaserver.commands: []
ayaserver.commands.batch:
- run(settings)
ayaserver.commands.compare:
- PASSAGE_TOKENS
- Model
- run(settings)
ayaserver.commands.doctor:
- run(settings)
ayaserver.commands.plan:
- BAR_WIDTH
- run(settings)
ayaserver.commands.progress:
- progress(title, total, unit, settings)
ayaserver.commands.quantize:
- run(settings)
ayaserver.commands.serve:
- run(settings)
ayaserver.contract:
- FinishReason
- MAX_LOGPROBS
- MIN_TEMPERATURE
- Sampling(*, max_tokens, min_tokens=, temperature=, top_k=, top_p=, min_p=, seed=, presence_penalty=,
  frequency_penalty=, repetition_penalty=, logit_bias=, stop_token_ids=, logprobs=, prompt_logprobs=,
  json_schema=, priority=, key=, group=, cache_salt=, grammar=, grammar_field=, prediction=, adapter=,
  labels=)
- Logprobs(chosen, top)
- Output(*, token_ids, logprobs=, prompt_logprobs=, cached_tokens=, finish_reason=, label_logprobs=, prefill_seconds=)
- Stats(*, running=, waiting=, kv_cache_usage=, preemptions=, prefix_queries=, prefix_hits=, gpu_memory_bytes=,
  drafts=, draft_tokens=, accepted_tokens=)
- Capacity(*, max_model_len, kv_block_tokens, kv_blocks, reads_predictions=)
- Backend(*args, **kwargs)
- Backend.start() async
- Backend.generate(request_id, prompt, sampling)
- Backend.stats()
- Backend.wait_until_dead() async
- Backend.stop() async
ayaserver.engine: []
ayaserver.engine.__main__:
- main()
- python -m
ayaserver.engine.comparing:
- Passages
- Advance
- Trace(hidden, head, logit_scale)
- Trace.to(device)
- Trace.logprobs(text)
- Difference(tokens, perplexity, compared_perplexity, kl_divergence, same_top_token)
- passages_of(ids, length, bos)
- for_scoring(settings)
- start_scorer(settings, checkpoint)
- free_memory()
- trace(runner, texts, advance=)
- difference(first, compared, text, passages, advance=)
ayaserver.engine.core:
- Results
- Engine(runner, scheduler, overlap, speculator=)
- Engine.busy
- Engine.step(report=)
- Engine.stats(gpu_memory_bytes)
ayaserver.engine.execution: []
ayaserver.engine.execution.adjuster:
- MOST_SEEN
- Row(request, mask=, guesses=)
- Row.generated
- UNUSED_ROW
- Adjuster(seats, vocab, device)
- Adjuster.prepare(rows)
ayaserver.engine.execution.graphs:
- MAX_REREAD_TOKENS
- Recorder(two_streams)
- Recorder.record(work)
- Graphs(decoder, sizes, blocks, last_tokens, two_streams)
- Graphs.capture(size)
- Graphs.replay(chunks, awaited)
ayaserver.engine.execution.inputs:
- StepShape(rows, sequences, blocks)
- StepShape.pack(chunks, awaited)
- StepShape.unpack(packed, chunks, last_tokens)
ayaserver.engine.execution.labels:
- LabelScores(request, into, wanted, values)
- LabelScores.read()
- copy_tails(decoder, chunks)
- score_labels(decoder, chunks, hidden)
ayaserver.engine.execution.routing:
- Routing(names=)
- Routing.needed_by(chunks)
- Routing.prepend(packed, rows, runs)
- Routing.split(packed, rows)
- runs_of(chunks)
ayaserver.engine.execution.runner:
- Sampled(request, token, logprobs, finite)
- Launched(requests=, tokens=, scores=, prompt_scores=, done=, choice=, label_scores=)
- Launched.rows
- Launched.read()
- Runner(decoder, plan)
- Runner.forward(chunks)
- Runner.sample(chunks, hidden)
- pick(hidden, rows)
- mark(device)
ayaserver.engine.execution.sampler:
- GREEDY
- Scores(chosen, top_ids, top_values)
- Scores.of(logprobs, tokens, alternatives)
- Scores.read()
- download(tensor)
- draw_for(request, ahead=)
- Prepared(logits, finite, logprobs, alternatives, adjustments, draws)
- Chosen(tokens, checked, logits, scores)
- Sampler(decoder, seats)
- Sampler.masks(drafts)
- Sampler.prepare(rows, hidden)
- Sampler.choose(prepared, masks)
ayaserver.engine.execution.seats:
- Seats(count)
- Seats.assign(requests)
ayaserver.engine.loop:
- Loop(engine, checkpoint, inbox, send, grammars=)
- Loop.run()
ayaserver.engine.scheduling: []
ayaserver.engine.scheduling.blocks:
- SPARE_BLOCK
- BlockPool(size)
- BlockPool.free
- BlockPool.find(digests)
- BlockPool.take(count, shared=)
- BlockPool.release(blocks)
- BlockPool.remember(block, digest)
- BlockPool.forget(blocks)
ayaserver.engine.scheduling.labels:
- Wanted(label, position, token)
- Branch(trunk, label)
- LabelRequest(request_id, prompt, sampling)
- LabelRequest.is_behind
- LabelRequest.rows_to_score
- LabelRequest.totals
- LabelRequest.branch(pool, block_tokens, rows, most)
- LabelRequest.lose_blocks()
- LabelRequest.distrust_cache()
- wanted_of(request, start, end)
- make_request(request_id, prompt, sampling)
ayaserver.engine.scheduling.ration:
- Ration(rows, due, present)
- Ration.prompt_rows(request, left)
ayaserver.engine.scheduling.request:
- Request(request_id, prompt, sampling)
- Request.length
- Request.generated
- Request.is_behind
- Request.awaits_last_token
- Request.sits_out
- Request.is_scoring
- Request.rows_to_score
- Request.digests(blocks, block_tokens)
- Request.lose_blocks()
- Request.distrust_cache()
- Request.append(token)
ayaserver.engine.scheduling.scheduler:
- Chunk(request, start, end, samples)
- Chunk.rows
- Scheduler(blocks, block_tokens, max_running, budget, reuse_prefixes)
- Scheduler.add(request)
- Scheduler.end(request)
- Scheduler.retry(request)
- Scheduler.reserve(request, tokens)
- Scheduler.skip(request, count)
- Scheduler.schedule()
ayaserver.engine.speculation: []
ayaserver.engine.speculation.budget:
- MEMORY
- FIRST_TREES
- MARGIN
- CPU_FLUKES
- CPU_MARGIN
- Path
- Costs(plain, trees, on_cpu=)
- Luck(nodes)
- Luck.chances(flukes)
- Luck.add(paths, length)
- Luck.follow(tokens, step)
- share_rows(records, costs, most_rows)
ayaserver.engine.speculation.drafter:
- Checked(request, first_row, nodes=)
- Drafted(checked, seats, size, accepted, trees)
- Drafted.read()
- Drafter(decoder, seats, max_model_len)
- Drafter.draft(checked, choice, slots, size)
ayaserver.engine.speculation.speculator:
- IDLE_STEPS
- Counts(drafts=, guesses=, accepted=)
- Speculator(runner, plan, limits)
- Speculator.awaits_guesses
- Speculator.forward(chunks, scheduler)
- Speculator.sample(chunks, hidden)
- Speculator.read(launched)
ayaserver.engine.speculation.steps:
- Share(seat, rows, blocks, adapter=)
- TreeShape(rows, sequences)
- TreeShape.pack(shares, blocks, spare_seat)
- TreeShape.unpack(packed, trees, widest)
- TreeSteps(runner, trees, widest)
- TreeSteps.capture(shapes)
- TreeSteps.forward(shares)
ayaserver.engine.starting: []
ayaserver.engine.starting.device_kernels:
- T
- is_gpu(device)
- DeviceKernels(device, model, plan, trials, saved=, lora_rank=)
- DeviceKernels.can_be_captured
- DeviceKernels.check_kernels()
- DeviceKernels.tune_products(decoder)
- DeviceKernels.refine_products(decoder, capture)
ayaserver.engine.starting.products:
- Groups
- REPEATS
- SAMPLED_ROWS
- MAX_DROPPED
- ProductChoice(kernels, dtype, device, attempt)
- ProductChoice.choose(groups, portable)
- ProductChoice.refine(groups, lora_rank, capture)
- warn_of_denormals(matrices)
ayaserver.engine.starting.selfcheck:
- CHECKED_TOKENS
- CHECKED_BLOCKS
- TIMINGS
- TIMED_REPLAYS
- capture_graphs(runner, plan, trials, kernels=)
- check_generation(engine, plan)
ayaserver.engine.starting.speculation:
- NAME
- SEQUENCES
- GPU_ROWS
- CPU_ROWS
- PLAIN_ROWS
- CHECKED_TOKENS
- NewEngine
- start_speculation(setting, runner, plan, new_engine, trials)
- shapes(limits)
ayaserver.engine.starting.start:
- start_engine(start, announce)
- build_engine(start, plan, trials)
ayaserver.engine.starting.trials:
- T
- Trials(disabled, announce)
- Trials.attempt(name, work)
- Trials.timed(name)
ayaserver.errors:
- NOT_FINITE
- StartupError
- RequestError(message, *, status=, param=, code=)
- GenerationError
- EngineDeadError
- EngineStoppedError
ayaserver.formats:
- FORMATS
- OWN
- PACKED
- find(name)
- own(format)
- format_of(weight, quantization, saved)
- DENSE
- Format(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=)
- OwnFormat(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=,
  linear, spare=, note=)
ayaserver.formats.awq:
- Awq(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=, layout, order=, order_suffix=)
- Awq.tensors(weight, present)
- awq_format(options, module)
ayaserver.formats.compressed:
- METHOD
- Words(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=, layout, order=, order_suffix=)
- Words.tensors(weight, present)
- is_fp8(options)
- has_fp8(options)
- compressed_format(options, module)
ayaserver.formats.dense:
- Dense(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=)
- Dense.tensors(weight, present)
- Dense.memory_bytes(shape, itemsize)
- DENSE
ayaserver.formats.format:
- FLOATS
- WORDS
- Expected(shape=, dtypes=, other_shapes=)
- Format(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=)
- Format.memory_bytes(shape, itemsize)
- OwnFormat(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=,
  linear, spare=, note=)
- OwnFormat.tensors(weight, present)
- OwnFormat.holds(weight, present)
- OwnFormat.require_readable(options)
- OwnFormat.options(dtype)
- PackedFormat(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=,
  linear, spare=, note=)
- PackedFormat.packing(columns)
- PackedFormat.memory_bytes(shape, itemsize)
ayaserver.formats.fp8:
- UNUSED_SCALES
- STATIC_SCALES_NOTE
- Bytewise(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=,
  linear, spare=, note=, layout, order=, order_suffix=, block_rows=)
- Bytewise.scale_name(weight, present)
- Bytewise.tensors(weight, present)
- Bytewise.in_blocks(key, size)
- Bytewise.options(dtype)
- FP8
- require_plain_cache(options)
- fp8_format(options, module)
ayaserver.formats.gptq:
- USUAL_OPTIONS
- Gptq(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=, layout, order=, order_suffix=, zeros_less_one)
- Gptq.tensors(weight, present)
- gptq_format(options, module)
ayaserver.formats.int8:
- maxima_name(weight)
- order_name(weight)
- Int8(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=)
- Int8.tensors(weight, present)
- Int8.require_readable(options)
- Int8.options(dtype)
- Int8.packing(columns)
- INT8
ayaserver.formats.nf4:
- BLOCK
- NF4_STATE
- NF4_VALUES
- Nf4(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=)
- Nf4.tensors(weight, present)
- Nf4.require_readable(options)
- Nf4.options(dtype)
- Nf4.packing(columns)
- NF4
ayaserver.formats.packing:
- STRIP
- Packing(*, code, values, group=, has_zeros=, pairs_apart=, is_float8=)
- Packing.name
- Packing.bits
- Packing.words_shape(rows, columns)
- Packing.scales_shape(rows, columns)
- Packing.memory_bytes(rows, columns)
- BYTES
- NIBBLES
- NIBBLES_WITH_ZEROS
- FLOAT8
ayaserver.formats.saved:
- saved_format(config)
- saved_method(config)
- needs_fp8(config)
- require_own_format(config)
- stated_format(config, module)
- refuse_mlx(config)
ayaserver.formats.scaled:
- SMALLEST_GROUP
- UNREAD
- Scaled(*, name, bytes_per_weight=, made_by=, cost=, is_bitsandbytes=, needs_fp8=, needs_16_bits=, linear,
  spare=, note=, layout, order=, order_suffix=)
- Scaled.packing(columns)
- Scaled.groups(columns)
- Scaled.order_name(weight, present)
- beside(weight, suffix)
- in_groups(packing, size)
- nibbles(symmetric, group)
- require_among(method, options, key, *allowed)
- names(options, key)
- is_within(module, listed)
- matches(pattern, module, key)
ayaserver.grammars: []
ayaserver.grammars.__main__:
- Supervisor(control, tokenizer)
- Supervisor.run()
- main()
- python -m
ayaserver.grammars.lark:
- JSON_STYLE
- literal(text)
- regex(pattern)
- token(token_id)
- json_value(schema)
ayaserver.grammars.masks:
- WAIT_SECONDS
- Constraint(*args, **kwargs)
- Constraint.late
- Constraint.advance(token)
- Constraint.ask(draft)
- Constraint.start()
- Constraint.masks(until)
- fill_masks(grammars, out, drafts=, seconds=)
ayaserver.grammars.matching:
- make_tokenizer(text, vocab_size, eos)
- UnenforceableError
- Matching(tokenizer, source, shared)
- Matching.do(job)
- spell(source, tokenizer)
ayaserver.grammars.pool:
- source_of(sampling)
- refusal_of(sampling, problem)
- Pool(tokenizer_folder, vocab_size, eos)
- Pool.for_checkpoint(checkpoint)
- Pool.open(source, ends, owner=)
- Pool.poll(requests=, seconds=)
- Pool.close()
ayaserver.grammars.remote:
- Worker(source, words)
- Worker.busy
- Worker.owners
- Worker.start(supervisor)
- Worker.stop(refusal=)
- Worker.exchange(seconds=)
- Worker.send()
- Cursor(worker, ends, owner)
- Cursor.failure
- Cursor.ready
- Cursor.late
- Cursor.answered
- Cursor.advance(token)
- Cursor.ask(draft)
- Cursor.start()
- Cursor.masks(until)
- Cursor.next_move()
- Cursor.close()
- readable(connections, seconds)
ayaserver.grammars.turns:
- Turns()
- Turns.take(waiting, started)
ayaserver.grammars.wire:
- CPU_SECONDS
- TRIAL_SECONDS
- MASKS_A_DEADLINE
- WORKER_BYTES
- TOTAL_BYTES
- WORKERS
- MASKS_AT_ONCE
- ROWS
- SPARE_WORDS
- MOVES
- TOKENS
- CLOSED
- PROBLEM_BYTES
- Source(text, is_schema)
- Owner(key=, priority=)
- NOBODY
- Move(sequence, tokens, draft, ends)
- MaskJob(moves, closed)
- Done(results, mask_seconds)
- Refusal(problem, lasting=)
- mask_words(vocab_size)
- pair()
- send(connection, message)
- receive(connection)
ayaserver.grammars.worker:
- work(connection, memory, tokenizer)
ayaserver.grpc_server:
- GrpcServer(settings, owner)
- GrpcServer.ModelInfer(request, context) async
ayaserver.hardware: []
ayaserver.hardware.cards:
- MAX_NAMED_GPUS
- multiplies_fp8(target)
- Gpu(*, name, target, total_bytes, free_bytes, bandwidth=, compute_units=)
- Gpu.dtypes
- Gpu.has_fp8
- Hardware(*, gpus, host)
- Spec(name, target, gib, bandwidth, compute_units, clock, matrix_rate, lds_bytes=, devices=, is_partition=)
- Spec.partition(mode, parts)
- Spec.empty_gpu()
- SPECS
- CARDS
- spec_of_target(target)
- lds_bytes(target)
- identify(gpu)
- named(spec)
ayaserver.hardware.detect:
- detect()
- detect_in_subprocess()
- python -m
ayaserver.hardware.host:
- Host(*, total_bytes, free_bytes, dtypes=, cpus=)
- detect_host(root=)
ayaserver.hardware.kfd:
- TOPOLOGY
- Card(*, node, target, total_bytes, render_minor)
- read_cards(topology=)
ayaserver.kernels: []
ayaserver.kernels.accept:
- accept(guesses, sequences, sampled)
ayaserver.kernels.add_norm:
- add_norm(residual, updates, update_scale, weight, eps, centered)
ayaserver.kernels.adjust:
- CHUNK
- BIASES
- adjust(logits, adjustments)
ayaserver.kernels.attention:
- MAX_PARTS
- NO_WINDOW
- LIFT
- attention(queries, cache, batch, scale, window)
- paged_arguments(queries, cache, batch, scale, window)
ayaserver.kernels.attention_reference:
- ATTENTION_ROWS
- TOKENS_TOGETHER
- attention(queries, cache, batch, scale, window)
ayaserver.kernels.batch:
- Batch(positions, slots, starts, tables, row_counts, context_lengths, ancestors=, groups=, may_fork=)
- Batch.singles
- Batch.to(device)
- HeadNorm(query_gains, key_gains, eps, centered)
- Adjustments(rows, penalties, seen, biased, biases, guesses, masks)
- upload(host, device)
ayaserver.kernels.checking: []
ayaserver.kernels.checking.cases:
- Cases(*, device, dtype=, quantization=, packing=, hidden_size=, intermediate_size=, heads=, kv_heads=,
  head_dim=, vocab_size=, centered_norm=, rope_interleaved=, cache_blocks=, head_norm=, lora_rank=)
- Cases.add_norm(kernels)
- Cases.rope(kernels)
- Cases.attention(kernels)
- Cases.swiglu(kernels)
- Cases.dequantize(kernels)
- Cases.adjust(kernels)
- Cases.sample(kernels)
- Cases.tree_attention(kernels)
- Cases.recycle(kernels)
- Cases.accept(kernels)
- Cases.move(kernels)
- Cases.draft(kernels)
- Cases.lora(kernels)
- Cases.product(product, rows)
- Cases.long_product(product)
- Cases.matrix(rows, columns)
ayaserver.kernels.checking.compare:
- MismatchError
- require_close(got, want, dtype)
- check_kernel(name, kernels, cases)
- summary(error)
ayaserver.kernels.checking.draws:
- LEADERS
- EVEN
- HOT
- verdicts(sample, vocab, device)
ayaserver.kernels.checking.lora_cases:
- WIDTH
- SHORT
- LONG
- lora(kernels, random, rank)
ayaserver.kernels.checking.offline:
- compiling_for(name)
ayaserver.kernels.checking.survey:
- AMD_SHARED_BYTES
- CACHE_NAMES
- LARGE_CACHE_BLOCKS
- PACKINGS
- check_device(device, dtypes=, large_cache=)
- check_target(target, dtypes=)
- amd_excesses(compiled)
- without_spills(problems)
ayaserver.kernels.checking.tree_cases:
- PARENTS
- LINE
- tree_batch(device, cache_blocks=)
- recycle(kernels, device)
- accept(kernels, device)
- move(kernels, cache)
- draft(kernels, device)
ayaserver.kernels.cutoff:
- CHUNK
- TRIALS
- LOWEST_KEY
- NO_GOAL
- raise_floors(logits, shaping, floors, goals, by_count)
ayaserver.kernels.dequantize:
- BLOCK
- dequantize(matrix, dtype, portable=)
ayaserver.kernels.draft:
- LANES
- CANDIDATES
- THREE_TOKENS
- LONGEST_MATCH
- LOOKED_UP
- TRUST
- BY_TWO
- BY_ONE
- BY_ONE_ALONE
- draft(guesses, sequences, size)
ayaserver.kernels.float8:
- DEPTH
- BAND
- Float8Tiling(inputs, outputs, warps, stages)
- Float8Tiling.__call__(x, matrix, gated=)
- LibraryProduct()
- LibraryProduct.__call__(x, matrix, gated=)
- float8_ways(matrix)
ayaserver.kernels.lanes:
- Lanes(column_bits, rows)
- NVIDIA
- AMD
- on_cpu
- lanes_of(device)
ayaserver.kernels.lift:
- lift(x)
ayaserver.kernels.lora:
- ROWS
- WORDS
- STEP
- SHORT_SPLITS
- LONG_SPLITS
- OUTPUTS
- STAGES
- lora(x, base, updates, groups, gated, may_fork=)
ayaserver.kernels.lora_reference:
- GROUP_ROWS
- GROUP_WORDS
- Base
- LowRank(shrinks, expands, heights)
- most_groups(rows, adapters)
- group_rows(owners, adapters)
- lora(x, base, updates, groups, gated, may_fork=)
ayaserver.kernels.move:
- move(cache, slots, sequences, accepted)
ayaserver.kernels.packed:
- RUNS
- PackedMatrix(packing, shape, words, scales, lanes=)
- PackedMatrix.allocate(packing, rows, columns, device)
- PackedMatrix.device
- PackedMatrix.bits
- PackedMatrix.nbytes
- PackedMatrix.interleaved_rows
- PackedMatrix.together
- PackedMatrix.write(first_row, codes, scales, zeros=)
- PackedMatrix.read(rows)
- Matrix
- is_float8(matrix)
ayaserver.kernels.product:
- MAX_SPLITS
- MAX_SPLIT_TILES
- Tiling(inputs, outputs, strips, warps, stages, splits=, portable=)
- Tiling.tiles(matrix)
- Tiling.suits(matrix)
- Tiling.__call__(x, matrix, gated=)
ayaserver.kernels.recycle:
- NODES
- SUCCESSORS
- TOKEN_BITS
- SHARE_BITS
- TOKEN
- WHOLE
- MIXER
- KEPT
- recycle(guesses, sequences, probabilities, quotients, widest)
ayaserver.kernels.reference:
- DEQUANTIZED_VALUES
- FEW_ROWS
- Draw(temperature, top_k, top_p, min_p, seed)
- add_norm(residual, updates, update_scale, weight, eps, centered)
- rope(qkv, rotations, interleaved, cache, batch, norm=)
- linear(x, matrix)
- swiglu(gate_and_up)
- dequantize(matrix, dtype)
- adjust(logits, adjustments)
- float8_product(x, matrix, kind=)
- sample(logits, draws)
ayaserver.kernels.rope:
- rope(qkv, rotations, interleaved, cache, batch, norm=)
ayaserver.kernels.sample:
- sample(logits, draws)
ayaserver.kernels.streams:
- URGENT
- ORDINARY
- offshoot(stream, priority)
ayaserver.kernels.suite:
- TREE_NAMES
- NAMES
- ROW_BUCKETS
- FLOAT8_ROWS
- Product
- product_key(rows, matrix, gated)
- Kernels(add_norm=, rope=, attention=, swiglu=, dequantize=, sample=, products=, float8_product=, adjust=,
  tree_attention=, recycle=, accept=, move=, draft=, lora=, multiplies_in_float8=)
- Kernels.triton(names=)
- Kernels.linear(x, matrix, gated=)
- Kernels.dense(matrix, dtype)
ayaserver.kernels.swiglu:
- BLOCK
- swiglu(gate_and_up)
ayaserver.kernels.target:
- Target(vendor, shared_bytes, processors, name=)
- Target.is_cdna
- Target.is_radeon
- Target.drops_denormals
- Target.float8
- Target.matrix_options
- Target.is_roomy
- cdiv(count, size)
- next_power_of_2(count)
- target(device)
ayaserver.kernels.tree_attention:
- MAX_PARTS
- tree_attention(queries, cache, batch, scale, window)
ayaserver.kernels.tree_reference:
- tree_attention(queries, cache, batch, scale, window)
- recycle(guesses, sequences, probabilities, quotients, widest)
- accept(guesses, sequences, sampled)
- move(cache, slots, sequences, accepted)
- draft(guesses, sequences, size)
ayaserver.kernels.trees:
- NODES
- FIELDS
- SUCCESSORS
- TOKEN_BITS
- SHARE_BITS
- WHOLE
- MIXER
- PEAKS
- LONGEST_MATCH
- LOOKED_UP
- TRUST
- BY_TWO
- BY_ONE
- BY_ONE_ALONE
- KEPT
- Guesses(texts, recycled, trees)
- peaks_of(logits)
ayaserver.kernels.tuning:
- W
- Work
- LONG_ROWS
- MAX_SLEEP_CYCLES
- SPLITS
- TIMED_BYTES
- REPLAY_LAUNCHES
- STEP_TIE
- tilings(matrix, rows, portable=)
- microseconds(work, launches)
- prefer_blas(library)
- Tuner(kernels, dtype, device)
- Tuner.blas_library(matrix)
- Tuner.product(matrices, rows, gated, options)
- Tuner.fastest(matrices, rows, gated, ways)
- Tuner.product_in_step(key, tiling, matrix, capture, may_split_more)
- Tuner.save()
ayaserver.kernels.unpack: []
ayaserver.kernels.unpack.fp8: []
ayaserver.kernels.unpack.instructions: []
ayaserver.kernels.unpack.int4: []
ayaserver.kernels.unpack.int8:
- TOP_BITS
ayaserver.kernels.unpack.nf4:
- FLOAT16_TABLES
- BFLOAT16_TABLES
- VALUES
ayaserver.kernels.unpack.strips:
- is_readable(matrix)
- piece_of(matrix, strips)
- constants(matrix)
ayaserver.layers: []
ayaserver.layers.decoder:
- on(device)
- Decoder(model, plan, kernels, saved=, bank=)
- Decoder.slots()
- Decoder.matrices(device)
- Decoder.allocate_cache(blocks)
- Decoder.forward(token_ids, batch, side=)
- Decoder.logits(hidden)
ayaserver.layers.kv_cache:
- KvCache(model, window, dtype, rotations, kernels)
- KvCache.shape(blocks)
- KvCache.fill_with_noise(blocks)
- KvCache.store(qkv, batch, norm=)
- KvCache.attend(queries, batch)
ayaserver.layers.layer:
- Hidden
- normalize(kernels, model, hidden, weight)
- Layer(model, index, quantization, dtype, rotations, kernels, saved=, bank=)
- Layer.cache
- Layer.forward(hidden, batch, side)
ayaserver.layers.linear:
- linear_class(format)
ayaserver.layers.linear.awq:
- AwqLinear(format, shape, dtype, device, kernels)
- AwqLinear.fetch(source, name, shape, rows)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.bitsandbytes:
- Quantized(codes, maxima)
- BitsandbytesLinear(format, shape, dtype, device, kernels)
- BitsandbytesLinear.encode(weights)
- BitsandbytesLinear.fetch(source, name, shape, rows)
- BitsandbytesLinear.saved(name, slabs, dtype)
- BitsandbytesLinear.quantize(weights)
- BitsandbytesLinear.scales(rows)
- BitsandbytesLinear.read(source, name, shape, rows, device)
- BitsandbytesLinear.tensors(name, matrix, dtype)
- unreadable(source, name, what)
ayaserver.layers.linear.compressed:
- CompressedLinear(format, shape, dtype, device, kernels)
- CompressedLinear.fetch(source, name, shape, rows)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.dense:
- DenseLinear(format, shape, dtype, device, kernels)
- DenseLinear.write(first_row, weights)
- DenseLinear.saved(name, slabs, dtype)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.fp8:
- BytewiseLinear(format, shape, dtype, device, kernels)
- BytewiseLinear.fetch(source, name, shape, rows)
- BytewiseLinear.saved(name, slabs, dtype)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.gptq:
- GptqLinear(format, shape, dtype, device, kernels)
- GptqLinear.fetch(source, name, shape, rows)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.int8:
- Int8Linear(format, shape, dtype, device, kernels)
- Int8Linear.quantize(weights)
- Int8Linear.scales(rows)
- Int8Linear.read(source, name, shape, rows, device)
- Int8Linear.tensors(name, matrix, dtype)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.linear:
- SavedTensors(*args, **kwargs)
- SavedTensors.__contains__(name, /)
- SavedTensors.locate(name)
- SavedTensors.whole(name)
- SavedTensors.rows(name, rows, device)
- SavedTensors.columns(name, columns, device)
- Coded(codes, scales, zeros=)
- Linear(format, shape, dtype, device, kernels)
- Linear.__call__(x, gated=)
- Linear.write(first_row, weights)
- Linear.saved(name, slabs, dtype)
- PackedLinear(format, shape, dtype, device, kernels)
- PackedLinear.write(first_row, weights)
- PackedLinear.encode(weights)
- PackedLinear.fetch(source, name, shape, rows)
ayaserver.layers.linear.nf4:
- Nf4Linear(format, shape, dtype, device, kernels)
- Nf4Linear.quantize(weights)
- Nf4Linear.scales(rows)
- Nf4Linear.read(source, name, shape, rows, device)
- Nf4Linear.tensors(name, matrix, dtype)
- LINEAR(format, shape, dtype, device, kernels)
ayaserver.layers.linear.scaled:
- MIDDLE
- FLOAT8_MAX
- ScaledLinear(format, shape, dtype, device, kernels)
- ScaledLinear.__call__(x, gated=)
- ScaledLinear.encode(weights)
- ScaledLinear.in_order(source, name, codes)
- ScaledLinear.unless_symmetric(source, name, zeros)
- rounded(weights, packing)
- nibbles(words)
- words_of(rows)
ayaserver.layers.projection:
- Slot(name, target, shape, first_row=, linear=)
- Slot.whole(name, target)
- Slot.write(rows, weights)
- Projection(formats, dtype, device, kernels, gated=)
- Projection.gates_in_product
- Projection.__call__(x)
ayaserver.loading: []
ayaserver.loading.adapters:
- load_adapters(decoder, adapters)
ayaserver.loading.bitsandbytes:
- probe(device)
ayaserver.loading.load:
- THREADS
- PROGRESS_SECONDS
- load_weights(decoder, checkpoint)
- fill_with_noise(decoder)
ayaserver.loading.reader:
- SLAB_VALUES
- slabs(shape)
- Reader(shards)
- Reader.__contains__(name, /)
- Reader.names()
- Reader.locate(name)
- Reader.shape(name)
- Reader.whole(name)
- Reader.rows(name, rows, device)
- Reader.columns(name, columns, device)
ayaserver.loading.save:
- SHARD_BYTES
- save_quantized(checkpoint, quantization, dtype, device, folder, advance)
ayaserver.loading.scan:
- CPU
- cast_and_scan(reader, name, saved, dtype)
- require_content(reader, name, norms)
- require_tied_head(reader, checkpoint)
- require_no_other_biases(reader, loaded)
- scan_checkpoint(checkpoint, dtype)
ayaserver.logs:
- log
- configure(log_format)
- event(message, **fields)
- stage(name)
ayaserver.metrics:
- Metrics(model_name, by_key=)
- Metrics.for_key(name)
- Metrics.watch(stats, capacity)
- Metrics.collect()
ayaserver.model:
- AyaModel(settings, service)
- AyaModel.healthy() async
- AyaModel.load()
- AyaModel.predict(payload, headers=) async
- AyaModel.explain(payload, headers=) async
- AyaModel.run(url) async
- AyaModel.drain()
- AyaModel.close() async
ayaserver.model_server:
- Server(settings, listener, url)
- Server.run()
- Server.setup_event_loop()
- Server.register_signal_handler()
ayaserver.models: []
ayaserver.models.adapters:
- OWN_ADAPTER
- RANK_STEP
- MatrixUpdate(layer, matrix, rank, scale, stem=)
- Adapter(name, folder, rank, updates=, varies=)
- Bank(names=, rank=, places=)
- Bank.of(adapters)
- Bank.values(model, module)
- NO_ADAPTERS
ayaserver.models.architecture:
- Architecture(*, family, vocab_size, hidden_size, intermediate_size, layers, heads, kv_heads, head_dim,
  max_positions, tied_embeddings, parallel_block, centered_norm, norm_eps, rope_interleaved, rope_frequencies,
  rope_scale, rope_layers, windows, attention_scale, embedding_scale, residual_scale, logit_scale, biased=,
  head_norm=)
- Architecture.linear_shapes()
- Architecture.norm_names()
- Architecture.head_norm_shapes()
ayaserver.models.config:
- Config
- UnsupportedError
- invalid(key, value, wanted)
- count(config, key, default=, most=)
- number(config, key, default=)
- switch(config, key)
- word(config, key, default)
- section(config, key)
ayaserver.models.families:
- DEFAULTS
- read_architecture(config)
ayaserver.models.rope:
- read_rope(config, head_dim)
ayaserver.models.weights:
- EMBEDDING
- NORM
- HEAD
- ROLES
- Weight(name, shape, module, role, quantizable=)
- layer_name(index)
- module_names(model)
- weights_by_module(model)
- stored_weights(model)
ayaserver.planning: []
ayaserver.planning.arrangements:
- Arrangement(device_map, devices, seconds_per_token)
- mapped(device_map, available, sizes, settings, step_tokens)
- balanced(cards, sizes, settings, step_tokens)
- parallel(cards, sizes, settings, step_tokens)
ayaserver.planning.budget:
- empty_devices(hardware, utilization)
- add_kv_cache(devices, least, most)
ayaserver.planning.device_map:
- is_auto(spec)
- read_device_map(spec)
- resolve(entries, model, gpus)
- balance(model, room, head)
ayaserver.planning.memory:
- KV_BLOCK_TOKENS
- SPARE_KV_BLOCKS
- GPU_RUNTIME_BYTES
- CPU_RUNTIME_BYTES
- GRAPH_BYTES
- LONG_GRAPH_BYTES
- PRODUCT_ROWS
- SCORING_ROWS
- BYTES_PER_LOGIT
- BYTES_PER_COUNT
- CPU_KV_BYTES
- whole_blocks(tokens)
- graph_sizes(max_running)
- Footprint(model, itemsize, quantization, kv_itemsize, saved=, speculation_bytes=, bank=)
- Footprint.modules
- Footprint.embedding
- Footprint.norm
- Footprint.layer
- Footprint.weights
- Footprint.adapters
- Footprint.kv_per_token
- Footprint.activations(step_tokens)
- Footprint.graphs(max_num_seqs)
- Footprint.logits(max_num_seqs)
ayaserver.planning.plan:
- DeviceBudget(*, name, label, total_bytes, budget_bytes, crowded=, bandwidth, runtime_bytes, layers=,
  weights_bytes=, activations_bytes=, graphs_bytes=, kv_bytes_per_token=, kv_cache_bytes=)
- DeviceBudget.planned_bytes
- DeviceBudget.spare_bytes
- Remedy(*, flags, kv_cache_tokens, cost)
- Plan(*, backend, dtype, quantization, max_model_len, max_num_seqs, max_num_batched_tokens, weights_bytes,
  kv_cache_tokens, devices, device_map, decode_tokens_per_second=, partial=, notes=, warnings=, remedies=,
  gpus_needed=, four_bit_kv_tokens=, tokens_per_second_in_turns=)
- Plan.missing_bytes
- Plan.fits
- Plan.verdict
ayaserver.planning.planner:
- AUTO_CONTEXTS
- GPU_STEP_TOKENS
- CPU_STEP_TOKENS
- MIN_KV_TO_ACTIVATIONS
- plan_memory(settings, checkpoint, hardware, backend)
ayaserver.planning.precision:
- choose_dtype(asked, saved, gpus, host)
- choose_quantization(asked, saved)
ayaserver.planning.remedies:
- MAX_REMEDIES
- MAX_FLAGS
- BackendFor
- plan_with_remedies(settings, checkpoint, hardware, backend_for, fixed=)
- fitting_flags(plan, settings, checkpoint, hardware, backend_for, fixed=)
- fitting_gpus(settings, checkpoint, hardware, backend)
ayaserver.planning.report:
- require_fit(plan)
- explain_misfit(plan)
- log_plan(plan)
ayaserver.planning.rough:
- plan_roughly(plan, settings, checkpoint, ranks)
ayaserver.planning.speculation:
- AUTO_NODES
- MOST_REQUESTS
- CPU_AUTO_ROWS
- RECYCLED_CONTEXTS
- BYTES_PER_CONTEXT
- Limits(nodes, rows, requests, scored_rows=)
- limits_of(speculation, plan)
- text_tokens(max_model_len)
- state_bytes(max_num_seqs, max_model_len)
ayaserver.planning.unpacking:
- VALU_INSTRUCTIONS
- MATRIX_PASSES
- shares(card, bytes_per_weight, valu, passes)
- with_unpacking(plan, checkpoint, hardware)
ayaserver.policy:
- PATIENCE_SECONDS
- TURN_TOKENS
- CPU_LOGITS_A_STEP
- Contender(*args, **kwargs)
- Contender.generated
- C
- cpu_ration(vocab_size)
- Policy(clock=, most_slots=)
- Policy.level(sequence)
- Policy.line(waiting, running)
- Policy.last(running)
- Policy.displaced_by(newcomer, running, spared=)
- Policy.age(served, everyone)
ayaserver.protocol: []
ayaserver.protocol.link:
- Link(descriptor)
- Link.send(message)
ayaserver.protocol.messages:
- HEADER
- HEARTBEAT_SECONDS
- SELF_CHECK
- Start(settings, checkpoint, disabled)
- Submit(request_id, prompt, sampling)
- Cancel(request_id)
- Trying(accelerator)
- Failure(message, bad_param=, code=)
- Update(results, stats)
- Message
- encode(message)
- decode(body)
ayaserver.settings:
- Quantization
- Settings(*, model_dir=, model_id=, model_revision=, tokenizer_revision=, trust_remote_code=, dtype=,
  quantization=, gpu=, target=, json=, output_dir=, texts=, against=, input=, output=, url=, concurrency=,
  backend=, load_format=, lora_modules=, device_map=, max_model_len=, max_num_seqs=, max_num_batched_tokens=,
  gpu_memory_utilization=, kv_cache_tokens=, kv_cache_dtype=, enforce_eager=, enable_prefix_caching=,
  speculation=, engine_timeout=, tensor_parallel_size=, pipeline_parallel_size=, model_name=, host=, http_port=,
  api_key=, api_keys_file=, max_queued_requests=, grace_period=, openai_route_prefix=, otlp_traces_endpoint=,
  log_requests=, chat_template=, reasoning_parser=, enable_grpc=, grpc_port=, grpc_max_send_message_length=,
  grpc_max_receive_message_length=, max_asyncio_workers=, event_loop=, timeout_keep_alive=, enable_docs_url=,
  ssl_certfile=, ssl_keyfile=, log_format=, termination_log=, vllm_args=, c_compiler=, triton_cache=,
  model_arrives_late=, notices=)
- parse(argv, environ)
- parse_log_settings(argv, environ)
- refuse_vllm_args(settings)
ayaserver.settings.compat:
- Notify
- Given(name, text, source, notice=)
- OTHER_NAMES
- NO_EFFECT
- REFUSED
- LORA_ROOM
- FOREIGN_FLAGS
- check_foreign_flag(name, typed, text, notify)
- foreign_variables(environ, notify)
ayaserver.settings.fields:
- Quantization
- SavedQuantization
- COMMANDS
- SECTIONS
- Flag(section, default, read, help, secret)
- Settings(*, model_dir=, model_id=, model_revision=, tokenizer_revision=, trust_remote_code=, dtype=,
  quantization=, gpu=, target=, json=, output_dir=, texts=, against=, input=, output=, url=, concurrency=,
  backend=, load_format=, lora_modules=, device_map=, max_model_len=, max_num_seqs=, max_num_batched_tokens=,
  gpu_memory_utilization=, kv_cache_tokens=, kv_cache_dtype=, enforce_eager=, enable_prefix_caching=,
  speculation=, engine_timeout=, tensor_parallel_size=, pipeline_parallel_size=, model_name=, host=, http_port=,
  api_key=, api_keys_file=, max_queued_requests=, grace_period=, openai_route_prefix=, otlp_traces_endpoint=,
  log_requests=, chat_template=, reasoning_parser=, enable_grpc=, grpc_port=, grpc_max_send_message_length=,
  grpc_max_receive_message_length=, max_asyncio_workers=, event_loop=, timeout_keep_alive=, enable_docs_url=,
  ssl_certfile=, ssl_keyfile=, log_format=, termination_log=, vllm_args=, c_compiler=, triton_cache=,
  model_arrives_late=, notices=)
- Settings.has_fp8_cache
- FLAGS
- flags_of(command)
ayaserver.settings.options:
- Option(typed, values, words)
- Option.name
- clean(text)
- split(argv)
ayaserver.settings.parser:
- parse(argv, environ)
- parse_log_settings(argv, environ)
ayaserver.settings.sources:
- PREFIX
- from_flags(command, options, notify)
- from_variables(environ, notify)
- choose(command, layers, notify)
- read(given)
- is_known(name)
ayaserver.settings.unknown:
- check_unknown(command, settings, unknown)
- refuse_vllm_args(settings)
- needs_vllm_args(settings)
ayaserver.settings.usage:
- usage(command)
ayaserver.settings.values:
- Reader
- boolean(text)
- whole(least, most=)
- tokens(text)
- fraction(text)
- seconds(least)
- choice(*names, **synonyms)
- url(*schemes)
- matching(pattern, expected, clean=)
- speculation(text)
- path(text)
- paths(text)
- named_paths(text)
- device_map(text)
- route_prefix(text)
ayaserver.text: []
ayaserver.text.answer:
- Form(*, dialect=, tools=, one_call=, think_markers=, starts_thinking=, marker_ids=)
- Call(index, id, name, arguments)
- Parts(text=, reasoning=, calls=)
- AnswerReader(form)
- AnswerReader.add(piece, last=)
- AnswerReader.feed(piece, last=)
ayaserver.text.chat:
- Template(source, dialect, words)
- ChatTemplate(pretrained)
- ChatTemplate.choose(tools, documents)
- ChatTemplate.encode(turns, add_generation_prompt=, continue_final_message=, usable=, *, tools=, documents=,
  variables=)
- ChatTemplate.encode_text(text, usable=)
ayaserver.text.conversation:
- Turn
- Conversation(turns, tools=, documents=, variables=)
- Conversation.involves_tools
ayaserver.text.decoding:
- Vocabulary(tokenizer, template=)
- Vocabulary.piece(token)
- Vocabulary.name(token)
- Vocabulary.label(token)
- Detokenizer(vocabulary, skip_special, new_text=, kept=)
- Detokenizer.add(token)
- Detokenizer.flush()
- Detokenizer.decode(tokens)
ayaserver.text.dialects:
- DIALECTS
- DESCRIBED
- Dialect(*, name, recognises, opening, closing=, bare=, no_call=, before, call, between, after, fit=,
  needs_tool_list=, new_id=)
ayaserver.text.dialects.cohere2:
- COHERE2
ayaserver.text.dialects.command_r:
- COMMAND_R
ayaserver.text.dialects.described:
- TAGS
- INSTRUCTIONS
- DESCRIBED
ayaserver.text.dialects.dialect:
- PLACEHOLDER
- Dialect(*, name, recognises, opening, closing=, bare=, no_call=, before, call, between, after, fit=,
  needs_tool_list=, new_id=)
- Dialect.markers
- Dialect.write(calls)
- as_json(value)
ayaserver.text.dialects.grammar:
- calls_grammar(dialect, schemas, marker_ids, one_call, or_answer=)
ayaserver.text.dialects.hermes:
- HERMES
ayaserver.text.dialects.llama:
- LLAMA
ayaserver.text.dialects.mistral:
- MISTRAL
ayaserver.text.encoding:
- Tail(iterable=, /)
- encode(tokenizer, text, add_special_tokens, usable)
ayaserver.text.pretrained:
- read_pretrained(folder, trust_remote_code=)
ayaserver.text.scanner:
- Waiting
- Scanner()
- Scanner.peek()
- Scanner.spaces()
- Scanner.skip(*words)
- Scanner.until(words, send)
- Scanner.json_object()
ayaserver.text.stand_ins:
- StandIns(real, secret)
- StandIns.require_all_in(rendered)
ayaserver.text.stops:
- StopStrings(stops, keep_stop=)
- StopStrings.add(piece, armed=)
- StopStrings.flush()
ayaserver.text.templates:
- read_template(name)
- check_syntax(templates)
- names_in(source)
ayaserver.text.thinking:
- think_markers(parser, added_tokens, templates)
- with_reasoning_apart(turn, template)
ayaserver.text.tokenizer:
- Tokenizer(pretrained, reasoning_parser=)
- Tokenizer.chat
- Tokenizer.encode(text, add_special_tokens=, usable=)
- load_tokenizer(checkpoint, settings)
ayaserver.text.twin:
- T
- Twin(original, templates)
- Twin.escape(value)
- Twin.unescape(text)
- Twin.encode(text, usable)
ayaserver.units:
- MIB
- GIB
- ITEMSIZE
- readable(size)
