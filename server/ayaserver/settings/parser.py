"""From a command line and an environment to `Settings`.

A flag beats its AYASERVER_ variable, which beats another server's variable.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from ayaserver.errors import StartupError
from ayaserver.settings import other_servers
from ayaserver.settings.command_line import CommandLine, read_command_line, respell
from ayaserver.settings.engine_args import check_unknown
from ayaserver.settings.fields import FLAGS, Quantization, Settings
from ayaserver.settings.other_servers import Given
from ayaserver.settings.sources import PREFIX, choose, from_variables, read, refuse_intended_key
from ayaserver.settings.values import clean


def parse(argv: Sequence[str], environ: Mapping[str, str]) -> tuple[str, Settings]:
    """Return the command and its settings, or raise `StartupError`. --help prints and exits."""
    notices: list[str] = []
    notify = notices.append
    line = read_command_line(argv, notify)
    command = line.command
    environ = {name: clean(text) for name, text in environ.items()}
    foreign = [] if command == "doctor" else other_servers.foreign_variables(environ, notify)
    chosen = choose(command, [foreign, from_variables(environ, notify), line.givens], notify)
    chosen = {given.name: given for given in _defaults(line, environ)} | chosen
    settings = Settings(
        **{name: read(given) for name, given in chosen.items()},
        vllm_args=tuple(line.others),
        other_api_keys=tuple(map(read, line.other_api_keys)),
        c_compiler=environ.get("CC") or None,
        triton_cache=environ.get("TRITON_CACHE_DIR")
        or f"{environ.get('TRITON_HOME') or '~'}/.triton/cache",
        model_arrives_late=environ.get("MODEL_INIT_MODE", "").lower() == "async",
        notices=(*notices, *(given.notice for given in chosen.values() if given.notice)),
    )
    if settings.ssl_certfile and settings.http_port == 8080 and not line.model:
        settings = replace(settings, http_port=8443)  # as KServe does, and vLLM does not
    check_unknown(command, settings)
    _check_together(command, settings)
    if command == "serve" and not settings.requires_key:
        refuse_intended_key(environ)
    return command, settings


def _defaults(line: CommandLine, environ: Mapping[str, str]) -> Iterator[Given]:
    """Those that depend on where and how the server is started."""
    if line.model and line.command in ("serve", "batch"):
        yield Given("model_name", line.model, "Without --model_name, the model's name")
    if line.model and line.command == "serve":
        yield Given("http_port", "8000", "vLLM's port")
    if environ.get("KUBERNETES_SERVICE_HOST") and line.command == "serve":
        yield Given("host", "0.0.0.0", "KUBERNETES_SERVICE_HOST")  # for probes and the Service


def parse_log_settings(argv: Sequence[str], environ: Mapping[str, str]) -> Settings:
    """Only the log's settings, and never an error: a bad flag must be reported somewhere too."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("log_format", "termination_log"):
        variable = environ.get(PREFIX + name.upper(), "")
        parser.add_argument(f"--{name}", action="extend", nargs="*", default=[variable])
    flags, _ = parser.parse_known_args(list(respell(list(map(clean, argv)))))
    found: dict[str, Any] = {}
    for name, texts in vars(flags).items():
        for text in filter(None, map(clean, texts)):
            with suppress(ValueError):
                found[name] = FLAGS[name].read(text)
    return Settings(**found)


def _check_together(command: str, settings: Settings) -> None:
    written = get_args(Quantization)[1:]
    if command == "quantize" and settings.quantization not in written:
        raise StartupError(f"quantize needs --quantization {' or --quantization '.join(written)}.")
    if command == "quantize" and not settings.output_dir:
        raise StartupError("quantize needs --output_dir, the folder to create.")
    if command == "batch" and not (settings.input and settings.output):
        raise StartupError("batch needs --input and --output, the files of requests and results.")
    if settings.input and Path(settings.input).resolve() == Path(settings.output or "").resolve():
        raise StartupError("--input and --output are the same file. Name another for the results.")
    if command == "compare" and not settings.texts:
        raise StartupError("compare needs --texts, one or more files to score.")
    other_weights = bool(settings.against) + (settings.quantization != "none")
    if command == "compare" and other_weights > 1:
        raise StartupError("compare needs either --quantization or --against FOLDER, not both.")
    if command == "compare" and not other_weights and settings.kv_cache_dtype == "auto":
        raise StartupError(
            "compare needs either --quantization or --against FOLDER, or else --kv_cache_dtype."
        )
    _check_load(settings)
    if (settings.model_revision or settings.tokenizer_revision) and not settings.model_id:
        raise StartupError(
            "--model_revision and --tokenizer_revision choose what --model_id downloads. "
            "Give --model_id, or remove them to use the folder as it is."
        )
    if taken := [name for name, _ in settings.lora_modules if name in settings.model_names]:
        raise StartupError(
            f"--lora_modules has the name {taken[0]!r}, which is the model's. "
            "Give the adapter another."
        )
    if bool(settings.ssl_certfile) != bool(settings.ssl_keyfile):
        raise StartupError("HTTPS needs both --ssl_certfile and --ssl_keyfile.")
    if settings.enable_grpc and settings.requires_key:
        raise StartupError("gRPC would bypass the API key. Remove --enable_grpc, or the key.")
    if settings.enable_grpc and settings.grpc_port == settings.http_port:
        raise StartupError(f"--grpc_port and --http_port are both {settings.http_port}.")


def _check_load(settings: Settings) -> None:
    needed = ("request_rate", "input_tokens", "output_tokens")
    given = [name for name in FLAGS if FLAGS[name].section == "load" and getattr(settings, name)]
    if given and (missing := [f"--{name}" for name in needed if name not in given]):
        raise StartupError(
            f"--{given[0]} is part of a load, which also needs {', '.join(missing)}."
        )
    if settings.shared_tokens > (settings.input_tokens or 0):
        raise StartupError("--shared_tokens are a part of --input_tokens, so they cannot be more.")
    if settings.measured and settings.gpu:
        raise StartupError("The report in --measured names its own cards. Leave out --gpu.")
