"""The library's messages speak of Python arguments. On the command line they should speak of flags."""

import re
import shlex
from collections.abc import Collection

_RENAMED = {
    "n_components": "components",
    "n_components_prior": "components_prior",
    "n_groups": "groups",
    "random_state": "seed",
}
_NAME = r"[a-z_]+"
# These names are also quantities, as in "the chains disagree about n_components". They are arguments only in a
# sentence that gives advice, or before a word that states a requirement.
_ARGUMENT = r"(?<![^ ])(?:n_components|covariance_type|max_iter)\b(?!=)"
_ADVICE = r"\b(?:Raise|Lower|Try|List|Use|Give|Choose|Set|Pass|Label|[Ff]ix|needs)\b(?:[^.]|\.(?! ))*"
_REQUIREMENT = rf"{_ARGUMENT}(?= (?:must|cannot|allows))"
# Advice that makes sense only in Python.
_REWORDED = {
    r"\bX (has|lacks)\b": r"The table \1",
    r"^y has\b": "The label column has",
    r" If X is one feature, pass it as a column\.": "",
    r" Reshape your data with .*": "",
    r", or prior='auto', which keeps covariances regular": "",
    r" \(sheet=\)": "",
    r"make it NaN if the value is missing": "empty the cell if the value is missing",
    r"missing value, make it NaN": "missing value, name it with --na",
    r"Make such cells NaN": "Name it with --na",
    r" EMMixture and Gibbs sampling can read a limit as censoring\.": "",
}


def _as_list(match: re.Match[str]) -> str:
    return "--categorical " + shlex.quote(",".join(re.findall(r"'([^']*)'", match[1])))


def in_terms_of_flags(message: str, flags: Collection[str]) -> str:
    """Name a flag wherever `message` advises on an argument that is among the command's `flags`."""

    def flag(argument: str) -> str | None:
        name = _RENAMED.get(argument, argument)
        return "--" + name.replace("_", "-") if name in flags else None

    def assignment(match: re.Match[str]) -> str:
        name, value = flag(match[1]), (match[2] or "").strip("'")
        if name is None:
            return match[0]
        if value == "False":
            return f"--no-{name[2:]}"
        if ends := re.fullmatch(r"range\((\d+), (\d+)\)", value):
            value = f"{ends[1]}-{int(ends[2]) - 1}"
        return f"{name} {'none' if value == 'None' else value}".strip()

    def advice(match: re.Match[str]) -> str:
        return re.sub(_NAME, lambda word: flag(word[0]) or word[0], match[0])

    message = re.sub(r"categorical=(\[.*?\])(?=\.)", _as_list, message)
    for python, plain in _REWORDED.items():
        message = re.sub(python, plain, message)
    message = re.sub(rf"(?<![^ ])({_NAME})=(range\(\d+, \d+\)|'[^']*'|-?\w+(?:\.\d+)?)?", assignment, message)
    message = re.sub(rf"\b(?:Raise|Lower) {_NAME}(?: (?:or|and) {_NAME})?", advice, message)
    message = re.sub(_ADVICE, lambda sentence: re.sub(_ARGUMENT, advice, sentence[0]), message)
    return re.sub(_REQUIREMENT, advice, message)
