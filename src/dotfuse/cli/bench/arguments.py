"""benchdnn's command line. Options persist from left to right, and a problem runs over the product of their lists."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from dotfuse.cli.bench import attributes, values
from dotfuse.cli.bench.report import perf_template
from dotfuse.cli.bench.tokens import Token
from dotfuse.cli.bench.values import Problem, count, data_type, each, flag, one_of, strides, tag
from dotfuse.errors import ArgumentError, DotfuseError, ParseError


class UnknownOptionError(ArgumentError):
    """benchdnn gives this fault an exit status of its own."""


class Option(NamedTuple):
    parse: Callable[[str], Any]
    default: str = ""
    is_list: bool = True


class Choice(NamedTuple):
    text: str
    value: Any


_single = partial(Option, is_list=False)


def _mode(text: str) -> str:
    mode = "".join(sorted(text.upper()))
    if mode not in (*"CPFRILBS", "CP"):
        raise ParseError(f"{text!r} is not one of C, P, CP, F, R, I, L, B and S")
    return mode


def _names(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip("\"'"))]


def _modifiers(text: str) -> list[str]:
    return list(map(one_of("p", "m"), text))


def _repeats_failures(text: str) -> bool:
    """Of `--summary`, in which the last word on a setting holds."""
    setting = one_of(*(no + name for name in ("failures", "impl", "impl-csv", "perf-hints") for no in ("", "no-")))
    return [True, *(word == "failures" for word in map(setting, text.split("+")) if word.endswith("failures"))][-1]


def _algorithm(text: str) -> str:
    return one_of(*attributes.BINARY, "select")(text.lower().removeprefix("binary_"))


COMMON = {
    "mode": _single(_mode, "C"),
    "engine": _single(one_of("cpu", "cpu:0"), "cpu"),
    "verbose": _single(count, "0"),
    "start": _single(count, "0"),
    "max-ms-per-prb": _single(lambda text: min(max(values.number(text), 10), 60_000), "3000"),
    "fix-times-per-prb": _single(count, "0"),
    "repeats-per-prb": _single(count, "1"),
    "perf-template": _single(perf_template, "def"),
    "canonical": _single(flag, "false"),
    "cold-cache": _single(lambda text: one_of("none", "wei", "all", "custom")(text.partition("+")[0]), "none"),
    "summary": _single(_repeats_failures, "failures"),
    "mem-check": _single(flag, "true"),
    "buffer-prefix": _single(bool),
    "global-impl": _single(_names),
    "global-skip-impl": _single(_names),
    # These choose among oneDNN's implementations and references, of which there is one here.
    "check-ref-impl": _single(one_of("true", "false", "1", "0", "cpu", "gpu"), "false"),
    "attr-same-pd-check": _single(flag, "false"),
    "cpu-isa-hints": _single(one_of("none", "no_hints", "prefer_ymm"), "none"),
    "allow-enum-tags-only": _single(flag, "true"),
    "fast-ref": _single(flag, "true"),
    # These say how benchdnn sets a case up, or how it drives a GPU.
    "mode-modifier": _single(_modifiers),
    "execution-mode": _single(one_of("direct", "graph", "native_graph"), "direct"),
    "memory-kind": _single(one_of("usm", "buffer", "usm_device", "usm_shared"), "usm"),
    "stream-kind": _single(one_of("def", "in_order", "out_of_order"), "def"),
    "num-streams": _single(count, "1"),
    "gpu-freq-source": _single(str),
}
# Before any driver is named, these set the defaults of them all.
_SHARED = {
    "impl": _single(_names),
    "skip-impl": _single(_names),
    "ctx-init": Option(values.most_threads, "auto"),
    "ctx-exe": Option(values.most_threads, "auto"),
}
_EVERY_DRIVER = {
    "attr-scales": Option(attributes.scales),
    "attr-zero-points": Option(attributes.zero_points),
    "attr-post-ops": Option(attributes.post_ops),
    "attr-fpmath": Option(attributes.fpmath, "strict"),
    "attr-acc-mode": Option(one_of("strict", "relaxed", "any", "f32", "f16", "s32"), "strict"),
    "attr-scratchpad": Option(one_of("library", "user"), "library"),
    "attr-deterministic": Option(flag, "false"),
    "attr-rounding-mode": Option(lambda text: "stochastic" in text.lower()),
    "attr-dropout": Option(bool),
    "attr-precomputed-reductions": Option(bool),
    "match": _single(values.regex),
    **_SHARED,
}
DRIVERS = {
    "matmul": {
        "dt": Option(each(data_type, 3), "f32"),
        "stag": Option(tag, "any"),
        "wtag": Option(tag, "any"),
        "dtag": Option(tag, "any"),
        "strides": Option(strides(3)),
        "bia-dt": Option(lambda text: None if text == "undef" else data_type(text), "undef"),
        "bia_mask": Option(count, "2"),
        "runtime_dims_masks": Option(values.runtime_masks, "0"),
        "encoding": Option(lambda text: bool(text.strip(":"))),
        "grouped": Option(bool),
        **_EVERY_DRIVER,
    },
    "binary": {
        "alg": Option(_algorithm, "ADD"),
        "sdt": Option(each(data_type, 2), "f32:f32"),
        "ddt": Option(data_type, "f32"),
        "stag": Option(each(tag, 2), "abx:any"),
        "dtag": Option(tag, "any"),
        "strides": Option(strides(3)),
        "inplace": Option(flag, "false"),
        **_EVERY_DRIVER,
    },
    "reorder": {
        "sdt": Option(data_type, "f32"),
        "ddt": Option(data_type, "f32"),
        "stag": Option(tag, "abx"),
        "dtag": Option(tag, "abx"),
        "strides": Option(strides(2)),
        "oflag": Option(bool),
        "runtime-dim-mask": Option(count, "0"),
        "cross-engine": Option(one_of("none", "cpu2gpu", "gpu2cpu"), "none"),
        **_EVERY_DRIVER,
    },
}
_SHAPE_COUNTS = {"matmul": (2, 3), "binary": (2,), "reorder": (1,)}
_OLD_SPELLINGS = {"bia_dt": "bia-dt", "fast-ref-gpu": "fast-ref"}


class Case(NamedTuple):
    driver: str
    choices: dict[str, Choice]  # for the common options and the driver's
    problem: Problem

    def option(self, name: str) -> Any:
        return self.choices[name].value

    def command(self) -> str:
        """The arguments that run this case alone."""
        options = [
            f"--{name}={self.choices[name].text}"
            for name, option in DRIVERS[self.driver].items()
            if name != "match" and (self.choices[name].text != option.default or self.option("canonical"))
        ]
        mode = [f"--mode={self.option('mode')}"] if self.option("mode") not in "CL" else []
        return " ".join([*mode, f"--{self.driver}", *options, self.problem.text])


class Request(NamedTuple):
    """A problem, with the options that held where it was written."""

    driver: str
    lists: dict[str, list[Choice]]
    problem: Problem

    def cases(self) -> Iterator[Case]:
        if self.lists["match"][0].value.search(self.problem.text):
            for choices in itertools.product(*self.lists.values()):
                yield Case(self.driver, dict(zip(self.lists, choices, strict=True)), self.problem)


class Arguments(NamedTuple):
    requests: list[Request]
    unused: list[str]  # options that no problem follows


def parse(tokens: Iterable[Token]) -> Arguments:
    """Read every argument before anything runs, so that a slip at the end does not waste a long run."""
    requests: list[Request] = []
    unused: list[str] = []
    driver, common = "", _defaults(COMMON)
    defaults = {name: _defaults(options) for name, options in DRIVERS.items()}
    own: dict[str, list[Choice]] = {}
    for text, source in tokens:
        name, equals, value = re.sub(r"^-v(?=[0-9])", "--verbose=", text).removeprefix("--").partition("=")
        name = _OLD_SPELLINGS.get(name, name)
        try:
            if not text.startswith("-") or text[1:2].isdigit():
                if not driver:
                    raise ArgumentError(f"the problem {text!r} comes before --matmul, --binary or --reorder")
                requests.append(Request(driver, common | own, values.problem(text, _SHAPE_COUNTS[driver])))
                unused = []
            elif not equals and (name in DRIVERS or name == "reset"):
                driver = driver if name == "reset" else name
                own = dict(defaults.get(driver, {}))
            elif equals and name in COMMON:
                common[name] = _choices(name, COMMON[name], value)
            elif equals and name in DRIVERS.get(driver, ()):
                own[name] = _choices(name, DRIVERS[driver][name], value)
                unused.append(text)
            elif equals and name in _SHARED:
                for options in defaults.values():
                    options[name] = _choices(name, _SHARED[name], value)
            else:
                raise _unknown(text, driver)
        except DotfuseError as error:
            raise type(error)(error.cause, source, error.hint) from None
    return Arguments(requests, unused)


def _unknown(text: str, driver: str) -> DotfuseError:
    options = COMMON | DRIVERS.get(driver, _SHARED)
    if text[2:] in (*options, "batch"):
        return UnknownOptionError(f"the option {text!r} needs a value, as in {text}=VALUE")
    if not driver and "=" not in text:
        return ArgumentError(f"{text!r} is not a driver", hint="The drivers are --matmul, --binary and --reorder.")
    where = f"of --{driver}" if driver else "that may come before the driver"
    return UnknownOptionError(f"{text!r} is not an option {where}", hint=f"The options are {', '.join(options)}.")


def _defaults(options: dict[str, Option]) -> dict[str, list[Choice]]:
    return {name: _choices(name, option, "") for name, option in options.items()}


def _choices(name: str, option: Option, text: str) -> list[Choice]:
    items = [item or option.default for item in (text.split(",") if option.is_list else [text])]
    try:
        return [Choice(item, option.parse(item)) for item in items]
    except DotfuseError as error:
        raise ParseError(f"cannot read {f'--{name}={text}'!r:.300}: {error.cause:.300}") from None
