"""Parsing of the `--prior` option."""

import ast
import dataclasses
import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from patchprior._utils.errors import InputError, PatchpriorError
from patchprior._utils.validation import validate_choice
from patchprior.priors.adapters.diffusion import DIFFUSERS_PREFIX
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import Prior
from patchprior.priors.registry import resolve_prior
from patchprior.recurrence.law import RecurrenceLaw

_CALL_PATTERN = re.compile(r"(.+?:[^\W\d][\w.]*)(\(.*\))", re.DOTALL)
_SETTING_SEPARATOR = re.compile(r",\s*(?=[\w-]+=)")
_MAX_LABEL_LENGTH = 80


class PriorSpecification(NamedTuple):
    """The parts of `source(arguments),setting=value,label=name`."""

    source: str
    arguments: str
    """With their parentheses, or empty."""
    settings: dict[str, str]
    label: str | None


def split_prior_text(text: str) -> PriorSpecification:
    """Split the value of `--prior`, without running any code."""
    arguments = ""
    for end in (match.end() for match in re.finditer(r"\)(?=,|$)", text)):
        # A string or a tuple among the arguments may contain a parenthesis, so the first valid call is selected.
        call_match = _CALL_PATTERN.fullmatch(text[:end])
        if call_match and _parse_call(call_match[2]) is not None:
            arguments = call_match[2]
            text = call_match[1] + text[end:]
            break
    source, *assignments = _SETTING_SEPARATOR.split(text)
    settings = {name.replace("-", "_"): value for name, _, value in (item.partition("=") for item in assignments)}
    label = settings.pop("label", None)
    return PriorSpecification(source, arguments, settings, label)


def parse_prior(text: str, data_range: float | None = None, device: str | None = None) -> Prior:
    """Parse a name, a file, `diffusers:name` or `module:name(arguments)`, and any number of `,setting=value`."""
    source, arguments, settings, _ = split_prior_text(text)
    is_code = not (Path(source).is_file() or source.startswith(DIFFUSERS_PREFIX))
    import_match = re.fullmatch(r"(.+):([^\W\d][\w.]*)", source) if is_code else None
    if arguments and not import_match:
        raise InputError(f"only module:name takes arguments; got {text!r}")
    prior: Any = resolve_prior(_import_prior(import_match[1], import_match[2], arguments) if import_match else source)
    for name in settings:
        field_names = [field.name for field in dataclasses.fields(prior) if field.name not in ("model", "scheduler")]
        validate_choice(f"setting of {source}", name, tuple(field_names))
    values = {
        name: RecurrenceLaw.load(value) if name == "law" else _parse_literal(value) for name, value in settings.items()
    }
    try:
        return resolve_prior(dataclasses.replace(prior, **values) if values else prior, data_range, device)
    except TypeError as error:
        raise InputError(f"a setting in {text!r} has the wrong type ({error})") from error


def make_prior_label(text: str) -> str:
    """Return the `label` setting or a short name, safe in a file name."""
    source, comma, settings = text.partition(",")
    label = split_prior_text(text).label or Path(source).name + comma + settings
    return re.sub(r"[^\w.=-]+", "-", label).strip("-.")[:_MAX_LABEL_LENGTH] or "prior"


def name_prior_texts(texts: Iterable[str]) -> dict[str, str]:
    """Map the `label` setting of each value of `--prior`, or else that value itself, to the value."""
    named_texts: dict[str, str] = {}
    for text in texts:
        name = split_prior_text(text).label or text
        if named_texts.setdefault(name, text) != text:
            raise InputError(f"{named_texts[name]!r} and {text!r} both have the label {name!r}; change one")
    return named_texts


def _parse_call(arguments: str) -> ast.Call | None:
    try:
        call = ast.parse(f"factory{arguments}", mode="eval").body
    except SyntaxError, ValueError:
        return None
    return call if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) else None


def _evaluate_arguments(arguments: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword values of a parenthesized list of Python literals."""
    call = _parse_call(arguments or "()")
    assert call is not None
    try:
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [ast.literal_eval(node) for node in call.args], keywords
    except (ValueError, TypeError) as error:
        raise InputError(f"the arguments {arguments} must be Python literals, with strings in quotes") from error


def _parse_literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, SyntaxError:
        return text


def _import_prior(module_name: str, name: str, arguments: str) -> Any:
    """Import a model. It is called as a factory if it has `arguments`, is a class, or requires no parameter."""
    positional_values, keyword_values = _evaluate_arguments(arguments)
    is_file = module_name.endswith(".py")
    if is_file and not Path(module_name).is_file():
        raise InputError(f"{module_name!r} does not exist; check the path")
    sys.path.append(str(Path(module_name).parent.absolute() if is_file else Path.cwd()))
    try:
        global_name, *attribute_names = name.split(".")
        model = (
            runpy.run_path(module_name)[global_name]
            if is_file
            else getattr(importlib.import_module(module_name), global_name)
        )
        for attribute_name in attribute_names:
            model = getattr(model, attribute_name)
        if arguments or inspect.isclass(model) or (inspect.isfunction(model) and not _has_required_parameters(model)):
            model = model(*positional_values, **keyword_values)
    except PatchpriorError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {name!r} from {module_name!r} ({type(error).__name__}: {error})") from error
    return model if isinstance(model, Prior) else Model(model)


def _has_required_parameters(function: Any) -> bool:
    return any(parameter.default is parameter.empty for parameter in inspect.signature(function).parameters.values())
