#!/bin/sh
# Installed as `vllm`, ahead of the base's own on PATH. KServe's LLMInferenceService runs it.
exec "${0%/*}/python" -P -m ayaserver.commands.as_vllm "$@"
