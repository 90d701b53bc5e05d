"""Names of columns and files are text, which the parser would read as YAML and as interpolations.

Such text passes through it as a code of letters and digits.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

_LISTS = ("ignore", "categorical", "numeric")
_OPTION = re.compile(rf"target|path|sheet|\w+_column|{'|'.join(_LISTS)}")
_FLAG = re.compile(rf"--data\.(?:init_args\.)?(bounds|{_OPTION.pattern})\+?")
_INTERPOLATION = re.compile(r"\$\{(\.|(data|model|trainer|oc)\.)")
_CODE = re.compile(r"TEXT((?:[0-9a-f]{2})*)END")


def _encode(text: str) -> str:
    return f"TEXT{text.encode(errors='surrogateescape').hex()}END"


def _map(value: Any, function: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map(item, function) for item in value]
    if isinstance(value, Path):
        return Path(function(str(value)))
    return function(value) if isinstance(value, str) else value


def reveal(value: Any, show: Callable[[str], str] = str) -> Any:
    """`value` with the text in place of each code."""

    def decode(code: re.Match[str]) -> str:
        return show(bytes.fromhex(code[1]).decode(errors="surrogateescape"))

    return _map(value, lambda text: _CODE.sub(decode, text))


def _hide(text: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d][\w./]*", text) and text.lower() != "null"
    return text if is_plain or _INTERPOLATION.search(text) else _encode(text)


def hide_in_config(config: dict[str, Any]) -> dict[str, Any]:
    """A config with codes for the names in its data section."""
    data = config.get("data")
    if not isinstance(data, dict) or not isinstance(options := data.get("init_args"), dict):
        return config
    hidden = {key: _map(value, _hide) for key, value in options.items() if _OPTION.fullmatch(str(key))}
    return config | {"data": data | {"init_args": options | hidden}}


def hide_in_stored(config: dict[str, Any]) -> dict[str, Any]:
    """The same for a checkpoint's settings, which may neither read the environment nor run a package's `__main__`."""
    return hide_in_config(_map(config, lambda text: _encode(text) if "${" in text or ".__main__" in text else text))


def hide_in_flags(argv: list[str]) -> list[str]:
    """A command line with codes for names. `[a,b]` is a list where one is taken, and `null` unsets a column."""
    flags, arguments = [], iter(argv)
    for argument in arguments:
        option, equals, value = argument.partition("=")
        if (flag := _FLAG.fullmatch(option)) and (text := value if equals else next(arguments, None)) is not None:
            is_list = flag[1] in _LISTS or (flag[1] == "target" and re.search('[,"]', text))  # `[Na+]` is one target
            if flag[1] == "bounds":  # YAML would want the brackets, and `.inf`
                text = re.sub(r"(?i)(?<!\.)\binf\b", ".inf", f"[{text.strip('[]')}]") if "," in text else text
            elif is_list and text.startswith("[") and text.endswith("]"):
                text = yaml.safe_dump(_map(_items(text), _hide), default_flow_style=True)
            elif text != "null" or flag[1] in ("target", *_LISTS):
                text = _hide(text)
            argument = f"{option}={text}"
        flags.append(argument)
    return flags


def _items(text: str) -> list[str]:
    """The names between the brackets. One that holds a comma stands in quotes."""
    items = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*[^,\s]))\s*(?:,|$)""", text[1:-1])
    return ["".join(item) for item in items]
